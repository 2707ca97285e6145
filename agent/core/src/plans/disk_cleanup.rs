//! The safe clean-up of a disk, and whether it has done all that it can.

use jiff::Timestamp;

use crate::actions::{self, Action, Goal, RemoveFiles, RemoveImages, Verify};
use crate::facts::disk::{Gauge, SafeMeans, forecast};
use crate::model::{Grade, Image, Outcome, Plan, Removable, RemovableKind, Snapshot, SpaceGoal};

const CHECK: &str = "disk.pressure";
/// Keeps a plan, and so the journal, small. The next plan takes the next ones.
const IMAGES_AT_ONCE: usize = 200;
/// What is still there after this many clean-ups cannot be removed. One is no proof: it may have stopped at its
/// goal, just before the disk filled again.
const TRIES: usize = 2;

pub fn plan(snapshot: &Snapshot, gauge: &Gauge, means: &SafeMeans) -> Option<Plan> {
    let enough = gauge.enough(snapshot);
    // Going one margin further keeps the finding from returning at once.
    let until = SpaceGoal {
        available: enough.available.saturating_add(gauge.margin),
        ..enough.clone()
    };
    let mut of_pods = Vec::new();
    let mut host_logs = Vec::new();
    let deletes_logs = is_urgent(snapshot, gauge);
    for file in means.files.iter().filter(|file| deletes_logs || !is_rotated_log(file)) {
        let entry = (file.kind.clone(), file.path.clone());
        match file.kind {
            RemovableKind::PodRemains(_) | RemovableKind::RotatedContainerLog => of_pods.push(entry),
            RemovableKind::RotatedHostLog => host_logs.push(entry),
        }
    }
    let images = next_images(means, &Shortfalls::new(snapshot, gauge));

    let mut steps: Vec<Action> = Vec::new();
    if !of_pods.is_empty() {
        let until = until.clone();
        steps.push(RemoveFiles { paths: of_pods, until }.into());
    }
    if !images.is_empty() {
        let until = until.clone();
        steps.push(RemoveImages { images, until }.into());
    }
    if !host_logs.is_empty() {
        steps.push(
            RemoveFiles {
                paths: host_logs,
                until,
            }
            .into(),
        );
    }
    if steps.is_empty() {
        return None;
    }
    steps.push(Verify(Goal::Space(enough)).into());
    Some(actions::plan(&snapshot.node_name, &[CHECK], Grade::Safe, steps))
}

fn is_rotated_log(file: &Removable) -> bool {
    !matches!(file.kind, RemovableKind::PodRemains(_))
}

/// Free space below which rotated logs are deleted even if it is steady. One image pull can consume the rest faster
/// than a clean-up starts.
fn get_log_deletion_threshold(gauge: &Gauge) -> u64 {
    gauge.threshold.saturating_add(gauge.margin / 2)
}

/// Whether evictions are near enough to justify deleting rotated logs, which cannot be restored.
fn is_urgent(snapshot: &Snapshot, gauge: &Gauge) -> bool {
    gauge.held(snapshot)
        || gauge.available < get_log_deletion_threshold(gauge)
        || forecast::due(snapshot, gauge).is_some()
        || forecast::rapid(gauge).is_some_and(|forecast| forecast.is_within_reach())
}

/// Why the plan leaves out the rotated logs among `means`, if it does.
pub fn explain_kept_logs(snapshot: &Snapshot, gauge: &Gauge, means: &SafeMeans) -> Option<&'static str> {
    let keeps_logs = !is_urgent(snapshot, gauge) && means.files.iter().any(|file| is_rotated_log(file));
    keeps_logs
        .then_some("rotated logs are deleted only once free space keeps falling, or half of `disk.margin` is used")
}

/// IDs with names. Those that earlier clean-ups could not remove come last, so that they hold up no others.
fn next_images(means: &SafeMeans, shortfalls: &Shortfalls) -> Vec<(String, String)> {
    let mut images = means.images.clone();
    images.sort_by_cached_key(|image| shortfalls.tries_of_image(image));
    images.truncate(IMAGES_AT_ONCE);
    let named = |image: &Image| (image.id.clone(), image.name().to_owned());
    images.into_iter().map(named).collect()
}

/// Whether it is certain that safe means cannot free enough. Only then may a pod be evicted.
pub fn exhausted(snapshot: &Snapshot, gauge: &Gauge, means: &SafeMeans) -> bool {
    if means.incomplete.is_some() {
        return false;
    }
    let soon = gauge.fs.removable_soon.get(gauge.resource);
    if soon > 0 && soon.saturating_add(means.estimate()) >= gauge.shortfall(snapshot) {
        return false;
    }
    if means.is_empty() {
        return true;
    }
    let shortfalls = Shortfalls::new(snapshot, gauge);
    if shortfalls.0.is_empty() {
        return false;
    }
    // What removing an image frees is known only afterwards.
    if means
        .images
        .iter()
        .any(|image| shortfalls.tries_of_image(image) < TRIES)
    {
        return false;
    }
    // A busy node rotates logs all the time, so new files count only if they could be enough.
    let mut hopeful = 0_u64;
    for file in &means.files {
        if shortfalls.tries_of_file(file) < TRIES {
            hopeful = hopeful.saturating_add(file.size.get(gauge.resource));
        }
    }
    hopeful < gauge.shortfall(snapshot)
}

/// The recent clean-ups of one disk that ran to their end and freed too little: when each began, and its steps.
struct Shortfalls(Vec<(Timestamp, Vec<Action>)>);

impl Shortfalls {
    fn new(snapshot: &Snapshot, gauge: &Gauge) -> Self {
        // Long enough for that many tries, even where only one attempt is allowed in a period.
        let recent = snapshot.config.limits.attempts_period.saturating_mul(2);
        let verifies_this_disk = |step: &Action| match step {
            Action::Verify(Verify(Goal::Space(goal))) => goal.mount_point == gauge.fs.mount_point,
            _ => false,
        };
        let mut runs = Vec::new();
        for record in snapshot.history.seen().into_iter().flatten() {
            let fell_short = record.plan.grade == Grade::Safe && record.outcome == Some(Outcome::Insufficient);
            if !fell_short || snapshot.age(record.started_at) > recent {
                continue;
            }
            let steps = actions::steps(&record.plan.steps);
            if steps.iter().any(verifies_this_disk) {
                runs.push((record.started_at, steps));
            }
        }
        Self(runs)
    }

    /// How many of them began after `changed_at` and had such a step.
    fn tries(&self, changed_at: Timestamp, lists_it: impl Fn(&Action) -> bool) -> usize {
        let since = self.0.iter().filter(|(started_at, _)| *started_at > changed_at);
        since.filter(|(_, steps)| steps.iter().any(&lists_it)).count()
    }

    fn tries_of_file(&self, file: &Removable) -> usize {
        self.tries(file.modified_at, |step| match step {
            Action::RemoveFiles(step) => step
                .paths
                .iter()
                .any(|(kind, path)| *kind == file.kind && *path == file.path),
            _ => false,
        })
    }

    fn tries_of_image(&self, image: &Image) -> usize {
        self.tries(image.pulled_at.unwrap_or_default(), |step| match step {
            Action::RemoveImages(step) => step.images.iter().any(|(id, _)| *id == image.id),
            _ => false,
        })
    }
}
