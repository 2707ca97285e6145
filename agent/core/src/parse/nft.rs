//! The output of `nft --json`.

use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Backend, Chain, Match, NetfilterHook, Rule, Table, Target, Test};

#[derive(Deserialize)]
struct Listing {
    nftables: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    table: Option<ListedTable>,
    chain: Option<ListedChain>,
    rule: Option<ListedRule>,
}

#[derive(Deserialize)]
struct ListedTable {
    #[serde(default)]
    flags: Value,
}

#[derive(Deserialize)]
struct ListedChain {
    family: String,
    table: String,
    name: String,
    hook: Option<String>,
    policy: Option<String>,
}

#[derive(Deserialize)]
struct ListedRule {
    chain: String,
    handle: u64,
    expr: Vec<Value>,
}

fn items(text: &str) -> Result<Vec<Item>, String> {
    let listing: Listing = serde_json::from_str(text).map_err(|_| "nft printed no JSON that nodetend can read")?;
    Ok(listing.nftables)
}

/// nft joins its arguments and parses them again, so no quoting keeps another name from being read as a command.
pub fn is_plain(name: &str) -> bool {
    name.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// From `list chains`: the family and name of each table that filters or masquerades, and that iptables has not made.
pub fn native_tables(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut tables = Vec::new();
    for chain in items(text)?.into_iter().filter_map(|item| item.chain) {
        let Some(hook) = &chain.hook else { continue };
        let is_of_iptables = chain.family != "inet" && chain.name == hook.to_uppercase();
        let sees_ip = ["ip", "ip6", "inet"].contains(&chain.family.as_str());
        let table = (chain.family, chain.table);
        if sees_ip && NetfilterHook::named(hook).is_some() && !is_of_iptables && !tables.contains(&table) {
            tables.push(table);
        }
    }
    Ok(tables)
}

/// From `list table`.
pub fn table(text: &str, family: &str, name: &str) -> Result<Table, String> {
    let mut chains: Vec<Chain> = Vec::new();
    let mut is_dormant = false;
    for item in items(text)? {
        if let Some(table) = item.table {
            is_dormant = table.flags.to_string().contains("dormant");
        }
        if let Some(chain) = item.chain {
            chains.push(Chain {
                hook: chain
                    .hook
                    .as_deref()
                    .and_then(NetfilterHook::named)
                    .filter(|_| !is_dormant),
                policy_drops: chain.policy.as_deref() == Some("drop"),
                name: chain.name,
                rules: Vec::new(),
            });
        }
        if let Some(listed) = item.rule
            && let Some(chain) = chains.iter_mut().find(|chain| chain.name == listed.chain)
        {
            chain.rules.extend(rules(&listed));
        }
    }
    Ok(Table {
        backend: Backend::Nft,
        family: family.into(),
        name: name.into(),
        chains,
    })
}

/// A rule with a verdict map becomes one rule for each of the map's entries.
fn rules(listed: &ListedRule) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut tests = Vec::new();
    let mut add = |tests: Vec<Test>, target| {
        let text = format!("with handle {}", listed.handle);
        rules.push(Rule {
            tests,
            target,
            position: listed.handle,
            text,
        });
    };
    for statement in &listed.expr {
        match named(statement) {
            ("match", body) => tests.extend(tests_of(&body["left"], body["op"].as_str(), &body["right"])),
            ("limit" | "quota" | "meter" | "ct count", _) => tests.push(unknown()),
            ("xt", body) if body["type"] == "match" => tests.push(unknown()),
            ("counter" | "log" | "set" | "flow", _) => {}
            ("vmap", body) => match body["data"]["set"].as_array() {
                Some(entries) => {
                    for entry in entries {
                        let own = tests_of(&body["key"], Some("=="), &entry[0]);
                        add([tests.clone(), own].concat(), target(&entry[1]));
                    }
                }
                None => add(tests.clone(), Target::Unknown),
            },
            _ => add(tests.clone(), target(statement)),
        }
    }
    rules
}

/// nft writes most things as an object with one key.
fn named(value: &Value) -> (&str, &Value) {
    let first = value.as_object().and_then(|object| object.iter().next());
    first.map_or(("", &Value::Null), |(name, body)| (name, body))
}

fn target(statement: &Value) -> Target {
    let (name, body) = named(statement);
    let chain = || body["target"].as_str().unwrap_or_default().to_owned();
    match name {
        "accept" => Target::Accept,
        "drop" | "reject" => Target::Drop,
        "return" => Target::Return,
        "jump" => Target::Jump(chain()),
        "goto" => Target::Goto(chain()),
        "masquerade" | "snat" => Target::Masquerade,
        "mangle" | "continue" => Target::Continue,
        _ => Target::Unknown,
    }
}

fn unknown() -> Test {
    Test {
        negated: false,
        what: Match::Unknown,
    }
}

/// A test of a header's field also tests that the packet has that header.
fn tests_of(left: &Value, operator: Option<&str>, right: &Value) -> Vec<Test> {
    let (kind, body) = named(left);
    let header = body["protocol"].as_str().unwrap_or_default();
    let field = body["field"].as_str().or(body["key"].as_str()).unwrap_or_default();
    let implied = match header {
        "" => None,
        "ip" | "ip6" => Some(Match::Family { ipv6: header == "ip6" }),
        "tcp" | "udp" | "icmp" | "icmpv6" | "sctp" => Some(Match::Protocol(vec![header.into()])),
        _ => (header != "th").then_some(Match::Unknown),
    };
    let values = match right["set"].as_array().or(right.as_array()) {
        Some(values) => values.as_slice(),
        None => std::slice::from_ref(right),
    };
    let compares = matches!(operator, Some("==" | "!=" | "in"));
    let own = Test {
        negated: operator == Some("!="),
        what: test(kind, field, values).filter(|_| compares).unwrap_or(Match::Unknown),
    };
    let implied = implied.map(|what| Test { negated: false, what });
    implied.into_iter().chain([own]).collect()
}

fn test(kind: &str, field: &str, values: &[Value]) -> Option<Match> {
    let networks = || values.iter().map(network).collect::<Option<Vec<_>>>();
    let words = || values.iter().map(word).collect::<Option<Vec<_>>>();
    Some(match (kind, field) {
        ("payload", "saddr") => Match::Source(networks()?),
        ("payload", "daddr") => Match::Destination(networks()?),
        ("payload", "dport") => Match::Port(values.iter().map(ports).collect::<Option<_>>()?),
        ("payload", "protocol" | "nexthdr") | ("meta", "l4proto") => Match::Protocol(words()?),
        ("meta", "iifname" | "iif") => Match::InDevice(words()?),
        ("meta", "oifname" | "oif") => Match::OutDevice(words()?),
        ("meta", "nfproto") if values.len() == 1 => Match::Family {
            ipv6: values[0] == "ipv6",
        },
        ("ct", "state") => Match::State(words()?),
        ("ct", "status") if values == ["dnat"] => Match::State(words()?),
        _ => return None,
    })
}

/// `None` for a named set, whose content is not read.
fn word(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.starts_with('@')).map(Into::into)
}

fn network(value: &Value) -> Option<IpNet> {
    if let Some(text) = value.as_str() {
        return super::iptables::network(text);
    }
    let prefix = &value["prefix"];
    IpNet::new(
        prefix["addr"].as_str()?.parse().ok()?,
        prefix["len"].as_u64()?.try_into().ok()?,
    )
    .ok()
}

fn ports(value: &Value) -> Option<RangeInclusive<u16>> {
    let port = |value: &Value| u16::try_from(value.as_u64()?).ok();
    match value["range"].as_array() {
        Some(ends) => Some(port(ends.first()?)?..=port(ends.last()?)?),
        None => Some(port(value)?..=port(value)?),
    }
}
