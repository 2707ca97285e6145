//! The tables of connections and of neighbours, from /proc.

use super::Root;
use super::machine::sysctl_path;
use crate::model::{
    CONNTRACK_MAX, IPV4_NEIGHBOURS_MAX, IPV6_NEIGHBOURS_MAX, KernelTable, KernelTables, NoVerdict, skipped,
};

/// With longer chains in its hash, the kernel refuses connections although the table has room.
const CONNECTIONS_IN_A_BUCKET: u64 = 8;
/// A whole /16.
const MOST_NEIGHBOURS: u64 = 1 << 16;

pub fn read(root: &Root) -> KernelTables {
    let memory = root.proc("meminfo").unwrap_or_default();
    let total = memory
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next());
    let neighbours = neighbours(root);
    let has_own_kernel = neighbours.is_ok();
    KernelTables {
        conntrack: conntrack(root, has_own_kernel).into(),
        neighbours: neighbours.into(),
        memory_bytes: total.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) * 1024,
    }
}

fn sysctl(root: &Root, key: &str) -> Option<u64> {
    root.proc(&sysctl_path(key)).ok()?.trim().parse().ok()
}

/// The files of /proc/net/stat have a line of names, and a line of hexadecimal numbers for each processor.
fn column(text: &str, name: &str) -> Vec<u64> {
    let mut lines = text.lines();
    let position = lines
        .next()
        .and_then(|names| names.split_whitespace().position(|word| word == name));
    let value = |line: &str| u64::from_str_radix(line.split_whitespace().nth(position?)?, 16).ok();
    lines.filter_map(value).collect()
}

fn conntrack(root: &Root, has_own_kernel: bool) -> Result<KernelTable, NoVerdict> {
    let entries = sysctl(root, "net.netfilter.nf_conntrack_count");
    let Some((limit, entries)) = sysctl(root, CONNTRACK_MAX).zip(entries) else {
        return skipped("this kernel tracks no connections");
    };
    let counters = root.proc("net/stat/nf_conntrack").unwrap_or_default();
    // In a container the limit is that of its host, and not ours to raise.
    let buckets = sysctl(root, "net.netfilter.nf_conntrack_buckets").filter(|_| has_own_kernel);
    Ok(KernelTable {
        key: CONNTRACK_MAX.into(),
        limit,
        ceiling: buckets.unwrap_or(0) * CONNECTIONS_IN_A_BUCKET,
        entries,
        // The column `drop` also counts races between packets, which an empty table has too.
        overflows: column(&counters, "early_drop").iter().sum(),
        overflowed_at: None,
    })
}

fn neighbours(root: &Root) -> Result<Vec<KernelTable>, NoVerdict> {
    let table = |(key, file): (&str, &str)| {
        let counters = root.proc(&format!("net/stat/{file}")).ok()?;
        Some(KernelTable {
            key: key.into(),
            limit: sysctl(root, key)?,
            ceiling: MOST_NEIGHBOURS,
            entries: *column(&counters, "entries").first()?,
            overflows: column(&counters, "table_fulls").iter().sum(),
            overflowed_at: None,
        })
    };
    let files = [(IPV4_NEIGHBOURS_MAX, "arp_cache"), (IPV6_NEIGHBOURS_MAX, "ndisc_cache")];
    let tables: Vec<_> = files.into_iter().filter_map(table).collect();
    if tables.is_empty() {
        return skipped("this node is a container, and the table is its host's");
    }
    Ok(tables)
}
