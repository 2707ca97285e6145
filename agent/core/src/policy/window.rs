//! Time windows, on the wall clock of their zone.

use jiff::civil::Weekday;
use jiff::{Timestamp, ToSpan, ZonedDateTime};

use crate::config::Window;

fn opens_on(window: &Window, day: Weekday) -> bool {
    window.days.is_empty() || window.days.iter().any(|days| days.contains(&day))
}

fn open(window: &Window, now: Timestamp) -> bool {
    let local = now.to_zoned_datetime(window.zone.0.clone());
    let opens_on = |day| opens_on(window, day);
    let today = local.weekday();
    let has_begun = local.time() >= *window.from;
    let has_ended = local.time() >= *window.to;
    if *window.from < *window.to {
        return opens_on(today) && has_begun && !has_ended;
    }
    // It passes midnight.
    opens_on(today) && has_begun || opens_on(today.previous()) && !has_ended
}

fn describe(window: &Window) -> String {
    let from = window.from.strftime("%H:%M");
    let to = window.to.strftime("%H:%M");
    let zone = window.zone.iana_name().unwrap_or("UTC");
    let days: Vec<_> = window
        .days
        .iter()
        .flat_map(|days| days.iter())
        .map(|day| format!("{day:?}"))
        .collect();
    if days.is_empty() {
        return format!("from {from} to {to} {zone}");
    }
    format!("from {from} to {to} {zone} on {}", days.join(", "))
}

fn next_opening(window: &Window, now: Timestamp) -> Option<ZonedDateTime> {
    let zone = &window.zone.0;
    let days = now.to_zoned_datetime(zone.clone()).date().series(1.day()).take(8);
    days.filter(|date| opens_on(window, date.weekday()))
        .filter_map(|date| date.to_datetime(*window.from).to_zoned_datetime(zone.clone()).ok())
        .find(|opening| opening.timestamp() > now)
}

/// When the windows are open, if none is now.
pub fn closed(windows: &[Window], now: Timestamp) -> Option<String> {
    if windows.is_empty() || windows.iter().any(|window| open(window, now)) {
        return None;
    }
    let when = windows.iter().map(describe).collect::<Vec<_>>().join(" or ");
    let next = windows.iter().filter_map(|window| next_opening(window, now)).min();
    let next = next.map(|opening| opening.strftime(", next on %A %F at %R").to_string());
    Some(when + &next.unwrap_or_default())
}
