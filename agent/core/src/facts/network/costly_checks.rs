//! The checks whose sources send packets or run programs, and so rest while the check is disabled.

pub const DNS: &str = "network.dns";
pub const FIREWALL: &str = "network.firewall";
pub const REACHABILITY: &str = "network.reachability";
pub const SERVICES: &str = "network.services";
