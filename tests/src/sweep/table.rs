//! The trials added up, as in docs/testing.md.

use std::collections::BTreeMap;
use std::fmt;

use super::Trial;

#[derive(Default)]
struct Row {
    mutations: usize,
    broken: usize,
    foreseen: usize,
    false_all_clears: usize,
    false_alarms: usize,
    causes: usize,
    causes_named: usize,
}

impl Row {
    fn add(&mut self, trial: &Trial) {
        let causes = trial.causes_named();
        self.mutations += 1;
        self.broken += usize::from(trial.broken.is_some());
        self.foreseen += usize::from(trial.broken.is_some() && trial.foreseen);
        self.false_all_clears += usize::from(trial.is_false_all_clear());
        self.false_alarms += usize::from(trial.is_false_alarm());
        self.causes += causes.len();
        self.causes_named += causes.iter().filter(|named| **named).count();
    }

    fn write(&self, out: &mut fmt::Formatter, title: &str) -> fmt::Result {
        writeln!(
            out,
            "| {title} | {} | {} | {} | {} | {} | {} of {} |",
            self.mutations,
            self.broken,
            self.foreseen,
            self.false_all_clears,
            self.false_alarms,
            self.causes_named,
            self.causes
        )
    }
}

#[derive(Default)]
pub struct Table {
    kinds: BTreeMap<&'static str, Row>,
    total: Row,
}

impl Table {
    pub fn of(trials: &[Trial]) -> Self {
        let mut table = Self::default();
        for trial in trials {
            table.kinds.entry(trial.mutation.kind).or_default().add(trial);
            table.total.add(trial);
        }
        table
    }

    /// No broken node is called healthy, no working one has a critical finding, and nine in ten causes name the thing.
    pub fn passes(&self) -> bool {
        let total = &self.total;
        total.false_all_clears == 0 && total.false_alarms == 0 && total.causes_named * 10 >= total.causes * 9
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "| Kind | Mutations | Broke the node | Found before a pod was tried | Broken, called healthy | Working, called critical | Causes that name the thing |"
        )?;
        writeln!(out, "|---|--:|--:|--:|--:|--:|--:|")?;
        for (kind, row) in &self.kinds {
            row.write(out, kind)?;
        }
        self.total.write(out, "**All**")
    }
}
