//! The Events of a repair.

use super::publish::{Notice, NoticeKind};
use crate::actions::describe;
use crate::model::{Outcome, Record};

fn user(record: &Record) -> String {
    record.by.as_ref().map_or_default(|user| format!(" ({user})"))
}

pub fn started(record: &Record) -> Notice {
    let steps = describe(&record.plan.steps).join("; ");
    let message = format!(
        "{}, allowed by {}{}: {steps}",
        record.plan,
        record.allowed_by,
        user(record)
    );
    Notice::new(NoticeKind::Normal, "RepairStarted", &message)
}

pub fn ended(record: &Record) -> Notice {
    let what = match &record.undoes {
        Some(repair) => format!("the undo of plan {repair} for {}{}", record.plan.check(), user(record)),
        None => record.plan.to_string(),
    };
    let mut parts = vec![format!("{what}: {}", record.outcome.map_or("", Outcome::name))];
    parts.extend(record.notes.iter().cloned());
    let message = parts.join("; ");
    match record.outcome {
        Some(Outcome::Repaired) => Notice::new(NoticeKind::Normal, "Repaired", &message),
        Some(Outcome::Undone) => Notice::new(NoticeKind::Normal, "RepairUndone", &message),
        _ => Notice::new(NoticeKind::Warning, "RepairUnsuccessful", &message),
    }
}
