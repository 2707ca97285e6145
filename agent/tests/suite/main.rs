//! Tests that need no cluster. The checks are tried on a snapshot of a healthy lab node, with one thing changed.
#![expect(
    clippy::unwrap_used,
    clippy::disallowed_methods,
    reason = "tests set up their own files, and may panic"
)]

mod agent_loop;
mod claim_errors;
mod cleanup;
mod cleanup_peers;
mod cli;
mod compat;
mod config;
mod containerd;
mod crio;
mod custom;
mod disk;
mod disk_advice;
mod disk_eviction;
mod disk_growth;
mod distributions;
mod docs;
mod events;
mod fake_api;
mod fake_runtime;
mod fixture;
mod fleet_agents;
mod fleet_rules;
mod glances;
mod golden;
mod host_checks;
mod installation;
mod journal;
mod kernel;
mod kmsg;
mod kubeadm_upgrade;
mod kubeconfigs;
mod kubelet;
mod kubelet_files;
mod kubelet_restart;
mod membership;
mod membership_files;
mod mounts;
mod network;
mod network_advice;
mod network_devices;
mod network_host;
mod network_layouts;
mod network_plans;
mod network_pods;
mod network_restart;
mod network_verdicts;
mod network_verification;
mod next_start;
mod next_start_parsers;
mod own_words;
mod pace;
mod parsers;
mod platforms;
mod pod_start;
mod policy;
mod preflight;
mod prerequisites;
mod programs;
mod publishing;
mod readiness;
mod registry;
mod repair_checks;
mod rooms;
mod scheduling;
mod silences;
mod taint_policy;
mod timeline;
mod traffic;
mod watches;
mod whole_agent;
mod workloads;
