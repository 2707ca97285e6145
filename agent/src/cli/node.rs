//! The commands that read or change the node that they run on. Each returns whether all is well.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::net::TcpListener;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::arguments::{Common, Format};
use super::monitor_flags::MonitorFlags;
use super::monitor_setup;
use super::output::{print_history, print_report, print_timeline};
use crate::actions::Change;
use crate::agent;
use crate::agent::repairs::{Driver, RepairHost, Undo, watchdog};
use crate::checks;
use crate::cluster::{runs_in_pod, stored};
use crate::config::{Config, Scope};
use crate::config_file::ConfigFile;
use crate::executor::{abort_open_plan, way_back};
use crate::host::Root;
use crate::model::Outcome;
use crate::preflight::Outlook;
use crate::report::full::FullReport;
use crate::report::history::{self, Run};
use crate::report::timeline::Changes;
use crate::sources::custom::{CustomChecks, Liberty};
use crate::sources::engine::{Machine, schedule};
use crate::sources::{self, Observer, Options, Request};
use crate::store::journal;
use crate::store::timeline::{self, Stored};
use crate::text::{clean, shorten};
use crate::workstation::console::{print, print_json};

const PORT: u16 = 20260;

/// Outside a pod the config is a file of the node, and whoever can edit that is root there already.
fn liberty(common: &Common) -> Liberty {
    let in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() || common.host_root != std::path::Path::new("/");
    Liberty {
        refusal: (in_pod && common.allow_programs != Some(true)).then_some(Liberty::NOT_OPTED_IN),
        in_pod,
        ..Liberty::default()
    }
}

async fn open_with(common: &Common, config: Config, liberty: Liberty) -> anyhow::Result<Observer> {
    if let Some(path) = &common.kubeconfig {
        std::fs::metadata(path).with_context(|| format!("--kubeconfig {}", path.display()))?;
    }
    let options = Options {
        host_root: common.host_root.clone(),
        node_name: common.node_name.clone(),
        kubeconfig: common.kubeconfig.clone(),
    };
    let mut sources = sources::all();
    sources.push(schedule(CustomChecks::new(liberty)));
    Observer::open(options, config, sources).await
}

/// Refuses to answer about this machine under another's name. `elsewhere` is the command that does what was meant.
async fn open(common: &Common, elsewhere: &str) -> anyhow::Result<Observer> {
    ensure!(
        common.context.is_none(),
        "this command is about this machine, and --context is for a cluster; did you mean `nodetend {elsewhere} NAME`?"
    );
    let observer = open_with(common, ConfigFile::open(common.config.clone())?.1, liberty(common)).await?;
    let name = &observer.node_name;
    // The kubelet has told a pod where it runs.
    let is_told = runs_in_pod() && std::env::var("NODETEND_NODE_NAME").is_ok_and(|own| own == *name);
    if common.node_name.is_some()
        && !is_told
        && let Some(why) = observer.machine.why_not(name, &observer.api).await
    {
        bail!("this machine is not {name}: {why}. From a workstation, use `nodetend {elsewhere} {name}`");
    }
    Ok(observer)
}

/// The same for a command that reads what an agent has kept here.
async fn open_records(common: &Common, elsewhere: &str) -> anyhow::Result<Observer> {
    let observer = open(common, elsewhere).await?;
    ensure!(
        observer.machine != Machine::NoNode || journal::DIRS.iter().any(|dir| observer.root.exists(dir)),
        "this machine is not a node. From a workstation, use `nodetend {elsewhere} NAME`"
    );
    Ok(observer)
}

pub async fn check(common: Common, usage: bool, only: &[Scope], format: Format) -> anyhow::Result<bool> {
    let observer = open(&common, "node").await?;
    let (snapshot, report) = agent::examine(&observer, Request { usage }).await;
    print_report(report, &snapshot, only, format)
}

pub async fn snapshot(common: Common, usage: bool) -> anyhow::Result<bool> {
    let observer = open(&common, "snapshot --node").await?;
    let (snapshot, _) = agent::examine(&observer, Request { usage }).await;
    print_json(&snapshot)?;
    Ok(true)
}

/// One line, which the workstation reads from the pod's log.
pub async fn look(common: Common, config: &str) -> anyhow::Result<bool> {
    let config = checks::parse_config(config.as_bytes()).map_err(anyhow::Error::msg)?;
    let liberty = Liberty {
        refusal: Some(Liberty::LAUNCHED),
        ..liberty(&common)
    };
    let (snapshot, report) = agent::examine(&open_with(&common, config, liberty).await?, Request::default()).await;
    let outlook = Outlook::of(&snapshot, &report);
    print(format!(
        "{}\n",
        stored::report_fields(&FullReport::of(report, &snapshot), &outlook)
    ))?;
    Ok(true)
}

pub async fn run(
    mut common: Common,
    listen: Option<SocketAddr>,
    dry_run: bool,
    log_format: Format,
    monitors: MonitorFlags,
) -> anyhow::Result<bool> {
    start_logging(log_format);
    let (file, config) = ConfigFile::open(common.config.clone())?;
    let liberty = Liberty {
        is_agent: true,
        dry_run,
        ..liberty(&common)
    };
    let other_name = monitors.hostname_override.clone().filter(|name| !name.is_empty());
    common.node_name = common.node_name.or(other_name);
    let monitors = monitor_setup::setup(monitors, liberty).await?;
    let observer = open_with(&common, config, liberty).await?;
    let listener = bind(listen).await?;
    Box::pin(agent::service::run(
        observer,
        file,
        common.namespace,
        dry_run,
        listener,
        monitors,
    ))
    .await?;
    Ok(true)
}

pub async fn history(common: &Common, format: Format) -> anyhow::Result<bool> {
    let records = journal::read(&open_records(common, "history --node").await?.root)?;
    print_history(&records.iter().map(Run::from).collect::<Vec<_>>(), format)?;
    Ok(true)
}

pub async fn timeline(common: &Common, since: Option<Duration>, format: Format) -> anyhow::Result<bool> {
    let path = timeline::PATH;
    match timeline::read(&open_records(common, "timeline --node").await?.root)? {
        Stored::Timeline(timeline) => print_timeline(Changes::from(&timeline), since, format)?,
        Stored::Nothing => bail!("there is no {path}; an agent writes it, unless it runs with --dry-run"),
        Stored::Newer(schema) => bail!("{path} has schema {schema}, from a newer nodetend"),
        Stored::Damaged => bail!("{path} is damaged; the agent's next start sets it aside"),
    }
    Ok(true)
}

pub async fn undo(common: Common, plan: &str, without_drain: bool, dry_run: bool) -> anyhow::Result<bool> {
    let observer = open_records(&common, "undo PLAN --node").await?;
    let (_never_stopped, stop) = tokio::sync::watch::channel(false);
    let driver = Driver::on_this_node(Rc::new(observer), common.namespace, Rc::default(), stop);
    let plan = plan.trim().to_lowercase();
    let user = local_user();
    if let Some(record) = abort_open_plan(&journal::read(driver.host.root())?, &plan, &user) {
        print(format!("Plan {plan} is unfinished. To roll it back:\n"))?;
        print("  restore the last working settings, if it has restarted a service\n")?;
        for action in way_back(&record) {
            print(format!("  {}\n", clean(&action.words())))?;
        }
        if dry_run {
            return Ok(true);
        }
        let record = driver.undo_open_plan(&plan, &user).await?;
        print(format!("\n{}", history::text(&[Run::from(&record)])))?;
        return Ok(!matches!(
            record.outcome,
            None | Some(Outcome::Failed | Outcome::UndoFailed)
        ));
    }
    let undo = Undo {
        plan: &plan,
        without_drain,
        by: Some(&user),
    };
    print(history::undo_preview(&Run::from(&driver.preview_undo(undo).await?)))?;
    if dry_run {
        return Ok(true);
    }
    let record = driver.undo(undo).await?;
    print(format!("\n{}", history::text(&[Run::from(&record)])))?;
    Ok(record.outcome == Some(Outcome::Undone))
}

pub async fn run_watchdog(common: &Common, pre_start: bool) -> anyhow::Result<bool> {
    start_logging(Format::Text);
    let root = Root::open(&common.host_root)?;
    if pre_start {
        watchdog::restore_after_reboot(&root).await;
    } else {
        watchdog::supervise_restart(&root).await?;
    }
    Ok(true)
}

/// As the login says, which root can change.
fn local_user() -> String {
    let name = std::env::var("SUDO_USER").or_else(|_| std::env::var("USER"));
    format!(
        "{} on the node",
        shorten(&clean(name.as_deref().unwrap_or("someone")), 64)
    )
}

async fn bind(listen: Option<SocketAddr>) -> anyhow::Result<TcpListener> {
    // The IPv6 wildcard takes IPv4 too, but does not exist on a kernel without IPv6.
    if listen.is_none()
        && let Ok(listener) = TcpListener::bind((Ipv6Addr::UNSPECIFIED, PORT)).await
    {
        return Ok(listener);
    }
    let address = listen.unwrap_or((Ipv4Addr::UNSPECIFIED, PORT).into());
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))
}

/// Only nodetend's own messages: those of its libraries can quote requests and responses.
fn start_logging(format: Format) {
    let own = tracing_subscriber::registry()
        .with(tracing_subscriber::filter::Targets::new().with_target("nodetend", tracing::Level::INFO));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        Format::Json => own.with(layer.json().flatten_event(true)).init(),
        Format::Text => own.with(layer).init(),
    }
}
