//! Changes to systemd units.

use std::os::unix::fs::MetadataExt;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;

use super::files;
use crate::host::root::parent;
use crate::host::systemd::{ManagerProxy, connect, removed_jobs};
use crate::host::{Root, unit_files, unprivileged};
use crate::model::{OWN_DROP_IN, own_drop_in};
use crate::parse::unit::{is_plain_path, split_direct};

/// The arguments are copied here rather than planned, because they can hold secrets that no plan may show.
pub fn override_kubelet(root: &Root, unit: &str, binary: Option<&str>) -> anyhow::Result<()> {
    let path = own_drop_in(unit);
    let Some(binary) = binary else {
        return if root.exists(parent(&path)) {
            Ok(files::remove(&files::locate_entry(root, &path)?)?)
        } else {
            Ok(())
        };
    };
    ensure!(is_plain_path(binary), "{binary} cannot be written into a unit file");
    unprivileged::identify(root, binary)?;
    let service = unit_files::read(root, unit)?
        .with_context(|| format!("{unit} has no ExecStart"))?
        .service;
    let base = service
        .exec_starts
        .iter()
        .rfind(|line| !line.file.ends_with(OWN_DROP_IN))
        .context("no other file sets ExecStart")?;
    let (_, arguments) = split_direct(&base.value)
        .with_context(|| format!("the ExecStart in {} does not start with a plain path", base.file))?;
    let content = format!(
        "# Written by nodetend. To go back, remove this file, reload systemd and restart the unit.\n[Service]\nExecStart=\nExecStart={binary} {arguments}\n"
    );
    let place = files::ensure_dir(root, parent(&path))?.join(OWN_DROP_IN);
    Ok(files::replace(
        &place,
        content.as_bytes(),
        root.metadata(&base.file)?.mode() & 0o644,
    )?)
}

pub async fn reload(root: &Root) -> anyhow::Result<()> {
    ManagerProxy::new(&connect(root).await?).await?.reload().await?;
    Ok(())
}

/// Returns when systemd's job has ended. Whether the process then survives is for the verification.
pub async fn restart(root: &Root, unit: &str) -> anyhow::Result<()> {
    let bus = connect(root).await?;
    let manager = ManagerProxy::new(&bus).await?;
    let mut signals = removed_jobs(&bus).await?;
    let calls = async {
        // A unit that has hit its start limit would refuse.
        let _not_loaded = manager.reset_failed_unit(unit).await;
        manager.restart_unit(unit, "replace").await
    };
    let mut calls = std::pin::pin!(calls);
    let mut job = None;
    let mut ended = Vec::new();
    // Signals are read while the calls are under way: a full queue would hold their replies up.
    loop {
        tokio::select! {
            path = &mut calls, if job.is_none() => job = Some(path?),
            signal = signals.next() => {
                let signal = signal.context("systemd closed the connection")?;
                let removed = signal.args()?;
                ended.push((removed.job, removed.result));
            }
        }
        match ended.iter().find(|(path, _)| Some(path) == job.as_ref()) {
            Some((.., result)) if result == "done" => return Ok(()),
            Some((.., result)) => bail!("systemd's job ended as `{result}`"),
            None => {}
        }
    }
}
