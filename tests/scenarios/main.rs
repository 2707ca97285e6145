//! Each scenario boots a cluster of its own. Those marked `ignore` are the long suite, `make test-long`.
#![expect(clippy::unwrap_used, reason = "a panic is how a scenario fails")]

mod bad_repairs;
mod chart;
mod cluster_view;
mod delivery;
mod disk;
mod hangs;
mod incidents;
mod kubeadm;
mod kubeadm_life;
mod kubelet;
mod launch;
mod lifecycle;
mod monitoring;
mod network;
mod network_layouts;
mod next_start;
mod on_call;
mod permission;
mod pod_needs;
mod preflight;
mod preflight_table;
mod provisioner_errors;
mod release;
mod soak;
mod storage;
mod sweep;
mod symptoms;
mod systemd;
mod traffic;
mod upgrade;
mod versions;
mod virtual_machine;
mod worlds;
