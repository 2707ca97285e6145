//! Follows a packet through a table's chains. A test that cannot be decided is followed both ways.

use std::collections::HashMap;
use std::net::IpAddr;

use crate::model::{Chain, Match, NetfilterHook, Rule, Table, Target, Test};

/// The kernel's own limit is lower.
const MAX_DEPTH: usize = 64;

/// What is `None` is not known.
#[derive(Debug, Clone, PartialEq)]
pub struct Packet {
    pub hook: NetfilterHook,
    pub in_device: Option<String>,
    pub out_device: Option<String>,
    pub source: Option<IpAddr>,
    pub destination: IpAddr,
    pub protocol: &'static str,
    pub port: u16,
    /// As connection tracking sees it: "new" or "established".
    pub state: &'static str,
}

/// Everything that may happen to it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fate<'a> {
    pub may_pass: bool,
    pub may_be_masqueraded: bool,
    /// The last place that may drop it. No rule stands for the chain's policy.
    pub dropped_by: Option<(&'a Chain, Option<&'a Rule>)>,
    may_return: bool,
}

const ANYTHING: Fate<'static> = Fate {
    may_pass: true,
    may_be_masqueraded: true,
    dropped_by: None,
    may_return: true,
};

/// Its fate at each chain of the table at which the kernel starts with it.
pub fn fates<'a>(table: &'a Table, packet: &Packet) -> Vec<Fate<'a>> {
    let other_family = if packet.destination.is_ipv6() { "ip" } else { "ip6" };
    if table.family == other_family {
        return Vec::new();
    }
    let mut rules = table.chains.iter().flat_map(|chain| &chain.rules);
    let mut walk = Walk {
        packet,
        chains: table.chains.iter().map(|chain| (chain.name.as_str(), chain)).collect(),
        // In nat, kube-proxy marks only what goes to a Service.
        may_be_marked: table.name != "nat" && rules.any(|rule| rule.target == Target::Mark),
        known: HashMap::new(),
    };
    let starts = table.chains.iter().filter(|chain| chain.hook == Some(packet.hook));
    starts.map(|chain| walk.with_policy(chain)).collect()
}

struct Walk<'a, 'p> {
    packet: &'p Packet,
    chains: HashMap<&'a str, &'a Chain>,
    may_be_marked: bool,
    known: HashMap<&'a str, Fate<'a>>,
}

impl<'a> Walk<'a, '_> {
    fn with_policy(&mut self, chain: &'a Chain) -> Fate<'a> {
        let mut fate = self.through(&chain.name, 0);
        if fate.may_return && chain.policy_drops {
            fate.dropped_by = Some((chain, None));
        } else if fate.may_return {
            fate.may_pass = true;
        }
        fate
    }

    fn through(&mut self, name: &'a str, depth: usize) -> Fate<'a> {
        if let Some(fate) = self.known.get(name) {
            return *fate;
        }
        let Some(&chain) = self.chains.get(name).filter(|_| depth < MAX_DEPTH) else {
            return ANYTHING;
        };
        // The kernel refuses a loop, but a listing can be torn.
        self.known.insert(name, ANYTHING);
        let mut fate = Fate::default();
        let goes_to_the_end = chain.rules.iter().all(|rule| self.apply(chain, rule, depth, &mut fate));
        fate.may_return |= goes_to_the_end;
        self.known.insert(name, fate);
        fate
    }

    /// Returns whether the packet may go on to the next rule.
    fn apply(&mut self, chain: &'a Chain, rule: &'a Rule, depth: usize, fate: &mut Fate<'a>) -> bool {
        let mut is_certain = true;
        for test in &rule.tests {
            match self.holds(test) {
                Some(false) => return true,
                Some(true) => {}
                None => is_certain = false,
            }
        }
        let mut goes_on = false;
        match &rule.target {
            Target::Accept => fate.may_pass = true,
            Target::Drop => fate.dropped_by = Some((chain, Some(rule))),
            Target::Return => fate.may_return = true,
            Target::Mark | Target::Continue => goes_on = true,
            Target::Masquerade | Target::Unknown => {
                fate.may_pass = true;
                fate.may_be_masqueraded = true;
                goes_on = rule.target == Target::Unknown;
            }
            Target::Jump(name) | Target::Goto(name) => {
                let inner = self.through(name, depth + 1);
                fate.may_pass |= inner.may_pass;
                fate.may_be_masqueraded |= inner.may_be_masqueraded;
                fate.dropped_by = inner.dropped_by.or(fate.dropped_by);
                if matches!(rule.target, Target::Goto(_)) {
                    fate.may_return |= inner.may_return;
                } else {
                    goes_on = inner.may_return;
                }
            }
        }
        goes_on || !is_certain
    }

    fn holds(&self, test: &Test) -> Option<bool> {
        let packet = self.packet;
        let holds = match &test.what {
            Match::Source(networks) => {
                let source = packet.source?;
                networks.iter().any(|network| network.contains(&source))
            }
            Match::Destination(networks) => networks.iter().any(|network| network.contains(&packet.destination)),
            Match::InDevice(names) => is_among(packet.in_device.as_deref()?, names),
            Match::OutDevice(names) => is_among(packet.out_device.as_deref()?, names),
            Match::Protocol(names) => names.iter().any(|name| is_protocol(name, packet.protocol)),
            Match::Port(ranges) => ranges.iter().any(|range| range.contains(&packet.port)),
            Match::State(states) if states.iter().any(|state| state == packet.state) => true,
            // A rule that is not read here can switch tracking off.
            Match::State(states) if states.iter().any(|state| state == "untracked") => return None,
            Match::State(_) => false,
            Match::Family { ipv6 } => packet.destination.is_ipv6() == *ipv6,
            Match::Marked if !self.may_be_marked => false,
            Match::Marked | Match::Unknown => return None,
        };
        Some(holds != test.negated)
    }
}

fn is_among(device: &str, names: &[String]) -> bool {
    let fits = |name: &String| {
        name.strip_suffix('*')
            .map_or(name == device, |prefix| device.starts_with(prefix))
    };
    names.iter().any(fits)
}

/// Without /etc/protocols, the tools print numbers.
fn is_protocol(name: &str, protocol: &str) -> bool {
    name == protocol || matches!((name, protocol), ("6", "tcp") | ("17", "udp") | ("all" | "0", _))
}
