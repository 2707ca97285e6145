//! Fires a source's trigger when a directory that it reads changes.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, InotifyEvent, WatchDescriptor};
use tokio::sync::Notify;

use crate::host::readiness::Readiness;
use crate::sync::{lock, spawn};

/// Events that follow each other this closely are handled together.
const BATCH: Duration = Duration::from_millis(100);

/// A new file is empty until its writer has run. Read at once, it would show a problem that only delays the real one.
const FOR_THE_WRITER: Duration = Duration::from_millis(25);

/// One inotify instance for all sources, since root has only 128 of them for the whole node.
pub struct Directories {
    inotify: Inotify,
    triggers: Mutex<HashMap<WatchDescriptor, Vec<Arc<Notify>>>>,
}

impl Directories {
    pub fn start() -> io::Result<Arc<Self>> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        let readiness = Readiness::new(inotify.as_fd().try_clone_to_owned()?)?;
        let directories = Arc::new(Self {
            inotify,
            triggers: Mutex::default(),
        });
        spawn(directories.clone().follow(readiness));
        Ok(directories)
    }

    /// Can block. A path that is no directory is ignored, and watching one twice is the same as once.
    pub fn watch(&self, dir: &Path, trigger: &Arc<Notify>) {
        let events = AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_ATTRIB
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_ONLYDIR;
        let Ok(watch) = self.inotify.add_watch(dir, events) else {
            return;
        };
        let mut triggers = lock(&self.triggers);
        let listeners = triggers.entry(watch).or_default();
        if !listeners.iter().any(|known| Arc::ptr_eq(known, trigger)) {
            listeners.push(trigger.clone());
            // The directory may have changed between its reading and now.
            trigger.notify_one();
        }
    }

    async fn follow(self: Arc<Self>, readiness: Readiness) {
        while readiness.signalled().await.is_ok() {
            while let Ok(events) = self.inotify.read_events() {
                if events.iter().any(|event| event.mask.contains(AddWatchFlags::IN_CREATE)) {
                    tokio::time::sleep(FOR_THE_WRITER).await;
                }
                for event in &events {
                    self.dispatch(event);
                }
                tokio::task::yield_now().await;
            }
            tokio::time::sleep(BATCH).await;
        }
    }

    fn dispatch(&self, event: &InotifyEvent) {
        let mut triggers = lock(&self.triggers);
        let events_were_lost = event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW);
        for (watch, listeners) in triggers.iter() {
            if events_were_lost || *watch == event.wd {
                for trigger in listeners {
                    trigger.notify_one();
                }
            }
        }
        // The directory is gone, and its watch with it.
        if event.mask.contains(AddWatchFlags::IN_IGNORED) {
            triggers.remove(&event.wd);
        }
    }
}
