//! Free space, held against the kubelet's eviction thresholds.

use std::cmp::Reverse;

use crate::facts::kubelet::joined;
use crate::model::{Amount, Category, FileSystem, NoVerdict, Resource, Settings, Snapshot, SpaceGoal, UsageEntry};
use crate::sort;

/// One resource of one file system, held against the highest threshold that applies to it.
pub struct Gauge<'a> {
    pub fs: &'a FileSystem,
    pub resource: Resource,
    pub capacity: u64,
    pub available: u64,
    /// Zero if there is none.
    pub threshold: u64,
    /// Such as `imagefs.available<15% (hard, /var/lib/kubelet/config.yaml)`.
    pub rule: Option<String>,
    /// What must be free before pressure ends: the threshold and its minimum reclaim.
    pub release: u64,
    pub margin: u64,
}

/// The settings of a kubelet that has joined a cluster.
pub fn settings(snapshot: &Snapshot) -> Result<&Settings, NoVerdict> {
    joined(snapshot)?.settings.need()
}

pub fn gauges(snapshot: &Snapshot) -> Result<Vec<Gauge<'_>>, NoVerdict> {
    let settings = settings(snapshot)?;
    let mut gauges = Vec::new();
    for fs in &snapshot.disks.need()?.filesystems {
        for resource in Resource::BOTH {
            // btrfs reports no inodes.
            if fs.capacity.get(resource) > 0 {
                gauges.push(Gauge::new(fs, resource, settings, *snapshot.config.disk.margin));
            }
        }
    }
    Ok(gauges)
}

impl<'a> Gauge<'a> {
    fn new(fs: &'a FileSystem, resource: Resource, settings: &Settings, margin_percent: f64) -> Self {
        let capacity = fs.capacity.get(resource);
        let mut gauge = Self {
            fs,
            resource,
            capacity,
            available: fs.available.get(resource),
            threshold: 0,
            rule: None,
            release: 0,
            margin: Amount::Percent(margin_percent).of(capacity),
        };
        for role in &fs.roles {
            let signal = match resource {
                Resource::Bytes => format!("{role}.available"),
                Resource::Inodes => format!("{role}.inodesFree"),
            };
            gauge.apply(&signal, settings);
        }
        gauge
    }

    /// Raises the threshold and the release to what the kubelet has for this signal.
    fn apply(&mut self, signal: &str, settings: &Settings) {
        let reclaim = settings.minimum_reclaim.get(signal);
        let reclaim = reclaim.map_or(0, |reclaim| reclaim.of(self.capacity));
        let kinds = [
            ("soft", "evictionSoft", &settings.eviction_soft),
            ("hard", "evictionHard", &settings.eviction_hard),
        ];
        for (kind, setting, thresholds) in kinds {
            let Some(amount) = thresholds.get(signal) else {
                continue;
            };
            let threshold = amount.of(self.capacity);
            self.release = self.release.max(threshold.saturating_add(reclaim));
            if threshold > self.threshold {
                let shown = match amount {
                    Amount::Count(count) => self.show(*count),
                    Amount::Percent(_) => amount.to_string(),
                };
                self.threshold = threshold;
                self.rule = Some(format!("{signal}<{shown} ({kind}, {})", settings.origin(setting)));
            }
        }
    }

    pub fn breached(&self) -> bool {
        self.available < self.threshold
    }

    /// Under the threshold, or within the margin above it.
    pub fn short(&self) -> bool {
        self.available < self.threshold.saturating_add(self.margin)
    }

    /// Once the kubelet has raised the pressure, it holds it until the minimum reclaim is free as well.
    pub fn held(&self, snapshot: &Snapshot) -> bool {
        let under_pressure = snapshot.node.seen().is_some_and(|node| node.is("DiskPressure"));
        self.breached() || (under_pressure && self.available < self.release)
    }

    /// The free space at which `disk.pressure` clears.
    pub fn enough(&self, snapshot: &Snapshot) -> SpaceGoal {
        let mut available = self.threshold.saturating_add(self.margin);
        if self.held(snapshot) {
            available = available.max(self.release);
        }
        SpaceGoal {
            mount_point: self.fs.mount_point.clone(),
            resource: self.resource,
            available,
        }
    }

    /// How much must be freed before `disk.pressure` clears.
    pub fn shortfall(&self, snapshot: &Snapshot) -> u64 {
        self.enough(snapshot).available.saturating_sub(self.available)
    }

    /// Whether it measures the bytes that images take.
    pub fn counts_images(&self) -> bool {
        self.resource == Resource::Bytes && self.fs.has_role("imagefs")
    }

    /// What the kubelet would get back by removing unused images, which it does before it evicts anyone.
    pub fn image_cache(&self, snapshot: &Snapshot) -> u64 {
        if self.rule.is_none() || !self.counts_images() {
            return 0;
        }
        self.get_unused_image_bytes(snapshot)
    }

    /// Prefers the scan's result: CRI reports compressed sizes, and counts a shared layer once for each image.
    pub fn get_unused_image_bytes(&self, snapshot: &Snapshot) -> u64 {
        let runtime = snapshot.runtime.seen();
        let Some(runtime) = runtime.filter(|runtime| !runtime.unused_images().is_empty()) else {
            return 0;
        };
        // `Image::freeable_bytes` is as exact as a scan, and newer.
        if runtime.is_crio() {
            return runtime.unused_image_bytes();
        }
        let measured = self.fs.usage.seen().and_then(|usage| {
            let entry = usage
                .entries
                .iter()
                .find(|entry| entry.category == Category::ImagesUnused);
            entry
                .map(|entry| entry.size.bytes)
                .or(usage.has_image_sizes.then_some(0))
        });
        measured.unwrap_or_else(|| runtime.unused_image_bytes())
    }

    pub fn subject(&self) -> String {
        format!("{} {}", self.fs.mount_point, self.resource.name())
    }

    pub fn show(&self, amount: u64) -> String {
        self.resource.show(amount)
    }

    /// Such as "5.0 MiB a second", in the shortest span that gives a telling figure.
    pub fn show_rate(&self, per_minute: u64) -> String {
        let telling = match self.resource {
            Resource::Bytes => 1 << 20,
            Resource::Inodes => 10,
        };
        match per_minute {
            _ if per_minute / 60 >= telling => format!("{} a second", self.show(per_minute / 60)),
            _ if per_minute >= telling => format!("{} a minute", self.show(per_minute)),
            _ => format!("{} an hour", self.show(per_minute * 60)),
        }
    }

    /// What holds this resource, the largest first.
    pub fn holders(&self) -> Vec<&'a UsageEntry> {
        let Some(usage) = self.fs.usage.seen() else {
            return Vec::new();
        };
        let mut entries: Vec<_> = usage.entries.iter().collect();
        sort::by_key(&mut entries, |entry| Reverse(entry.size.get(self.resource)));
        entries
    }
}
