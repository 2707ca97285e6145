//! Puts the agent on a real node: its sources, its repairs, an HTTP port and signals.

use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::node_access::RealNode;
use super::repairs::{Driver, Repairs};
use super::{Agent, http, monitors, removal};
use crate::cluster::events::Events;
use crate::cluster::runs_in_pod;
use crate::cluster::status::Reporter;
use crate::config_file::ConfigFile;
use crate::sources::Observer;

/// Keeps an unreachable API server from delaying a rollout.
const NODE_CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs until SIGTERM or SIGINT.
pub async fn run(
    observer: Observer,
    config_file: ConfigFile,
    namespace: String,
    dry_run: bool,
    listener: TcpListener,
    monitors: monitors::Setup,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let listen = listener.local_addr()?;
    tracing::info!(node = observer.node_name, %listen, version = env!("CARGO_PKG_VERSION"), "started");

    let observer = Rc::new(observer);
    let events = Rc::<Events>::default();
    let (stop_repairs, stopping) = watch::channel(false);
    let driver = Driver::on_this_node(observer.clone(), namespace.clone(), events.clone(), stopping);
    let repairs = Repairs::new(driver, dry_run);
    let node = RealNode::new(observer.clone(), config_file, dry_run);
    let agent = Agent::new(node, events, repairs, stop_repairs)?;
    let more_metrics = monitors::start(monitors, &observer, agent.subscribe());
    tokio::spawn(http::serve(listener, http::router(agent.published(), more_metrics)));
    Box::pin(agent.run(Reporter::new(runs_in_pod()), stop)).await;
    if runs_in_pod() {
        let cleanup = Box::pin(removal::clear_node_if_removed(&observer, &namespace));
        let result = tokio::time::timeout(NODE_CLEANUP_TIMEOUT, cleanup).await;
        if let Err(error) = result.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            tracing::warn!(
                error = format!("{error:#}"),
                "the Node may keep nodetend's conditions or taint"
            );
        }
    }
    tracing::info!("stopped");
    Ok(())
}
