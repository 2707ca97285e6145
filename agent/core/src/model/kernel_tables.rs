//! The kernel's tables of connections and of neighbours. A full one drops packets.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Observed;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelTables {
    pub conntrack: Observed<KernelTable>,
    /// One for each address family.
    pub neighbours: Observed<Vec<KernelTable>>,
    pub memory_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelTable {
    /// The sysctl that holds `limit`.
    pub key: String,
    pub limit: u64,
    /// No repair goes past this.
    pub ceiling: u64,
    /// Those that count towards the limit.
    pub entries: u64,
    /// How often it has been full since the boot.
    pub overflows: u64,
    /// When the agent last saw `overflows` rise under this limit.
    pub overflowed_at: Option<Timestamp>,
}

impl KernelTable {
    pub fn continue_from(&mut self, earlier: &Self, now: Timestamp) {
        if self.limit != earlier.limit {
            return;
        }
        self.overflowed_at = if self.overflows > earlier.overflows {
            Some(now)
        } else {
            earlier.overflowed_at
        };
    }

    pub fn is_nearly_full(&self) -> bool {
        self.limit > 0 && self.entries.saturating_mul(10) >= self.limit.saturating_mul(9)
    }
}
