//! `nodetend history`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::style::{BOLD, DIM, PLAIN, Page, paint};
use crate::actions::describe;
use crate::model::{Grade, REPORT_SCHEMA, Record, Waiting};

/// A run as an operator sees it. This is also the JSON that the command prints.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub plan: String,
    pub checks: Vec<String>,
    pub grade: Grade,
    pub outcome: String,
    pub allowed_by: String,
    /// The user who approved it or asked for the undo, where that is known.
    pub by: Option<String>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    pub steps: Vec<String>,
    pub steps_begun: usize,
    pub notes: Vec<String>,
    pub settled: bool,
    pub undoes: Option<String>,
    /// Whether any of its steps can be taken back.
    pub has_undo: bool,
    /// Set while the current step waits for something outside the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
}

impl From<&Record> for Run {
    fn from(record: &Record) -> Self {
        Self {
            plan: record.plan.id.clone(),
            checks: record.plan.checks.clone(),
            grade: record.plan.grade,
            outcome: record.state().into(),
            allowed_by: record.allowed_by.clone(),
            by: record.by.clone(),
            started_at: record.started_at,
            finished_at: record.finished_at,
            steps: describe(&record.plan.steps),
            steps_begun: record.begun,
            notes: record.notes.clone(),
            settled: record.settled(),
            waiting: record.waiting.as_deref().cloned(),
            undoes: record.undoes.clone(),
            has_undo: record.undoes.is_none() && !crate::executor::way_back(record).is_empty(),
        }
    }
}

pub fn json(runs: &[Run]) -> Value {
    json!({"schema": REPORT_SCHEMA, "repairs": runs})
}

fn steps(page: &mut Page, run: &Run) {
    for (index, step) in run.steps.iter().enumerate() {
        let line = format!("{}. {step}", index + 1);
        if index < run.steps_begun {
            page.line(2, paint(PLAIN, line));
        } else {
            page.line(2, paint(DIM, format!("{line} (not reached)")));
        }
    }
}

fn cause(run: &Run) -> String {
    let check = run.checks.first().map_or("", String::as_str);
    match (&run.undoes, &run.by) {
        (Some(repair), Some(user)) => format!("{check}, the undo of plan {repair}, by {user}"),
        (Some(repair), None) => format!("{check}, the undo of plan {repair}"),
        (None, Some(user)) => format!("{check}, {}, approved by {user}", run.grade),
        (None, None) => format!("{check}, {}, allowed by {}", run.grade, run.allowed_by),
    }
}

pub fn text(runs: &[Run]) -> String {
    let mut page = Page::default();
    if runs.is_empty() {
        page.line(0, "No repair has run on this node.");
    }
    for run in runs {
        let started_at = run.started_at.strftime("%F %TZ");
        let heading = paint(BOLD, format!("{} {}", run.plan, run.outcome));
        page.line(0, format!("{started_at}  {heading}  {}", paint(PLAIN, cause(run))));
        steps(&mut page, run);
        for note in &run.notes {
            page.paragraph(2, DIM, note);
        }
        if let Some(waiting) = &run.waiting {
            page.paragraph(2, PLAIN, &waiting.to_string());
        }
    }
    page.0
}

/// What `nodetend undo` is about to do.
pub fn undo_preview(undo: &Run) -> String {
    let mut page = Page::default();
    let repair = undo.undoes.as_deref().unwrap_or_default();
    page.line(0, paint(BOLD, format!("To take plan {repair} back:")));
    steps(&mut page, undo);
    page.0
}
