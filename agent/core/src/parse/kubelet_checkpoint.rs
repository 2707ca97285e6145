//! The files in which the kubelet keeps what it has given to pods. It refuses to start with a damaged one.

use serde_json::Value;

pub const MANAGERS: [&str; 2] = ["cpu_manager_state", "memory_manager_state"];
/// From 1.33.
pub const RESOURCES: [&str; 2] = ["allocated_pods_state", "actuated_pods_state"];

/// A manager's checksum is over Go's own rendering of its state, and is not verified here.
pub fn is_damaged(name: &str, content: &[u8]) -> bool {
    let Ok(state) = serde_json::from_slice::<Value>(content) else {
        return true;
    };
    let data = state["data"].as_str();
    if MANAGERS.contains(&name) {
        return data.is_none() && !state["policyName"].is_string();
    }
    data.is_none_or(|data| state["checksum"] != checksum(&format!("(string){data}")))
}

/// FNV-1a, with 32 bits.
fn checksum(text: &str) -> u32 {
    let step = |sum: u32, byte: u8| (sum ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    text.bytes().fold(0x811c_9dc5, step)
}
