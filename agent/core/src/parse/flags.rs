//! Command-line flags, as Go's pflag reads them.

use std::collections::BTreeSet;

use crate::model::Sourced;

/// A flag's name without dashes, its value, and where it was given.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Flags(pub Vec<(String, Sourced)>);

impl Flags {
    /// A word that follows a flag and has no dash is taken as its value: the kubelet has no other arguments.
    pub fn parse(words: &[Sourced]) -> Self {
        let mut flags = Vec::new();
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            if word.value == "--" {
                break;
            }
            if !word.value.starts_with('-') {
                continue;
            }
            let flag = word.value.trim_start_matches('-');
            let (name, value) = match flag.split_once('=') {
                Some(pair) => pair,
                None => match words.next_if(|next| !next.value.starts_with('-')) {
                    Some(next) => (flag, next.value.as_str()),
                    None => (flag, "true"),
                },
            };
            let value = Sourced {
                value: value.to_owned(),
                file: word.file.clone(),
            };
            flags.push((name.replace('_', "-"), value));
        }
        Self(flags)
    }

    pub fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Sourced> {
        self.0
            .iter()
            .filter(move |(known, _)| known == name)
            .map(|(_, value)| value)
    }

    /// The last one wins.
    pub fn get(&self, name: &str) -> Option<&Sourced> {
        self.all(name).last().filter(|flag| !flag.value.is_empty())
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.get(name).map(|flag| flag.value.as_str())
    }

    /// The names of the flags whose values differ in `next`, each with the file that sets it there.
    pub fn changes(&self, next: &Self) -> Vec<Sourced> {
        let names: BTreeSet<_> = self.0.iter().chain(&next.0).map(|(name, _)| name).collect();
        let mut changes = Vec::new();
        for name in names {
            if self.values(name) != next.values(name) {
                let file = next.all(name).last().map_or("removed", |flag| &flag.file);
                changes.push(Sourced {
                    value: format!("--{name}"),
                    file: file.to_owned(),
                });
            }
        }
        changes
    }

    fn values(&self, name: &str) -> Vec<&str> {
        self.all(name).map(|flag| flag.value.as_str()).collect()
    }
}

/// Words that all come from one place.
pub fn sourced(words: impl IntoIterator<Item = impl Into<String>>, file: &str) -> Vec<Sourced> {
    words
        .into_iter()
        .map(|word| Sourced {
            value: word.into(),
            file: file.to_owned(),
        })
        .collect()
}
