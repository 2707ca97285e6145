//! What several checks and plans conclude from a snapshot.

pub mod capacity;
pub mod certificates;
pub mod change_risk;
pub mod crashes;
pub mod disk;
pub mod firewall;
pub mod hang;
pub mod host;
pub mod kernel;
pub mod kubelet;
pub mod membership;
pub mod network;
pub mod next_start;
pub mod occurrences;
pub mod pending;
pub mod prerequisites;
pub mod reboot;
pub mod restart;
pub mod rules;
pub mod runtime_start;
pub mod symptoms;
pub mod wording;
