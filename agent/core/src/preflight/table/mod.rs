//! What each minor release of upstream's kubelet accepts. `docs/preflight.md` says where that is known from.
//!
//! Each line of the text files has a name and the minors that have it: `25-27`, `-27`, `25-`, or `-` for all.
//!
//! | File | Lists | A third word |
//! |---|---|---|
//! | `flags.txt` | Every flag | |
//! | `gates.txt` | Every feature gate | `26=true`: it is locked to that value from 1.26 |
//! | `fields.txt` | The config's top-level fields that not every release has | `validated`: a value can stop the start |
//! | `needs.txt` | Gates that depend on another, each with its default | The other gate, with its default |

use std::ops::RangeInclusive;

/// The minors that the table describes in full.
pub const KNOWN: RangeInclusive<u32> = 24..=36;
/// Those for which a real kubelet has confirmed it. The others are from upstream's source.
pub const CONFIRMED: [u32; 8] = [24, 25, 29, 30, 31, 32, 33, 34];

/// Statics, so that the binary holds each text once.
pub static FLAGS: Table = Table(include_str!("flags.txt"));
pub static GATES: Table = Table(include_str!("gates.txt"));
pub static FIELDS: Table = Table(include_str!("fields.txt"));
pub static NEEDS: Table = Table(include_str!("needs.txt"));

pub struct Table(&'static str);

#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub name: &'static str,
    pub minors: RangeInclusive<u32>,
    pub remark: &'static str,
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = Row> + use<> {
        self.0.lines().map(Row::parse)
    }

    pub fn get(&self, name: &str) -> Option<Row> {
        let is_it = |line: &&str| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(' '));
        self.0.lines().find(is_it).map(Row::parse)
    }
}

impl Row {
    fn parse(line: &'static str) -> Self {
        let mut words = line.split(' ');
        let mut word = || words.next().unwrap_or_default();
        let name = word();
        let (first, last) = word().split_once('-').unwrap_or_default();
        Self {
            name,
            minors: first.parse().unwrap_or(0)..=last.parse().unwrap_or(u32::MAX),
            remark: word(),
        }
    }

    pub fn is_in(&self, minor: u32) -> bool {
        self.minors.contains(&minor)
    }

    /// The only value that this gate may have in that minor.
    pub fn locked_to(&self, minor: u32) -> Option<bool> {
        let (since, value) = with_switch(self.remark);
        since.parse().is_ok_and(|since: u32| since <= minor).then_some(value)
    }
}

/// Splits `word=true`.
pub fn with_switch(text: &str) -> (&str, bool) {
    let (word, value) = text.split_once('=').unwrap_or_default();
    (word, value == "true")
}
