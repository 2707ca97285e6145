//! The checks that the config's `custom` section makes.

use std::sync::Arc;

use super::check::Verdict;
use crate::model::config::CustomCheck;
use crate::model::rules::{CustomReading, LineRules, Log};
use crate::model::{Finding, Snapshot, unknown};
use crate::text::{clean, count, duration, redact, shell, shorten};

pub type Judge = Arc<dyn Fn(&Snapshot) -> Verdict + Send + Sync>;

/// What `explain` says of a check: its title, symptom, cause and fix.
pub fn words(check: &CustomCheck) -> [String; 4] {
    let (title, symptom) = match check.line_rules() {
        Some(rules) => (
            format!("Matching lines in {}", rules.log),
            format!(
                "The pattern `{}` matches at least {} of {} within {}.",
                rules.patterns.concat(),
                lines(check.count),
                rules.log,
                duration(*check.within)
            ),
        ),
        None => (
            format!("{} fails", program(check)),
            format!(
                "{} runs every {}, and has exited with 1 in {} in a row.",
                program(check),
                duration(*check.every),
                count(check.failures.try_into().unwrap_or(usize::MAX), "run")
            ),
        ),
    };
    let fix = match check.fix.join("; ") {
        fix if fix.is_empty() => "The config names none.".into(),
        fix => fix,
    };
    let cause = "This is a check of your own, from the config's `custom` section.".into();
    [check.summary.clone().unwrap_or(title), symptom, cause, fix].map(|text| clean(&text))
}

pub fn judge(name: &str) -> Judge {
    let name = name.to_owned();
    Arc::new(move |snapshot| verdict(&name, snapshot))
}

fn program(check: &CustomCheck) -> &str {
    check.run.first().map_or("", String::as_str)
}

fn lines(number: u64) -> String {
    count(number.try_into().unwrap_or(usize::MAX), "line")
}

fn verdict(name: &str, snapshot: &Snapshot) -> Verdict {
    let Some((check, reading)) = snapshot.config.custom.get(name).zip(snapshot.custom.get(name)) else {
        return unknown("it was not in the config when the node was read");
    };
    let reading = reading.need()?;
    match check.line_rules() {
        Some(rules) => of_lines(check, &rules, reading, snapshot),
        None => Ok(of_program(check, reading, snapshot)),
    }
}

fn list_fixes(check: &CustomCheck) -> impl Iterator<Item = String> {
    check.fix.iter().flat_map(|fix| fix.lines()).map(Into::into)
}

/// A snapshot of release 0.1.0 has the text whatever the check sets, and less thoroughly redacted.
fn get_included_text(check: &CustomCheck, reading: &CustomReading) -> Option<String> {
    (check.include_text && !reading.said.is_empty()).then(|| redact(&reading.said))
}

/// Returns a command that prints the last matching lines on the node.
fn format_log_command(rules: &LineRules) -> String {
    let grep = format!("grep -aP -e {}", shell(&rules.patterns.concat()));
    let pipeline = match &rules.log {
        Log::File(path) => format!("{grep} {}", shell(path)),
        Log::Kernel => format!("dmesg -t | {grep}"),
        Log::Journal(filter) => {
            let unit_flag = match filter.unit.as_deref() {
                Some(glob) if glob.contains(['*', '?', '[']) => format!(" -u {}", shell(glob)),
                // journalctl does not follow an alias.
                Some(unit) => format!(" -u \"$(systemctl show -p Id --value -- {})\"", shell(unit)),
                None => String::new(),
            };
            format!("journalctl -b -o cat{unit_flag} | {grep}")
        }
    };
    format!("{pipeline} | tail  # on the node: the last matching lines")
}

fn summary(check: &CustomCheck, otherwise: String, text: Option<&String>) -> String {
    let words = check.summary.clone().unwrap_or(otherwise);
    let Some(text) = text else {
        return words;
    };
    format!("{}: {}", words.trim().trim_end_matches('.'), shorten(text, 200))
}

fn of_program(check: &CustomCheck, reading: &CustomReading, snapshot: &Snapshot) -> Vec<Finding> {
    // A single command has no time to wait for further runs.
    let needed = if snapshot.single_look { 1 } else { check.failures };
    if reading.count < needed {
        return Vec::new();
    }
    let output = get_included_text(check, reading);
    let summary = summary(check, format!("{} fails", program(check)), output.as_ref());
    let output_command = match &reading.output_path {
        Some(path) => format!("cat {}  # on the node: its output", shell(path)),
        None => format!("# run {} on the node to read its output", program(check)),
    };
    let finding = Finding::new(check.severity, program(check), summary)
        .with("failures_in_a_row", reading.count)
        .with("output", &output)
        .fixes(list_fixes(check))
        .fixes(output.is_none().then_some(output_command));
    vec![finding]
}

fn of_lines(check: &CustomCheck, rules: &LineRules, reading: &CustomReading, snapshot: &Snapshot) -> Verdict {
    let totals = reading.lines.clone().unwrap_or_default();
    let has_gap = totals.last_loss_at.is_some_and(|at| snapshot.age(at) < *check.within);
    if reading.count < check.count {
        if has_gap {
            return unknown(format!(
                "{} dropped {} before they were read",
                rules.log,
                lines(totals.lost)
            ));
        }
        return Ok(Vec::new());
    }
    let within = duration(*check.within);
    let otherwise = format!("{} matched in {} within {within}", lines(reading.count), rules.log);
    let line = get_included_text(check, reading);
    let finding = Finding::new(
        check.severity,
        rules.log.to_string(),
        summary(check, otherwise, line.as_ref().or(reading.excerpt.as_ref())),
    )
    .with("matching_lines", reading.count)
    .with("within", within)
    .with("last_line", line)
    .with("matched_text", &reading.excerpt)
    .with("lost_lines", has_gap.then_some(totals.lost))
    .fixes(list_fixes(check))
    .fix(format_log_command(rules));
    Ok(vec![finding])
}
