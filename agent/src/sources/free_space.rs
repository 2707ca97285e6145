//! Watches free space between the readings of the disks. One `statvfs` costs far less than a reading.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use super::engine::Context;
use crate::clock;
use crate::facts::disk::trend;
use crate::host::{Root, disk};
use crate::model::{Disks, Resource, Size, age};
use crate::sync::sleep_keeping_a_thread;

/// The trigger fires when free space has moved by this fraction of the capacity.
const NOTABLE_ONE_IN: u64 = 200;
/// Closer readings say no more about a trend.
const SPACING: Duration = Duration::from_secs(2);
/// Readings from before a longer gap, as when no agent ran, say nothing about the present.
const LONGEST_GAP: Duration = Duration::from_mins(1);

/// By mount point.
#[derive(Clone, Default)]
pub struct FreeSpace(Rc<RefCell<BTreeMap<String, Watched>>>);

#[derive(Default)]
struct Watched {
    capacity: Size,
    at_last_reading: Size,
    readings: Vec<(Timestamp, Size)>,
    was_falling: bool,
}

impl Watched {
    fn note(&mut self, now: Timestamp, available: Size) {
        if self.readings.last().is_some_and(|(at, _)| age(now, *at) > LONGEST_GAP) {
            self.readings.clear();
        }
        self.readings
            .retain(|(at, _)| *at <= now && age(now, *at) < trend::MEMORY);
        // The newest reading is always the last, and takes the place of one that came too soon.
        if let [.., (before, _), (last, _)] = self.readings[..]
            && age(last, before) < SPACING
        {
            self.readings.pop();
        }
        self.readings.push((now, available));
    }

    fn is_falling(&self) -> bool {
        let falls = |resource| trend::of(&self.readings, resource, self.capacity.get(resource)).is_some();
        Resource::BOTH.into_iter().any(falls)
    }

    fn has_moved(&self, available: Size) -> bool {
        Resource::BOTH.into_iter().any(|resource| {
            let change = available.get(resource).abs_diff(self.at_last_reading.get(resource));
            change > self.capacity.get(resource) / NOTABLE_ONE_IN
        })
    }
}

impl FreeSpace {
    /// Takes in a reading of the disks, and gives those that are losing space their recent readings.
    ///
    /// These go into the memory too, for `nodetend check` and the agent's next start.
    pub fn note(&self, context: &Context, disks: &mut Disks, now: Timestamp) {
        let mut all = self.0.borrow_mut();
        let mut remembered = std::mem::take(&mut context.memory.borrow_mut().recent);
        all.retain(|known, _| disks.filesystems.iter().any(|fs| fs.mount_point == *known));
        for fs in &mut disks.filesystems {
            let watched = all.entry(fs.mount_point.clone()).or_insert_with(|| Watched {
                readings: remembered.remove(&fs.mount_point).unwrap_or_default(),
                ..Watched::default()
            });
            watched.capacity = fs.capacity;
            watched.at_last_reading = fs.available;
            watched.note(now, fs.available);
            watched.was_falling = watched.is_falling();
            if watched.was_falling {
                fs.recent.clone_from(&watched.readings);
                let mut memory = context.memory.borrow_mut();
                memory.recent.insert(fs.mount_point.clone(), fs.recent.clone());
            }
        }
    }

    /// Fires the trigger after a jump, during a steady fall, and at its end.
    pub async fn watch(self, context: Context) {
        loop {
            let period = context.config().timing.disk_poll.max(Duration::from_millis(100));
            sleep_keeping_a_thread(context.beat.until_next(period)).await;
            let mount_points: Vec<_> = self.0.borrow().keys().cloned().collect();
            let measure = move |root: &Root| {
                let with_space = |path: String| Some((disk::measure(root, &path).ok()?.available, path));
                Ok(mount_points.into_iter().filter_map(with_space).collect::<Vec<_>>())
            };
            for (available, mount_point) in context.blocking("free space", measure).await.unwrap_or_default() {
                if let Some(watched) = self.0.borrow_mut().get_mut(&mount_point) {
                    watched.note(clock::now(), available);
                    if watched.has_moved(available) || watched.was_falling || watched.is_falling() {
                        context.trigger.notify_one();
                    }
                }
            }
        }
    }
}
