//! The options that the user asks for.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Fq2i, Key, Options};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fixed(BTreeMap<Key, Value>);

impl Fixed {
    /// Fixes an option, if there is a value for it.
    pub fn set(&mut self, key: Key, value: Option<impl Serialize>) {
        self.0.extend(value.map(|value| (key, json!(value))));
    }

    pub fn has(&self, key: Key) -> bool {
        self.0.contains_key(&key)
    }

    /// The first of these options that is not among `keys`.
    pub fn beyond(&self, keys: &[Key]) -> Option<Key> {
        self.0.keys().copied().find(|key| !keys.contains(key))
    }

    /// Sets one option, if it is fixed. `strict` stays, since it is the same pass as `on`.
    pub fn apply_to(&self, key: Key, options: &mut Options) {
        let Some(value) = self.0.get(&key) else { return };
        if !(key == Key::Fq2i && options.fq2i == Fq2i::Strict) {
            *options = options.with(key, Some(value.clone())).expect("the value is of the option's own type");
        }
    }

    /// `options` with these set.
    pub fn over(&self, mut options: Options) -> Options {
        self.0.keys().for_each(|key| self.apply_to(*key, &mut options));
        options
    }
}
