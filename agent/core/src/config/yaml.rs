//! Reads YAML within bounds, and words the library's errors for an operator.

use serde::{Deserialize, Deserializer, de};
use serde_saphyr::{Error, Spanned};

use crate::parse::yaml_error;
use crate::text::{clean, shorten};

/// Aliases can make a few lines expand to gigabytes. These leave room for any config that a person would write.
const MAX_ALIAS_EVENTS: usize = 20_000;
const MAX_TEXT_BYTES: usize = 2 << 20;

pub const VALUE_MISSING: &str = "a value is missing; give one, or remove the key";

/// Any YAML value, with the place of each key and value.
pub enum Yaml {
    Null,
    Scalar {
        text: String,
        /// False for a number or a boolean, whose `text` is in its usual spelling.
        is_string: bool,
    },
    List(Vec<Spanned<Yaml>>),
    Map(Vec<Entry>),
}

/// A key and its value.
pub type Entry = (Spanned<String>, Spanned<Yaml>);

/// The file's one document, if it has any. Empty documents, such as the one after a trailing `---`, do not count.
pub fn document(source: &str) -> Result<Option<Spanned<Yaml>>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! { max_total_scalar_bytes: MAX_TEXT_BYTES },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIAS_EVENTS },
    };
    let mut documents: Vec<Spanned<Yaml>> =
        serde_saphyr::from_str_multiple_with_options(source, options).map_err(|error| explain(&error))?;
    if documents.len() > 1 {
        return Err("the file has several YAML documents; remove the `---` between them".into());
    }
    Ok(documents.pop())
}

fn explain(error: &Error) -> String {
    let mut cause = error;
    while let Error::AliasError { error, .. } = cause {
        cause = error;
    }
    let problem = match cause {
        Error::NullIntoString { .. } => VALUE_MISSING.into(),
        Error::DuplicateMappingKey { key, .. } => given_twice(key.as_deref().unwrap_or("this key")),
        Error::AliasReplayLimitExceeded { .. } | Error::Budget { .. } => {
            "the file nests too deeply, or its aliases expand to too much".into()
        }
        _ => return yaml_error(error),
    };
    let line = error.location().map_or(0, |location| location.line());
    clean(&format!("line {line}: {problem}"))
}

pub fn given_twice(key: &str) -> String {
    format!("`{}` is given twice; keep one", shorten(key, 80))
}

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

fn not_a_string(value: &dyn ToString) -> Yaml {
    Yaml::Scalar {
        text: value.to_string(),
        is_string: false,
    }
}

struct AnyValue;

impl<'de> de::Visitor<'de> for AnyValue {
    type Value = Yaml;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Yaml, E> {
        Ok(not_a_string(&value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Yaml, E> {
        Ok(not_a_string(&value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Yaml, E> {
        Ok(not_a_string(&value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Yaml, E> {
        Ok(not_a_string(&value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Yaml, E> {
        Ok(Yaml::Scalar {
            text: value.to_owned(),
            is_string: true,
        })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Yaml, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Yaml::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Yaml, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        Ok(Yaml::Map(entries))
    }
}
