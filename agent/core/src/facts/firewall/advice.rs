//! How an operator lets dropped traffic through. No command opens more than the traffic needs.

use crate::model::{Backend, Dropped, Stop, Traffic};
use crate::parse::nft::is_plain;

const LASTING: &str = "# and put the same where this firewall is loaded from at boot";
/// Stands for addresses that the node does not know.
const RANGE: &str = "RANGE";

pub fn to_allow(dropped: &Dropped) -> Vec<String> {
    let with_range = |who: &str, commands: Vec<String>| {
        let heading = format!("# with the addresses of {who} as {RANGE}:");
        let commented = commands
            .into_iter()
            .map(|line| format!("#   {}", line.trim_start_matches("# ")));
        [heading].into_iter().chain(commented).collect()
    };
    let stop = &dropped.stop;
    match dropped.traffic {
        Traffic::Pods { network, .. } => forwarding(stop, &network.to_string()),
        Traffic::RoutedPods => with_range("the pods", forwarding(stop, RANGE)),
        Traffic::Tunnel {
            port, incoming: false, ..
        } => vec![format!("# allow udp port {port} to the other nodes")],
        Traffic::Tunnel { port, .. } | Traffic::OtherTunnel { port } => {
            with_range("the other nodes", opening(stop, "udp", port))
        }
        Traffic::Kubelet { port } => with_range("the control plane", opening(stop, "tcp", port)),
    }
}

fn opening(stop: &Stop, protocol: &str, port: u16) -> Vec<String> {
    let matches = match (stop.owner.as_deref(), stop.backend) {
        (Some("ufw"), _) => return vec![format!("ufw allow proto {protocol} from {RANGE} to any port {port}")],
        (Some("firewalld"), _) => return trusting(RANGE),
        (_, Backend::Nft) => format!("{} saddr {RANGE} {protocol} dport {port}", family(stop)),
        _ => format!("-s {RANGE} -p {protocol} --dport {port}"),
    };
    accepting(stop, &[matches])
}

fn forwarding(stop: &Stop, network: &str) -> Vec<String> {
    let matches = match (stop.owner.as_deref(), stop.backend) {
        (Some("ufw"), _) => return vec![format!("ufw route allow from {network}")],
        (Some("firewalld"), _) => return trusting(network),
        (_, Backend::Nft) => [
            format!("{} saddr {network}", family(stop)),
            format!("{} daddr {network} ct state established,related", family(stop)),
        ],
        _ => [
            format!("-s {network}"),
            format!("-d {network} -m conntrack --ctstate ESTABLISHED,RELATED"),
        ],
    };
    accepting(stop, &matches)
}

fn trusting(range: &str) -> Vec<String> {
    vec![
        format!("firewall-cmd --zone=trusted --add-source={range}"),
        format!("firewall-cmd --permanent --zone=trusted --add-source={range}"),
    ]
}

fn family(stop: &Stop) -> &'static str {
    if stop.ipv6 { "ip6" } else { "ip" }
}

/// Each new rule goes just before the drop, so that those of NetworkPolicies still come first.
fn accepting(stop: &Stop, matches: &[String]) -> Vec<String> {
    let Stop { table, chain, .. } = stop;
    if !is_plain(chain) || !table.split(' ').all(is_plain) {
        return vec!["# accept that traffic before it is dropped".into()];
    }
    let tool = stop.backend.tool(stop.ipv6);
    let command = |matches: &String| match (stop.backend, stop.position) {
        (Backend::Nft, Some(handle)) => format!("nft insert rule {table} {chain} position {handle} {matches} accept"),
        (Backend::Nft, None) => format!("nft add rule {table} {chain} {matches} accept"),
        (_, Some(number)) => format!("{tool} -I {chain} {number} {matches} -j ACCEPT"),
        (_, None) => format!("{tool} -A {chain} {matches} -j ACCEPT"),
    };
    matches.iter().map(command).chain([LASTING.into()]).collect()
}
