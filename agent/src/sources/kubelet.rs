//! The kubelet's process, files and binaries.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;

use super::engine::{Context, Readings, Source};
use super::unit::KubeletUnit;
use crate::config::Config;
use crate::distribution::Style;
use crate::host::root::parent;
use crate::host::{Layout, Root, kubelet, probe, unit_files};
use crate::model::{Kubelet, NoVerdict, Observed, Unit};
use crate::sync::lock;

/// Each run of a binary has its own limit. This one is for all of them together.
const BINARIES_DEADLINE: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct KubeletFiles {
    binaries: Arc<Mutex<probe::KubeletAnswers>>,
}

impl Source for KubeletFiles {
    const NAME: &'static str = "the kubelet's files";
    const AFTER: &'static [&'static str] = &[KubeletUnit::NAME];
    type Inputs = (Observed<Layout>, Observed<Unit>);
    type Reading = Kubelet;

    fn inputs(known: &Readings) -> Self::Inputs {
        (known.layout.clone(), known.snapshot.unit.clone())
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline + BINARIES_DEADLINE
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Kubelet, NoVerdict> {
        let layout = known.layout.need()?.clone();
        let likely_pid = likely_pid(&layout, known);
        context.watch_directories(layout.unit.iter().flat_map(|unit| unit_files::override_dirs(unit)));
        let baseline = context.memory.borrow().baseline.clone();
        let settle = *known.config().timing.settle;
        let mount_table = known.mount_table.seen().cloned().unwrap_or_default();
        let read_files = move |root: &Root| kubelet::read(root, &layout, &mount_table, likely_pid, baseline, settle);
        let mut reading = context.blocking(Self::NAME, read_files).await?;

        // A reading that finds no process must not discard the working settings. A baseline names its process, so an
        // outdated one is never used.
        if let Some(baseline) = reading.baseline.take() {
            context.memory.borrow_mut().baseline = Some(baseline);
        }
        context.api.use_kubelet_config(&reading.kubeconfig);
        // Some of these are files, and some are directories of drop-ins.
        let paths = reading.inputs.iter().chain([&reading.kubeconfig]);
        context.watch_directories(paths.flat_map(|path| [path.clone(), parent(path).to_owned()]));

        // Checking a binary's owner and starting it can both block.
        let binaries = self.binaries.clone();
        let mut reading = Box::new(reading);
        let run_binaries = move |root: &Root| {
            Handle::current().block_on(reading.question_binaries(root, &mut lock(&binaries)));
            Ok(reading.kubelet)
        };
        context
            .blocking_within(BINARIES_DEADLINE, "the kubelet's binaries", run_binaries)
            .await
    }

    fn store(reading: Result<Kubelet, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().kubelet = reading.into();
    }
}

/// Trying this process first saves a scan of all.
fn likely_pid(layout: &Layout, known: &Readings) -> Option<u32> {
    if let Some(unit) = known.snapshot.unit.seen()
        && layout.distribution.style != Style::Supervised
    {
        return Some(unit.main_pid);
    }
    Some(known.snapshot.kubelet.seen()?.process.as_ref()?.pid)
}
