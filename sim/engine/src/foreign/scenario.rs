//! What is left of a scenario when a real launcher takes its model's place.

use crate::{InputError, Model, Scenario};

/// The client's settings are this one and those after it.
const FIRST_OF_CLIENT: &str = "library";
/// What a server advertises. Made-up jobs keep to it.
const ADVERTISED: [&str; 4] = ["versions", "kvsname-max", "key-max", "value-max"];

impl Scenario {
    /// Keeps of the model only its client, and what it advertises. A cause that was written for
    /// another server speaks of that one's insides, so only the verdict is still expected.
    #[doc(hidden)]
    pub fn drop_server(&mut self) -> Result<(), InputError> {
        if !self.script.env.is_empty() {
            let error = InputError::new("a scenario's `launcher-env` cannot reach a real launcher");
            return Err(error.help("a file may not set its variables; run it under a model"));
        }
        let (mut model, entries) = (Model::default(), self.model.settings.entries());
        let advertised = entries.iter().filter(|entry| ADVERTISED.contains(&&*entry.name));
        let client = entries.iter().skip_while(|entry| entry.name != FIRST_OF_CLIENT);
        for entry in advertised.chain(client).filter(|entry| !entry.name.contains('.')) {
            model.settings.set(&entry.name, &entry.text)?;
        }
        if model.settings != self.model.settings {
            self.expect.cause = None;
        }
        self.model = model;
        Ok(())
    }
}
