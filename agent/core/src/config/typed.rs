//! Fills the config's types from YAML that has been parsed.
//!
//! The YAML library could do that, but it is compiled anew for each type, which adds 300 KB to the binary.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_saphyr::Spanned;

use super::outline::plain;
use super::yaml::{VALUE_MISSING, Yaml};
use crate::text::{clean, redact, shorten};

/// `document` was parsed from `source`.
pub fn read<T: DeserializeOwned>(document: &Spanned<Yaml>, source: &str) -> Result<T, String> {
    T::deserialize(Value { yaml: document, source }).map_err(|mistake| {
        let line = mistake.line.unwrap_or(1);
        clean(&shorten(&format!("line {line}: {}", redact(&mistake.problem)), 400))
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
struct Mistake {
    line: Option<u64>,
    problem: String,
}

impl de::Error for Mistake {
    fn custom<T: std::fmt::Display>(problem: T) -> Self {
        Self {
            line: None,
            problem: problem.to_string(),
        }
    }
}

#[derive(Clone, Copy)]
struct Value<'a> {
    yaml: &'a Spanned<Yaml>,
    source: &'a str,
}

impl<'a> Value<'a> {
    fn inner(self, yaml: &'a Spanned<Yaml>) -> Self {
        Self { yaml, ..self }
    }

    /// A mistake keeps the line of the innermost value that it concerns.
    fn locate(self, mut mistake: Mistake) -> Mistake {
        mistake.line.get_or_insert(self.yaml.referenced.line());
        mistake
    }

    fn refuse(self, problem: &str) -> Mistake {
        self.locate(de::Error::custom(problem))
    }

    /// As it was written, so that `1.10` does not become `1.1`.
    fn text(self) -> Result<&'a str, Mistake> {
        match &self.yaml.value {
            Yaml::Scalar { text, is_string: true } => Ok(text),
            Yaml::Scalar { text, is_string: false } => Ok(self.in_source().unwrap_or(text)),
            Yaml::Null => Err(self.refuse(VALUE_MISSING)),
            Yaml::List(_) | Yaml::Map(_) => Err(self.refuse("this has to be a single value")),
        }
    }

    fn in_source(self) -> Option<&'a str> {
        let span = self.yaml.defined.span();
        let start = usize::try_from(span.byte_offset()?).ok()?;
        let length = usize::try_from(span.byte_len()?).ok()?;
        self.source.get(start..start + length)
    }

    /// In any of YAML's spellings, with or without quotes.
    fn parse<T: DeserializeOwned>(self, problem: &str) -> Result<T, Mistake> {
        let text = self.text().unwrap_or_default();
        serde_saphyr::from_str(text).map_err(|_| self.refuse(problem))
    }

    /// A key that is another spelling of one of `fields` is given as that field.
    fn entries(self, fields: &[&'static str]) -> Vec<(&'a str, Self)> {
        let Yaml::Map(entries) = &self.yaml.value else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for (key, value) in entries {
            let field = fields.iter().find(|field| plain(field) == plain(&key.value));
            found.push((field.copied().unwrap_or(&key.value), self.inner(value)));
        }
        found
    }

    fn items(self) -> Result<Vec<Self>, Mistake> {
        let Yaml::List(items) = &self.yaml.value else {
            return Err(self.refuse(VALUE_MISSING));
        };
        Ok(items.iter().map(|item| self.inner(item)).collect())
    }
}

impl IntoDeserializer<'_, Mistake> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// `Outline` has made sure that keys and lists stand where they belong.
impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Mistake;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_str(self.text()?).map_err(|mistake| self.locate(mistake))
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_bool(self.parse("this has to be true or false")?)
    }

    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_u8(self.parse("this has to be a whole number from 0 to 255")?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_u64(self.parse("this has to be a whole number")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        match self.yaml.value {
            Yaml::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        visitor.visit_seq(SeqDeserializer::new(self.items()?.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mistake> {
        self.deserialize_struct("", &[], visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mistake> {
        let entries = MapDeserializer::new(self.entries(fields).into_iter());
        visitor.visit_map(entries).map_err(|mistake| self.locate(mistake))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u16 u32 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct tuple
        tuple_struct enum identifier ignored_any
    }
}
