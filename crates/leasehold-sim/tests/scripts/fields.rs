//! The `name=value` words of a command.

use std::time::Duration;

use leasehold_model::parse_duration;
use serde_json::{Value, json};

/// `a=1 b.c=x d=y,z` is `{"a": 1, "b": {"c": "x"}, "d": ["y", "z"]}`.
pub struct Fields(pub Value);

impl Fields {
    pub fn new(words: &[&str]) -> Self {
        let mut fields = json!({});
        for word in words {
            let (path, text) = word.split_once('=').expect("name=value");
            let place = path.split('.').fold(&mut fields, |place, name| &mut place[name]);
            *place = match serde_json::from_str(text) {
                Ok(value) => value,
                Err(_) if text.contains(',') => text.split(',').collect(),
                Err(_) => text.into(),
            };
        }
        Self(fields)
    }

    fn take(&mut self, name: &str) -> Option<Value> {
        self.0.as_object_mut()?.remove(name)
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.take(name).map(text)
    }

    pub fn duration(&mut self, name: &str) -> Option<Duration> {
        self.text(name).map(|text| parse_duration(&text).unwrap())
    }

    pub fn list(&mut self, name: &str) -> Option<Vec<String>> {
        self.take(name).map(list)
    }

    /// The entries under `name.`, each as a list.
    pub fn map(&mut self, name: &str) -> impl Iterator<Item = (String, Vec<String>)> + use<> {
        let entries = self.take(name).and_then(|map| map.as_object().cloned());
        entries.into_iter().flatten().map(|(name, value)| (name, list(value)))
    }

    /// A misspelt field must not pass for a default.
    pub fn finish(self) {
        assert_eq!(self.0, json!({}), "unknown fields");
    }
}

fn text(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn list(value: Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.into_iter().map(text).collect(),
        one => vec![text(one)],
    }
}
