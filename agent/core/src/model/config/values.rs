//! The config file's scalar types. Each validates while it is read, so that an error carries its line.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::distribution;
use crate::text::{shorten, suggestion};

struct Scalar<T>(std::marker::PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for Scalar<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.trim()
            .parse()
            .map_err(|problem| E::custom(format!("`{}` {problem}", shorten(text, 80))))
    }
}

/// Defines a newtype that is read from and written as one string.
macro_rules! scalar {
    ($(#[$doc:meta])* $name:ident($inner:ty), |$text:ident| $parse:expr, |$value:ident| $show:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq)]
        pub struct $name(pub $inner);

        impl std::ops::Deref for $name {
            type Target = $inner;
            fn deref(&self) -> &$inner {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = String;
            fn from_str($text: &str) -> Result<Self, String> {
                $parse.map(Self)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let $value = &self.0;
                serializer.collect_str(&$show)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Scalar(std::marker::PhantomData))
            }
        }
    };
}

scalar!(
    /// A length of time, such as `90s` or `1h30m`.
    Wait(Duration),
    |text| wait(text),
    |value| format!("{:#}", SignedDuration::try_from(*value).unwrap_or_default())
);
scalar!(
    /// A time with its zone, or the start of a day in UTC.
    Moment(Timestamp),
    |text| moment(text),
    |value| value
);
scalar!(Percent(f64), |text| percent(text), |value| format!("{value}%"));
scalar!(Clock(Time), |text| clock(text), |value| value.strftime("%H:%M"));
scalar!(Days(Vec<Weekday>), |text| days(text), |value| show_days(value));
scalar!(Zone(TimeZone), |text| zone(text), |value| value
    .iana_name()
    .unwrap_or("UTC"));
scalar!(AbsolutePath(String), |text| absolute_path(text), |value| value);
scalar!(DistributionName(String), |text| distribution_name(text), |value| value);

pub const fn seconds(count: u64) -> Wait {
    Wait(Duration::from_secs(count))
}

fn wait(text: &str) -> Result<Duration, String> {
    match duration(text) {
        Some(duration) if duration <= Duration::from_hours(366 * 24) => Ok(duration),
        _ => Err("is not a duration of at most a year; write it like 90s, 10m or 2h".into()),
    }
}

fn duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    let span: jiff::Span = text.to_lowercase().parse().ok()?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(signed).ok()
}

fn moment(text: &str) -> Result<Timestamp, String> {
    text.parse()
        .or_else(|_| format!("{text}T00:00Z").parse())
        .map_err(|_| "is not a date; write it like 2027-01-31 or 2027-01-31T18:00Z".into())
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number
        .filter(|number| (0.0..=40.0).contains(number))
        .ok_or_else(|| "is not a percentage from 0% to 40%".into())
}

fn clock(text: &str) -> Result<Time, String> {
    let time = if text == "24:00" {
        Ok(Time::midnight())
    } else {
        Time::strptime("%H:%M", text)
    };
    time.map_err(|_| "is not a time of day; write it like 02:00 or 22:30".into())
}

const DAY_NAMES: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];

/// One day, or a range such as `mon-fri`.
fn days(text: &str) -> Result<Vec<Weekday>, String> {
    let day = |name: &str| {
        let name = name.trim().to_lowercase();
        let found = Weekday::Monday
            .cycle_forward()
            .zip(DAY_NAMES)
            .find(|(_, full)| name.len() >= 3 && full.starts_with(&name));
        found
            .map(|(day, _)| day)
            .ok_or_else(|| format!("is not a day of the week{}", suggestion(&name, DAY_NAMES)))
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first = day(first)?;
    let last = day(last)?;
    Ok(first
        .cycle_forward()
        .take_while(|day| *day != last)
        .chain([last])
        .collect())
}

fn show_days(days: &[Weekday]) -> String {
    let name = |day: Option<&Weekday>| {
        day.map_or("", |day| {
            DAY_NAMES[usize::from(day.to_monday_zero_offset().unsigned_abs())]
        })
    };
    format!("{}-{}", name(days.first()), name(days.last()))
}

fn zone(text: &str) -> Result<TimeZone, String> {
    TimeZone::get(text).map_err(|_| {
        let names: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
        format!(
            "is not an IANA time zone{}",
            suggestion(text, names.iter().map(String::as_str))
        )
    })
}

fn absolute_path(text: &str) -> Result<String, String> {
    let path = text.trim_start_matches("unix://").trim_end_matches('/');
    if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
        return Err("is not an absolute path below /".into());
    }
    Ok(path.to_owned())
}

fn distribution_name(text: &str) -> Result<String, String> {
    let names = distribution::ALL.map(|distribution| distribution.name);
    let found = distribution::named(text).map(|distribution| distribution.name.to_owned());
    found.ok_or_else(|| format!("is none of {}{}", names.join(", "), suggestion(text, names)))
}
