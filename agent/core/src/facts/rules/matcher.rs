//! Tries patterns on each new line, together with the few before it.

use std::collections::VecDeque;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use regex::Regex;

use crate::model::rules::{LONGEST_LINE, LineRules};
use crate::parse::go_time::Layout;
use crate::parse::re2;

/// Older lines give way once the kept ones are longer than this together.
const MAX_KEPT_BYTES: usize = 256 * 1024;

pub struct Match<'a> {
    /// The position of the pattern.
    pub rule: usize,
    /// The time of the first line.
    pub at: Timestamp,
    /// From the start of the line in which the match begins to the end of the newest.
    pub lines: &'a str,
}

struct Form {
    time: Regex,
    layout: Layout,
    message: Regex,
}

pub struct Matcher {
    patterns: Vec<Regex>,
    skip: Vec<String>,
    form: Option<Form>,
    zone: TimeZone,
    /// Lines from before this are left out.
    pub since: Timestamp,
    span: usize,
    /// The last lines, joined by newlines.
    text: String,
    /// The length and time of each. Until enough have come, the first ones are empty and have no time.
    kept: VecDeque<(usize, Option<Timestamp>)>,
    /// Lines in which the form finds no time.
    pub unreadable: u64,
}

impl Matcher {
    /// `zone` is for times that a file gives without one.
    pub fn new(rules: &LineRules, zone: TimeZone, since: Timestamp) -> Result<Self, String> {
        let form = match &rules.form {
            Some(form) => Some(Form {
                time: re2::compile(&form.time)?,
                layout: Layout::new(&form.layout),
                message: re2::compile(&form.message)?,
            }),
            None => None,
        };
        let patterns = rules.patterns.iter().map(|pattern| re2::compile(pattern));
        let span = rules.span.max(1);
        Ok(Self {
            patterns: patterns.collect::<Result<_, _>>()?,
            skip: rules.skip.clone(),
            form,
            zone,
            since,
            span,
            text: "\n".repeat(span - 1),
            kept: vec![(0, None); span].into(),
            unreadable: 0,
        })
    }

    /// `at` is when the line was written, as far as its log tells.
    pub fn feed(&mut self, at: Timestamp, line: &str, found: &mut dyn FnMut(Match)) {
        let line = &line[..line.floor_char_boundary(LONGEST_LINE)];
        let Some((at, message)) = self.understand(at, line).filter(|(at, _)| *at >= self.since) else {
            return;
        };
        self.keep(at, message);
        for (rule, pattern) in self.patterns.iter().enumerate() {
            let Some(place) = pattern.find(&self.text) else {
                continue;
            };
            let mut start = 0;
            for (length, time) in &self.kept {
                if let Some(at) = time.filter(|_| start + length >= place.start()) {
                    let lines = &self.text[start..];
                    found(Match { rule, at, lines });
                    break;
                }
                start += length + 1;
            }
        }
    }

    fn understand<'a>(&mut self, at: Timestamp, line: &'a str) -> Option<(Timestamp, &'a str)> {
        if self.skip.iter().any(|unwanted| line.contains(unwanted)) {
            return None;
        }
        let Some(form) = &self.form else {
            return Some((at, line));
        };
        let time = last_group(&form.time, line).and_then(|time| form.layout.read(time, &self.zone, at));
        self.unreadable += u64::from(time.is_none());
        Some((time?, last_group(&form.message, line)?))
    }

    fn keep(&mut self, at: Timestamp, message: &str) {
        self.text.push('\n');
        self.text.push_str(message);
        self.kept.push_back((message.len(), Some(at)));
        while (self.kept.len() > self.span || self.text.len() > MAX_KEPT_BYTES)
            && let Some((length, _)) = self.kept.pop_front()
        {
            self.text.drain(..=length);
        }
    }
}

fn last_group<'a>(pattern: &Regex, line: &'a str) -> Option<&'a str> {
    let groups = pattern.captures(line)?;
    Some(groups.get(groups.len() - 1).map_or("", |group| group.as_str()))
}
