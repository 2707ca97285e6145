//! Reads the node into a `Snapshot`, and changes nothing.
//!
//! Each file beside this one is a source. `engine/` decides when each is read.

pub mod engine;

mod boot;
mod cluster;
mod cni;
mod cni_agents;
pub mod custom;
mod daemons;
mod disks;
mod firewall;
mod free_space;
mod history;
mod image_availability;
mod kernel;
mod kernel_tables;
mod kubelet;
mod layout;
mod machine;
mod membership;
mod mount_table;
mod mounts;
mod names;
mod network;
mod node_clock;
mod paths;
mod peers;
mod pod_namespaces;
mod prerequisites;
mod provisioners;
mod resolv_conf;
mod resources;
mod runtime;
mod runtime_pulse;
mod runtime_start;
mod services;
mod symptoms;
mod unit;

pub use engine::{Observer, Options, Request};
use engine::{Scheduled, schedule};

/// Every source. Each stands below those that its `AFTER` names.
pub fn all() -> Vec<Box<dyn Scheduled>> {
    vec![
        schedule(mount_table::MountTable::default()),
        schedule(mounts::Mounts::default()),
        schedule(layout::Installation),
        schedule(unit::KubeletUnit::default()),
        schedule(kubelet::KubeletFiles::default()),
        schedule(cluster::Cluster::default()),
        schedule(runtime::ContainerRuntime::default()),
        schedule(membership::KubeletMembership::default()),
        schedule(symptoms::OwnWords::default()),
        schedule(cni::CniFiles::default()),
        schedule(network::Netlink::default()),
        schedule(peers::Peers::default()),
        schedule(pod_namespaces::PodNamespaces),
        schedule(machine::Machine),
        schedule(cni_agents::CniAgentFiles),
        schedule(kernel_tables::TableSizes),
        schedule(kernel::KernelFaults::default()),
        schedule(resolv_conf::ResolvConfFile),
        schedule(paths::PeerProbes::default()),
        schedule(services::ServiceProbes::default()),
        schedule(firewall::FirewallRules::default()),
        schedule(prerequisites::PodPrerequisites),
        schedule(runtime_start::RuntimeFiles::default()),
        schedule(boot::BootFiles),
        schedule(provisioners::Provisioners),
        schedule(history::History),
        schedule(daemons::KubeletAndRuntime::default()),
        schedule(resources::SharedResources::default()),
        schedule(node_clock::Clocks::default()),
        schedule(names::Names::default()),
        schedule(disks::DiskSpace::default()),
    ]
}
