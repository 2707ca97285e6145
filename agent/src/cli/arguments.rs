//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::monitor_flags::MonitorFlags;
use super::values;
use crate::config::Scope;
use crate::preflight::Target;
use crate::workstation::install::Component;
use crate::workstation::launch;

pub const USUAL_NAMESPACE: &str = "nodetend";

/// Finds the faults of a Kubernetes node that Kubernetes reports badly, and repairs them when the Node allows.
#[derive(Parser)]
#[command(name = "nodetend", version, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// On a node: its own Node's name [default: the kubelet's]
    #[arg(long, global = true, env = "NODETEND_NODE_NAME", value_name = "NAME")]
    pub node_name: Option<String>,
    /// Credentials for the API [default: the pod's, or else the kubelet's; from a workstation, kubectl's]
    #[arg(long, global = true, env = "NODETEND_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// From a workstation: the kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Policies, limits and thresholds, in YAML
    #[arg(long, global = true, env = "NODETEND_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the node's root file system is mounted
    #[arg(
        long,
        global = true,
        env = "NODETEND_HOST_ROOT",
        value_name = "DIR",
        default_value = "/"
    )]
    pub host_root: PathBuf,
    /// The namespace of the agents and their Leases
    #[arg(short, long, global = true, env = "NODETEND_NAMESPACE", value_name = "NAME", default_value = USUAL_NAMESPACE, value_parser = values::namespace)]
    pub namespace: String,
    /// In a pod, or with `install`: let the programs of custom checks and monitors run, as root on the node
    #[arg(
        long,
        global = true,
        env = "NODETEND_ALLOW_PROGRAMS",
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        hide_possible_values = true,
        value_parser = clap::builder::BoolishValueParser::new()
    )]
    pub allow_programs: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Output {
    #[arg(
        short,
        long,
        value_enum,
        ignore_case = true,
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub output: Format,
}

#[derive(Args)]
pub struct Only {
    /// Only these areas or checks
    #[arg(long, value_delimiter = ',', value_name = "AREA_OR_ID,...", value_parser = values::scope)]
    pub only: Vec<Scope>,
}

#[derive(Args)]
pub struct Place {
    /// From a workstation: the node to ask about [default: this machine]
    #[arg(long, value_name = "NAME", value_parser = values::node)]
    pub node: Option<String>,
}

#[derive(Args)]
pub struct Selector {
    /// Only the Nodes with these labels, as with kubectl
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    pub selector: Option<String>,
}

#[derive(Args)]
pub struct Asking {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Show what would happen, and stop there
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Without agents")]
pub struct Launching {
    /// Look through short-lived pods at the nodes that have no current report
    #[arg(long, requires = "image")]
    pub launch: bool,
    /// nodetend's image, for those pods
    #[arg(long, requires = "launch", value_parser = values::image)]
    pub image: Option<String>,
    /// A Secret in their namespace with which to pull it
    #[arg(long, requires = "launch", value_name = "NAME")]
    pub image_pull_secret: Vec<String>,
    /// Their namespace, which has to admit privileged pods
    #[arg(long, requires = "launch", value_name = "NAME", default_value = launch::USUAL_NAMESPACE, value_parser = values::namespace)]
    pub launch_namespace: String,
    /// How many run at once
    #[arg(long, requires = "launch", value_name = "COUNT", default_value = "10", value_parser = clap::value_parser!(u8).range(1..=100))]
    pub parallel: u8,
    /// How long each may take
    #[arg(long, requires = "launch", value_name = "DURATION", default_value = "3m", value_parser = values::length)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct Silencing {
    #[arg(value_parser = values::node)]
    pub name: String,
    /// A check's id, such as disk.pressure
    #[arg(value_parser = values::check)]
    pub check: String,
    /// For how long, such as 12h or 7d
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "clear", value_parser = values::length)]
    pub length: Option<Duration>,
    /// Why, for whoever sees it next
    #[arg(long, value_name = "TEXT", required_unless_present = "clear", value_parser = values::reason)]
    pub reason: Option<String>,
    /// Only the finding with this subject [default: what the check finds now]
    #[arg(long, value_name = "TEXT")]
    pub subject: Option<String>,
    /// Also whatever the check finds later
    #[arg(long, conflicts_with = "subject")]
    pub whole_check: bool,
    /// End the silence
    #[arg(long, conflicts_with_all = ["length", "reason", "subject", "whole_check"])]
    pub clear: bool,
}

#[derive(Args)]
pub struct Installing {
    /// nodetend's image, with its tag
    #[arg(long, value_parser = values::image)]
    pub image: String,
    /// A Secret in the namespace with which to pull it
    #[arg(long, value_name = "NAME")]
    pub image_pull_secret: Vec<String>,
    /// Rights to grant to the agents [default: all at first, and then those that they have]
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        value_name = "RIGHTS,..."
    )]
    pub with: Vec<Component>,
    /// Rights to withhold from the agents
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        value_name = "RIGHTS,..."
    )]
    pub without: Vec<Component>,
    /// Also undo what kubectl or another tool has changed in the DaemonSet
    #[arg(long)]
    pub force: bool,
    /// How long to wait for the agents' first reports; 0 does not wait
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = values::wait)]
    pub wait: Duration,
    /// List the objects, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Diagnose the whole cluster from a workstation. Exit codes are those of `check`
    Fleet {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        only: Only,
        #[command(flatten)]
        selector: Selector,
        #[command(flatten)]
        launching: Launching,
    },
    /// Show one node's whole report from a workstation. Exit codes are those of `check`
    Node {
        #[arg(value_parser = values::node)]
        name: String,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        only: Only,
        #[command(flatten)]
        launching: Launching,
    },
    /// Show a plan and what would block it, approve it, and follow it to its outcome. Exits 0 if the node was repaired
    Approve {
        #[arg(value_parser = values::node)]
        name: String,
        /// The plan's id, from `fleet` or `node`
        #[arg(value_parser = values::plan)]
        plan: String,
        /// Also evict a workload's only ready pod, and pods that no other node can run
        #[arg(long)]
        accept_downtime: bool,
        #[command(flatten)]
        asking: Asking,
    },
    /// Take a repair back
    Undo {
        /// The plan's id, from `nodetend history`
        plan: String,
        #[command(flatten)]
        place: Place,
        /// Go back a minor version of the kubelet even though pods are running
        #[arg(long)]
        without_drain: bool,
        /// Show the steps of the undo, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// List the repairs that have run on a node
    History {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        place: Place,
    },
    /// List what has changed on a node, each with its old and new value
    Timeline {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        place: Place,
        /// Only the changes of this last stretch of time, such as 2h or 7d
        #[arg(long, value_name = "DURATION", value_parser = values::length)]
        since: Option<Duration>,
    },
    /// Take a known finding out of the condition, the alerts, the exit code and the repairs for a while
    Silence(Silencing),
    /// Show why a check's repairs are halted on all nodes, and lift the halt
    Resume {
        #[arg(value_parser = values::check)]
        check: String,
        /// Show why, and leave the halt
        #[arg(long)]
        dry_run: bool,
    },
    /// List the nodes that will not survive a restart, a reboot or an upgrade. Exit codes are those of `check`
    Preflight {
        #[command(flatten)]
        output: Output,
        /// Also judge an upgrade of the kubelet to this version, such as 1.35
        #[arg(long, value_name = "VERSION")]
        to: Option<Target>,
        #[command(flatten)]
        selector: Selector,
        /// Judge a file from `nodetend snapshot` instead of the cluster; `-` is standard input
        #[arg(long, value_name = "SNAPSHOT", conflicts_with_all = ["selector", "launch"])]
        from: Option<PathBuf>,
        #[command(flatten)]
        launching: Launching,
    },
    /// Put the agents on a cluster, or upgrade them. With --config, that file becomes their config
    Install(Installing),
    /// Remove the agents, and all that they have left in the cluster
    Uninstall(Asking),
    /// Look at this node once, and change nothing. Exits 0 if all is well, 1 on a problem, 2 if it could not run
    Check {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        only: Only,
        /// Judge a file from `nodetend snapshot` instead of this machine; `-` is standard input
        #[arg(long, value_name = "SNAPSHOT")]
        from: Option<PathBuf>,
        /// Measure what fills the disks even if space is plentiful
        #[arg(long, conflicts_with = "from")]
        usage: bool,
    },
    /// Print what the checks see, as JSON without secrets
    Snapshot {
        #[command(flatten)]
        place: Place,
        /// Measure what fills the disks even if space is plentiful
        #[arg(long, conflicts_with = "node")]
        usage: bool,
    },
    /// Run the agent: report to Prometheus and the Node, and repair what the Node allows
    Run {
        /// Where to serve /metrics, /healthz and /readyz [default: port 20260 on every address]
        #[arg(long, env = "NODETEND_LISTEN", value_name = "ADDR", value_parser = values::address)]
        listen: Option<SocketAddr>,
        /// Report and plan as usual, but start no repair
        #[arg(long, env = "NODETEND_DRY_RUN", value_parser = clap::builder::BoolishValueParser::new())]
        dry_run: bool,
        #[arg(
            long,
            env = "NODETEND_LOG_FORMAT",
            value_enum,
            ignore_case = true,
            default_value = "text",
            value_name = "FORMAT"
        )]
        log_format: Format,
        #[command(flatten)]
        monitors: Box<MonitorFlags>,
    },
    /// List the checks, or explain one
    Explain {
        #[arg(value_parser = values::scope)]
        id: Option<Scope>,
    },
    /// Check a config or a monitor's file before it is rolled out. Exits 0 if it is good, 1 on a mistake, 2 if it could not be read
    Validate {
        /// `-` is standard input
        file: PathBuf,
        /// Also show what its rules report on this saved log
        #[arg(long)]
        log: Option<PathBuf>,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
    /// Removes the agents' conditions, taints and cordons from all Nodes, for the chart's post-delete hook
    #[command(hide = true)]
    CleanNodes,
    /// Prints this node's report for the workstation that has launched this pod
    #[command(hide = true)]
    Look {
        #[arg(long, env = "NODETEND_CONFIG_TEXT", default_value = "")]
        config_text: String,
    },
    /// Rolls back an unverified restart if the agent is gone; started by nodetend-rollback.service
    #[command(hide = true)]
    RollbackWatchdog {
        /// Only restore the settings if the node has rebooted, and exit
        #[arg(long)]
        pre_start: bool,
    },
    /// Runs a program of the node without privileges, for the agent itself
    #[command(hide = true)]
    AskKubelet {
        #[arg(long = "group")]
        groups: Vec<u32>,
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Runs the program of a custom check or a monitor, for the agent itself
    #[command(hide = true)]
    RunProgram {
        #[arg(long)]
        cgroup: Option<String>,
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Runs the node's tool that lists firewall rules, for the agent itself
    #[command(hide = true)]
    ListRules {
        #[arg(last = true)]
        command: Vec<String>,
    },
}
