//! The machine's clock and its names.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Observed;
use crate::text::digest;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeClock {
    /// The least number of whole seconds by which it is ahead of the API server's. Negative if it is behind.
    pub ahead: Observed<i64>,
    /// Whether a time service steers it. `None` where systemd-timedated does not say.
    pub synchronised: Option<bool>,
}

impl NodeClock {
    /// The server has put `date` into its answer between `asked` and `answered`, and has cut the fraction off.
    pub fn least_lead(asked: Timestamp, answered: Timestamp, date: Timestamp) -> i64 {
        let ahead = asked.duration_since(date).as_secs() - 1;
        let behind = date.duration_since(answered).as_secs();
        if ahead > 0 { ahead } else { -behind.max(0) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub host_name: String,
    /// The one that the agent first saw beside the running kubelet.
    pub first_host_name: Option<String>,
    /// See `machine_id`. Empty if /etc/machine-id has none.
    pub machine_id: String,
    pub machine_id_written_at: Timestamp,
    /// When the Node last had another machine's boot id, after it had had this one's.
    pub rival_seen_at: Option<Timestamp>,
}

/// A digest, since systemd derives keys from the id and asks that it is not passed on. Empty for what is no id.
pub fn machine_id(text: &str) -> String {
    let id = text.trim().to_lowercase().replace('-', "");
    if id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        digest(id.as_bytes(), 16)
    } else {
        String::new()
    }
}
