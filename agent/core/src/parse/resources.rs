//! The files of /proc that say how much of the node is in use.

use crate::model::MemoryUse;

/// The first number on the line that starts with `name`.
pub fn field(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// `pressure` and `arcstats` are empty where the kernel has no such file.
pub fn memory(meminfo: &str, pressure: &str, arcstats: &str) -> Option<MemoryUse> {
    let bytes = |name: &str| Some(field(meminfo, name)?.saturating_mul(1024));
    Some(MemoryUse {
        total: bytes("MemTotal:")?.saturating_sub(bytes("Hugetlb:").unwrap_or(0)),
        available: bytes("MemAvailable:")?.saturating_add(spare_zfs_cache(arcstats).unwrap_or(0)),
        shared: bytes("Shmem:").unwrap_or(0),
        kernel: bytes("SUnreclaim:").unwrap_or(0),
        stalled: stalled(pressure),
        was_short: false,
    })
}

/// ZFS gives its cache back on demand, but the kernel does not count it as available.
fn spare_zfs_cache(arcstats: &str) -> Option<u64> {
    let value = |name: &str| {
        let line = arcstats.lines().find(|line| line.split(' ').next() == Some(name))?;
        line.split_whitespace().nth(2)?.parse::<u64>().ok()
    };
    value("size")?.checked_sub(value("c_min")?)
}

fn stalled(pressure: &str) -> Option<u64> {
    let full = pressure.lines().find(|line| line.starts_with("full "))?;
    full.split_once("avg60=")?.1.split('.').next()?.parse().ok()
}

/// The fourth field of /proc/loadavg is "running/all".
pub fn tasks(loadavg: &str) -> Option<u64> {
    loadavg.split_whitespace().nth(3)?.split_once('/')?.1.parse().ok()
}

/// file-nr and inode-nr both start with the number allocated, and the number of those that are unused.
pub fn in_use(counts: &str) -> Option<u64> {
    let mut numbers = counts.split_whitespace().map(|word| word.parse::<u64>().ok());
    Some(numbers.next()??.saturating_sub(numbers.next()??))
}

/// Whether `kubeReserved` or `systemReserved`, written as a flag, sets memory aside.
pub fn reserves_memory(pairs: &str) -> bool {
    let mut pairs = pairs.split(',').filter_map(|pair| pair.split_once('='));
    pairs.any(|(name, amount)| name.trim() == "memory" && amount.contains(|c| ('1'..='9').contains(&c)))
}
