//! Amounts and lengths of time, as the kubelet's config writes them.

use std::time::Duration;

use jiff::SignedDuration;

use crate::model::Amount;

/// A percentage, or a Kubernetes quantity such as `1.5Gi`, `500M` or `1e9`.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the sign is checked, and the cast saturates"
)]
pub fn amount(text: &str) -> Option<Amount> {
    if let Some(number) = text.strip_suffix('%') {
        let percent = number.parse().ok()?;
        if !(0.0..=100.0).contains(&percent) {
            return None;
        }
        return Some(Amount::Percent(percent));
    }
    Some(Amount::Count(parse_quantity(text)?.ceil() as u64))
}

/// A Kubernetes quantity in thousandths of its unit: `250m` is 250 and `1k` is 1,000,000.
#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "the sign is checked, and the cast saturates"
)]
pub fn parse_thousandths(text: &str) -> Option<u64> {
    Some((parse_quantity(text)? * 1000.0).round() as u64)
}

/// `None` for a negative quantity.
fn parse_quantity(text: &str) -> Option<f64> {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let number: f64 = digits.parse().ok()?;
    (number >= 0.0).then_some(number * factor(&text[digits.len()..])?)
}

fn factor(suffix: &str) -> Option<f64> {
    let binary = |power| 1024_f64.powi(power);
    Some(match suffix {
        "m" => 1e-3,
        "" => 1.0,
        "k" => 1e3,
        "M" => 1e6,
        "G" => 1e9,
        "T" => 1e12,
        "P" => 1e15,
        "E" => 1e18,
        "Ki" => binary(1),
        "Mi" => binary(2),
        "Gi" => binary(3),
        "Ti" => binary(4),
        "Pi" => binary(5),
        "Ei" => binary(6),
        _ => return None,
    })
}

/// A Go duration, such as `5m0s`. Only zero may lack a unit.
pub fn duration(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}
