//! Finds the name of the agent's Node, and credentials for the API.

use std::net::{IpAddr, UdpSocket};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;

use super::context::within;
use crate::cluster::node::fetch_node;
use crate::cluster::{Api, Credentials, contact};
use crate::config::Config;
use crate::host::blocking::BlockingCalls;
use crate::host::{Layout, Root, kubelet};
use crate::model::{NoVerdict, is_node_name};
use crate::text;

pub struct Identity {
    pub node_name: String,
    pub api: Api,
    pub machine: Machine,
}

/// What the machine says of itself, whatever name was given.
#[derive(Debug, Clone, PartialEq)]
pub enum Machine {
    /// It has no kubelet.
    NoNode,
    /// By its kubelet's certificate or flag.
    Named(String),
    Unclear,
}

impl Machine {
    /// Why this machine is not the Node `name`, if that can be seen.
    pub async fn why_not(&self, name: &str, api: &Api) -> Option<String> {
        let hostname = sysinfo::System::host_name().unwrap_or_default().to_lowercase();
        match self {
            Self::NoNode => {
                Some("no kubelet was found here (on a node, see `host` in the config, and --host-root)".into())
            }
            Self::Named(own) if own != name => Some(format!("its kubelet is that of {}", text::clean(own))),
            Self::Unclear if hostname != name => match fetch_node(api, name).await {
                Ok((node, _)) if !node.addresses.is_empty() && !has_any_of(&node.addresses) => {
                    Some("it has none of that Node's addresses".into())
                }
                Err(error) if error.code() == Some(403) && api.borrows_from_kubelet() => {
                    Some("its kubelet may not read that Node".into())
                }
                _ => None,
            },
            Self::Named(_) | Self::Unclear => None,
        }
    }
}

fn has_any_of(addresses: &[IpAddr]) -> bool {
    // Only an address of this machine can be bound.
    addresses.iter().any(|address| UdpSocket::bind((*address, 0)).is_ok())
}

/// What is not given is taken from the kubelet.
pub async fn find(
    root: &Root,
    config: &Config,
    node_name: Option<String>,
    kubeconfig: Option<PathBuf>,
) -> anyhow::Result<Identity> {
    let api = Api::new(credentials(root, kubeconfig));
    let mut node_name = node_name.map(|name| name.trim().to_lowercase());
    let mut machine = Machine::Unclear;
    match read_kubelet(root, config).await {
        Ok(kubelet) => {
            api.use_kubelet_config(&kubelet.kubeconfig);
            node_name = node_name.or(kubelet.node_name.clone());
            machine = kubelet.node_name.map_or(Machine::Unclear, Machine::Named);
        }
        Err(NoVerdict::Skipped(_)) => machine = Machine::NoNode,
        Err(NoVerdict::Unknown(_)) => {}
    }
    let node_name = match node_name {
        Some(name) => name,
        None => guess_name(&api, config).await,
    };
    ensure!(
        is_node_name(&node_name),
        "`{}` is not a Node's name; give one with --node-name",
        text::shorten(&node_name, 80)
    );
    Ok(Identity {
        node_name,
        api,
        machine,
    })
}

/// The hostname, unless the API server takes the kubelet's token for that of another Node.
async fn guess_name(api: &Api, config: &Config) -> String {
    let hostname = sysinfo::System::host_name().unwrap_or_default().to_lowercase();
    if !api.borrows_from_kubelet() || !is_node_name(&hostname) {
        return hostname;
    }
    let contact = contact::as_node(api, &hostname, *config.timing.source_deadline).await;
    contact.other_node.unwrap_or(hostname)
}

async fn read_kubelet(root: &Root, config: &Config) -> Result<kubelet::Reading, NoVerdict> {
    const WHAT: &str = "the kubelet's files";
    let root = root.clone();
    let overrides = config.host.clone();
    let read = move || {
        kubelet::read(
            &root,
            &Layout::detect(&root, &overrides),
            &[],
            None,
            None,
            Duration::ZERO,
        )
    };
    let answer = async { BlockingCalls::default().run(WHAT, read).await? };
    within(*config.timing.source_deadline, WHAT, answer).await
}

fn credentials(root: &Root, kubeconfig: Option<PathBuf>) -> Credentials {
    if kubeconfig.is_some() {
        return Credentials::User {
            path: kubeconfig,
            context: None,
        };
    }
    if crate::cluster::runs_in_pod() {
        return Credentials::Pod;
    }
    Credentials::Kubelet(Box::new(root.clone()))
}
