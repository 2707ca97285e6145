//! What a follower keeps for the agent's next start.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nodetend::facts::rules::Match;
use nodetend::host::Root;
use nodetend::model::rules::{LineRules, Log};
use nodetend::sources::custom::follower::{Followed, Follower, Tally};
use nodetend::sources::engine::Trigger;
use nodetend::store::rules::{DIR, Shelf};
use serde_json::{Value, json};

#[derive(Default)]
struct Lines(Vec<String>);

impl Tally for Lines {
    fn matched(&mut self, found: &Match) {
        self.0.push(found.lines.into());
    }

    fn lost(&mut self, _: u64) {}

    fn has_news(&mut self) -> bool {
        false
    }

    fn stored(&self) -> Value {
        json!(self.0)
    }

    fn restore(&mut self, stored: Value) {
        self.0 = serde_json::from_value(stored).unwrap();
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

fn shelf(dir: &Path) -> Shelf {
    Shelf::new(&Root::new(dir), false, "custom", true)
}

fn append(dir: &Path, text: &str) {
    let file = std::fs::File::options()
        .create(true)
        .append(true)
        .open(dir.join("app.log"));
    file.unwrap().write_all(text.as_bytes()).unwrap();
}

/// One life of the agent: it reads to the log's end, and returns all that has matched so far.
fn live(dir: &Path) -> Vec<String> {
    let followed = Arc::new(Mutex::new(Followed::new(Lines::default())));
    let job = Follower {
        root: Root::new(dir),
        rules: LineRules {
            lookback: Duration::from_hours(1),
            ..LineRules::new(Log::File("/app.log".into()), vec!["error".into()])
        },
        shelf: shelf(dir),
        name: "app".into(),
        trigger: Trigger::default(),
        only_once: false,
    };
    job.start(&followed);
    while followed.lock().unwrap().sight().is_none() {
        std::thread::sleep(Duration::from_millis(5));
    }
    let followed = followed.lock().unwrap();
    assert_eq!(followed.sight(), Some(Ok(())));
    followed.tally.0.clone()
}

#[test]
fn each_start_goes_on_where_the_last_one_stopped() {
    let dir = tempfile::tempdir().unwrap();
    append(dir.path(), "error of unknown age\n");
    assert_eq!(live(dir.path()), [""; 0]);
    append(dir.path(), "error 1\nfine\n");
    assert_eq!(live(dir.path()), ["error 1"]);
    append(dir.path(), "error 2\n");
    assert_eq!(live(dir.path()), ["error 1", "error 2"]);
}

#[test]
fn lines_count_after_the_clock_was_set_back() {
    let dir = tempfile::tempdir().unwrap();
    append(dir.path(), "");
    live(dir.path());
    let mut state: Value = shelf(dir.path()).load("app").unwrap();
    state["since"] = json!("2999-01-01T00:00:00Z");
    shelf(dir.path()).save("app", &state).unwrap();
    append(dir.path(), "error 1\n");
    assert_eq!(live(dir.path()), ["error 1"]);
}

#[test]
fn a_state_of_another_schema_is_ignored_and_that_of_a_removed_rule_goes() {
    let dir = tempfile::tempdir().unwrap();
    let shelf = shelf(dir.path());
    for name in ["kept", "removed"] {
        shelf.save(name, &1).unwrap();
    }
    shelf.keep_only(&["kept".into()]);
    assert_eq!((shelf.load("kept"), shelf.has("removed")), (Some(1), false));
    let path = format!("{}{DIR}/service-custom-kept.json", dir.path().display());
    std::fs::write(path, r#"{"schema": 2, "state": 1}"#).unwrap();
    assert_eq!(shelf.load::<u8>("kept"), None);
}
