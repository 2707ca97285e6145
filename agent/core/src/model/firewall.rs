//! The node's firewall: its rules as they are parsed, and what they would do to the packets that matter.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What a snapshot keeps. The rules themselves can be very many, and stay out of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Firewall {
    pub dropped: Vec<Dropped>,
    /// What drops the kubelet's connections to the API server, or their answers.
    pub before_the_api: Option<Stop>,
    /// What would drop traffic between two pods on the bridge, if bridged packets passed through the rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bridged_drops: Vec<Stop>,
    /// The peers' probes are certain to be let in. Their firewalls probably let in ours, then.
    pub admits_probes: bool,
    /// Pod ranges that no rule masquerades, although the pod network is meant to.
    pub unmasqueraded: Vec<IpNet>,
    /// When the agent first missed those rules; a single `check` has no such memory.
    pub unmasqueraded_since: Option<Timestamp>,
    /// The programs of Kubernetes and its CNIs that have chains, with the place of those.
    pub users: Vec<(String, Backend)>,
    /// Rules that are there and could not be read, with the reason.
    pub unread: Vec<String>,
}

/// The kernel applies the rules of all three, and a packet has to pass each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    IptablesLegacy,
    IptablesNft,
    Nft,
}

impl Backend {
    /// The program that lists and changes its rules.
    pub fn tool(self, ipv6: bool) -> &'static str {
        match (self, ipv6) {
            (Self::IptablesLegacy, false) => "iptables-legacy",
            (Self::IptablesLegacy, true) => "ip6tables-legacy",
            (Self::IptablesNft, false) => "iptables-nft",
            (Self::IptablesNft, true) => "ip6tables-nft",
            (Self::Nft, _) => "nft",
        }
    }
}

/// Traffic that one rule or policy is certain to drop.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dropped {
    pub traffic: Traffic,
    pub stop: Stop,
}

/// The rule or the policy at which a packet ends.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub ipv6: bool,
    pub backend: Backend,
    pub table: String,
    pub chain: String,
    /// `None` for the chain's policy.
    pub rule: Option<String>,
    /// That rule's `Rule::position`.
    pub position: Option<u64>,
    /// The program that has probably put it there.
    pub owner: Option<String>,
}

impl Stop {
    /// As the subject of a sentence.
    pub fn place(&self) -> String {
        let Self { chain, table, .. } = self;
        let tool = self.backend.tool(self.ipv6);
        match (&self.rule, self.backend) {
            (None, Backend::Nft) => format!("the policy of the chain {chain} in nft's table {table}"),
            (Some(rule), Backend::Nft) => format!("the rule {rule} of the chain {chain} in nft's table {table}"),
            (None, _) => format!("the {chain} policy DROP of {tool}"),
            (Some(rule), _) => format!("the rule `{rule}` of {tool}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    /// Between the pods of this node and the others in `network`.
    Pods {
        network: IpNet,
        part: Part,
    },
    Tunnel {
        port: u16,
        peer: IpAddr,
        incoming: bool,
    },
    Kubelet {
        port: u16,
    },
    /// What pods send under a CNI that routes each of them. It may bypass the rules, so only a probe can confirm the loss.
    RoutedPods,
    /// What arrives for such a CNI's VXLAN device, which may not be in use. This too needs a probe.
    OtherTunnel {
        port: u16,
    },
}

/// Which of the pods' packets.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    All,
    Tcp,
    Dns,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub backend: Backend,
    /// As nft names it: "ip", "ip6" or "inet".
    pub family: String,
    pub name: String,
    pub chains: Vec<Chain>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Chain {
    pub name: String,
    /// Set on a chain at which the kernel starts.
    pub hook: Option<NetfilterHook>,
    pub policy_drops: bool,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NetfilterHook {
    Input,
    Forward,
    Output,
    Postrouting,
}

impl NetfilterHook {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "input" => Some(Self::Input),
            "forward" => Some(Self::Forward),
            "output" => Some(Self::Output),
            "postrouting" => Some(Self::Postrouting),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub tests: Vec<Test>,
    pub target: Target,
    /// Its number in the chain, or in nft its handle.
    pub position: u64,
    /// Without its comment. Kept only for a rule that drops.
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Test {
    pub negated: bool,
    pub what: Match,
}

/// Each holds if one of its values does.
#[derive(Debug, Clone, PartialEq)]
pub enum Match {
    Source(Vec<IpNet>),
    Destination(Vec<IpNet>),
    /// A name may end in `*`.
    InDevice(Vec<String>),
    OutDevice(Vec<String>),
    Protocol(Vec<String>),
    Port(Vec<RangeInclusive<u16>>),
    /// In lower case, such as "established".
    State(Vec<String>),
    Family {
        ipv6: bool,
    },
    /// The packet's mark has some bit set.
    Marked,
    /// Anything else, such as an ipset or a rate limit.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    Accept,
    Drop,
    Return,
    Jump(String),
    Goto(String),
    /// It changes the source address.
    Masquerade,
    Mark,
    /// It only logs or counts.
    Continue,
    Unknown,
}
