//! Free space and, where it is short, what fills the disk and what could go.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::engine::{Context, Readings, Source};
use super::free_space::FreeSpace;
use super::image_availability::AvailabilityCache;
use super::runtime::ContainerRuntime;
use crate::clock;
use crate::config::Config;
use crate::facts::disk::{gauges, get_severity, is_short, list_candidates, trend, wants_growth, wants_usage};
use crate::host::crio::storage::Store;
use crate::host::disk::growth::{GrowthMeter, SHORTEST_PAUSE};
use crate::host::disk::scanner::{Job, Scanner};
use crate::host::disk::{self, Scope, removable};
use crate::host::{Layout, Root, containerd, cri, crio, runtime_files};
use crate::model::{
    Disks, FileSystem, Growth, Image, NoVerdict, Observed, Pod, RegistryConfig, Resource, Runtime, Severity, Snapshot,
    Usage,
};
use crate::parse::mountinfo::MountEntry;
use crate::sync::{lock, spawn};
use crate::text::float;

/// How long the agent waits for a scan. The end of a longer one fires the trigger.
const AGENT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct DiskSpace {
    scanner: Scanner,
    free_space: FreeSpace,
    availability: AvailabilityCache,
    /// By mount point, while it loses space.
    meters: HashMap<String, Arc<Mutex<GrowthMeter>>>,
}

#[derive(PartialEq)]
pub struct Inputs {
    layout: Observed<Layout>,
    kubelet_root: Option<String>,
    image_dir: Option<String>,
    mount_table: Observed<Arc<Vec<MountEntry>>>,
    shortage: Option<Shortage>,
}

/// What decides, on a disk that is short, whose files are whose and which could go.
#[derive(PartialEq)]
struct Shortage {
    mount_points: Vec<String>,
    runtime: Observed<Arc<Runtime>>,
    pods: Observed<Arc<Vec<Pod>>>,
}

pub struct Reading {
    disks: Disks,
    /// The runtime's images with where each came from or what it would free, if that was looked up.
    images: Option<Vec<Image>>,
    registry_config: Option<RegistryConfig>,
}

impl Source for DiskSpace {
    const NAME: &'static str = "the disks";
    const AFTER: &'static [&'static str] = &[ContainerRuntime::NAME];
    type Inputs = Inputs;
    type Reading = Reading;

    fn inputs(known: &Readings) -> Inputs {
        Inputs {
            layout: known.layout.clone(),
            kubelet_root: known.kubelet_root(),
            image_dir: known.last_runtime().and_then(|runtime| runtime.image_dir.clone()),
            mount_table: known.mount_table.clone(),
            shortage: shortage(&known.snapshot),
        }
    }

    /// Room for two file systems, each with three scans and a few steps that report their own delay.
    fn deadline(config: &Config) -> Duration {
        (*config.disk.scan_time + SHORTEST_PAUSE + *config.timing.source_deadline * 6) * 6
    }

    fn watch(&mut self, context: &Context) {
        spawn(self.free_space.clone().watch(context.clone()));
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Reading, NoVerdict> {
        let so_far = known.clone();
        let (mut disks, image_dir) = context.blocking(Self::NAME, move |root| measure(root, &so_far)).await?;
        let now = clock::now();
        let window = *known.config().disk.forecast_window;
        context.memory.borrow_mut().sample(&mut disks, now, window);
        self.free_space.note(context, &mut disks, now);

        let mut known = known.clone();
        known.snapshot_mut().disks = Observed::Seen(disks.clone());
        known.snapshot_mut().taken_at = now;
        let mut images = None;
        for fs in &mut disks.filesystems {
            self.look_closer(context, &mut known, fs, &image_dir).await;
            if !known.usage_requested && !is_short(&known.snapshot, &fs.mount_point) {
                continue;
            }
            find_removable(context, &known, fs).await;
            let Some(runtime) = known.snapshot.runtime.seen() else {
                continue;
            };
            if !fs.has_role("imagefs") {
                continue;
            }
            if runtime.is_crio() {
                images = images_with_freeable_bytes(context, runtime).await;
            } else if runtime.name == "containerd" {
                // Without an answer no image counts as pulled, and none is removed.
                images = images_with_provenance(context, runtime).await;
                fs.removable_partial |= images.is_none();
            }
        }
        let mut reading = Reading {
            disks,
            images,
            registry_config: None,
        };
        self.add_availability(context, known, &mut reading).await;
        Ok(reading)
    }

    fn store(reading: Result<Reading, NoVerdict>, known: &mut Readings) {
        let snapshot = known.snapshot_mut();
        match reading {
            Ok(reading) => {
                snapshot.disks = Observed::Seen(reading.disks);
                if let Some(runtime) = snapshot.runtime.seen_mut()
                    && let Some(images) = reading.images
                {
                    let runtime = Arc::make_mut(runtime);
                    runtime.images = images;
                    runtime.registry_config = reading.registry_config;
                }
            }
            Err(why) => snapshot.disks = Err(why).into(),
        }
    }
}

impl DiskSpace {
    /// Queries registries only while the image file system has a finding for which a clean-up may run.
    async fn add_availability(&mut self, context: &Context, mut known: Readings, reading: &mut Reading) {
        let (Some(images), Some(runtime), Some(layout)) =
            (&reading.images, known.snapshot.runtime.seen(), known.layout.seen())
        else {
            return;
        };
        let config_path = layout.in_data_dir(layout.distribution.runtime_config);
        let mut runtime = Runtime::clone(runtime);
        runtime.images.clone_from(images);
        let snapshot = known.snapshot_mut();
        snapshot.disks = Observed::Seen(reading.disks.clone());
        snapshot.runtime = Observed::Seen(Arc::new(runtime.clone()));
        let snapshot = &known.snapshot;
        let mut image_gauges = gauges(snapshot)
            .unwrap_or_default()
            .into_iter()
            .filter(|gauge| gauge.fs.has_role("imagefs"));
        let candidates: Vec<_> = list_candidates(snapshot).into_iter().cloned().collect();
        if candidates.is_empty() || !image_gauges.any(|gauge| get_severity(snapshot, &gauge) > Some(Severity::Info)) {
            return;
        }
        let read_config = move |root: &Root| Ok(containerd::registry::read_config(root, &config_path));
        runtime.registry_config = context.blocking("containerd's registry config", read_config).await.ok();
        self.availability
            .annotate_images(context, &mut runtime, candidates)
            .await;
        reading.images = Some(runtime.images);
        reading.registry_config = runtime.registry_config;
    }

    /// Finds what fills the file system and what grows on it, as far as a check will ask.
    async fn look_closer(&mut self, context: &Context, known: &mut Readings, fs: &mut FileSystem, image_dir: &str) {
        let began = Instant::now();
        // What grew at the last reading can be the reason for a scan.
        if let Some(meter) = self.meters.get(&fs.mount_point)
            && let Ok(meter) = meter.try_lock()
            && let Some(disks) = known.snapshot_mut().disks.seen_mut()
            && let Some(same) = disks
                .filesystems
                .iter_mut()
                .find(|other| other.mount_point == fs.mount_point)
        {
            same.growth = meter.last();
        }
        let is_scanned = known.usage_requested || wants_usage(&known.snapshot, &fs.mount_point);
        if is_scanned {
            fs.usage = self.usage(context, known, fs, image_dir).await;
        } else {
            self.scanner.forget(&fs.mount_point);
        }
        let is_falling = wants_growth(&known.snapshot, &fs.mount_point);
        if context.is_watching() && !is_falling {
            self.meters.remove(&fs.mount_point);
        } else if context.is_watching() || self.meters.contains_key(&fs.mount_point) {
            fs.growth = self.growth(context, known, fs, image_dir).await;
        } else if is_falling || is_short(&known.snapshot, &fs.mount_point) {
            // A single `check` has no earlier measurements, and has to wait for its own.
            self.growth(context, known, fs, image_dir).await;
            let mut later = fs.clone();
            for _ in 0..2 {
                tokio::time::sleep(SHORTEST_PAUSE).await;
                if !measure_again(context, &mut later).await || !(is_falling || has_lost(fs, &later, began.elapsed())) {
                    break;
                }
                if is_scanned {
                    later.usage = self.usage(context, known, &later, image_dir).await;
                }
                fs.growth = self.growth(context, known, &later, image_dir).await;
            }
        }
    }

    async fn growth(&mut self, context: &Context, known: &Readings, fs: &FileSystem, image_dir: &str) -> Vec<Growth> {
        let meter = self.meters.entry(fs.mount_point.clone()).or_default().clone();
        let table = mount_table(known);
        let snapshot = known.snapshot.clone();
        let (mount_point, usage, image_dir) = (fs.mount_point.clone(), fs.usage.clone(), image_dir.to_owned());
        let measure = move |root: &Root| {
            let scope = Scope {
                root,
                table: &table,
                mount_point: &mount_point,
            };
            Ok(lock(&meter).measure(&scope, &snapshot, &image_dir, usage.seen()))
        };
        context.blocking("growing files", measure).await.unwrap_or_default()
    }

    async fn usage(
        &mut self,
        context: &Context,
        known: &Readings,
        fs: &FileSystem,
        image_dir: &str,
    ) -> Observed<Usage> {
        let deadline = *known.config().timing.source_deadline;
        let patience = if context.is_watching() {
            deadline.min(AGENT_PATIENCE)
        } else {
            *known.config().disk.scan_time + deadline * 2
        };
        let job = Job {
            root: context.root.clone(),
            table: mount_table(known),
            snapshot: known.snapshot.clone(),
            image_dir: image_dir.into(),
            finished: context.trigger.clone(),
        };
        self.scanner.usage(fs, job, patience).await
    }
}

async fn measure_again(context: &Context, fs: &mut FileSystem) -> bool {
    let mount_point = fs.mount_point.clone();
    let measure = move |root: &Root| Ok(disk::measure(root, &mount_point)?);
    let Ok(space) = context.blocking("free space", measure).await else {
        return false;
    };
    (fs.available, fs.used) = (space.available, space.used);
    true
}

fn has_lost(before: &FileSystem, after: &FileSystem, time: Duration) -> bool {
    Resource::BOTH.into_iter().any(|resource| {
        let loss = float(after.used.minus(before.used).get(resource));
        trend::is_rapid(loss / time.as_secs_f64(), before.capacity.get(resource))
    })
}

fn shortage(snapshot: &Snapshot) -> Option<Shortage> {
    let mut mount_points = Vec::new();
    for fs in &snapshot.disks.seen()?.filesystems {
        if is_short(snapshot, &fs.mount_point) {
            mount_points.push(fs.mount_point.clone());
        }
    }
    if mount_points.is_empty() {
        return None;
    }
    Some(Shortage {
        mount_points,
        runtime: snapshot.runtime.clone(),
        pods: snapshot.pods.clone(),
    })
}

/// Free space can be measured without the table.
fn mount_table(known: &Readings) -> Arc<Vec<MountEntry>> {
    known.mount_table.seen().cloned().unwrap_or_default()
}

/// The kubelet's file systems, and the directory that holds the images.
fn measure(root: &Root, known: &Readings) -> Result<(Disks, String), NoVerdict> {
    let image_dir = image_dir(root, known.layout.need()?, known);
    let kubelet_root = known.kubelet_root().unwrap_or_default();
    let disks = disk::read(root, &mount_table(known), &kubelet_root, &image_dir)?;
    Ok((disks, image_dir))
}

fn image_dir(root: &Root, layout: &Layout, known: &Readings) -> String {
    let runtime = known.last_runtime();
    if let Some(dir) = runtime.and_then(|runtime| runtime.image_dir.clone()) {
        return dir;
    }
    if let Some(config) = runtime_files::crio_config(root, layout, known.snapshot.settings(), runtime) {
        return config.image_dir();
    }
    let config = runtime_files::containerd_config(root, layout);
    layout.in_data_dir(config["root"].as_str().unwrap_or(layout.distribution.image_dir))
}

async fn find_removable(context: &Context, known: &Readings, fs: &mut FileSystem) {
    let table = mount_table(known);
    let snapshot = known.snapshot.clone();
    let mount_point = fs.mount_point.clone();
    let deadline = *known.config().timing.source_deadline;
    let find = move |root: &Root| {
        let scope = Scope {
            root,
            table: &table,
            mount_point: &mount_point,
        };
        Ok(removable::find(&scope, &snapshot, Instant::now() + deadline * 2))
    };
    let found = context
        .blocking_within(deadline * 3, "logs and pod directories", find)
        .await;
    let search = found.unwrap_or_else(|why| removable::Search::failed(why.reason()));
    search.apply_to(fs);
}

async fn images_with_provenance(context: &Context, runtime: &Runtime) -> Option<Vec<Image>> {
    let lookup = async {
        let grpc = cri::connect(&context.root, &runtime.socket).await.ok()?;
        let mut images = runtime.images.clone();
        containerd::add_provenance(&grpc, &mut images).await.ok()?;
        Some(images)
    };
    let deadline = *context.config().timing.source_deadline;
    tokio::time::timeout(deadline, lookup).await.ok()?
}

/// CRI-O reports a shared layer once for each image, and lists images that cannot be removed.
async fn images_with_freeable_bytes(context: &Context, runtime: &Runtime) -> Option<Vec<Image>> {
    let runtime = runtime.clone();
    let measure = move |root: &Root| {
        let store = Store::read(root, &crio::config::of(root, Some(&runtime)))?;
        Ok(store.measure_images(&runtime))
    };
    context.blocking("CRI-O's store", measure).await.ok()
}
