//! Performs the executor's effects and tells it what came of them. It decides nothing.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::api::{PlanMachine, RepairApi};
use super::host::{RealHost, RepairHost};
use crate::actions::{Action, Change, Nature, StepError, StepResult};
use crate::cluster::events::Events;
use crate::cluster::rehearsal::review_plan;
use crate::cluster::workloads::WorkloadReader;
use crate::config::Config;
use crate::executor::{self, Announcement, ApiWrite, Effect, Ending, Event, Executor, Inspection, Now, Task};
use crate::model::{Node, Record};
use crate::report::publish::{Notice, NoticeKind};
use crate::report::repair_event;
use crate::sources::Observer;
use crate::store::journal::Journal;
use crate::text::{duration, error_chain};
use crate::{checks, clock};

/// systemd answers within this even while it reloads.
const SYSTEMD_LIMIT: Duration = Duration::from_secs(30);
/// Arming can include copying the kubelet's binary.
const ARM_TIMEOUT: Duration = Duration::from_mins(2);

pub struct Driver<H> {
    pub host: H,
    pub api: RepairApi,
    events: Rc<Events>,
    executor: RefCell<Executor>,
    /// The origin of the executor's steady clock.
    born: Instant,
    /// Becomes true when the agent is asked to stop.
    stop: watch::Receiver<bool>,
    told_to_stop: Cell<bool>,
    /// Runs that have ended, until the metrics have counted them.
    pub ended: RefCell<Vec<Record>>,
}

impl Driver<RealHost> {
    pub fn on_this_node(
        observer: Rc<Observer>,
        namespace: String,
        events: Rc<Events>,
        stop: watch::Receiver<bool>,
    ) -> Self {
        let api = RepairApi {
            api: observer.api.clone(),
            node: observer.node_name.clone(),
            namespace,
        };
        Self::new(RealHost(observer), api, events, stop)
    }
}

impl<H: RepairHost> Driver<H> {
    pub fn new(host: H, api: RepairApi, events: Rc<Events>, stop: watch::Receiver<bool>) -> Self {
        Self {
            executor: RefCell::new(Executor::new(&api.node)),
            host,
            api,
            events,
            born: Instant::now(),
            stop,
            told_to_stop: Cell::new(false),
            ended: RefCell::default(),
        }
    }

    pub fn is_stopping(&self) -> bool {
        *self.stop.borrow()
    }

    /// A dry run has no journal.
    pub async fn drive(&self, task: Task, journal: Option<&Journal>) -> Ending {
        tokio::select! {
            biased;
            ending = self.until_finished(task, journal) => ending,
            never = self.keep_slots() => match never {},
            never = self.keep_rollback_off() => match never {},
        }
    }

    fn now<'a>(&self, config: &'a Config) -> Now<'a> {
        Now {
            wall: clock::now(),
            uptime: self.born.elapsed(),
            config,
        }
    }

    fn running_plan(&self) -> Option<String> {
        self.executor.borrow().running_plan().map(Into::into)
    }

    async fn until_finished(&self, task: Task, journal: Option<&Journal>) -> Ending {
        let mut output = self.executor.borrow_mut().begin(self.now(&self.host.config()), task);
        loop {
            for announcement in output.announcements {
                self.tell(announcement).await;
            }
            let event = match Box::pin(self.perform(output.effect, journal)).await {
                Ok(event) => event,
                Err(ending) => return ending,
            };
            output = self.executor.borrow_mut().advance(self.now(&self.host.config()), event);
        }
    }

    /// `Err` ends the task.
    async fn perform(&self, effect: Effect, journal: Option<&Journal>) -> Result<Event, Ending> {
        let plan = self.running_plan().unwrap_or_default();
        Ok(match effect {
            Effect::Inspect => Event::Inspected(self.inspect().await),
            Effect::ReadNode => Event::NodeRead(self.api.node().await.map(|found| found.map(|(node, _)| node))),
            Effect::ReadLeases => Event::LeasesRead(self.api.fleet().await),
            Effect::ReadCluster => Event::ClusterRead(self.api.cluster().await),
            Effect::Rehearse(plan) => {
                Event::Rehearsed(review_plan(&self.api.api, &self.host, &plan, &self.api.node).await)
            }
            Effect::Write(write) => Event::Written(self.api.write(&write, &plan).await),
            Effect::Save(record) => Event::Saved(self.save(record, journal).await),
            // These can take minutes, and are safe to leave at any point.
            Effect::Perform(action) if matches!(action.nature(), Nature::Evicts | Nature::Deletes) => {
                self.unless_stopped(async { Event::Performed(self.act(&action, &plan).await) })
                    .await
            }
            Effect::Perform(action) => Event::Performed(self.act(&action, &plan).await),
            Effect::ArmRollback(service) => {
                let armed = timeout(ARM_TIMEOUT, self.host.arm_rollback(service)).await;
                Event::RollbackArmed(
                    armed.unwrap_or_else(|_| Err(format!("timed out after {}", duration(ARM_TIMEOUT)))),
                )
            }
            Effect::DisarmRollback => match timeout(SYSTEMD_LIMIT, self.host.disarm_rollback()).await {
                Ok(fired) => Event::RollbackDisarmed { fired },
                Err(_) => Event::RollbackDisarmed {
                    fired: self.host.rollback_has_fired().await,
                },
            },
            Effect::Sleep(length) => {
                let woke = async {
                    sleep(length).await;
                    Event::Woke
                };
                self.unless_stopped(woke).await
            }
            Effect::Finish(ending) => return Err(ending),
        })
    }

    async fn unless_stopped(&self, work: impl Future<Output = Event>) -> Event {
        let mut stop = self.stop.clone();
        tokio::select! {
            biased;
            Ok(_) = stop.wait_for(|stop| *stop), if !self.told_to_stop.get() => {
                self.told_to_stop.set(true);
                Event::Stop
            }
            event = work => event,
        }
    }

    async fn inspect(&self) -> Inspection {
        let snapshot = self.host.snapshot().await;
        Inspection {
            report: Arc::new(checks::run(&snapshot)),
            snapshot: Arc::new(snapshot),
            rolled_back: self.host.rollback_has_fired().await,
        }
    }

    async fn save(&self, record: Record, journal: Option<&Journal>) -> Result<(), String> {
        let has_outcome = record.outcome.is_some();
        let saved = journal.ok_or("a dry run writes nothing")?.put(record).await;
        // Until the outcome is in the journal, a resumed run needs to know that files were restored.
        if has_outcome && saved.is_ok() {
            self.host.clear_rollback_result().await;
        }
        self.host.wake();
        saved.map_err(|error| {
            let why = error_chain(error.as_ref());
            tracing::error!(error = why, "cannot write the journal");
            why
        })
    }

    async fn act(&self, action: &Action, plan: &str) -> StepResult {
        let machine = PlanMachine {
            api: &self.api,
            reader: WorkloadReader {
                host: &self.host,
                api: &self.api.api,
                node: &self.api.node,
            },
            plan,
            settle_time: *self.host.config().timing.settle,
            accepts_downtime: self
                .executor
                .borrow()
                .running_record()
                .is_some_and(Record::accepts_downtime),
        };
        let limit = *self.host.config().timing.verify;
        match timeout(limit, Box::pin(action.perform(&machine))).await {
            Ok(result) => result,
            Err(_) => Err(StepError::Failed(format!("not done after {}", duration(limit)))),
        }
    }

    async fn tell(&self, announcement: Announcement) {
        match announcement {
            Announcement::Progress(line) => tracing::info!(plan = self.running_plan(), "{line}"),
            Announcement::Started(record) => self.raise(repair_event::started(&record)).await,
            Announcement::Ended(record) => self.ended.borrow_mut().push(record),
            Announcement::Settled(record) => self.raise(repair_event::ended(&record)).await,
            Announcement::Halted(message) => {
                self.raise(Notice::new(NoticeKind::Warning, "RepairsHalted", &message))
                    .await;
            }
        }
    }

    pub async fn raise(&self, notice: Notice) {
        let node = Node {
            name: self.api.node.clone(),
            ..Node::default()
        };
        self.events.queue(notice);
        self.events.send_when_due(&self.api.api, &node).await;
    }

    /// A renewal that is lost is made up for by the next.
    async fn keep_slots(&self) -> ! {
        loop {
            if let Some(plan) = self.running_plan()
                && let Ok(fleet) = self.api.fleet().await
            {
                for lease in fleet.renewals(&self.api.node, &plan, clock::now()) {
                    let _next_time = self.api.write(&ApiWrite::Lease(lease), &plan).await;
                }
            }
            sleep(executor::heartbeat(&self.host.config())).await;
        }
    }

    /// Apart from the slots, so that an API that hangs does not trigger the rollback watchdog.
    async fn keep_rollback_off(&self) -> ! {
        loop {
            let pause = executor::heartbeat(&self.host.config());
            if self.running_plan().is_some() {
                let _next_time = timeout(pause, self.host.postpone_rollback()).await;
            }
            sleep(pause).await;
        }
    }
}
