//! Clients for the node's files, kernel, systemd and container runtime. They read, and change nothing.

pub mod blocking;
pub mod cni;
mod cni_plugins;
pub mod containerd;
pub mod credentials;
pub mod cri;
mod cri_messages;
pub mod crio;
pub mod disk;
pub mod failed_disks;
pub mod flanneld;
pub mod grpc;
mod k3s;
pub mod kubelet;
mod kubelet_binaries;
mod kubelet_directories;
mod kubelet_embedded;
mod kubelet_next;
pub mod kubelet_settings;
mod layout;
pub mod logs;
pub mod machine;
pub mod mounts;
pub mod netlink;
pub mod netlink_events;
pub mod probe;
pub mod process;
pub mod readiness;
pub mod root;
pub mod runtime_files;
pub mod systemd;
pub mod unit_files;
pub mod unprivileged;

pub use layout::Layout;
pub use root::Root;
