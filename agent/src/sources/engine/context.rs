//! What a source is given to read the node with.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;

use super::beat::Beat;
use super::directories::Directories;
use crate::cluster::Api;
use crate::config::Config;
use crate::host::Root;
use crate::host::blocking::BlockingCalls;
use crate::model::{NoVerdict, unknown};
use crate::store::memory::Memory;
use crate::sync::{AnyOutput, spawn};
use crate::text;

/// `notify_one` has the source read again.
pub type Trigger = Arc<Notify>;

/// Whether a source's last reading is out of date.
type Glance = Arc<dyn Fn(&Root) -> bool + Send + Sync>;

/// One type for every source's read, so that the code that waits for it is compiled once.
type BoxedRead = Box<dyn FnOnce(&Root) -> Result<AnyOutput, NoVerdict> + Send>;

/// What all sources have in common.
pub struct Shared {
    pub root: Root,
    pub api: Arc<Api>,
    pub node_name: String,
    pub memory: RefCell<Memory>,
    pub beat: Beat,
    pub(super) config: RefCell<Arc<Config>>,
    pub(super) watching: Cell<bool>,
    pub(super) directories: OnceCell<Arc<Directories>>,
    /// By the source's name.
    pub(super) glances: RefCell<BTreeMap<&'static str, (Glance, Trigger)>>,
    pub(super) blocking_calls: BlockingCalls,
}

impl Shared {
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// True in the agent, which comes back for a late answer. A single `check` has to wait for it.
    pub fn is_watching(&self) -> bool {
        self.watching.get()
    }

    /// Reads on another thread, within `timing.sourceDeadline`. While one read of `what` is stuck, no second one starts.
    pub async fn blocking<T: Send + 'static>(
        &self,
        what: &str,
        read: impl FnOnce(&Root) -> Result<T, NoVerdict> + Send + 'static,
    ) -> Result<T, NoVerdict> {
        self.blocking_within(*self.config().timing.source_deadline, what, read)
            .await
    }

    /// Like `blocking`, for a kind of read that has several callers at once.
    pub async fn blocking_in_turn<T: Send + 'static>(
        &self,
        what: &str,
        read: impl FnOnce(&Root) -> Result<T, NoVerdict> + Send + 'static,
    ) -> Result<T, NoVerdict> {
        let root = self.root.clone();
        let answer = self.blocking_calls.run_in_turn(what, move || read(&root));
        within(*self.config().timing.source_deadline, what, async { answer.await? }).await
    }

    pub async fn blocking_within<T: Send + 'static>(
        &self,
        limit: Duration,
        what: &str,
        read: impl FnOnce(&Root) -> Result<T, NoVerdict> + Send + 'static,
    ) -> Result<T, NoVerdict> {
        let read = Box::new(move |root: &Root| read(root).map(AnyOutput::of));
        Ok(self.run_boxed(limit, what, read).await?.take())
    }

    async fn run_boxed(&self, limit: Duration, what: &str, read: BoxedRead) -> Result<AnyOutput, NoVerdict> {
        let root = self.root.for_one_reading();
        let answer = self.blocking_calls.run(what, move || read(&root));
        within(limit, what, async { answer.await? }).await
    }
}

/// One source's context.
#[derive(Clone)]
pub struct Context {
    pub trigger: Trigger,
    pub(super) name: &'static str,
    pub(super) shared: Rc<Shared>,
}

impl Deref for Context {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Context {
    /// From now on a change in one of these directories of the node fires the trigger.
    ///
    /// Call it at every reading, so that a directory is watched once it exists.
    pub fn watch_directories(&self, dirs: impl IntoIterator<Item = String>) {
        let Some(directories) = self.directories.get().cloned() else {
            return;
        };
        let dirs: BTreeSet<String> = dirs.into_iter().collect();
        let trigger = self.trigger.clone();
        let add_watches = move |root: &Root| {
            for dir in dirs {
                if let Ok(place) = root.locate(&dir) {
                    directories.watch(&place, &trigger);
                }
            }
            Ok(())
        };
        let context = self.clone();
        spawn(async move {
            let what = format!("the directories of {}", context.name);
            let _left_to_the_period = context.blocking(&what, add_watches).await;
        });
    }

    /// Every `timing.glance`, asks whether the reading that is being made has become out of date. It replaces the source's last glance.
    ///
    /// A few system calls are cheap enough. A glance that hangs holds up those of the other sources.
    pub fn glance(&self, is_outdated: impl Fn(&Root) -> bool + Send + Sync + 'static) {
        let mut glances = self.glances.borrow_mut();
        glances.insert(self.name, (Arc::new(is_outdated), self.trigger.clone()));
    }

    /// Keeps `watch` running. While it fails, the trigger fires every `timing.poll` instead.
    pub fn keep_watching(&self, watch: impl AsyncFn(&Self) -> anyhow::Result<()> + 'static) {
        let context = self.clone();
        spawn(async move {
            let mut warned = false;
            loop {
                if let Err(error) = watch(&context).await
                    && !warned
                {
                    tracing::warn!(
                        error = text::error_chain(error.as_ref()),
                        "cannot watch {}",
                        context.name
                    );
                    warned = true;
                }
                tokio::time::sleep(*context.config().timing.poll).await;
                context.trigger.notify_one();
            }
        });
    }
}

/// Turns an answer that comes too late into an unknown.
pub async fn within<T>(
    limit: Duration,
    what: &str,
    answer: impl Future<Output = Result<T, NoVerdict>>,
) -> Result<T, NoVerdict> {
    match tokio::time::timeout(limit, answer).await {
        Ok(answer) => answer,
        Err(_) => unknown(format!("{what} gave no answer within {}", text::duration(limit))),
    }
}
