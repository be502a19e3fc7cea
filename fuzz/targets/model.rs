//! The model reader: an error lies within the text, and what is read can be saved and read again.

#![no_main]

use pmisim::Model;

libfuzzer_sys::fuzz_target!(|text: &str| match text.parse::<Model>() {
    Ok(model) => {
        let saved = model.to_toml();
        assert_eq!(
            saved.parse().map(|again: Model| again.settings),
            Ok(model.settings),
            "in\n{saved}"
        );
    }
    Err(error) =>
        assert!(error.span.is_none_or(|span| span.start <= span.end && span.end <= text.len())),
});
