//! A JSON object, read as Go does: keys in any letter case, the last one wins, and null means nothing.

use std::time::Duration;

use serde_json::Value;

use crate::parse::go_time;
use crate::text::shorten;

pub struct Object<'a> {
    /// Such as `rules[2]`; empty for the whole file.
    place: String,
    value: &'a Value,
}

impl<'a> Object<'a> {
    pub fn new(place: String, value: &'a Value) -> Result<Self, String> {
        if value.is_object() || value.is_null() {
            Ok(Self { place, value })
        } else {
            Err(format!("`{place}` has to be an object"))
        }
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = (&'a String, &'a Value)> + use<'a> {
        self.value.as_object().into_iter().flatten()
    }

    fn get(&self, key: &str) -> &'a Value {
        let found = self.entries().rfind(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map_or(&Value::Null, |(_, value)| value)
    }

    fn path(&self, key: &str) -> String {
        format!("{}.{key}", self.place).trim_start_matches('.').into()
    }

    /// A sentence about one key.
    pub fn about(&self, key: &str, words: &str) -> String {
        format!("`{}` {words}", self.path(key))
    }

    fn typed<T>(&self, key: &str, kind: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>, String> {
        match self.get(key) {
            Value::Null => Ok(None),
            value => read(value)
                .map(Some)
                .ok_or_else(|| self.about(key, &format!("has to be {kind}"))),
        }
    }

    pub fn text(&self, key: &str) -> Result<String, String> {
        Ok(self.typed(key, "a string", Value::as_str)?.unwrap_or_default().into())
    }

    pub fn needed_text(&self, key: &str) -> Result<String, String> {
        let text = Some(self.text(key)?).filter(|text| !text.is_empty());
        text.ok_or_else(|| self.about(key, "is missing"))
    }

    pub fn switch(&self, key: &str) -> Result<Option<bool>, String> {
        self.typed(key, "true or false", Value::as_bool)
    }

    pub fn number(&self, key: &str) -> Result<Option<usize>, String> {
        self.typed(key, "a whole number", |value| value.as_u64()?.try_into().ok())
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>, String> {
        if self.get(key) == "" {
            return Ok(None);
        }
        self.typed(key, "a duration like \"90s\" or \"5m\"", |value| {
            go_time::duration(value.as_str()?)
        })
    }

    pub fn texts(&self, key: &str) -> Result<Vec<String>, String> {
        let read = |value: &Value| {
            value
                .as_array()?
                .iter()
                .map(|item| item.as_str().map(Into::into))
                .collect()
        };
        Ok(self.typed(key, "a list of strings", read)?.unwrap_or_default())
    }

    pub fn object(&self, key: &str) -> Result<Self, String> {
        Self::new(self.path(key), self.get(key))
    }

    pub fn objects(&self, key: &str) -> Result<Vec<Self>, String> {
        let items = self.typed(key, "a list", Value::as_array)?.into_iter().flatten();
        let placed = |(index, item)| Self::new(format!("{}[{index}]", self.path(key)), item);
        items.enumerate().map(placed).collect()
    }

    /// Names each key that is in none of the lists, which are separated by spaces.
    pub fn note_other_keys(&self, known: &[&str], notes: &mut Vec<String>) {
        for (key, _) in self.entries() {
            let mut names = known.iter().flat_map(|list| list.split(' '));
            if !names.any(|name| name.eq_ignore_ascii_case(key)) {
                notes.push(self.about(&shorten(key, 80), "is not a known key, and has no effect"));
            }
        }
    }
}
