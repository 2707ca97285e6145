//! node-problem-detector's flags, which `run` takes too.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use super::values;

/// Flags that are taken and have no effect, with what to do instead.
const UNSUPPORTED: [(&str, &str); 8] = [
    ("config.system-stats-monitor", "node_exporter has those figures"),
    ("exporter.stackdriver", "scrape the metrics instead"),
    ("apiserver-override", "use --kubeconfig"),
    ("event-namespace", "Events go to the namespace default"),
    (
        "apiserver-wait-timeout",
        "the agent waits for the API server without end",
    ),
    (
        "apiserver-wait-interval",
        "the agent waits for the API server without end",
    ),
    ("kube-api-qps", "the agent keeps to limits of its own"),
    ("kube-api-burst", "the agent keeps to limits of its own"),
];
const LOG_VALUES: [&str; 6] = [
    "v",
    "vmodule",
    "stderrthreshold",
    "log_dir",
    "log_file",
    "log_file_max_size",
];
const LOG_SWITCHES: [&str; 2] = ["logtostderr", "alsologtostderr"];

#[derive(Args)]
#[command(next_help_heading = "As with node-problem-detector")]
pub struct MonitorFlags {
    /// The JSON files of log monitors
    #[arg(
        long = "config.system-log-monitor",
        alias = "system-log-monitors",
        value_delimiter = ',',
        value_name = "FILE,..."
    )]
    pub log_monitors: Vec<String>,
    /// The JSON files of plugin monitors
    #[arg(
        long = "config.custom-plugin-monitor",
        alias = "custom-plugin-monitors",
        value_delimiter = ',',
        value_name = "FILE,..."
    )]
    pub plugin_monitors: Vec<String>,
    /// Serve /conditions and /healthz on this address [default: 127.0.0.1, and only if this or --port is given]
    #[arg(long, value_name = "IP")]
    pub address: Option<String>,
    /// The port for that; 0 is none [default: 20256]
    #[arg(long)]
    pub port: Option<u16>,
    /// Serve the monitors' /metrics here too [default: 127.0.0.1, and only if this or --prometheus-port is given]
    #[arg(long, value_name = "IP")]
    pub prometheus_address: Option<String>,
    /// The port for that; 0 is none [default: 20257]
    #[arg(long, value_name = "PORT")]
    pub prometheus_port: Option<u16>,
    #[arg(long, hide = true)]
    pub hostname_override: Option<String>,
    #[arg(long, hide = true, default_value = "5m", value_parser = values::length)]
    pub k8s_exporter_heartbeat_period: Duration,
    #[command(flatten)]
    pub others: Others,
}

impl MonitorFlags {
    /// Each with whether it has to be a plugin monitor.
    pub fn files(&self) -> Vec<(PathBuf, bool)> {
        let logs = self.log_monitors.iter().map(|path| (path.trim(), false));
        let all = logs.chain(self.plugin_monitors.iter().map(|path| (path.trim(), true)));
        all.filter(|(path, _)| !path.is_empty())
            .map(|(path, is_plugin)| (path.into(), is_plugin))
            .collect()
    }
}

/// The switches, in Go's form `--name=false`, and the flags that have no effect.
pub struct Others {
    pub writes_events: bool,
    pub writes_conditions: bool,
    pub notes: Vec<String>,
}

const EXPORTER: &str = "enable-k8s-exporter";
const EVENTS: &str = "k8s-exporter-write-events";
const CONDITIONS: &str = "k8s-exporter-update-node-conditions";

impl FromArgMatches for Others {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_on = |name| matches.get_one(name).copied().unwrap_or(true);
        let is_given = |name: &str| {
            let value = matches.get_one::<String>(name);
            value.is_some_and(|value| !value.is_empty() && (name, value.as_str()) != ("event-namespace", "default"))
        };
        let about_logs = LOG_VALUES.map(|name| (name, "the agent logs to standard error, at one level"));
        let given = UNSUPPORTED
            .into_iter()
            .chain(about_logs)
            .filter(|(name, _)| is_given(name));
        Ok(Self {
            writes_events: is_on(EXPORTER) && is_on(EVENTS),
            writes_conditions: is_on(EXPORTER) && is_on(CONDITIONS),
            notes: given
                .map(|(name, instead)| format!("--{name} has no effect; {instead}"))
                .collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|others| *self = others)
    }
}

impl Args for Others {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).hide(true).action(ArgAction::Append);
        let switch = |name| {
            let optional = flag(name).num_args(0..=1).require_equals(true);
            optional
                .default_missing_value("true")
                .value_parser(BoolishValueParser::new())
        };
        let with_value = |name| flag(name).short((name == "v").then_some('v'));
        command
            .args(
                UNSUPPORTED
                    .map(|(name, _)| name)
                    .into_iter()
                    .chain(LOG_VALUES)
                    .map(with_value),
            )
            .args(
                [EXPORTER, EVENTS, CONDITIONS]
                    .into_iter()
                    .chain(LOG_SWITCHES)
                    .map(switch),
            )
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
