//! Tells a new occurrence from one that an earlier report listed.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::model::Occurrence;

const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Novelty {
    /// The time, kind and subject of the latest ones.
    known: BTreeSet<(Timestamp, String, String)>,
    /// The latest one that no longer fits. Nothing up to it counts as new.
    forgotten: Option<(Timestamp, String, String)>,
}

impl Novelty {
    /// Those of `occurrences` that no earlier call has returned.
    pub fn new_among<'a>(&mut self, occurrences: &'a [Occurrence]) -> Vec<&'a Occurrence> {
        let mut new = Vec::new();
        for occurrence in occurrences {
            let identity = (occurrence.at, occurrence.kind.clone(), occurrence.subject.clone());
            if self.forgotten.as_ref().is_some_and(|forgotten| identity <= *forgotten) {
                continue;
            }
            if self.known.insert(identity) {
                new.push(occurrence);
            }
        }
        while self.known.len() > REMEMBERED {
            self.forgotten = self.known.pop_first();
        }
        new
    }
}
