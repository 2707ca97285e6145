//! What rules report on a saved log, for `nodetend validate --log`. The lines' times play no part.

use std::fmt::Write;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::facts::rules::{Board, Matcher, quote};
use crate::model::config::{Config, CustomCheck};
use crate::model::monitor::{Input, Monitor, Task};
use crate::model::rules::{Answer, Health, LineRules, Log};
use crate::parse::saved_log;
use crate::text::{count, shorten};

/// One set of patterns, and what each has matched.
struct Tried {
    log: Log,
    matcher: Matcher,
    /// For each pattern: how often, and the last time with the number of its line.
    hits: Vec<(usize, String)>,
}

enum Subject<'a> {
    Config(&'a Config),
    Monitor(&'a Monitor, Board),
}

pub struct Trial<'a> {
    subject: Subject<'a>,
    /// For each check or plugin in order, or one for a log monitor. `None` stands for a program.
    tried: Vec<Option<Tried>>,
    now: Timestamp,
    lines: usize,
}

impl<'a> Trial<'a> {
    pub fn of_config(config: &'a Config, now: Timestamp) -> Result<Self, String> {
        let rules = config.custom.values().map(CustomCheck::line_rules).collect();
        Self::new(Subject::Config(config), rules, now)
    }

    pub fn of_monitor(monitor: &'a Monitor, now: Timestamp) -> Result<Self, String> {
        let counted_lines = |task: &Task| match task {
            Task::Count(counting) => Some(counting.lines.clone()),
            Task::Program(_) | Task::Health(_) => None,
        };
        let rules = match &monitor.input {
            Input::Lines(rules) => vec![Some(rules.clone())],
            Input::Plugins(plugins) => plugins.each.iter().map(|plugin| counted_lines(&plugin.task)).collect(),
        };
        Self::new(Subject::Monitor(monitor, Board::new(monitor, now)), rules, now)
    }

    fn new(subject: Subject<'a>, rules: Vec<Option<LineRules>>, now: Timestamp) -> Result<Self, String> {
        let prepare = |rules: LineRules| {
            Ok::<_, String>(Tried {
                matcher: Matcher::new(&rules, TimeZone::UTC, Timestamp::MIN)?,
                hits: vec![(0, String::new()); rules.patterns.len()],
                log: rules.log,
            })
        };
        let tried = rules.into_iter().map(|rules| rules.map(prepare).transpose());
        Ok(Self {
            subject,
            tried: tried.collect::<Result<_, _>>()?,
            now,
            lines: 0,
        })
    }

    pub fn feed(&mut self, line: &str) {
        self.lines += 1;
        for tried in self.tried.iter_mut().flatten() {
            let Some(message) = saved_log::message(line, &tried.log) else {
                continue;
            };
            tried.matcher.feed(self.now, &message, &mut |found| {
                let (times, last) = &mut tried.hits[found.rule];
                *times += 1;
                *last = format!("line {}: {}", self.lines, found.lines);
                if let Subject::Monitor(monitor, board) = &mut self.subject
                    && matches!(monitor.input, Input::Lines(_))
                {
                    board.matched(monitor, &found);
                }
            });
        }
    }

    pub fn finish(self) -> String {
        let mut page = format!("On {}, whatever their times:\n", count(self.lines, "line"));
        let rows = match self.subject {
            Subject::Config(config) => of_checks(config, &self.tried),
            Subject::Monitor(monitor, board) => of_monitor(monitor, board, &self.tried, self.now),
        };
        for row in rows {
            let _infallible = writeln!(page, "  {row}");
        }
        page
    }
}

const NOT_TRIED: &str = "is not a rule over a log, and was not tried";

fn matches((times, last): &(usize, String)) -> String {
    match times {
        0 => "no match".into(),
        _ => format!(
            "matched {}, last at {}",
            count(*times, "time"),
            shorten(&quote(last), 200)
        ),
    }
}

fn of_checks(config: &Config, tried: &[Option<Tried>]) -> Vec<String> {
    if tried.is_empty() {
        return vec!["the config has no custom check".into()];
    }
    let row = |((name, check), tried): ((&String, &CustomCheck), &Option<Tried>)| {
        let id = CustomCheck::id(name);
        match tried.as_ref().and_then(|tried| tried.hits.first()) {
            Some(hits) if hits.0 as u64 >= check.count => format!("{id} fails: {}", matches(hits)),
            Some(hits) => format!("{id} passes: {}", matches(hits)),
            None => format!("{id} {NOT_TRIED}"),
        }
    };
    config.custom.iter().zip(tried).map(row).collect()
}

fn of_monitor(monitor: &Monitor, mut board: Board, tried: &[Option<Tried>], now: Timestamp) -> Vec<String> {
    let mut rows = Vec::new();
    let mut judged = Vec::new();
    for (position, rule) in monitor.rules.iter().enumerate() {
        let hits = match &monitor.input {
            Input::Lines(_) => tried[0].as_ref().map(|tried| &tried.hits[position]),
            Input::Plugins(plugins) => tried[position].as_ref().map(|tried| {
                let reverted = tried.hits.get(1).map_or(0, |(times, _)| *times);
                let total = tried.hits[0].0.saturating_sub(reverted) as u64;
                if matches!(&plugins.each[position].task, Task::Count(counting) if total >= counting.threshold) {
                    board.answered(monitor, position, &Answer::new(Health::Faulty, ""), now);
                }
                &tried.hits[0]
            }),
        };
        judged.extend(hits.and(rule.condition.as_ref()));
        rows.push(match hits {
            Some(hits) => format!("rule {}: {}", rule.reason, matches(hits)),
            None => format!("rule {} {NOT_TRIED}", rule.reason),
        });
    }
    for standing in board
        .conditions
        .iter()
        .filter(|standing| judged.contains(&&standing.kind))
    {
        rows.push(format!(
            "condition {} is {}: {}",
            standing.kind, standing.status, standing.reason
        ));
    }
    let unreadable: u64 = tried.iter().flatten().map(|tried| tried.matcher.unreadable).sum();
    if unreadable > 0 {
        rows.push(format!(
            "left out, since `timestamp` and `timestampFormat` find no time in them: {unreadable}"
        ));
    }
    rows
}
