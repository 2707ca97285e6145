//! The command lines of `log-counter` and `health-checker`, whose work the agent does itself.

use std::time::Duration;

use crate::model::monitor::{Component, Counting, HealthCheck, Task};
use crate::model::rules::{JournalFilter, LineRules, Log};
use crate::parse::{go_time, re2};
use crate::text::shorten;

pub const USUAL_SPAN: usize = 10;
const SWITCHES: [&str; 2] = ["enable-repair", "logtostderr"];
const COUNTER_FLAGS: &str = "journald-source log-path lookback delay count pattern revert-pattern";
const HEALTH_FLAGS: &str = "component service systemd-service enable-repair crictl-path cri-socket-path cri-timeout \
                            cooldown-time loopback-time health-check-timeout log-pattern";

pub fn task(path: String, arguments: Vec<String>, notes: &mut Vec<String>) -> Result<Task, String> {
    // AKS installs them with this prefix.
    match path.rsplit('/').next().map(|name| name.trim_start_matches("npd-")) {
        Some("log-counter") => log_counter(&Flags::read(&arguments, COUNTER_FLAGS)?).map(Task::Count),
        Some("health-checker") => health_checker(&Flags::read(&arguments, HEALTH_FLAGS)?, notes).map(Task::Health),
        _ => Ok(Task::Program([vec![path], arguments].concat())),
    }
}

/// A monitor's pattern has to end where the newest line does.
pub fn anchored(pattern: &str) -> Result<String, String> {
    re2::compile(pattern)?;
    Ok(format!(r"{pattern}\z"))
}

pub fn journal_of(identifier: String, path: &str) -> Log {
    let path = path.trim_end_matches('/');
    let is_usual = ["", "/var/log/journal", "/run/log/journal"].contains(&path);
    Log::Journal(JournalFilter {
        unit: None,
        identifier: Some(identifier),
        directory: (!is_usual).then(|| path.into()),
    })
}

struct Flags<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Flags<'a> {
    fn read(arguments: &'a [String], known: &str) -> Result<Self, String> {
        let mut flags = Vec::new();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            if !word.starts_with('-') {
                continue;
            }
            let word = word.trim_start_matches('-');
            let (name, value) = match word.split_once('=') {
                Some(pair) => pair,
                None if SWITCHES.contains(&word) => (word, "true"),
                None => (word, words.next().map_or("", String::as_str)),
            };
            if !known
                .split(' ')
                .chain(["v", "vmodule", "logtostderr"])
                .any(|flag| flag == name)
            {
                return Err(format!("there is no flag --{}", shorten(name, 80)));
            }
            flags.push((name, value));
        }
        Ok(Self(flags))
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        let found = self.0.iter().rfind(|(known, _)| *known == name);
        found.map(|(_, value)| *value).filter(|value| !value.is_empty())
    }

    fn duration(&self, name: &str, usual_seconds: u64) -> Result<Duration, String> {
        let Some(text) = self.get(name) else {
            return Ok(Duration::from_secs(usual_seconds));
        };
        go_time::duration(text).ok_or_else(|| format!("--{name} has to be a duration like 90s or 5m"))
    }
}

fn log_counter(flags: &Flags) -> Result<Counting, String> {
    let identifier = flags.get("journald-source").ok_or("--journald-source is missing")?;
    let log = journal_of(identifier.into(), flags.get("log-path").unwrap_or_default());
    let mut patterns = vec![anchored(flags.get("pattern").unwrap_or_default())?];
    patterns.extend(flags.get("revert-pattern").map(anchored).transpose()?);
    let threshold = flags.get("count").unwrap_or("1").parse();
    Ok(Counting {
        lines: LineRules {
            span: USUAL_SPAN,
            lookback: flags.duration("lookback", 0)?,
            delay: flags.duration("delay", 0)?,
            ..LineRules::new(log, patterns)
        },
        threshold: threshold.map_err(|_| "--count has to be a whole number")?,
    })
}

fn health_checker(flags: &Flags, notes: &mut Vec<String>) -> Result<HealthCheck, String> {
    let socket = flags
        .get("cri-socket-path")
        .unwrap_or("/var/run/containerd/containerd.sock");
    let mut timeout = flags.duration("health-check-timeout", 10)?;
    let (component, usual_service) = match flags.get("component").unwrap_or("kubelet") {
        "kubelet" => (Component::Kubelet, "kubelet"),
        "kube-proxy" => (Component::KubeProxy, "kube-proxy"),
        "docker" => (Component::Docker, "docker"),
        "cri" => {
            timeout = timeout.min(flags.duration("cri-timeout", 2)?);
            let socket = socket.trim_start_matches("unix://").into();
            (Component::Cri { socket }, "containerd")
        }
        _ => return Err("--component is none of kubelet, kube-proxy, docker, cri".into()),
    };
    let service = flags.get("service").or(flags.get("systemd-service"));
    let service = service.unwrap_or(usual_service);
    if !["false", "f", "0"].contains(&flags.get("enable-repair").unwrap_or_default().to_lowercase().as_str()) {
        notes.push(format!(
            "health-checker's --enable-repair has no effect: {service} is restarted only by a repair that the Node allows"
        ));
    }
    let mut log_limits = Vec::new();
    let lists = flags.0.iter().filter(|(name, _)| *name == "log-pattern");
    for limit in lists.flat_map(|(_, list)| list.split(',')) {
        log_limits.push(log_limit(limit, service, flags.duration("loopback-time", 0)?)?);
    }
    Ok(HealthCheck {
        component,
        service: service.into(),
        timeout,
        log_limits,
    })
}

/// `3:some pattern`.
fn log_limit(text: &str, service: &str, lookback: Duration) -> Result<Counting, String> {
    let parts = text.split_once(':');
    let parts = parts.and_then(|(count, pattern)| Some((count.parse().ok().filter(|count| *count > 0)?, pattern)));
    let (threshold, pattern) = parts.ok_or("--log-pattern has to be a count above 0, a colon and a pattern")?;
    let pattern = re2::from_grep(pattern);
    re2::compile(&pattern)?;
    let log = Log::Journal(JournalFilter {
        unit: Some(service.into()),
        ..JournalFilter::default()
    });
    Ok(Counting {
        lines: LineRules {
            lookback,
            ..LineRules::new(log, vec![pattern])
        },
        threshold,
    })
}
