//! The scenario reader: an error lies within the text, and what is read can be saved and read again.

#![no_main]

use pmisim::Scenario;

libfuzzer_sys::fuzz_target!(|text: &str| match text.parse::<Scenario>() {
    Ok(scenario) => {
        let (saved, left_out) = scenario.to_toml();
        assert_eq!(left_out, [""; 0]);
        assert_eq!(saved.parse().as_ref(), Ok(&scenario), "in\n{saved}");
    }
    Err(error) =>
        assert!(error.span.is_none_or(|span| span.start <= span.end && span.end <= text.len())),
});
