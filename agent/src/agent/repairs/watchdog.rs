//! `nodetend rollback-watchdog`, which systemd runs on the node while a restart is unverified.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::change::rollback::{self, Checkpoint, CheckpointStore};
use crate::config::Config;
use crate::executor::{self, WatchdogDecision, evaluate_restart};
use crate::host::Root;
use crate::sources::{self, Observer, Options, Request};

/// Runs before the protected unit starts. After a reboot it restores the last working settings.
pub async fn restore_after_reboot(root: &Root) {
    if rollback::read_heartbeat(root).is_some() {
        return;
    }
    tracing::info!("the node rebooted before the restart was verified");
    // After an error the checkpoint stays, and `supervise_restart` retries.
    if let Err(error) = restore_settings(root, true).await {
        tracing::error!("{error:#}");
    }
}

/// Waits until the agent removes the checkpoint or stops heartbeating, and then uninstalls the watchdog.
pub async fn supervise_restart(root: &Root) -> anyhow::Result<()> {
    let mut heartbeat = rollback::read_heartbeat(root);
    let mut heartbeat_seen_at = Instant::now();
    let mut is_kept = false;
    loop {
        let store = CheckpointStore::lock(root.clone())?;
        let latest = rollback::read_heartbeat(root);
        if latest != heartbeat {
            (heartbeat, heartbeat_seen_at, is_kept) = (latest, Instant::now(), false);
        }
        let Some(checkpoint) = rollback::read_checkpoint(root)?.filter(|_| !is_kept) else {
            return store.uninstall();
        };
        drop(store);
        let heartbeat_age = heartbeat_seen_at.elapsed();
        let decision = if heartbeat.is_none() {
            WatchdogDecision::Restore
        } else if heartbeat_age < *checkpoint.config.timing.slot {
            WatchdogDecision::Wait
        } else {
            evaluate_node(root, &checkpoint, heartbeat_age).await
        };
        match decision {
            WatchdogDecision::Wait => sleep(executor::heartbeat(&checkpoint.config) / 2).await,
            WatchdogDecision::Restore => restore_settings(root, false).await?,
            WatchdogDecision::Keep => {
                tracing::info!("the agent is gone and {} is healthy; keeping it", checkpoint.unit);
                is_kept = true;
            }
        }
    }
}

/// Reads the node and, with the kubelet's credentials, its Node.
async fn evaluate_node(root: &Root, checkpoint: &Checkpoint, heartbeat_age: Duration) -> WatchdogDecision {
    // The agent stopped before the restart, so its drop-in is untested.
    if checkpoint.is_process_running(root) {
        return WatchdogDecision::Restore;
    }
    let options = Options {
        host_root: root.prefix().to_owned(),
        node_name: Some(checkpoint.node_name.clone()),
        kubeconfig: None,
    };
    match Observer::open(options, Config::clone(&checkpoint.config), sources::all()).await {
        Ok(observer) => {
            let snapshot = observer.observe(Request::default()).await;
            evaluate_restart(&snapshot, checkpoint.service, heartbeat_age)
        }
        Err(error) => {
            tracing::error!("cannot read the node: {error:#}");
            WatchdogDecision::Restore
        }
    }
}

async fn restore_settings(root: &Root, is_booting: bool) -> anyhow::Result<()> {
    let note = rollback::roll_back(root, is_booting).await?;
    tracing::info!("{}", note.as_deref().unwrap_or("no file had to be restored"));
    Ok(())
}
