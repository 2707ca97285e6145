//! The whole agent, with its real API client and journal and its default timings, on fake hosts and a fake API.
//!
//! The clock is paused, so an hour passes in a moment.

mod approvals;
mod drains;
mod fleet;
mod host;
mod interruptions;
mod on_call;
mod regressions;
mod repairing;
mod reporting;
mod tainting;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use host::{FakeHost, Machine};
use nodetend::agent::repairs::{Driver, RepairApi, Repairs, Undo};
use nodetend::agent::{Agent, http};
use nodetend::clock;
use nodetend::cluster::events::Events;
use nodetend::cluster::leases;
use nodetend::cluster::status::Reporter;
use nodetend::host::Root;
use nodetend::model::{FleetLease, IPV4_FORWARD, Outcome, Record, Repair, keys};
use nodetend::report::publish::Summary;
use nodetend::store::journal;
use nodetend::sync::lock;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::sleep;

use crate::fake_api::{self, Kind, Shared, node_object, pod_object};
use crate::fixture::Case;

const BRIDGE: &str = "network.bridge-address";
const FORWARDING: &str = "network.forwarding";
/// The whole repair of the rejoined node.
const REMOVAL: &str = "remove 10.244.0.1/24 from cni0";

async fn with_api(test: impl AsyncFnOnce(&Shared)) {
    clock::tie_to_tokio(rejoined().0.taken_at);
    let server = Shared::default();
    LocalSet::new().run_until(Box::pin(test(&server))).await;
}

fn rejoined() -> Case {
    Case::example("rejoined-node")
}

/// A rejoined node on which pods of the old range still run.
fn stranded() -> Case {
    let mut case = Case::healthy();
    let mut rejoined = rejoined();
    case.0.node = rejoined.0.node.clone();
    case.cni().subnet_env = rejoined.cni().subnet_env.clone();
    *case.link("flannel.1") = rejoined.link("flannel.1").clone();
    case
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

async fn minutes(count: u64) {
    seconds(count * 60).await;
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "wanted `{part}` in: {text}");
}

fn lease(server: &Shared, name: &str) -> FleetLease {
    let object = lock(server).get(Kind::Lease, name).unwrap().clone();
    leases::decode(serde_json::from_value(object).unwrap())
}

/// A machine, its Node, and the agent that may be running there.
struct TestNode {
    name: String,
    server: Shared,
    machine: Rc<Machine>,
    published: Rc<RefCell<Option<http::Shared>>>,
    terminate: Rc<Notify>,
    process: Option<JoinHandle<()>>,
    dir: tempfile::TempDir,
}

impl TestNode {
    fn join(server: &Shared, name: &str, mut case: Case) -> Self {
        case.0.node_name = name.into();
        case.node().name = name.into();
        lock(server).put(Kind::Node, node_object(case.node()));
        for pod in case.pods() {
            // The examples' pods are those of n1, and a name can be taken only once.
            if name != "n1" {
                pod.id.name = format!("{}-{name}", pod.id.name);
            }
            lock(server).put(Kind::Pod, pod_object(pod, name));
        }
        let dir = tempfile::tempdir().unwrap();
        for path in ["var/lib", "run"] {
            std::fs::create_dir_all(dir.path().join(path)).unwrap();
        }
        let machine = Machine {
            case: RefCell::new(case),
            root: Root::new(dir.path()),
            changes: RefCell::default(),
            after_change: RefCell::new(Box::new(|| {})),
            wake: Notify::new(),
        };
        Self {
            name: name.into(),
            server: server.clone(),
            machine: Rc::new(machine),
            published: Rc::default(),
            terminate: Rc::default(),
            process: None,
            dir,
        }
    }

    /// With a running agent.
    fn started(server: &Shared, name: &str, case: Case) -> Self {
        let mut node = Self::join(server, name, case);
        node.start(false);
        node
    }

    fn driver(
        &self,
        events: Rc<Events>,
        stopping: watch::Receiver<bool>,
    ) -> impl Future<Output = Driver<FakeHost>> + use<> {
        let machine = self.machine.clone();
        let api = RepairApi {
            api: fake_api::connect(&self.server, &self.name),
            node: self.name.clone(),
            namespace: "nodetend".into(),
        };
        async move { Driver::new(FakeHost::open(machine, api.api.clone()).await, api, events, stopping) }
    }

    fn start(&mut self, dry_run: bool) {
        let events = Rc::<Events>::default();
        let (stop_repairs, stopping) = watch::channel(false);
        let driver = self.driver(events.clone(), stopping);
        let published = self.published.clone();
        let terminate = self.terminate.clone();
        let run = Box::pin(async move {
            let driver = driver.await;
            let agent = Agent::new(driver.host.clone(), events, Repairs::new(driver, dry_run), stop_repairs).unwrap();
            published.replace(Some(agent.published()));
            Box::pin(agent.run(Reporter::new(false), terminate.notified())).await;
        });
        // In a set of its own, all of the agent's tasks end with it, as they do with a process.
        self.process = Some(spawn_local(async { LocalSet::new().run_until(run).await }));
    }

    async fn stop(&mut self) {
        self.terminate.notify_one();
        self.process.take().unwrap().await.unwrap();
    }

    async fn kill(&mut self) {
        let process = self.process.take().unwrap();
        process.abort();
        assert!(process.await.unwrap_err().is_cancelled());
    }

    fn set_forwarding(&self, value: &str) {
        self.machine
            .case
            .borrow_mut()
            .host()
            .sysctls
            .insert(IPV4_FORWARD.into(), value.into());
        self.machine.wake.notify_one();
    }

    fn patch(&self, patch: &Value) {
        lock(&self.server).patch_node(&self.name, patch);
    }

    fn annotate(&self, key: &str, value: &str) {
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}});
        let written = json!({"manager": "kubectl-annotate", "time": clock::now(), "fieldsV1": fields});
        self.patch(&json!({"metadata": {"annotations": {key: value}, "managedFields": [written]}}));
    }

    fn allow_repairs(&self) {
        self.annotate(keys::REPAIR, "network");
    }

    fn object(&self) -> Value {
        lock(&self.server).get(Kind::Node, &self.name).unwrap().clone()
    }

    fn annotation(&self, key: &str) -> Option<String> {
        self.object()["metadata"]["annotations"][key].as_str().map(Into::into)
    }

    fn network_condition(&self) -> Value {
        let node = self.object();
        let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
        conditions
            .find(|condition| condition["type"] == "NodetendNetworkProblem")
            .unwrap()["status"]
            .clone()
    }

    fn summary(&self) -> Summary {
        serde_json::from_str(&self.annotation(keys::REPORT).unwrap()).unwrap()
    }

    /// The checks that have a finding in the Node's report.
    fn findings(&self) -> Vec<String> {
        self.summary().findings.into_iter().map(|line| line.check).collect()
    }

    /// The plans that the Node's report shows.
    fn offers(&self) -> Vec<Repair> {
        self.summary()
            .findings
            .into_iter()
            .filter_map(|line| line.repair)
            .collect()
    }

    fn withheld(&self) -> String {
        self.offers().remove(0).withheld.unwrap()
    }

    /// The messages of the Node's Events with this reason.
    fn events(&self, reason: &str) -> Vec<String> {
        let mut events = lock(&self.server).events.clone();
        events.retain(|event| event["involvedObject"]["name"] == self.name && event["reason"] == reason);
        events
            .iter()
            .map(|event| event["message"].as_str().unwrap().into())
            .collect()
    }

    /// The paths of everything but reads.
    fn writes(&self) -> Vec<String> {
        let mut calls = lock(&self.server).calls.clone();
        calls.retain(|call| call.caller == self.name && call.method != "GET");
        calls.into_iter().map(|call| call.path).collect()
    }

    fn metrics(&self) -> String {
        let published = self.published.borrow().clone().unwrap();
        let metrics = lock(&published).metrics.clone().unwrap();
        String::from_utf8(metrics.into()).unwrap()
    }

    fn changes(&self) -> Vec<String> {
        self.machine.changes.borrow().clone()
    }

    fn history(&self) -> Vec<Record> {
        journal::read(&self.machine.root).unwrap()
    }

    fn outcomes(&self) -> Vec<Option<Outcome>> {
        self.history().iter().map(|record| record.outcome).collect()
    }
}
