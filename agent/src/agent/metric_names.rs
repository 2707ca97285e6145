//! Every metric's name, labels and help.

/// A metric's name after `nodetend_`, its labels, and its help. No label takes text from the node, but a namespace's name.
pub type Definition = (&'static str, &'static [&'static str], &'static str);

pub const VERDICTS: [Definition; 2] = [
    (
        "check_status",
        &["check", "status"],
        "1 for the status that the check has, 0 for the others. All are 0 while a silence covers its problems.",
    ),
    (
        "findings",
        &["check", "severity"],
        "Present findings, without those that are silenced.",
    ),
];

pub const GAUGES: &[Definition] = &[
    ("build_info", &["version"], "Always 1."),
    (
        "silenced_findings",
        &["check"],
        "Findings that are silenced; present while there are any.",
    ),
    ("repairs_withheld", &["check"], "Plans that may not run at present."),
    ("repair_running", &[], "1 while a plan is open."),
    ("tainted", &[], "1 while the Node has nodetend's taint."),
    (
        "config_valid",
        &[],
        "0 while the config file is broken and the last good one is in use.",
    ),
    (
        "permission_errors",
        &[],
        "Mistakes in the Node's nodetend annotations and label.",
    ),
    ("last_look_timestamp_seconds", &[], "When the checks last ran."),
    (
        "filesystem_capacity_bytes",
        &["role"],
        "Size of the node or image file system.",
    ),
    (
        "filesystem_available_bytes",
        &["role"],
        "Free bytes as the kubelet counts them.",
    ),
    (
        "filesystem_threshold_bytes",
        &["role"],
        "The highest eviction threshold on free bytes.",
    ),
    (
        "filesystem_usage_bytes",
        &["role", "category"],
        "What holds the bytes; present while space is short.",
    ),
    (
        "filesystem_capacity_inodes",
        &["role"],
        "Inodes of the node or image file system.",
    ),
    ("filesystem_available_inodes", &["role"], "Free inodes."),
    (
        "filesystem_threshold_inodes",
        &["role"],
        "The highest eviction threshold on free inodes.",
    ),
    (
        "filesystem_usage_inodes",
        &["role", "category"],
        "What holds the inodes; present while space is short.",
    ),
    (
        "filesystem_threshold_eta_seconds",
        &["role", "resource"],
        "Time until the threshold; present while free space falls steadily.",
    ),
    (
        "filesystem_namespace_usage_bytes",
        &["role", "pod_namespace"],
        "What the pods of the ten largest namespaces hold; present while space is short or falls fast.",
    ),
    (
        "filesystem_namespace_growth_bytes_per_second",
        &["role", "pod_namespace"],
        "How fast that grows, for the ten fastest; present while space falls fast.",
    ),
    (
        "images_bytes",
        &["state"],
        "Size of the images `in_use` and `unused`, as the runtime reports it.",
    ),
    ("images", &["state"], "Images `in_use` and `unused`."),
    (
        "pod_slots",
        &["state"],
        "Pod slots: `limit`, `taken`, and `daemon_sets` among those.",
    ),
    (
        "pod_addresses",
        &["state"],
        "Pod addresses: `usable`, `free` and `leaked`.",
    ),
    (
        "probed_peers",
        &["state"],
        "The peers of the last probes: `reached`, `lost`, and `excused` by a fault of their own.",
    ),
    (
        "kernel_table_entries",
        &["sysctl"],
        "Entries in the table of connections or neighbours that this sysctl limits.",
    ),
    ("kernel_table_limit", &["sysctl"], "That limit."),
];

pub const REPAIRS: Definition = (
    "repairs_total",
    &["check", "outcome"],
    "Plans that have ended since the agent started.",
);
pub const OCCURRENCES: Definition = (
    "occurrences_total",
    &["kind"],
    "One-off events seen since the agent started, such as `kubelet.restart`.",
);
pub const KERNEL_REPORTS: Definition = (
    "kernel_reports_total",
    &["kind"],
    "Faults in the kernel's log since the boot, such as `io-error`. `dropped` counts records that were overwritten unread.",
);
pub const CUSTOM_MATCHES: Definition = (
    "custom_matches_total",
    &["check"],
    "Lines that a custom check has matched since the boot.",
);
pub const CUSTOM_LOSSES: Definition = (
    "custom_lost_lines_total",
    &["check"],
    "Lines that its log dropped before they were read.",
);

/// The table in `docs/metrics.md`.
pub fn reference_table() -> String {
    let all =
        VERDICTS
            .iter()
            .chain(GAUGES)
            .chain([&REPAIRS, &OCCURRENCES, &KERNEL_REPORTS, &CUSTOM_MATCHES, &CUSTOM_LOSSES]);
    let rows: Vec<_> = all
        .map(|(name, labels, help)| format!("| `nodetend_{name}` | {} | {help} |\n", labels.join(", ")))
        .collect();
    format!("| Metric | Labels | Meaning |\n|---|---|---|\n{}", rows.concat())
}
