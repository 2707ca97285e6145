//! The checkpoint that protects a restart of the kubelet or the runtime, and the systemd unit that acts on it.
//!
//! The unit runs a copy of this binary, so it needs no agent, container runtime or API server. It is enabled and ordered
//! before the protected unit, so it also runs at the boot after a power loss. Every file is synced before the restart.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::files::{self, RUN_DIR};
use super::{restore, systemd};
use crate::actions::Service;
use crate::config::Config;
use crate::host::root::{file_name, missing, parent};
use crate::host::systemd::{ManagerProxy, connect};
use crate::host::working_settings::{FileState, WorkingSettings};
use crate::host::{Root, process};
use crate::model::OWN_DROP_IN;
use crate::parse::unit::is_plain_path;
use crate::sync::blocking;

const SCHEMA: u32 = 1;
const UNIT: &str = "nodetend-rollback.service";
const UNIT_FILE: &str = "/etc/systemd/system/nodetend-rollback.service";
const UNIT_LINK: &str = "/etc/systemd/system/multi-user.target.wants/nodetend-rollback.service";
const DIRECTORY: &str = "/var/lib/nodetend/rollback";
const CHECKPOINT: &str = "/var/lib/nodetend/rollback/checkpoint.json";
const WATCHDOG_BINARY: &str = "/var/lib/nodetend/rollback/nodetend";
const SAVED_BINARY: &str = "/var/lib/nodetend/rollback/previous-binary";
/// Exists from a restore until the repair's outcome is in the journal.
const RESULT: &str = "/var/lib/nodetend/rollback-result.json";
/// The agent updates its modification time. If it is missing beside a checkpoint, the node has rebooted.
const HEARTBEAT: &str = "/run/nodetend/rollback-heartbeat";
const LOCK: &str = "/run/nodetend/rollback-lock";

/// The state before a restart. It can contain secrets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub service: Service,
    pub unit: String,
    pub node_name: String,
    pub config: Arc<Config>,
    pub created_at: Timestamp,
    /// `None` if the service's files are unchanged since its start, and the plan changes none.
    pub settings: Option<Arc<WorkingSettings>>,
    /// The PID and start ticks of the process that `settings` belong to.
    pub process: Option<(u32, u64)>,
    /// The path of that process's binary, if the file has been replaced or deleted.
    pub replaced_binary: Option<String>,
}

impl Checkpoint {
    /// Whether the process from before the restart still runs. Meaningless after a reboot.
    pub fn is_process_running(&self, root: &Root) -> bool {
        self.process
            .is_some_and(|(pid, ticks)| process::read(root, pid).is_some_and(|found| found.start_ticks == ticks))
    }
}

#[derive(Default, Serialize, Deserialize)]
struct RestoreResult {
    /// Where the replaced files are now.
    kept_paths: BTreeSet<String>,
}

impl RestoreResult {
    fn describe(&self) -> String {
        if self.kept_paths.is_empty() {
            return "restored the last working settings".into();
        }
        let paths = Vec::from_iter(self.kept_paths.iter().map(String::as_str)).join(", ");
        format!("restored the last working settings; the replaced files are kept as {paths}")
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    schema: u32,
    content: T,
}

fn write_json(root: &Root, path: &str, content: &impl Serialize) -> anyhow::Result<()> {
    let json = serde_json::to_vec(&Versioned {
        schema: SCHEMA,
        content,
    })?;
    files::replace(&files::locate_entry(root, path)?, &json, 0o600).with_context(|| format!("cannot write {path}"))
}

/// Errors omit serde's message, which can quote a secret.
fn read_json<T: DeserializeOwned>(root: &Root, path: &str) -> anyhow::Result<Option<T>> {
    let json = match root.locate(path).and_then(fs::read) {
        Err(error) if missing(&error) => return Ok(None),
        json => json.with_context(|| format!("cannot read {path}"))?,
    };
    let stored = serde_json::from_slice::<Versioned<T>>(&json).ok();
    let stored = stored.filter(|stored| stored.schema == SCHEMA);
    let stored = stored.with_context(|| format!("{path} is damaged, or its schema is not {SCHEMA}"))?;
    Ok(Some(stored.content))
}

pub fn read_checkpoint(root: &Root) -> anyhow::Result<Option<Checkpoint>> {
    read_json(root, CHECKPOINT)
}

fn remove_file(root: &Root, path: &str) -> io::Result<()> {
    match files::locate_entry(root, path) {
        Err(error) if missing(&error) => Ok(()),
        location => files::remove(&location?),
    }
}

/// `env` makes SELinux run the copy in the domain of an unconfined service; systemd itself may not execute it in /var.
fn render_unit(protected_unit: &str) -> String {
    format!(
        "# Written by nodetend for one repair. It is removed when that repair ends.
[Unit]
Description=Roll back an unverified restart of {protected_unit}
Before={protected_unit} nodetend.service
RequiresMountsFor={DIRECTORY}

[Service]
ExecStartPre=/usr/bin/env {WATCHDOG_BINARY} rollback-watchdog --pre-start
ExecStart=/usr/bin/env {WATCHDOG_BINARY} rollback-watchdog
TimeoutStartSec=180
Restart=on-failure
RestartSec=30
OOMScoreAdjust=-900
"
    )
}

/// Exclusive access to the checkpoint, between the agent, the watchdog and `nodetend undo`. Every method blocks.
pub struct CheckpointStore {
    root: Root,
    _lock: File,
}

impl CheckpointStore {
    pub fn lock(root: Root) -> anyhow::Result<Self> {
        let path = files::ensure_dir(&root, RUN_DIR)?.join(file_name(LOCK));
        let file = File::options().create(true).append(true).mode(0o600).open(path);
        let file = file.with_context(|| format!("cannot open {LOCK}"))?;
        file.lock()?;
        Ok(Self { root, _lock: file })
    }

    /// Writes `checkpoint`, and the unit that runs a copy of `watchdog_binary`. The unit is enabled last.
    pub fn install(&self, checkpoint: &Checkpoint, watchdog_binary: &Path) -> anyhow::Result<()> {
        let root = &self.root;
        let unit = &checkpoint.unit;
        ensure!(
            is_plain_path(&format!("/{unit}")),
            "the unit name {unit:?} cannot be written into a unit file"
        );
        self.uninstall()?;
        remove_file(root, RESULT)?;
        let directory = files::ensure_dir(root, DIRECTORY).with_context(|| format!("cannot create {DIRECTORY}"))?;
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o700))?;
        restore::copy_file(watchdog_binary, &directory.join(file_name(WATCHDOG_BINARY)))
            .with_context(|| format!("cannot write {WATCHDOG_BINARY}"))?;
        if let (Some((pid, _)), Some(path)) = (checkpoint.process, &checkpoint.replaced_binary) {
            let source = root.at(&format!("/proc/{pid}/exe"));
            restore::copy_file(&source, &directory.join(file_name(SAVED_BINARY)))
                .with_context(|| format!("cannot copy the running {path} to {SAVED_BINARY}"))?;
        }
        files::replace(&files::locate_entry(root, HEARTBEAT)?, b"", 0o600)?;
        write_json(root, CHECKPOINT, checkpoint)?;
        files::replace(
            &files::locate_entry(root, UNIT_FILE)?,
            render_unit(unit).as_bytes(),
            0o644,
        )
        .with_context(|| format!("cannot write {UNIT_FILE}"))?;
        let link = FileState::Symlink {
            target: UNIT_FILE.into(),
        };
        restore::set_state(root, UNIT_LINK, &link).with_context(|| format!("cannot write {UNIT_LINK}"))
    }

    /// Removes everything but the result of a restore. The checkpoint goes first, which disables the rest.
    pub fn uninstall(&self) -> anyhow::Result<()> {
        for path in [CHECKPOINT, UNIT_LINK, UNIT_FILE, HEARTBEAT] {
            remove_file(&self.root, path).with_context(|| format!("cannot remove {path}"))?;
        }
        match files::locate_entry(&self.root, DIRECTORY).and_then(fs::remove_dir_all) {
            Err(error) if !missing(&error) => Err(error).context(format!("cannot remove {DIRECTORY}")),
            _ => Ok(()),
        }
    }

    /// Restores the files of `checkpoint`, and returns a line for the history; `None` if none has ever differed.
    ///
    /// If `is_restarted` is false, the operator's edits are not in effect yet, and only nodetend's drop-in is restored.
    pub fn restore_files(&self, checkpoint: &Checkpoint, is_restarted: bool) -> anyhow::Result<Option<String>> {
        let root = &self.root;
        let settings = checkpoint.settings.as_ref();
        let mut changes = settings.map_or_else(BTreeMap::new, |settings| settings.find_changes(root, &checkpoint.unit));
        changes.retain(|path, _| is_restarted || path.ends_with(OWN_DROP_IN));
        let binary = checkpoint.replaced_binary.as_ref().filter(|_| is_restarted);
        let previous = read_json::<RestoreResult>(root, RESULT)?;
        if changes.is_empty() && binary.is_none() {
            return Ok(previous.map(|result| result.describe()));
        }
        let mut result = previous.unwrap_or_default();
        let suffix = checkpoint.created_at.strftime("nodetend-%Y%m%dT%H%M%SZ").to_string();
        for path in changes.keys().chain(binary).filter(|path| !path.ends_with(OWN_DROP_IN)) {
            let kept_path = restore::keep_current(root, path, &suffix);
            let kept_path = kept_path.with_context(|| format!("cannot keep a copy of {path}"))?;
            result.kept_paths.extend(kept_path);
        }
        // A full /var must not prevent the restore.
        if let Err(error) = write_json(root, RESULT, &result) {
            tracing::warn!("{error:#}");
        }
        for (path, state) in &changes {
            restore::set_state(root, path, state).with_context(|| format!("cannot restore {path}"))?;
        }
        if let Some(path) = binary {
            let location = files::ensure_dir(root, parent(path))?.join(file_name(path));
            restore::copy_file(&root.locate(SAVED_BINARY)?, &location)
                .with_context(|| format!("cannot restore {path}"))?;
        }
        Ok(Some(result.describe()))
    }
}

/// Installs `checkpoint` and starts the watchdog. It fails unless systemd can run the watchdog.
pub async fn arm(root: &Root, checkpoint: Checkpoint) -> anyhow::Result<()> {
    blocking(root.clone(), move |root| {
        CheckpointStore::lock(root)?.install(&checkpoint, Path::new("/proc/self/exe"))
    })
    .await??;
    let started = systemd::restart(root, UNIT).await;
    started.with_context(|| format!("cannot start {UNIT}; see `journalctl -u {UNIT}`"))
}

/// Removes the checkpoint and stops the watchdog.
pub async fn disarm(root: &Root) -> anyhow::Result<()> {
    blocking(root.clone(), |root| CheckpointStore::lock(root)?.uninstall()).await??;
    // The watchdog also exits by itself once the checkpoint is gone.
    let manager = ManagerProxy::new(&connect(root).await?).await?;
    let _not_loaded = manager.stop_unit(UNIT, "replace").await;
    let _not_failed = manager.reset_failed_unit(UNIT).await;
    Ok(())
}

/// Restores the checkpoint's files and reloads systemd. It also restarts the unit, unless `is_booting` is set or the
/// old process still runs. Returns a line for the history; `None` if there was nothing to restore.
pub async fn roll_back(root: &Root, is_booting: bool) -> anyhow::Result<Option<String>> {
    let (store, note, unit_to_restart) = blocking(root.clone(), move |root| {
        let store = CheckpointStore::lock(root.clone())?;
        let Some(checkpoint) = read_checkpoint(&root)? else {
            let result = read_json::<RestoreResult>(&root, RESULT)?;
            return anyhow::Ok((None, result.map(|result| result.describe()), None));
        };
        let is_restarted = read_heartbeat(&root).is_none() || !checkpoint.is_process_running(&root);
        let note = store.restore_files(&checkpoint, is_restarted)?;
        Ok((
            Some(store),
            note,
            (is_restarted && !is_booting).then_some(checkpoint.unit),
        ))
    })
    .await??;
    let Some(store) = store else { return Ok(note) };
    if note.is_some() {
        systemd::reload(root).await?;
        if let Some(unit) = unit_to_restart {
            systemd::restart(root, &unit).await?;
        }
    }
    blocking(store, |store| remove_file(&store.root, CHECKPOINT)).await??;
    Ok(note)
}

/// Whether files have been restored since the last `arm` or `clear_result`. Blocks.
pub fn has_result(root: &Root) -> bool {
    root.resolve(RESULT).is_ok()
}

/// Blocks.
pub fn clear_result(root: &Root) -> io::Result<()> {
    remove_file(root, RESULT)
}

/// The time of the agent's last heartbeat; `None` after a reboot. Blocks.
pub fn read_heartbeat(root: &Root) -> Option<SystemTime> {
    root.metadata(HEARTBEAT).ok()?.modified().ok()
}

/// Does nothing if no checkpoint was installed during this boot. Blocks.
pub fn send_heartbeat(root: &Root) -> io::Result<()> {
    match root.locate(HEARTBEAT).and_then(File::open) {
        Err(error) if missing(&error) => Ok(()),
        file => file?.set_modified(SystemTime::now()),
    }
}
