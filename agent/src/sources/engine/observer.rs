//! The handle through which the rest of the program reads the node.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::select_all;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::beat::Beat;
use super::context::{Shared, Trigger};
use super::directories::Directories;
use super::glances::keep_glancing;
use super::identity::{self, Machine};
use super::scheduler::{Extent, Scheduled, Scheduler};
use crate::clock;
use crate::cluster::Api;
use crate::config::Config;
use crate::host::Root;
use crate::host::blocking::BlockingCalls;
use crate::model::{NoVerdict, SNAPSHOT_SCHEMA, Snapshot};
use crate::store::memory::Memory;
use crate::sync::spawn;

pub struct Options {
    pub host_root: PathBuf,
    pub node_name: Option<String>,
    pub kubeconfig: Option<PathBuf>,
}

/// What a caller wants beyond the usual.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request {
    /// Measure what fills the disks even if space is plentiful.
    pub usage: bool,
}

pub struct Observer {
    pub root: Root,
    pub api: Arc<Api>,
    pub node_name: String,
    pub machine: Machine,
    /// `notify_one` wakes the agent's loop, which then reads every source.
    pub wake: Trigger,
    shared: Rc<Shared>,
    scheduler: Mutex<Scheduler>,
    /// Those of the sources, `wake`, and `config_trigger`.
    triggers: Vec<Trigger>,
    config_trigger: Trigger,
    next_period_end: Cell<Option<Instant>>,
}

impl Observer {
    /// Finds the node's name and credentials, and takes over what an agent here has remembered.
    pub async fn open(options: Options, config: Config, sources: Vec<Box<dyn Scheduled>>) -> anyhow::Result<Self> {
        let root = Root::open(&options.host_root)?;
        let identity = identity::find(&root, &config, options.node_name, options.kubeconfig).await?;
        let mut observer = Self::new(root, Arc::new(identity.api), identity.node_name, config, sources)?;
        observer.machine = identity.machine;
        if let Ok(memory) = observer.blocking("memory.json", |root| Ok(Memory::load(root))).await {
            observer.shared.memory.replace(memory);
        }
        Ok(observer)
    }

    /// Reads nothing yet.
    pub fn new(
        root: Root,
        api: Arc<Api>,
        node_name: String,
        config: Config,
        sources: Vec<Box<dyn Scheduled>>,
    ) -> anyhow::Result<Self> {
        let shared = Rc::new(Shared {
            root: root.clone(),
            api: api.clone(),
            node_name: node_name.clone(),
            memory: RefCell::default(),
            beat: Beat::default(),
            config: RefCell::new(Arc::new(config)),
            watching: Cell::new(false),
            directories: OnceCell::new(),
            glances: RefCell::default(),
            blocking_calls: BlockingCalls::default(),
        });
        let scheduler = Scheduler::new(sources, &shared)?;
        let wake = Trigger::default();
        let config_trigger = Trigger::default();
        let mut triggers = scheduler.triggers();
        triggers.extend([wake.clone(), config_trigger.clone()]);
        Ok(Self {
            root,
            api,
            node_name,
            machine: Machine::Unclear,
            wake,
            shared,
            scheduler: Mutex::new(scheduler),
            triggers,
            config_trigger,
            next_period_end: Cell::new(None),
        })
    }

    pub fn config(&self) -> Arc<Config> {
        self.shared.config()
    }

    /// Any source may depend on the config, so all are read again.
    pub fn set_config(&self, config: Config) {
        self.shared.config.replace(Arc::new(config));
        self.wake.notify_one();
    }

    pub fn memory(&self) -> Memory {
        self.shared.memory.borrow().clone()
    }

    /// Runs a call that can block on another thread, within `timing.sourceDeadline`.
    pub async fn blocking<T: Send + 'static>(
        &self,
        what: &str,
        call: impl FnOnce(&Root) -> Result<T, NoVerdict> + Send + 'static,
    ) -> Result<T, NoVerdict> {
        // The call may write, so it gets a root that remembers nothing.
        let root = self.root.clone();
        self.shared.blocking(what, move |_| call(&root)).await
    }

    /// Starts every source's trigger. A change in `config_dir` ends `changed` too.
    pub async fn start_watching(&self, config_dir: Option<&Path>) {
        self.shared.watching.set(true);
        match Directories::start() {
            Ok(directories) => {
                self.shared.directories.get_or_init(|| directories);
            }
            Err(error) => tracing::warn!(%error, "cannot watch files"),
        }
        if let Some(directories) = self.shared.directories.get().cloned()
            && let Some(dir) = config_dir.map(Path::to_owned)
        {
            let trigger = self.config_trigger.clone();
            let watch = move |_: &Root| {
                directories.watch(&dir, &trigger);
                Ok(())
            };
            let _left_to_the_period = self.blocking("the config's directory", watch).await;
        }
        spawn(keep_glancing(self.shared.clone()));
        self.scheduler.lock().await.start_watching();
    }

    /// Returns when a trigger has fired or a period is over, so that `observe_changes` has something to read.
    pub async fn changed(&self) {
        let fired = select_all(self.triggers.iter().map(|trigger| Box::pin(trigger.notified())));
        let until = self.next_period_end.get().unwrap_or_else(Instant::now);
        if let Ok(((), position, _)) = tokio::time::timeout_at(until, fired).await {
            // Waiting has used the notification up, and `observe_changes` still needs it.
            self.triggers[position].notify_one();
        }
    }

    /// Reads every source now. It leaves the triggers alone, so that a repair that calls this hides nothing from the loop.
    pub async fn observe(&self, request: Request) -> Snapshot {
        let mut scheduler = self.scheduler.lock().await;
        self.read(&mut scheduler, Extent::Everything, request).await
    }

    /// Reads the sources that are due, and keeps the last reading of the others.
    pub async fn observe_changes(&self) -> Snapshot {
        let mut scheduler = self.scheduler.lock().await;
        scheduler.collect_triggers();
        self.config_trigger.notified().now_or_never();
        let extent = match self.wake.notified().now_or_never() {
            Some(()) => Extent::Everything,
            None => Extent::WhatIsDue,
        };
        self.read(&mut scheduler, extent, Request::default()).await
    }

    async fn read(&self, scheduler: &mut Scheduler, extent: Extent, request: Request) -> Snapshot {
        let known = scheduler.known.get_mut();
        known.usage_requested = request.usage;
        let snapshot = known.snapshot_mut();
        snapshot.schema = SNAPSHOT_SCHEMA;
        snapshot.single_look = !self.shared.is_watching();
        snapshot.node_name.clone_from(&self.node_name);
        snapshot.config = self.config();
        snapshot.taken_at = clock::now();

        scheduler.read(extent).await;
        self.next_period_end.set(scheduler.next_period_end());
        let mut snapshot = Snapshot::clone(&scheduler.known.get_mut().snapshot);
        snapshot.taken_at = clock::now();
        snapshot
    }
}
