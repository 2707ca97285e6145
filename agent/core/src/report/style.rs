//! Terminal output. It always carries colour codes; `anstream` strips them for pipes and `NO_COLOR`.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

use crate::model::{CommandLocation, Repair, Severity};
use crate::text::clean;

const WIDTH: usize = 110;
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", clean(&text.to_string()))
}

/// Lines of output. Everything that goes in through `paint` is made inert first.
#[derive(Default)]
pub struct Page(pub String);

impl Page {
    pub fn line(&mut self, indent: usize, painted: impl AsRef<str>) {
        self.0.extend([&" ".repeat(indent), painted.as_ref(), "\n"]);
    }

    pub fn gap(&mut self) {
        self.0.push('\n');
    }

    pub fn paragraph(&mut self, indent: usize, style: Style, text: &str) {
        let options = textwrap::Options::new(WIDTH - indent)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&clean(text), options) {
            self.line(indent, paint(style, line));
        }
    }

    pub fn heading(&mut self, severity: Severity, title: &str, aside: &str) {
        let (mark, colour) = match severity {
            Severity::Critical => ('✗', AnsiColor::Red),
            Severity::Warning => ('!', AnsiColor::Yellow),
            Severity::Info => ('i', AnsiColor::Blue),
        };
        let label = paint(colour.on_default().bold(), format!("{mark} {}", severity.name()));
        let mut parts = vec![label, paint(BOLD, title)];
        if !aside.is_empty() {
            parts.push(paint(DIM, aside));
        }
        self.line(0, parts.join("  "));
    }

    /// Never wrapped, so that they can be copied.
    pub fn commands(&mut self, indent: usize, commands: &[String]) {
        for command in commands {
            let style = if command.starts_with('#') { DIM } else { CYAN };
            self.line(indent, paint(style, command));
        }
    }

    /// Prints `lines` as one block for each machine. `condition`, such as ", once the cause is gone", goes in the first heading.
    pub fn advice(&mut self, indent: usize, condition: &str, lines: &[String]) {
        let mut remaining = lines;
        while !remaining.is_empty() {
            let location = remaining.iter().find_map(|line| CommandLocation::of(line));
            let is_elsewhere = |line: &String| CommandLocation::of(line).is_some_and(|other| Some(other) != location);
            let end = remaining.iter().position(is_elsewhere).unwrap_or(remaining.len());
            let machine = match location {
                Some(CommandLocation::Node) => " on the node, as root",
                Some(CommandLocation::Workstation) => " with kubectl",
                None => "",
            };
            let heading = match location {
                _ if remaining.len() < lines.len() => format!("Then{machine}:"),
                Some(_) => format!("By hand{condition},{machine}:"),
                None => format!("By hand{condition}:"),
            };
            self.line(indent, heading);
            self.commands(indent + 2, &remaining[..end]);
            remaining = &remaining[end..];
        }
    }

    pub fn repair(&mut self, indent: usize, repair: &Repair) {
        let state = match &repair.withheld {
            Some(why) => format!("withheld: {why}"),
            None => "allowed, unless the agent's rights, the fleet's limits or a disruption budget hold it back".into(),
        };
        let headline = format!("Repair {} ({}) is {state}", repair.plan, repair.grade);
        self.paragraph(indent, PLAIN, &headline);
        for (index, step) in repair.steps.iter().enumerate() {
            self.line(indent + 2, paint(PLAIN, format!("{}. {step}", index + 1)));
        }
        match repair.allow.len() {
            0 => {}
            1 => self.line(indent, "To let it run:"),
            _ => self.line(indent, "To let it run, either of:"),
        }
        self.commands(indent + 2, &repair.allow);
    }
}
