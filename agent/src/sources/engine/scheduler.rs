//! Reads the sources that are due, each as soon as those before it have finished.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use tokio::time::Instant;

use super::context::{Context, Shared, Trigger, within};
use super::readings::Readings;
use super::source::Source;
use crate::config::Config;

/// A source may be read this fraction of its period early, so that periods which end close together share one round.
const EARLY_BY_ONE_IN: u32 = 20;

/// A `Source` of any type, with the inputs of its last reading.
pub trait Scheduled {
    fn name(&self) -> &'static str;
    fn after(&self) -> &'static [&'static str];
    fn period(&self, config: &Config) -> Duration;
    fn watch(&mut self, context: &Context);
    fn is_outdated(&self, known: &Readings) -> bool;
    fn read<'a>(&'a mut self, context: &'a Context, known: &'a RefCell<Readings>) -> LocalBoxFuture<'a, ()>;
}

pub fn schedule(source: impl Source) -> Box<dyn Scheduled> {
    Box::new(Tracked { source, inputs: None })
}

struct Tracked<S: Source> {
    source: S,
    inputs: Option<S::Inputs>,
}

impl<S: Source> Scheduled for Tracked<S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn after(&self) -> &'static [&'static str] {
        S::AFTER
    }

    fn period(&self, config: &Config) -> Duration {
        S::period(config)
    }

    fn watch(&mut self, context: &Context) {
        self.source.watch(context);
    }

    fn is_outdated(&self, known: &Readings) -> bool {
        S::EVERY_ROUND || self.inputs.as_ref() != Some(&S::inputs(known))
    }

    fn read<'a>(&'a mut self, context: &'a Context, known: &'a RefCell<Readings>) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            // If the caller gives up in the middle, the source stays due.
            self.inputs = None;
            let so_far = known.borrow().clone();
            let deadline = S::deadline(so_far.config());
            let reading = within(deadline, S::NAME, self.source.read(context, &so_far)).await;
            // With no other holder, the snapshot is changed in place and not copied.
            drop(so_far);
            S::store(reading, &mut known.borrow_mut());
            self.inputs = Some(S::inputs(&known.borrow()));
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Everything,
    WhatIsDue,
}

struct Entry {
    source: Box<dyn Scheduled>,
    context: Context,
    /// Its trigger has fired or its period is over, and it has not been read since.
    due: bool,
    period_ends: Instant,
}

impl Entry {
    async fn read_if_due(&mut self, extent: Extent, round_began: Instant, known: &RefCell<Readings>) {
        let period = self.source.period(known.borrow().config());
        if extent == Extent::Everything || round_began + period / EARLY_BY_ONE_IN >= self.period_ends {
            self.period_ends = round_began + period;
            self.due = true;
        }
        if self.due || self.source.is_outdated(&known.borrow()) {
            self.due = false;
            self.source.read(&self.context, known).await;
        }
    }
}

pub struct Scheduler {
    entries: Vec<Entry>,
    pub known: RefCell<Readings>,
}

impl Scheduler {
    pub fn new(sources: Vec<Box<dyn Scheduled>>, shared: &Rc<Shared>) -> anyhow::Result<Self> {
        let mut entries: Vec<Entry> = Vec::new();
        for source in sources {
            let name = source.name();
            let is_listed = |name: &str| entries.iter().any(|entry| entry.source.name() == name);
            anyhow::ensure!(!is_listed(name), "two sources are named `{name}`");
            for earlier in source.after() {
                anyhow::ensure!(
                    is_listed(earlier),
                    "the source `{name}` has to be listed below `{earlier}`"
                );
            }
            entries.push(Entry {
                source,
                context: Context {
                    trigger: Trigger::default(),
                    name,
                    shared: shared.clone(),
                },
                due: false,
                period_ends: Instant::now(),
            });
        }
        Ok(Self {
            entries,
            known: RefCell::default(),
        })
    }

    pub fn start_watching(&mut self) {
        for entry in &mut self.entries {
            entry.source.watch(&entry.context);
        }
    }

    /// In the order of the sources.
    pub fn triggers(&self) -> Vec<Trigger> {
        self.entries.iter().map(|entry| entry.context.trigger.clone()).collect()
    }

    /// Makes due the sources whose triggers have fired since the last call.
    pub fn collect_triggers(&mut self) {
        for entry in &mut self.entries {
            if entry.context.trigger.notified().now_or_never().is_some() {
                entry.due = true;
            }
        }
    }

    pub fn next_period_end(&self) -> Option<Instant> {
        self.entries.iter().map(|entry| entry.period_ends).min()
    }

    pub async fn read(&mut self, extent: Extent) {
        let began = Instant::now();
        let known = &self.known;
        let mut turns = HashMap::new();
        for entry in &mut self.entries {
            let name = entry.source.name();
            let earlier = entry.source.after().iter().filter_map(|name| turns.get(name).cloned());
            let earlier = join_all(earlier);
            let turn = async move {
                earlier.await;
                entry.read_if_due(extent, began, known).await;
            };
            turns.insert(name, turn.boxed_local().shared());
        }
        join_all(turns.into_values()).await;
    }
}
