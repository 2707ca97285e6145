//! The machine on which the real actions run.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use ipnet::IpNet;
use nodetend_core::actions::{self, Action, Change, Host, Machine, Review, StepError, StepResult};
use nodetend_core::executor::ApiFailure;
use nodetend_core::model::{AddressLease, Plan, Pod, PodId, Record, RemovableKind, Snapshot, SpaceGoal};
use nodetend_core::workloads::{ClusterReader, Eviction};

use crate::api::Request;
use crate::host::RollbackTimer;
use crate::scenario::{Harm, Millis};
use crate::workloads::EvictionOrigin;
use crate::world::World;

pub struct FakeMachine<'a> {
    pub world: RefCell<&'a mut World>,
    pub node: usize,
    pub node_name: String,
    pub has_read_api: Cell<bool>,
    /// `None` during admission.
    record: Option<&'a Record>,
}

impl<'a> FakeMachine<'a> {
    fn new(world: &'a mut World, node: usize, record: Option<&'a Record>) -> Self {
        Self {
            node_name: world.members[node].name.clone(),
            world: RefCell::new(world),
            node,
            has_read_api: Cell::new(false),
            record,
        }
    }

    fn plan_id(&self) -> &str {
        self.record.map_or("", |record| &record.plan.id)
    }
}

fn poll_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => unreachable!("nothing on this machine waits"),
    }
}

pub fn perform(world: &mut World, node: usize, record: Option<&Record>, action: &Action) -> StepResult {
    poll_once(action.perform(&FakeMachine::new(world, node, record)))
}

pub fn review_plan(world: &mut World, node: usize, plan: &Plan) -> Review {
    let mut review = Review::default();
    let pods = world.list_own_pods(node);
    let machine = FakeMachine::new(world, node, None);
    for action in actions::steps(&plan.steps) {
        if let Err(error) = poll_once(review.add_eviction(&machine, &action, &pods)) {
            review.blockers.push(error.to_string());
        }
    }
    review
}

pub fn release_cordon(world: &mut World, node: usize, plan: &str, lift: bool) -> Result<(), ApiFailure> {
    world.call(node)?;
    let object = &world.members[node].object;
    if !object.exists || object.mark.as_deref() != Some(plan) {
        return Ok(());
    }
    let version = object.version;
    world.send(node, Request::Release { version, lift })
}

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
fn away(failure: ApiFailure) -> StepError {
    StepError::ApiAway(failure.to_string())
}

impl FakeMachine<'_> {
    /// Makes a change, and has it judged.
    fn change(&self, change: impl FnOnce(&mut crate::host::Host, Millis)) {
        let mut world = self.world.borrow_mut();
        world.judge_change(self.node);
        let now = world.now;
        change(&mut world.members[self.node].host, now);
    }

    /// From here on the run's changes belong to its undo.
    fn turn_back(&self) {
        self.world.borrow_mut().members[self.node].truth.is_undoing = true;
    }

    fn harm(&self) -> Option<Harm> {
        self.world.borrow().members[self.node].host.harm
    }
}

impl Machine for FakeMachine<'_> {
    fn host(&self) -> &impl Host {
        self
    }

    fn cluster(&self) -> &impl ClusterReader {
        self
    }

    fn accepts_downtime(&self) -> bool {
        self.record.is_some_and(Record::accepts_downtime)
    }

    fn now(&self) -> jiff::Timestamp {
        self.world.borrow().wall_clock(self.node)
    }

    fn settle_time(&self) -> std::time::Duration {
        *self.world.borrow().config.timing.settle
    }

    async fn cordon(&self) -> Result<(), StepError> {
        let mut world = self.world.borrow_mut();
        world.call(self.node).map_err(away)?;
        let object = &world.members[self.node].object;
        if !object.exists {
            return Err(StepError::Failed("the Node was not found".into()));
        }
        if object.cordoned {
            return Ok(());
        }
        let request = Request::Cordon {
            version: object.version,
            plan: self.plan_id().into(),
            run: world.members[self.node].truth.outcomes.len(),
        };
        world.judge_change(self.node);
        world.send(self.node, request).map_err(away)
    }

    async fn uncordon(&self) -> Result<(), StepError> {
        release_cordon(&mut self.world.borrow_mut(), self.node, self.plan_id(), true).map_err(away)
    }

    async fn pods(&self) -> Result<Vec<Pod>, StepError> {
        let mut world = self.world.borrow_mut();
        world.call(self.node).map_err(away)?;
        Ok(world.list_own_pods(self.node))
    }

    async fn evict(&self, pod: &PodId) -> Result<Eviction, StepError> {
        if let refused @ Eviction::Refused(_) = self.dry_run_eviction(pod).await? {
            return Ok(refused);
        }
        let mut world = self.world.borrow_mut();
        let truth = &world.members[self.node].truth;
        let origin = EvictionOrigin {
            node: self.node,
            run: truth.outcomes.len(),
            time: world.now,
            accepts_downtime: truth.accepts_downtime,
        };
        let uid = pod.uid.parse().expect("a UID that the simulator gave out");
        world.judge_change(self.node);
        world.check_eviction(uid, origin);
        world.send(self.node, Request::Evict { uid, origin }).map_err(away)?;
        Ok(Eviction::Accepted)
    }
}

impl Host for FakeMachine<'_> {
    async fn snapshot(&self) -> Snapshot {
        Snapshot::clone(&self.world.borrow().sight(self.node).snapshot)
    }

    async fn query_unpullable_images(&self, _: BTreeSet<String>) -> Vec<String> {
        unreachable!("the simulated cluster answers that itself")
    }

    async fn set_sysctl(&self, _: &str, value: &str) -> Result<(), StepError> {
        if value == "1" {
            self.change(crate::host::Host::change);
        } else {
            self.turn_back();
            self.change(|host, _| host.changed_at = None);
        }
        Ok(())
    }

    async fn set_kubelet_binary(&self, _: &str, binary: Option<&str>) -> Result<(), StepError> {
        if binary.is_none() {
            self.turn_back();
            if self.harm() == Some(Harm::UndoFails) {
                return Err(StepError::Failed("read-only file system".into()));
            }
        }
        self.change(|host, _| host.drop_in.on_disk = binary.is_some());
        Ok(())
    }

    async fn reload_systemd(&self) -> Result<(), StepError> {
        self.change(|host, _| host.drop_in.loaded = host.drop_in.on_disk);
        Ok(())
    }

    async fn restart_unit(&self, _: &str) -> Result<(), StepError> {
        self.world.borrow_mut().judge_kubelet_restart(self.node);
        self.change(crate::host::Host::restart_kubelet);
        Ok(())
    }

    async fn restore_settings(&self) -> Result<Option<String>, StepError> {
        self.turn_back();
        let mut world = self.world.borrow_mut();
        let now = world.now;
        let host = &mut world.members[self.node].host;
        let daemon_since = host.daemon_since;
        if !host.restore_settings(now) {
            return Err(StepError::Failed("read-only file system".into()));
        }
        let is_restored = host.timer == RollbackTimer::Fired;
        if host.daemon_since != daemon_since {
            world.judge_kubelet_restart(self.node);
        }
        Ok(is_restored.then(|| "restored the last working settings".into()))
    }

    async fn stop_container(&self, _: &PodId, _: &str) -> Result<(), StepError> {
        self.change(crate::host::Host::stop_flanneld);
        Ok(())
    }

    async fn remove_files(&self, _: &[(RemovableKind, String)], _: &SpaceGoal) -> Result<String, StepError> {
        self.change(crate::host::Host::change);
        Ok("deleted a log".into())
    }

    async fn remove_images(&self, _: &[(String, String)], _: &SpaceGoal) -> Result<String, StepError> {
        self.change(crate::host::Host::change);
        Ok("deleted an image".into())
    }

    async fn add_address(&self, _: &str, _: IpNet) -> Result<(), StepError> {
        unreachable!("no simulated repair adds an address")
    }

    async fn remove_address(&self, _: &str, _: IpNet) -> Result<(), StepError> {
        unreachable!("no simulated repair removes an address")
    }

    async fn rename(&self, _: &str, _: &str) -> Result<(), StepError> {
        unreachable!("no simulated repair renames a file")
    }

    async fn free_addresses(&self, _: &str, _: &[AddressLease]) -> Result<String, StepError> {
        unreachable!("no simulated repair frees addresses")
    }

    async fn remove_empty_cache(&self, _: &[String]) -> Result<(), StepError> {
        unreachable!("no simulated repair touches the CNI cache")
    }
}
