//! The programs, files and directories that a new pod needs.

use std::sync::Arc;
use std::time::Duration;

use super::cni::CniFiles;
use super::engine::{Context, Readings, Source};
use super::machine::Machine;
use super::runtime_start::lasting_mounts;
use crate::config::Config;
use crate::facts::symptoms::USUAL_START;
use crate::host::Root;
use crate::host::places::Mark;
use crate::host::prerequisites::{self, Wanted};
use crate::host::programs::usual_library_dirs;
use crate::host::root::parent;
use crate::model::{NoVerdict, Pod, Prerequisites, Program};
use crate::parse::mountinfo::MountEntry;

/// These are read when a pod is late to start, and when a watch or a glance sees a change. The period is for libraries in unusual places.
const POLLS_IN_A_PERIOD: u32 = 5;

pub struct PodPrerequisites;

#[derive(PartialEq)]
pub struct Inputs {
    wanted: Wanted,
    runtime_answers: bool,
    /// Those that a needed file or directory is on.
    mounts: Vec<MountEntry>,
    /// A program or a library can be on any of these.
    lasting_mounts: Vec<MountEntry>,
    /// The UID of each pod that is late to start, and what it waits for.
    waiting: Vec<(String, Option<String>)>,
}

impl Source for PodPrerequisites {
    const NAME: &'static str = "the runtime's programs and directories";
    const AFTER: &'static [&'static str] = &[CniFiles::NAME, Machine::NAME];
    type Inputs = Inputs;
    type Reading = Prerequisites;

    fn inputs(known: &Readings) -> Inputs {
        let pods = known.snapshot.known_pods().iter();
        let is_late = |pod: &&Pod| {
            pod.start_failure.is_some() || pod.bound_at.is_none_or(|at| known.snapshot.age(at) >= USUAL_START)
        };
        let waiting = pods.filter(|pod| pod.phase == "Pending" || pod.waiting.is_some());
        let waiting = waiting.filter(is_late);
        let wanted = Wanted::of(&known.snapshot);
        let mounts = known.mount_table.seen().into_iter().flat_map(|table| table.iter());
        Inputs {
            mounts: mounts.filter(|mount| wanted.is_on(&mount.path)).cloned().collect(),
            lasting_mounts: lasting_mounts(known),
            wanted,
            runtime_answers: known.snapshot.runtime.seen().is_some(),
            waiting: waiting.map(|pod| (pod.id.uid.clone(), pod.waiting.clone())).collect(),
        }
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * POLLS_IN_A_PERIOD
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Prerequisites, NoVerdict> {
        let socket = &known.snapshot.runtime.need()?.socket;
        let listener = prerequisites::listener(&context.root, socket).await?;
        let wanted = Wanted::of(&known.snapshot);
        let is_watching = context.is_watching();
        let read = move |root: &Root| {
            let marks = is_watching.then(|| wanted.marks(root));
            Ok((marks, prerequisites::read(root, &wanted, listener)?))
        };
        let (marks, found) = context.blocking(Self::NAME, read).await?;
        context.glance(move |_| marks.iter().flatten().any(Mark::has_changed));
        let programs = found.programs.values().chain(found.plugins.values());
        let program_dirs = programs.filter_map(|program| match program {
            Program::Runnable { path } => Some(parent(path).to_owned()),
            _ => None,
        });
        context.watch_directories(program_dirs.chain(usual_library_dirs()));
        Ok(found)
    }

    fn store(reading: Result<Prerequisites, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().prerequisites = reading.map(Arc::new).into();
    }
}
