//! The JSON file of one of node-problem-detector's log or plugin monitors.

mod helpers;
mod object;

use std::time::Duration;

use object::Object;
use serde_json::Value;

use super::re2;
use crate::model::monitor::{HealthyCondition, Input, Monitor, Plugin, Plugins, Rule, is_free_condition};
use crate::model::rules::{LineForm, LineRules, Log};
use crate::text::{self, clean, shorten};

const MAX_BYTES: usize = 256 * 1024;
const LONGEST_SPAN: usize = 1000;
const KEYS: &str = "plugin pluginConfig source conditions rules metricsReporting";
const RULE_KEYS: &str = "type condition reason";
const PLUGIN_SETTINGS: &str = "invoke_interval timeout max_output_length concurrency skip_initial_status \
                               enable_message_change_based_condition_update";

/// Whether the text is meant as a monitor's file, valid or not. Our own config has neither key at its top.
pub fn is_meant(raw: &[u8]) -> bool {
    let text = text::decode(raw).to_lowercase();
    match serde_json::from_str::<Value>(&text) {
        Ok(file) => file.get("plugin").or(file.get("rules")).is_some(),
        Err(_) => text.trim_start().starts_with('{') && text.contains("\"plugin\""),
    }
}

pub fn parse(raw: &[u8]) -> Result<Monitor, String> {
    if raw.len() > MAX_BYTES {
        return Err(format!("larger than {}", text::bytes(MAX_BYTES as u64)));
    }
    let value = serde_json::from_str(&String::from_utf8_lossy(raw));
    let value: Value = value.map_err(|error| format!("it is not valid JSON: {error}"))?;
    let file = Object::new(String::new(), &value).map_err(|_| "it is not a JSON object")?;
    let mut monitor = read(&file).map_err(|mistake| clean(&mistake))?;
    monitor.notes = monitor.notes.iter().map(|note| clean(note)).collect();
    Ok(monitor)
}

fn read(file: &Object) -> Result<Monitor, String> {
    let mut notes = Vec::new();
    let plugin = file.needed_text("plugin")?;
    let conditions = conditions(file, &mut notes)?;
    let mut rules = Vec::new();
    let mut kept = Vec::new();
    for object in file.objects("rules")? {
        let condition = match object.text("type")?.as_str() {
            "temporary" => None,
            _ => Some(object.text("condition")?),
        };
        if let Some(kind) = &condition
            && !conditions.iter().any(|known| known.kind == *kind)
        {
            let words = format!(
                "is `{}`, which is not among the monitor's conditions",
                shorten(kind, 80)
            );
            let words = object.about("condition", &words);
            if plugin == "custom" && is_free_condition(kind) {
                return Err(words);
            }
            notes.push(format!("{words}, so the rule is left out"));
            continue;
        }
        rules.push(Rule {
            condition,
            reason: clean(&object.text("reason")?),
            suffix: object.text("patternGeneratedMessageSuffix")?,
        });
        kept.push(object);
    }
    let input = match plugin.as_str() {
        "custom" => Input::Plugins(plugins(file, &kept, &mut notes)?),
        other => Input::Lines(lines(other, file, &kept, &mut notes)?),
    };
    Ok(Monitor {
        source: clean(&file.text("source")?),
        conditions,
        rules,
        has_metrics: file.switch("metricsReporting")?.unwrap_or(true),
        input,
        notes,
    })
}

fn conditions(file: &Object, notes: &mut Vec<String>) -> Result<Vec<HealthyCondition>, String> {
    let mut conditions = Vec::new();
    for object in file.objects("conditions")? {
        object.note_other_keys(&["type reason message status transition"], notes);
        let kind = object.text("type")?;
        if !is_free_condition(&kind) {
            let words = format!(
                "is `{}`, which a monitor may not set, so it is left out",
                shorten(&kind, 80)
            );
            notes.push(object.about("type", &words));
            continue;
        }
        conditions.push(HealthyCondition {
            kind,
            reason: clean(&object.text("reason")?),
            message: clean(&object.text("message")?),
        });
    }
    Ok(conditions)
}

fn lines(plugin: &str, file: &Object, rules: &[Object], notes: &mut Vec<String>) -> Result<LineRules, String> {
    let settings = file.object("pluginConfig")?;
    let mut skip = Vec::new();
    let mut form = None;
    let (log, known_settings) = match plugin {
        "kmsg" => (Log::Kernel, ""),
        "journald" => (
            helpers::journal_of(settings.needed_text("source")?, &file.text("logPath")?),
            "source",
        ),
        "filelog" => {
            skip = file.texts("skipList")?;
            form = Some(line_form(&settings)?);
            (
                Log::File(file.needed_text("logPath")?),
                "timestamp timestampFormat message",
            )
        }
        _ => return Err(file.about("plugin", "is none of kmsg, journald, filelog, custom")),
    };
    file.note_other_keys(&[KEYS, "logPath lookback delay bufferSize skipList"], notes);
    settings.note_other_keys(&[known_settings], notes);
    if skip != file.texts("skipList")? {
        notes.push(file.about("skipList", "has an effect only with the plugin filelog"));
    }
    let span = file.number("bufferSize")?.filter(|span| *span > 0);
    if span > Some(LONGEST_SPAN) {
        notes.push(file.about("bufferSize", &format!("is taken as {LONGEST_SPAN}")));
    }
    let mut patterns = Vec::new();
    for rule in rules {
        rule.note_other_keys(&[RULE_KEYS, "pattern patternGeneratedMessageSuffix"], notes);
        patterns.push(helpers::anchored(&rule.text("pattern")?).map_err(|why| rule.about("pattern", &wrong(&why)))?);
    }
    Ok(LineRules {
        log,
        patterns,
        span: span.unwrap_or(helpers::USUAL_SPAN).min(LONGEST_SPAN),
        skip,
        form,
        lookback: file.duration("lookback")?.unwrap_or_default(),
        delay: file.duration("delay")?.unwrap_or_default(),
    })
}

fn wrong(why: &str) -> String {
    format!("is wrong: {why}")
}

fn line_form(settings: &Object) -> Result<LineForm, String> {
    let pattern = |key| {
        let pattern = settings.needed_text(key)?;
        re2::compile(&pattern).map_err(|why| settings.about(key, &wrong(&why)))?;
        Ok::<_, String>(pattern)
    };
    Ok(LineForm {
        time: pattern("timestamp")?,
        layout: settings.needed_text("timestampFormat")?,
        message: pattern("message")?,
    })
}

fn plugins(file: &Object, rules: &[Object], notes: &mut Vec<String>) -> Result<Plugins, String> {
    let settings = file.object("pluginConfig")?;
    file.note_other_keys(&[KEYS], notes);
    settings.note_other_keys(&[PLUGIN_SETTINGS], notes);
    let usual_interval = interval(&settings)?.unwrap_or(Duration::from_secs(30));
    let longest = settings.duration("timeout")?.unwrap_or(Duration::from_secs(5));
    let mut each = Vec::new();
    for rule in rules {
        rule.note_other_keys(&[RULE_KEYS, "path args timeout invoke_interval"], notes);
        let timeout = rule.duration("timeout")?.unwrap_or(longest);
        if timeout > longest {
            return Err(rule.about("timeout", "is longer than `pluginConfig.timeout`"));
        }
        let task = helpers::task(rule.needed_text("path")?, rule.texts("args")?, notes);
        each.push(Plugin {
            task: task.map_err(|why| rule.about("args", &wrong(&why)))?,
            every: interval(rule)?.unwrap_or(usual_interval),
            timeout,
        });
    }
    Ok(Plugins {
        each,
        longest_message: settings.number("max_output_length")?.unwrap_or(80),
        at_once: settings.number("concurrency")?.unwrap_or(3).clamp(1, 64),
        follows_message: settings.switch("enable_message_change_based_condition_update")? == Some(true),
        starts_silent: settings.switch("skip_initial_status")? == Some(true),
    })
}

fn interval(object: &Object) -> Result<Option<Duration>, String> {
    match object.duration("invoke_interval")? {
        Some(Duration::ZERO) => Err(object.about("invoke_interval", "has to be more than 0")),
        interval => Ok(interval),
    }
}
