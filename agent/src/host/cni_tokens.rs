//! When the tokens expire that a CNI's agent has left for its plugin.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde_json::Value;

use super::Root;
use crate::model::{CniConfig, Token};
use crate::parse::yaml;

/// `None` also for a certificate, and for a token that never expires.
pub fn read(root: &Root, config: &CniConfig) -> Option<Token> {
    let file = config.kubeconfig.as_ref()?;
    let kubeconfig: Value = yaml::first_document(&root.text(file).ok()?).ok()??;
    let [user] = kubeconfig["users"].as_array()?.as_slice() else {
        return None;
    };
    let encoded = user["user"]["token"].as_str()?.split('.').nth(1)?;
    let claims: Value = serde_json::from_slice(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()?;
    Some(Token {
        plugin: config.plugin.clone(),
        file: file.clone(),
        expires_at: Timestamp::from_second(claims["exp"].as_i64()?).ok()?,
    })
}
