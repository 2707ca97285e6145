//! Ways to stop packets: in the node's firewall, and on the way to its peers.

use std::collections::BTreeSet;

use super::Mutation;
use crate::Node;

const HOOKS: [&str; 3] = ["INPUT", "FORWARD", "OUTPUT"];

pub(super) fn of(node: &Node) -> Vec<Mutation> {
    let mut all = policies();
    all.extend(ports(node));
    all.extend(chains(node));
    all.extend(peers());
    all
}

/// Each hook, in each of the three places in which a node can keep rules.
fn policies() -> Vec<Mutation> {
    let mut all = Vec::new();
    for hook in HOOKS {
        for tool in ["iptables", "iptables-legacy"] {
            let thing = format!("{hook} of {tool}");
            let ways = [
                ("drops by policy", format!("{tool} -P {hook} DROP")),
                ("ends in a reject", format!("{tool} -A {hook} -j REJECT")),
            ];
            all.extend(ways.map(|(way, script)| Mutation::new("firewall", &thing, way, script).named([hook])));
        }
        let hook = hook.to_lowercase();
        let chain = format!("add chain inet site {hook} {{ type filter hook {hook} priority 0; policy drop; }}");
        let script = format!("nft 'add table inet site; {chain}'");
        all.push(Mutation::new("firewall", &format!("{hook} of nft"), "drops by policy", script).named([hook]));
    }
    all
}

/// Each port that the node offers to others.
fn ports(node: &Node) -> Vec<Mutation> {
    let listening = node.sh("ss --no-header --listening --numeric --tcp --udp | awk '{print $1, $5}'");
    let offered = listening.lines().filter(|line| !line.contains(" 127."));
    let ports: BTreeSet<_> = offered
        .filter_map(|line| Some((line.split_once(' ')?.0, line.rsplit_once(':')?.1)))
        .collect();
    let mut all = Vec::new();
    for (protocol, port) in ports {
        let rule = |hook, table| format!("iptables -t {table} -I {hook} -p {protocol} --dport {port} -j DROP");
        let ways = [
            ("closed", rule("INPUT", "filter")),
            ("closed on the way out", rule("OUTPUT", "filter")),
            ("closed before tracking", rule("PREROUTING", "raw")),
        ];
        let thing = format!("{protocol} port {port}");
        all.extend(ways.map(|(way, script)| Mutation::new("firewall", &thing, way, script).named([port])));
    }
    all
}

/// Each chain that has a rule.
fn chains(node: &Node) -> Vec<Mutation> {
    let in_use = node.sh("iptables-save | awk '/^\\*/ {table = substr($1, 2)} /^-A/ {print table, $2}' | sort -u");
    let flushed = |chain: &str| {
        let script = format!("iptables -t {}", chain.replace(' ', " -F "));
        Mutation::new("firewall", chain, "flushed", script)
    };
    in_use.lines().map(flushed).collect()
}

/// n1 measures the truth, so a node that loses only its other peers works.
fn peers() -> Vec<Mutation> {
    let losses = [
        ("loses everything", "", "at the node's own address"),
        ("loses the tunnel", "udp dport 8472", "UDP 8472"),
        ("loses large packets", "ip length > 1400", "MTU"),
    ];
    // `iif` and `oif` hold a port's index, so a rule ends with the node that it was made for.
    let ways = [
        ("way to every peer", "iif {port}"),
        ("way from every peer", "oif {port}"),
        ("way to all peers but one", "iif {port} oif != to-n1"),
    ];
    let mut all = Vec::new();
    for (thing, ports) in ways {
        for (way, packets, name) in losses {
            let mutation = Mutation::new("peer", thing, way, format!("{ports} {packets}"));
            all.push(mutation.named([name]).on_the_switch());
        }
    }
    all
}
