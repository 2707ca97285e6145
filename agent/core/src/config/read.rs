//! Turns the config file's text into a `Config`, or into an error with a line and a suggestion.

use std::time::Duration;

use super::outline::Outline;
use super::{custom, typed, yaml};
use crate::model::config::Config;
use crate::text;

pub const MAX_BYTES: usize = 256 * 1024;
const MIN_PERIOD: Duration = Duration::from_millis(100);

/// `check_ids` are the checks that a scope may name, beside the file's own.
pub fn parse(raw: &[u8], check_ids: &[&str]) -> Result<Config, String> {
    if raw.len() > MAX_BYTES {
        return Err(format!("larger than {}", text::bytes(MAX_BYTES as u64)));
    }
    // Text copied from a web page often has no-break spaces, which YAML takes for letters.
    let source = text::decode(raw).replace('\u{a0}', " ");
    let Some(document) = yaml::document(&source)? else {
        return Ok(Config::default());
    };
    let own_ids = custom::ids(&document.value)?;
    let mut check_ids = check_ids.to_vec();
    check_ids.extend(own_ids.iter().map(String::as_str));
    let outline = Outline::of(&document.value, &check_ids)?;
    let config = typed::read(&document, &source)?;
    check_periods(&config, &outline)?;
    custom::verify(&document.value, &config)?;
    Ok(config)
}

fn check_periods(config: &Config, outline: &Outline) -> Result<(), String> {
    let timing = &config.timing;
    let periods = [
        ("poll", &timing.poll),
        ("glance", &timing.glance),
        ("diskPoll", &timing.disk_poll),
        ("probe", &timing.probe),
        ("sourceDeadline", &timing.source_deadline),
        ("heartbeat", &timing.heartbeat),
        ("retry", &timing.retry),
        ("slot", &timing.slot),
        ("forecastWindow", &config.disk.forecast_window),
    ];
    for (key, period) in periods {
        if **period < MIN_PERIOD {
            let line = outline.lines.get(key).unwrap_or(&1);
            return Err(format!("line {line}: `{key}` must be at least 100ms"));
        }
    }
    Ok(())
}
