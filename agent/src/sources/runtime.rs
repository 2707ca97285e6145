//! The container runtime, over CRI.

use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
use super::engine::{Context, Readings, Source};
use super::kubelet::KubeletFiles;
use super::runtime_pulse::Pulse;
use crate::clock;
use crate::config::Config;
use crate::host::root::parent;
use crate::host::{Layout, Root, cri, prerequisites, process, runtime_files, tracked};
use crate::model::{
    CniFile, NoVerdict, Observed, Pod, Runtime, RuntimeFault, RuntimeFaultKind, Tracked, is_crio_socket, skipped,
};
use crate::parse::mountinfo::MountEntry;
use crate::sync::spawn;

/// Its lists are the dearest part of a round. They change with the inputs, and the pulse notices a runtime that hangs.
const POLLS_IN_A_PERIOD: u32 = 5;

#[derive(Default)]
pub struct ContainerRuntime {
    pulse: Pulse,
}

/// CRI has no events that every runtime sends. But containers come and go with the pods' status and with mounts.
#[derive(PartialEq)]
pub struct Inputs {
    layout: Observed<Layout>,
    has_kubelet: bool,
    configured_socket: Option<String>,
    pods: Option<Arc<Vec<Pod>>>,
    mount_table: Observed<Arc<Vec<MountEntry>>>,
    /// Those of the last round. The reading that their change triggers can come before the runtime has loaded them.
    cni_files: Option<Vec<CniFile>>,
}

pub struct Reading {
    runtime: Observed<Arc<Runtime>>,
    fault: Option<RuntimeFault>,
}

impl Source for ContainerRuntime {
    const NAME: &'static str = "the container runtime";
    const AFTER: &'static [&'static str] = &[KubeletFiles::NAME, Cluster::NAME];
    type Inputs = Inputs;
    type Reading = Reading;

    fn inputs(known: &Readings) -> Inputs {
        let snapshot = &known.snapshot;
        Inputs {
            layout: known.layout.clone(),
            has_kubelet: !matches!(snapshot.kubelet, Observed::Absent(_)),
            configured_socket: snapshot.settings().and_then(|settings| settings.runtime_socket.clone()),
            pods: snapshot.pods.seen().cloned(),
            mount_table: known.mount_table.clone(),
            cni_files: snapshot.cni.seen().map(|cni| cni.files.clone()),
        }
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * POLLS_IN_A_PERIOD
    }

    fn watch(&mut self, context: &Context) {
        spawn(self.pulse.clone().keep_taking(context.clone()));
    }

    /// Room for finding the socket, for the version, for the lists and for CRI-O's config, which each report their own delay.
    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * (cri::LIST_DEADLINES + 4)
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Reading, NoVerdict> {
        let layout = known.layout.need()?.clone();
        if let Observed::Absent(reason) = &known.snapshot.kubelet {
            return skipped(reason);
        }
        let snapshot = known.snapshot.clone();
        let find_socket = move |root: &Root| Ok(runtime_files::socket(root, &layout, snapshot.settings()));
        let socket = context.blocking("the runtime's socket", find_socket).await?;
        context.watch_directories([parent(&socket).to_owned()]);

        let deadline = *known.config().timing.source_deadline;
        let answer = cri::observe(&context.root, &socket, known.last_runtime(), deadline).await;
        self.pulse.expect_at(answer.is_ok().then(|| socket.clone()));
        match answer {
            Ok(mut runtime) => {
                // The runtime says which config it has loaded.
                context.watch_directories(runtime.cni_dir.clone());
                if context.is_watching() {
                    runtime.process = process_behind(context, &socket).await;
                }
                Ok(Reading {
                    runtime: Observed::Seen(Arc::new(runtime)),
                    fault: None,
                })
            }
            Err(away) => Ok(Reading {
                runtime: Observed::Failed(away.why),
                fault: match away.fault {
                    Some(kind) => Some(describe_fault(context, known, socket, kind).await?),
                    None => None,
                },
            }),
        }
    }

    fn store(reading: Result<Reading, NoVerdict>, known: &mut Readings) {
        let reading = reading.unwrap_or_else(|why| Reading {
            runtime: Err(why).into(),
            fault: None,
        });
        let snapshot = known.snapshot_mut();
        snapshot.runtime_fault = reading.fault;
        let before = std::mem::replace(&mut snapshot.runtime, reading.runtime);
        if snapshot.runtime.seen().is_some() {
            known.earlier_runtime = None;
        } else if let Observed::Seen(before) = before {
            known.earlier_runtime = Some(before);
        }
    }
}

async fn process_behind(context: &Context, socket: &str) -> Option<Tracked> {
    // systemd may listen in the runtime's place.
    let pid = prerequisites::listener(&context.root, socket)
        .await
        .ok()
        .filter(|pid| *pid != 1)?;
    let read = move |root: &Root| Ok(tracked::process(root, pid));
    context.blocking("the runtime's process", read).await.ok()?
}

async fn describe_fault(
    context: &Context,
    known: &Readings,
    socket: String,
    mut kind: RuntimeFaultKind,
) -> Result<RuntimeFault, NoVerdict> {
    if let RuntimeFaultKind::NoCri { disabled_in } = &mut kind
        && !is_crio_socket(&socket)
    {
        let layout = known.layout.need()?.clone();
        let find = move |root: &Root| Ok(runtime_files::disabled_in(root, &layout));
        *disabled_in = context.blocking("containerd's config", find).await.unwrap_or_default();
    }
    if kind == RuntimeFaultKind::Down {
        let path = socket.clone();
        let look = move |root: &Root| Ok(!root.exists(&path) && process::is_bound(root, &path));
        if context.blocking("the runtime's socket", look).await.unwrap_or_default() {
            kind = RuntimeFaultKind::Unlinked;
        }
    }
    let mut since = known.snapshot.runtime_fault.as_ref().and_then(|fault| fault.since);
    if since.is_none() && context.is_watching() {
        since = Some(clock::now());
    }
    Ok(RuntimeFault { socket, kind, since })
}
