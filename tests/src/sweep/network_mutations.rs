//! Ways to break each device, address, route and neighbour, of the node and of its pod.

use serde_json::Value;

use super::Mutation;
use super::rig::{RESIDENT, Subject};

const OTHER_MAC: &str = "02:00:00:00:00:99";

/// One network namespace of the subject.
struct Namespace<'a> {
    subject: &'a Subject<'a>,
    in_pod: bool,
}

pub(super) fn of(subject: &Subject) -> Vec<Mutation> {
    let mut all = Vec::new();
    for in_pod in [false, true] {
        let namespace = Namespace { subject, in_pod };
        all.extend(namespace.devices());
        all.extend(namespace.addresses());
        all.extend(namespace.routes());
        all.extend(namespace.neighbours());
    }
    all
}

fn text<'a>(entry: &'a Value, field: &str) -> &'a str {
    entry[field].as_str().unwrap_or_default()
}

impl Namespace<'_> {
    fn inside(&self, command: &str) -> String {
        if self.in_pod {
            format!("nsenter --net=/run/netns/{{pod}} {command}")
        } else {
            command.into()
        }
    }

    fn list(&self, command: &str) -> Vec<Value> {
        let output = self.subject.node.sh(&self.subject.fill_in(&self.inside(command)));
        serde_json::from_str(&self.subject.generalise(&output)).expect("JSON from iproute2")
    }

    /// What is broken in a pod is named by the pod.
    fn mutation(&self, kind: &'static str, thing: &str, way: &'static str, command: &str, names: &[&str]) -> Mutation {
        let script = self.inside(command);
        if self.in_pod {
            Mutation::new(kind, &format!("{thing} of a pod"), way, script).named([RESIDENT])
        } else {
            Mutation::new(kind, thing, way, script).named(names.iter().copied())
        }
    }

    fn devices(&self) -> Vec<Mutation> {
        let mut all = Vec::new();
        for link in self.list("ip -json link show up") {
            let name = text(&link, "ifname");
            let mut ways = vec![("down", format!("ip link set {name} down"))];
            if name != "lo" {
                ways.push(("removed", format!("ip link delete {name}")));
                ways.push(("given another MAC", format!("ip link set {name} address {OTHER_MAC}")));
            }
            if link["master"].is_string() {
                ways.push(("taken off its bridge", format!("ip link set {name} nomaster")));
            }
            // A veth that is gone has no name left but its pod's.
            let names = if name == "{veth}" {
                vec![name, RESIDENT]
            } else {
                vec![name]
            };
            for (way, command) in ways {
                all.push(self.mutation("device", name, way, &command, &names));
            }
        }
        all
    }

    fn addresses(&self) -> Vec<Mutation> {
        let mut all = Vec::new();
        for link in self.list("ip -json address show") {
            let device = text(&link, "ifname");
            for address in link["addr_info"].as_array().into_iter().flatten() {
                if address["scope"] == "link" {
                    continue;
                }
                let local = text(address, "local");
                let thing = format!("{local}/{} dev {device}", address["prefixlen"]);
                let command = format!("ip address delete {thing}");
                all.push(self.mutation("address", &thing, "removed", &command, &[local, device]));
            }
        }
        all
    }

    fn routes(&self) -> Vec<Mutation> {
        let mut all = Vec::new();
        for route in self.list("ip -json route show") {
            let destination = text(&route, "dst");
            let names = [destination, text(&route, "dev")];
            let ways = [
                ("removed", format!("ip route delete {destination}")),
                ("made a black hole", format!("ip route replace blackhole {destination}")),
            ];
            for (way, command) in ways {
                all.push(self.mutation("route", destination, way, &command, &names));
            }
        }
        all
    }

    /// The entries by which a tunnel finds its peers.
    fn neighbours(&self) -> Vec<Mutation> {
        let mut all = Vec::new();
        for neighbour in self.list("ip -json neighbour show nud permanent") {
            let (address, device) = (text(&neighbour, "dst"), text(&neighbour, "dev"));
            let thing = format!("{address} dev {device}");
            let ways = [
                ("removed", format!("ip neighbour delete {thing}")),
                (
                    "given another MAC",
                    format!("ip neighbour replace {thing} lladdr {OTHER_MAC}"),
                ),
            ];
            for (way, command) in ways {
                all.push(self.mutation("neighbour", &thing, way, &command, &[address, device]));
            }
        }
        for entry in self.list("bridge -json fdb show") {
            let (address, device) = (text(&entry, "dst"), text(&entry, "ifname"));
            if address.is_empty() {
                continue;
            }
            let mac = format!("$(bridge fdb show dev {device} | grep 'dst {address} ' | cut -d' ' -f1)");
            let ways = [
                ("removed", format!("bridge fdb delete {mac} dev {device} dst {address}")),
                (
                    "sent elsewhere",
                    format!("bridge fdb replace {mac} dev {device} dst 192.168.77.99"),
                ),
            ];
            let thing = format!("fdb entry for {address}");
            for (way, command) in ways {
                all.push(self.mutation("neighbour", &thing, way, &command, &[address, device]));
            }
        }
        all
    }
}
