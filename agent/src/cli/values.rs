//! The values of arguments, as people type them.

use std::net::SocketAddr;
use std::time::Duration;

use crate::checks::Registry;
use crate::config::{CustomCheck, Scope, Wait};
use crate::model::is_node_name;
use crate::text::suggestion;

const MAX_REASON_BYTES: usize = 300;

pub fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim().to_lowercase();
    let valid = (1..=63).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if valid {
        Ok(name)
    } else {
        Err("a namespace has up to 63 letters, digits and dashes")
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    let full = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text
    };
    full.parse()
        .map_err(|_| "write it like :20260, 127.0.0.1:20260 or [::1]:20260")
}

pub fn scope(text: &str) -> Result<Scope, String> {
    // Which custom checks there are, only the nodes' config says.
    let scope = Scope::from(text.to_owned());
    let is_custom = match scope.split_once('.') {
        Some((area, name)) => area == CustomCheck::AREA && CustomCheck::is_name(name),
        None => *scope == CustomCheck::AREA,
    };
    if is_custom {
        return Ok(scope);
    }
    Registry::built_in().scope(text)
}

/// kubectl prints names as `node/NAME`.
pub fn node(text: &str) -> Result<String, &'static str> {
    let text = text.trim().to_lowercase();
    let name = text.strip_prefix("node/").unwrap_or(&text);
    if is_node_name(name) {
        Ok(name.into())
    } else {
        Err("a Node's name has only letters, digits, dashes and dots")
    }
}

pub fn plan(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_lowercase();
    if id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Ok(id)
    } else {
        Err("a plan's id has eight hexadecimal digits")
    }
}

/// The agent may have checks that this program does not, so only the form is judged here.
pub fn check(text: &str) -> Result<String, String> {
    let id = text.trim().to_lowercase();
    if id.contains('.') && id.len() <= 63 && is_node_name(&id) {
        return Ok(id);
    }
    let registry = Registry::built_in();
    let hint = match registry
        .ids()
        .into_iter()
        .find(|known| known.ends_with(&format!(".{id}")))
    {
        Some(known) => format!("; did you mean `{known}`?"),
        None => suggestion(&id, registry.ids()),
    };
    Err(format!("name one check, such as disk.pressure{hint}"))
}

pub fn wait(text: &str) -> Result<Duration, String> {
    text.trim()
        .parse::<Wait>()
        .map(|wait| *wait)
        .map_err(|problem| format!("it {problem}"))
}

pub fn length(text: &str) -> Result<Duration, String> {
    wait(text).and_then(|length| {
        if length.is_zero() {
            Err("it has to be more than 0".into())
        } else {
            Ok(length)
        }
    })
}

pub fn reason(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("say why, for whoever sees it next".into()),
        reason if reason.len() > MAX_REASON_BYTES => Err(format!("it is longer than {MAX_REASON_BYTES} bytes")),
        reason => Ok(reason.into()),
    }
}

pub fn image(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "._-/:@[]".contains(character);
    if name.is_empty() || name == "IMAGE" || name.contains("://") || !name.chars().all(is_allowed) {
        return Err("name nodetend's image as your nodes pull it, such as registry.example.com/nodetend:0.2.0");
    }
    Ok(name.into())
}
