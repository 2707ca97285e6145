//! All that the agent's loop asks of the node, and the real node behind it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Api;
use crate::config_file::ConfigFile;
use crate::host::{Root, own_process};
use crate::model::Snapshot;
use crate::sources::{Observer, Request};
use crate::store::memory::Memory;

/// A test puts a node of its own behind this.
#[expect(async_fn_in_trait, reason = "the loop has one thread, so nothing needs `Send`")]
pub trait NodeAccess {
    fn api(&self) -> Arc<Api>;

    /// Called once, before anything is read.
    async fn start(&mut self);

    /// Returns when `read_changes` may have news. The loop can stop waiting at any time.
    async fn changed(&self);

    /// A snapshot in which only what may have changed is new.
    async fn read_changes(&self) -> Snapshot;

    async fn read_everything(&self) -> Snapshot;

    /// Puts a changed config into the snapshots that follow. Returns why the file cannot be used, if it cannot.
    async fn reload_config(&mut self) -> Option<String>;

    /// Keeps what has been learned for the next start.
    async fn save_memory(&mut self);

    /// What the agent has used so far.
    fn cpu_time(&self) -> Duration;
}

pub struct RealNode {
    observer: Rc<Observer>,
    config_file: ConfigFile,
    saved_memory: Memory,
    dry_run: bool,
}

impl RealNode {
    pub fn new(observer: Rc<Observer>, config_file: ConfigFile, dry_run: bool) -> Self {
        Self {
            saved_memory: observer.memory(),
            observer,
            config_file,
            dry_run,
        }
    }
}

impl NodeAccess for RealNode {
    fn api(&self) -> Arc<Api> {
        self.observer.api.clone()
    }

    async fn start(&mut self) {
        self.observer.start_watching(self.config_file.dir()).await;
    }

    fn cpu_time(&self) -> Duration {
        own_process::cpu_time()
    }

    async fn changed(&self) {
        own_process::release_free_pages();
        self.observer.changed().await;
    }

    async fn read_changes(&self) -> Snapshot {
        self.observer.observe_changes().await
    }

    async fn read_everything(&self) -> Snapshot {
        self.observer.observe(Request::default()).await
    }

    async fn reload_config(&mut self) -> Option<String> {
        let mut file = self.config_file.clone();
        let reload = move |_: &Root| Ok((file.reload(), file));
        let (config, file) = match self.observer.blocking("the config file", reload).await {
            Ok(reloaded) => reloaded,
            Err(why) => return Some(why.reason().to_owned()),
        };
        if let Some(config) = config {
            tracing::info!("config reloaded");
            self.observer.set_config(config);
        }
        self.config_file = file;
        self.config_file.error.clone()
    }

    async fn save_memory(&mut self) {
        let memory = self.observer.memory();
        if self.dry_run || memory == self.saved_memory {
            return;
        }
        let save = move |root: &Root| {
            memory.save(root)?;
            Ok(memory)
        };
        if let Ok(saved) = self.observer.blocking("memory.json", save).await {
            self.saved_memory = saved;
        }
    }
}
