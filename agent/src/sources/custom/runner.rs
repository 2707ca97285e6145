//! One custom check at work, beside the agent's rounds.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

use super::follower::{Followed, Follower, Tally};
use super::liberty::Liberty;
use crate::change::program::Program;
use crate::clock;
use crate::config::CustomCheck;
use crate::facts::rules::{Match, Window, create_excerpt, quote};
use crate::model::rules::{Answer, CustomReading, Health};
use crate::model::{NoVerdict, skipped, unknown};
use crate::sources::engine::Context;
use crate::store::rules::Shelf;
use crate::sync::{blocking, lock, spawn};
use crate::text::digest;

/// `None` until there is a first result.
type Latest = Option<Result<CustomReading, NoVerdict>>;

pub enum Runner {
    Lines(Arc<Mutex<Followed<Counter>>>),
    Program(Rc<RefCell<Latest>>, JoinHandle<()>),
    Refused(&'static str),
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Self::Program(_, task) = self {
            task.abort();
        }
    }
}

/// The name of a check's state. What was counted stays valid as long as the same lines match.
pub fn state_name(name: &str, check: &CustomCheck) -> String {
    let essence = json!([check.log, check.unit, check.pattern, check.run]).to_string();
    format!("{}-{}", name.to_lowercase(), digest(essence.as_bytes(), 8))
}

impl Runner {
    pub fn start(name: &str, check: &CustomCheck, context: &Context, liberty: Liberty, shelf: &Shelf) -> Self {
        let name = state_name(name, check);
        if let Some(rules) = check.line_rules() {
            let counter = Arc::new(Mutex::new(Followed::new(Counter {
                window: Window::default(),
                within: *check.within,
                threshold: check.count,
                pattern: rules.patterns.concat(),
                include_text: check.include_text,
                was_failing: false,
            })));
            let follower = Follower {
                root: context.root.clone(),
                rules,
                shelf: shelf.clone(),
                name,
                trigger: context.trigger.clone(),
                only_once: !liberty.is_agent,
            };
            follower.start(&counter);
            return Self::Lines(counter);
        }
        match liberty.program(&context.root, &context.node_name, &check.run, &shelf.full_name(&name)) {
            Ok(program) => {
                let latest = Rc::<RefCell<Latest>>::default();
                let output_file = OutputFile {
                    store: shelf.clone(),
                    name,
                };
                let task = spawn(keep_running(
                    program,
                    check.clone(),
                    context.clone(),
                    output_file,
                    latest.clone(),
                ));
                Self::Program(latest, task)
            }
            Err(refusal) => Self::Refused(refusal),
        }
    }

    pub fn latest(&self) -> Latest {
        match self {
            Self::Refused(Liberty::LAUNCHED) => Some(skipped(Liberty::LAUNCHED)),
            Self::Refused(refusal) => Some(unknown(*refusal)),
            Self::Program(latest, _) => latest.borrow().clone(),
            Self::Lines(followed) => {
                let followed = lock(followed);
                let counter = &followed.tally;
                let reading = counter.window.reading(clock::now(), counter.within);
                // Enough is enough, whatever else the log holds.
                if reading.count >= counter.threshold {
                    return Some(Ok(counter.add_text(reading)));
                }
                Some(followed.sight()?.map(|()| reading))
            }
        }
    }
}

/// Keeps the output of a program's last failed run on the node, where only root can read it.
#[derive(Clone)]
struct OutputFile {
    store: Shelf,
    name: String,
}

impl OutputFile {
    /// Returns the file's path, or `None` if there is no such output or this process stores no state.
    async fn save_output(&self, answer: &Answer) -> Option<String> {
        if answer.health == Health::Well || answer.exit_summary.is_none() || answer.message.is_empty() {
            return None;
        }
        let state = json!({"output": answer.message});
        let save = move |Self { store, name }| matches!(store.save(&name, &state), Ok(true)).then(|| store.path(&name));
        blocking(self.clone(), save).await.ok()?
    }
}

async fn keep_running(
    mut program: Program,
    check: CustomCheck,
    context: Context,
    output_file: OutputFile,
    latest: Rc<RefCell<Latest>>,
) {
    let mut failures = 0;
    let mut has_passed = false;
    let mut last_verdict = None;
    loop {
        let began = Instant::now();
        let answer = program.run(*check.timeout).await;
        let output_path = output_file.save_output(&answer).await;
        match answer.health {
            Health::Well => (failures, has_passed) = (0, true),
            Health::Faulty => failures += 1,
            Health::Unclear | Health::NotRun => has_passed = false,
        }
        let reading = match answer.health {
            Health::Unclear | Health::NotRun => match answer.exit_summary.filter(|_| !check.include_text) {
                Some(summary) => unknown(match output_path {
                    Some(path) => format!("{summary}; its output is in {path} on the node"),
                    None => format!("{summary}; run it on the node to read its output"),
                }),
                None => unknown(quote(&answer.message)),
            },
            // After a restart of the agent, a pass would clear a fault that is still there.
            Health::Faulty if failures < check.failures && !has_passed && context.is_watching() => unknown(format!(
                "it has failed {failures} of {} times, and has not passed before",
                check.failures
            )),
            Health::Well => Ok(CustomReading::default()),
            Health::Faulty => Ok(CustomReading {
                count: failures,
                said: if check.include_text {
                    quote(&answer.message)
                } else {
                    String::new()
                },
                output_path,
                ..CustomReading::default()
            }),
        };
        let verdict = Some(reading.as_ref().ok().map(|reading| reading.count >= check.failures));
        latest.replace(Some(reading));
        if std::mem::replace(&mut last_verdict, verdict) != verdict {
            context.trigger.notify_one();
        }
        if !context.is_watching() {
            return;
        }
        sleep_until(began + *check.every).await;
    }
}

pub struct Counter {
    window: Window,
    within: Duration,
    threshold: u64,
    pattern: String,
    include_text: bool,
    was_failing: bool,
}

impl Counter {
    /// Adds as much of the last matching line as the check may publish.
    fn add_text(&self, mut reading: CustomReading) -> CustomReading {
        let line = self.window.last_line();
        if self.include_text {
            reading.said = quote(line);
        } else {
            reading.excerpt = create_excerpt(&self.pattern, line);
        }
        reading
    }
}

impl Tally for Counter {
    fn matched(&mut self, found: &Match) {
        self.window.add(found.at, found.lines, self.within);
    }

    fn lost(&mut self, lines: u64) {
        self.window.lose(lines, clock::now());
    }

    fn has_news(&mut self) -> bool {
        let is_failing = self.window.count(clock::now(), self.within) >= self.threshold;
        std::mem::replace(&mut self.was_failing, is_failing) != is_failing
    }

    fn stored(&self) -> Value {
        json!(self.window)
    }

    fn restore(&mut self, stored: Value) {
        self.window = serde_json::from_value(stored).unwrap_or_default();
    }

    fn clear(&mut self) {
        self.window.clear();
    }
}
