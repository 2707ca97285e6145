//! Times and durations as Go writes them.

use std::time::Duration;

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// The parts of Go's reference time, each before those that it starts with.
const PARTS: [(&str, &str); 32] = [
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", ""),
    ("2006", "%Y"),
    ("_2006", "_%Y"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("_2", "%e"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S%.f"),
    ("06", "%y"),
    ("15", "%H"),
    ("1", "%m"),
    ("2", "%d"),
    ("3", "%I"),
    ("4", "%M"),
    ("5", "%S%.f"),
    ("PM", "%p"),
    ("pm", "%p"),
    ("Z07:00", "%:z"),
    ("Z0700", "%z"),
    ("Z07", "%:::z"),
    ("-07:00", "%:z"),
    ("-0700", "%z"),
    ("-07", "%:::z"),
    (",000000", ",%f"),
    (",000", ",%f"),
    ("%", "%%"),
];

pub struct Layout {
    format: String,
    /// What stands for the `Z` of a time in UTC.
    utc: Option<&'static str>,
    has_zone_name: bool,
}

impl Layout {
    pub fn new(layout: &str) -> Self {
        let mut format = String::new();
        let mut rest = layout;
        while let Some(first) = rest.chars().next() {
            if let Some((part, directive)) = PARTS.iter().find(|(part, _)| rest.starts_with(part)) {
                format.push_str(directive);
                rest = &rest[part.len()..];
            } else if format.ends_with("%.f") && (rest.starts_with(".0") || rest.starts_with(".9")) {
                rest = rest[1..].trim_start_matches(['0', '9']);
            } else {
                format.push(first);
                rest = &rest[first.len_utf8()..];
            }
        }
        let spellings = [("Z07:00", "+00:00"), ("Z0700", "+0000"), ("Z07", "+00")];
        Self {
            format,
            utc: spellings
                .iter()
                .find(|(part, _)| layout.contains(part))
                .map(|found| found.1),
            has_zone_name: layout.contains("MST"),
        }
    }

    /// A time without an offset is in `zone`. One without a year is in that of `now`, unless it would lie far ahead.
    pub fn read(&self, text: &str, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        let mut text = text.to_owned();
        let mut zone = zone.clone();
        if let Some(offset) = self.utc {
            text = text.replace('Z', offset);
        }
        if self.has_zone_name {
            let is_name = |word: &&str| word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_uppercase());
            let name = text
                .split(|character: char| !character.is_ascii_alphabetic())
                .rfind(is_name)?;
            if ["UTC", "GMT"].contains(&name) {
                zone = TimeZone::UTC;
            }
            text = text.replace(name, "");
        }
        let mut parts = BrokenDownTime::parse(&self.format, text).ok()?;
        parts.set_weekday(None);
        let zone = parts.offset().map_or(zone, TimeZone::fixed);
        let instant = |parts: &BrokenDownTime| zone.to_timestamp(parts.to_datetime().ok()?).ok();
        if parts.year().is_some() {
            return instant(&parts);
        }
        let year = zone.to_datetime(now).year();
        [year, year - 1].into_iter().find_map(|year| {
            parts.set_year(Some(year)).ok()?;
            instant(&parts).filter(|time| time.duration_since(now) < SignedDuration::from_hours(48))
        })
    }
}

/// Such as `90s`, `1h30m` or `0`.
pub fn duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let length = Duration::try_from(text.parse::<SignedDuration>().ok()?).ok()?;
    // Go's own limit, which also keeps a deadline from overflowing.
    (length.as_nanos() <= i64::MAX as u128).then_some(length)
}
