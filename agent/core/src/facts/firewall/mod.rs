//! What the firewall's rules do to the traffic that the cluster needs. Only what is certain is reported.

pub mod advice;
mod questions;
mod walk;

pub use questions::Questions;
pub use walk::{Fate, Packet, fates};

use crate::model::{Backend, Chain, Dropped, Firewall, Stop, Table, Target};
use crate::text::shorten;

/// The beginnings of the chains' names by which a program that keeps a firewall is known, the likeliest owner first.
const KEEPERS: [(&str, &str); 8] = [
    ("ufw-", "ufw"),
    ("ufw6-", "ufw"),
    ("filter_IN_", "firewalld"),
    ("INPUT_ZONES", "firewalld"),
    ("f2b-", "fail2ban"),
    ("cali-", "Calico"),
    ("DOCKER", "Docker"),
    ("LIBVIRT_", "libvirt"),
];

/// The same for the programs that the pod network depends on.
const USERS: [(&str, &str); 5] = [
    ("KUBE-SERVICES", KUBE_PROXY),
    ("FLANNEL-", "flannel"),
    ("cali-", "Calico"),
    ("CILIUM_", "Cilium"),
    ("KUBE-ROUTER-", "kube-router"),
];
pub const KUBE_PROXY: &str = "kube-proxy";

pub fn judge(tables: &[Table], questions: &Questions) -> Firewall {
    let mut firewall = Firewall::default();
    for (traffic, packets) in &questions.needed {
        let drops: Option<Vec<_>> = packets.iter().map(|packet| certain_drop(tables, packet)).collect();
        if let Some(stop) = drops.and_then(|drops| drops.into_iter().next()) {
            let dropped = Dropped {
                traffic: traffic.clone(),
                stop,
            };
            if !firewall.dropped.contains(&dropped) {
                firewall.dropped.push(dropped);
            }
        }
    }
    firewall.before_the_api = questions.api.iter().find_map(|packet| certain_drop(tables, packet));
    firewall.bridged_drops = questions
        .bridged
        .iter()
        .filter_map(|packet| certain_drop(tables, packet))
        .collect();
    firewall.bridged_drops.dedup();
    let all_fates = |packet| tables.iter().flat_map(move |table| fates(table, packet));
    let mut of_probes = questions.probes.iter().flat_map(all_fates);
    firewall.admits_probes = !questions.probes.is_empty() && of_probes.all(|fate| fate.dropped_by.is_none());
    for (range, packet) in &questions.outbound {
        if !all_fates(packet).any(|fate| fate.may_be_masqueraded) {
            firewall.unmasqueraded.push(*range);
        }
    }
    for table in tables.iter().filter(|table| table.backend != Backend::Nft) {
        for (prefix, user) in USERS {
            let entry = (user.to_owned(), table.backend);
            if has_chain(table, prefix) && !firewall.users.contains(&entry) {
                firewall.users.push(entry);
            }
        }
    }
    firewall
}

fn has_chain(table: &Table, prefix: &str) -> bool {
    table.chains.iter().any(|chain| chain.name.starts_with(prefix))
}

/// A program that was removed can leave its chains behind, with nothing that leads to them.
fn is_in_use(table: &Table, prefix: &str) -> bool {
    let starts = table.chains.iter().filter(|chain| chain.hook.is_some());
    let mut rules = starts.flat_map(|chain| &chain.rules);
    rules.any(|rule| matches!(&rule.target, Target::Jump(name) | Target::Goto(name) if name.starts_with(prefix)))
}

fn certain_drop(tables: &[Table], packet: &Packet) -> Option<Stop> {
    for table in tables {
        for fate in fates(table, packet) {
            if let Some((chain, rule)) = fate.dropped_by
                && !fate.may_pass
            {
                return Some(Stop {
                    ipv6: packet.destination.is_ipv6(),
                    backend: table.backend,
                    table: format!("{} {}", table.family, table.name),
                    chain: chain.name.clone(),
                    rule: rule.map(|rule| shorten(&rule.text, 300)),
                    position: rule.map(|rule| rule.position),
                    owner: owner(table, chain, rule.is_none()).map(Into::into),
                });
            }
        }
    }
    None
}

fn owner(table: &Table, chain: &Chain, is_policy: bool) -> Option<&'static str> {
    if table.name == "firewalld" {
        return Some("firewalld");
    }
    let sets_this_policy = |keeper| keeper == "ufw" || (keeper == "Docker" && chain.name == "FORWARD");
    for (prefix, keeper) in KEEPERS {
        // firewalld ends the built-in chains with a rule of its own.
        let rules_the_chain = if is_policy {
            sets_this_policy(keeper)
        } else {
            keeper == "firewalld"
        };
        if chain.name.starts_with(prefix) || (rules_the_chain && is_in_use(table, prefix)) {
            return Some(keeper);
        }
    }
    None
}
