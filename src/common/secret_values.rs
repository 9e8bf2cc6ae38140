//! The secret values that Progent itself knows, and the one place where they are struck from a text.
//!
//! Striking stops accidents and not attacks, since a command can print a value in another form. What keeps a key from
//! the model is that `secrets` hides every file which holds one.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What stands in a text where a key was struck out.
pub const KEY_REMOVED: &str = "[key removed]";
const REVEALED_REMOVED: &str = "[revealed value removed]";

/// Clones share their values, so what one part learns is struck by all.
#[derive(Clone, Default)]
pub struct SecretValues(Arc<Mutex<Values>>);

#[derive(Default)]
struct Values {
    /// The providers' keys, the bound credentials and the logins of package indexes.
    keys: Arc<[String]>,
    /// From the hidden files that commands may have read.
    revealed: BTreeSet<String>,
}

impl std::fmt::Debug for SecretValues {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SecretValues")
    }
}

impl SecretValues {
    pub fn with_keys(keys: impl IntoIterator<Item = String>) -> Self {
        let values = Self::default();
        values.add_keys(keys);
        values
    }

    /// Comes before any file is examined.
    pub fn add_keys(&self, keys: impl IntoIterator<Item = String>) {
        let values = &mut *self.values();
        let all = BTreeSet::from_iter(values.keys.iter().cloned().chain(keys));
        values.keys = longest_first(all).into();
    }

    pub fn add_revealed(&self, revealed: impl IntoIterator<Item = String>) {
        self.values().revealed.extend(revealed);
    }

    pub fn keys(&self) -> Arc<[String]> {
        self.values().keys.clone()
    }

    fn values(&self) -> MutexGuard<'_, Values> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_key_in(&self, content: &[u8]) -> bool {
        self.keys().iter().any(|key| memchr::memmem::find(content, key.as_bytes()).is_some())
    }

    /// For what is stored or shown.
    pub fn without_keys(&self, text: String) -> String {
        self.keys().iter().fold(text, |text, key| strike(text, key, KEY_REMOVED))
    }

    /// For the result of a call. A build may have copied a revealed value into any file.
    pub fn without_any(&self, text: String) -> String {
        let text = self.without_keys(text);
        let found = longest_first(self.values().revealed.iter().filter(|value| text.contains(*value)).cloned());
        found.iter().fold(text, |text, value| strike(text, value, REVEALED_REMOVED))
    }
}

/// A value that holds another must go first, or the rest of it would stay.
fn longest_first(values: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut values = Vec::from_iter(values);
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values
}

fn strike(text: String, value: &str, mark: &str) -> String {
    if text.contains(value) { text.replace(value, mark) } else { text }
}
