//! The output of `iptables-save`.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::model::{Backend, Chain, Match, NetfilterHook, Rule, Table, Target, Test};

/// Targets after which a packet goes on to the next rule.
const PASSING_TARGETS: [&str; 10] = [
    "LOG", "NFLOG", "ULOG", "AUDIT", "TRACE", "TCPMSS", "CONNMARK", "SET", "CHECKSUM", "TEE",
];
/// Modules that test nothing beyond their options.
const PLAIN_MODULES: [&str; 7] = ["tcp", "udp", "comment", "conntrack", "state", "multiport", "mark"];

pub fn tables(text: &str, backend: Backend, ipv6: bool) -> Vec<Table> {
    let mut tables: Vec<Table> = Vec::new();
    let mut positions = HashMap::new();
    for line in text.lines() {
        if let Some(name) = line.strip_prefix('*') {
            positions.clear();
            tables.push(Table {
                backend,
                family: if ipv6 { "ip6" } else { "ip" }.into(),
                name: name.trim().into(),
                chains: Vec::new(),
            });
        }
        let Some(table) = tables.last_mut() else { continue };
        let mut words = line.split(' ');
        let (Some(first), Some(second)) = (words.next(), words.next()) else {
            continue;
        };
        if let Some(name) = first.strip_prefix(':') {
            positions.insert(name, table.chains.len());
            table.chains.push(Chain {
                name: name.into(),
                hook: NetfilterHook::named(name).filter(|_| second != "-"),
                policy_drops: second == "DROP",
                rules: Vec::new(),
            });
        } else if first == "-A"
            && let Some(&position) = positions.get(second)
            && !is_of_one_service(second)
        {
            let rules = &mut table.chains[position].rules;
            rules.push(rule(line, rules.len() as u64 + 1, |name| positions.contains_key(name)));
        }
    }
    tables
}

/// kube-proxy has several such chains for each Service, and no packet that is judged here goes to a Service.
fn is_of_one_service(chain: &str) -> bool {
    let prefixes = ["KUBE-SVC-", "KUBE-SVL-", "KUBE-SEP-", "KUBE-EXT-", "KUBE-FW-"];
    prefixes.iter().any(|prefix| chain.starts_with(prefix))
}

/// One option with its values, such as `! -s 10.0.0.0/8`.
struct Argument<'a> {
    negated: bool,
    name: &'a str,
    values: Vec<&'a str>,
}

/// Free text is left out. It may begin with a dash, or hold a secret.
fn arguments(words: &[String]) -> Vec<Argument<'_>> {
    let mut arguments: Vec<Argument<'_>> = Vec::new();
    let mut negated = false;
    let mut words = words.iter().map(String::as_str);
    while let Some(word) = words.next() {
        if ["--comment", "--string", "--hex-string", "--log-prefix"].contains(&word) {
            words.next();
            negated = false;
        } else if word == "!" {
            negated = true;
        } else if word.starts_with('-') {
            arguments.push(Argument {
                negated: std::mem::take(&mut negated),
                name: word,
                values: Vec::new(),
            });
        } else if let Some(last) = arguments.last_mut() {
            last.values.push(word);
        }
    }
    arguments.retain(|argument| !(argument.name == "-m" && argument.values == ["comment"]));
    arguments
}

fn rule(line: &str, position: u64, is_chain: impl Fn(&str) -> bool) -> Rule {
    let mut rule = Rule {
        tests: Vec::new(),
        target: Target::Continue,
        position,
        text: String::new(),
    };
    let Some(words) = super::shell_words(line) else {
        rule.target = Target::Unknown;
        return rule;
    };
    let arguments = arguments(&words);
    for argument in &arguments {
        let value = argument.values.first().copied().unwrap_or_default();
        match argument.name {
            "-A" => {}
            "-m" if PLAIN_MODULES.contains(&value) => {}
            // What follows belongs to the target.
            "-j" | "-g" => {
                rule.target = target(argument.name, value, &is_chain);
                break;
            }
            name => rule.tests.push(Test {
                negated: argument.negated,
                what: test(name, value).unwrap_or(Match::Unknown),
            }),
        }
    }
    if rule.target == Target::Drop {
        rule.text = arguments.iter().map(written).collect::<Vec<_>>().join(" ");
    }
    rule
}

fn written(argument: &Argument<'_>) -> String {
    let negation = argument.negated.then_some("!");
    let words: Vec<_> = negation
        .into_iter()
        .chain([argument.name])
        .chain(argument.values.clone())
        .collect();
    words.join(" ")
}

fn target(option: &str, name: &str, is_chain: impl Fn(&str) -> bool) -> Target {
    match name {
        _ if is_chain(name) && option == "-g" => Target::Goto(name.into()),
        _ if is_chain(name) => Target::Jump(name.into()),
        "ACCEPT" => Target::Accept,
        "DROP" | "REJECT" => Target::Drop,
        "RETURN" => Target::Return,
        "MASQUERADE" | "SNAT" => Target::Masquerade,
        "MARK" => Target::Mark,
        _ if PASSING_TARGETS.contains(&name) => Target::Continue,
        _ => Target::Unknown,
    }
}

fn test(option: &str, value: &str) -> Option<Match> {
    let device = || match value.strip_suffix('+') {
        Some(prefix) => vec![format!("{prefix}*")],
        None => vec![value.to_owned()],
    };
    Some(match option {
        "-s" => Match::Source(vec![network(value)?]),
        "-d" => Match::Destination(vec![network(value)?]),
        "-i" => Match::InDevice(device()),
        "-o" => Match::OutDevice(device()),
        "-p" => Match::Protocol(vec![value.into()]),
        "--dport" | "--dports" => Match::Port(value.split(',').map(ports).collect::<Option<_>>()?),
        "--ctstate" | "--state" => Match::State(value.split(',').map(str::to_lowercase).collect()),
        "--mark" if value.split('/').next() != Some("0x0") => Match::Marked,
        _ => return None,
    })
}

pub(super) fn network(text: &str) -> Option<IpNet> {
    text.parse()
        .ok()
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once(':').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}
