//! What the container runtime's next start will find.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;

use super::engine::{Context, Readings, Source};
use super::runtime::ContainerRuntime;
use crate::config::Config;
use crate::distribution::Style;
use crate::facts::kubelet::joined;
use crate::host::runtime_start::{self, Known, dump};
use crate::host::{Layout, Root, prerequisites, runtime_files, systemd, unit_files};
use crate::model::{NoVerdict, Observed, RuntimeStart, skipped};
use crate::parse::mountinfo::MountEntry;
use crate::sync::lock;

/// containerd's own run has a shorter limit.
const DUMP_DEADLINE: Duration = Duration::from_secs(30);
/// These files seldom change, and their directories are watched.
pub const POLLS_BETWEEN_READINGS: u32 = 10;

#[derive(Default)]
pub struct RuntimeFiles {
    answer: Arc<Mutex<dump::Answer>>,
}

#[derive(PartialEq)]
pub struct Inputs {
    layout: Observed<Layout>,
    joined: bool,
    answers: bool,
    socket: Option<String>,
    mounts: Vec<MountEntry>,
}

/// The mounts of the machine itself, without those that come and go with pods.
pub fn lasting_mounts(known: &Readings) -> Vec<MountEntry> {
    let is_of_a_pod = |path: &str| {
        [
            "/pods/",
            "/netns/",
            "/sandboxes/",
            ".task/",
            "/overlay/",
            "/overlay-containers/",
        ]
        .iter()
        .any(|part| path.contains(part))
    };
    let table = known.mount_table.seen().into_iter().flat_map(|table| table.iter());
    table.filter(|mount| !is_of_a_pod(&mount.path)).cloned().collect()
}

impl Source for RuntimeFiles {
    const NAME: &'static str = "the runtime's files";
    const AFTER: &'static [&'static str] = &[ContainerRuntime::NAME];
    type Inputs = Inputs;
    type Reading = RuntimeStart;

    fn inputs(known: &Readings) -> Inputs {
        let next = known
            .snapshot
            .kubelet
            .seen()
            .and_then(|kubelet| kubelet.next.seen()?.settings.as_ref());
        Inputs {
            layout: known.layout.clone(),
            joined: joined(&known.snapshot).is_ok(),
            answers: known.snapshot.runtime.seen().is_some(),
            socket: next.and_then(|settings| settings.runtime_socket.clone()),
            mounts: lasting_mounts(known),
        }
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * POLLS_BETWEEN_READINGS
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * 3 + DUMP_DEADLINE
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<RuntimeStart, NoVerdict> {
        let layout = known.layout.need()?.clone();
        joined(&known.snapshot)?;
        if layout.distribution.style != Style::Unit {
            return skipped(format!("{} starts its runtime itself", layout.distribution.name));
        }
        let listener = match known.snapshot.runtime.seen() {
            Some(runtime) => prerequisites::listener(&context.root, &runtime.socket).await.ok(),
            None => None,
        };
        let snapshot = known.snapshot.clone();
        let mount_table = lasting_mounts(known);
        let read = move |root: &Root| {
            let next = snapshot
                .kubelet
                .seen()
                .and_then(|kubelet| kubelet.next.seen()?.settings.as_ref());
            let socket = runtime_files::socket(root, &layout, next.or(snapshot.settings()));
            let known = Known {
                socket: &socket,
                listener,
                major_version: snapshot.runtime.seen().and_then(|runtime| runtime.major_version()),
                mount_table: &mount_table,
            };
            runtime_start::read(root, &known)
        };
        let reading = context.blocking(Self::NAME, read).await?;
        context.watch_directories(reading.watched);
        context.watch_directories(crate::host::boot::WATCHED.map(String::from));
        let mut start = reading.start;
        context.watch_directories(unit_files::override_dirs(&start.unit));
        if start.disabled {
            // Another unit may pull it in, as Docker's and some kubelets' do.
            let unit = systemd::read(&context.root, &start.unit).await;
            start.disabled = unit.is_ok_and(|unit| !unit.is_pulled_in());
        }
        let Some(question) = reading.question else {
            return Ok(start);
        };
        let answer = self.answer.clone();
        let ask = move |root: &Root| {
            Handle::current().block_on(question.ask(root, &mut lock(&answer), &mut start));
            Ok(start)
        };
        context.blocking_within(DUMP_DEADLINE, "containerd's binary", ask).await
    }

    fn store(reading: Result<RuntimeStart, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().runtime_start = reading.into();
    }
}
