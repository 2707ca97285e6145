//! One line of `journalctl --output=json`.

use jiff::Timestamp;
use serde_json::Value;

/// What has to be asked for beside the fields that journalctl always prints.
pub const FIELDS: &str = "MESSAGE,SYSLOG_IDENTIFIER,N_DROPPED,_TRANSPORT";

pub struct Entry {
    pub cursor: String,
    pub at: Timestamp,
    pub identifier: String,
    pub message: String,
    /// How many messages the rate limit dropped, if this entry is journald's report of that.
    pub dropped_count: u64,
}

pub fn entry(line: &[u8]) -> Option<Entry> {
    let fields: Value = serde_json::from_slice(line).ok()?;
    let is_from_journald = fields["_TRANSPORT"] == "driver";
    let dropped_count = fields["N_DROPPED"].as_str().filter(|_| is_from_journald);
    Some(Entry {
        cursor: fields["__CURSOR"].as_str()?.into(),
        at: Timestamp::from_microsecond(fields["__REALTIME_TIMESTAMP"].as_str()?.parse().ok()?).ok()?,
        identifier: text(&fields["SYSLOG_IDENTIFIER"]),
        message: text(&fields["MESSAGE"]).trim().into(),
        dropped_count: dropped_count.and_then(|count| count.parse().ok()).unwrap_or(0),
    })
}

/// A value with a control character is a list of bytes, and a field that is given twice is a list of values.
fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_number) => {
            let bytes: Vec<u8> = items.iter().filter_map(|item| item.as_u64()?.try_into().ok()).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        }
        Value::Array(items) => items.first().map_or_default(text),
        _ => String::new(),
    }
}
