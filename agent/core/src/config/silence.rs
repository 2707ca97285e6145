//! Reads the value of a silence's annotation. It is YAML, and so JSON too, with the same latitude as the config.

use super::yaml::Yaml;
use super::{typed, yaml};
use crate::model::{SILENCE_SCHEMA, WrittenSilence};
use crate::text;

pub const MAX_SILENCE_BYTES: usize = 16 * 1024;
const EXAMPLE: &str = "write it with `nodetend silence`, or like {until: 2027-01-31, reason: the disk is on order}";

pub fn parse_silence(value: &str) -> Result<WrittenSilence, String> {
    if value.len() > MAX_SILENCE_BYTES {
        return Err(format!("longer than {MAX_SILENCE_BYTES} bytes"));
    }
    let source = text::decode(value.as_bytes()).replace('\u{a0}', " ");
    let document = yaml::document(&source).map_err(|mistake| format!("{mistake}; {EXAMPLE}"))?;
    let Some(document) = document.filter(|document| matches!(document.value, Yaml::Map(_))) else {
        return Err(format!("it has no `until` and `reason`; {EXAMPLE}"));
    };
    let silence: WrittenSilence = typed::read(&document, &source)?;
    if silence.schema > SILENCE_SCHEMA {
        return Err(format!("it has schema {}, from a newer nodetend", silence.schema));
    }
    if silence.reason.trim().is_empty() {
        return Err("its `reason` is empty".into());
    }
    Ok(silence)
}
