//! A whole agent on a simulated host: the healthy example, with the Node that the real watch brings.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nodetend::agent::repairs::{Driver, Repairs};
use nodetend::agent::{Agent, NodeAccess};
use nodetend::clock;
use nodetend::cluster::events::Events;
use nodetend::cluster::node::OwnNode;
use nodetend::cluster::status::Reporter;
use nodetend::cluster::{Api, Credentials, watch};
use nodetend::config::Config;
use nodetend::host::Root;
use nodetend::model::{IPV4_FORWARD, Observed, Snapshot};
use nodetend::sources::Observer;
use tokio::sync::watch::Receiver;
use tokio::sync::{Mutex, Notify};

pub struct SimulatedHost {
    name: String,
    example: Rc<Snapshot>,
    api: Arc<Api>,
    own: Receiver<OwnNode>,
    /// Remembers what `changed` has seen.
    news: Mutex<Receiver<OwnNode>>,
    forwards: Cell<bool>,
    wake: Notify,
}

impl SimulatedHost {
    /// No Node allows a repair, so `root` only has to exist.
    pub fn start_agent(name: String, example: Rc<Snapshot>, client: kube::Client, root: Root) -> Rc<Self> {
        let api = Arc::new(Api::new(Credentials::Client(client)));
        let own = watch::start(&api, &name);
        let observer = Observer::new(root, api.clone(), name.clone(), Config::default(), Vec::new());
        let host = Rc::new(Self {
            name,
            example,
            api,
            news: Mutex::new(own.clone()),
            own,
            forwards: Cell::new(true),
            wake: Notify::new(),
        });
        let events = Rc::<Events>::default();
        let (stop_repairs, stopping) = tokio::sync::watch::channel(false);
        let observer = Rc::new(observer.expect("an observer"));
        let driver = Driver::on_this_node(observer, "nodetend".into(), events.clone(), stopping);
        let agent = Agent::new(Access(host.clone()), events, Repairs::new(driver, false), stop_repairs);
        let run = agent
            .expect("an agent")
            .run(Reporter::new(true), std::future::pending());
        tokio::task::spawn_local(Box::pin(run));
        host
    }

    pub fn switch_forwarding_off(&self) {
        self.forwards.set(false);
        self.wake.notify_one();
    }

    /// Whether both watches work.
    pub fn is_connected(&self) -> bool {
        let own = self.own.borrow();
        own.node.seen().is_some() && own.pods.seen().is_some()
    }

    /// Whether its Node has this condition with this status.
    pub fn shows(&self, kind: &str, status: &str) -> bool {
        let own = self.own.borrow();
        let condition = own.node.seen().and_then(|node| node.condition(kind));
        condition.is_some_and(|condition| condition.status == status)
    }

    fn read(&self) -> Snapshot {
        let own = self.own.borrow().clone();
        let mut snapshot = Snapshot::clone(&self.example);
        snapshot.node_name.clone_from(&self.name);
        snapshot.taken_at = clock::now();
        snapshot.node = own.node;
        snapshot.api_version = own.api_version;
        if own.pods.is_failed() {
            snapshot.pods = own.pods;
        }
        if let (Observed::Seen(host), false) = (&mut snapshot.host, self.forwards.get()) {
            host.sysctls.insert(IPV4_FORWARD.into(), "0".into());
        }
        snapshot
    }
}

struct Access(Rc<SimulatedHost>);

impl NodeAccess for Access {
    fn api(&self) -> Arc<Api> {
        self.0.api.clone()
    }

    async fn start(&mut self) {
        let mut own = self.0.own.clone();
        own.wait_for(OwnNode::answered).await.expect("the watches");
    }

    async fn changed(&self) {
        let mut news = self.0.news.lock().await;
        tokio::select! {
            () = self.0.wake.notified() => {}
            _ = news.changed() => {}
        }
    }

    async fn read_changes(&self) -> Snapshot {
        self.0.read()
    }

    async fn read_everything(&self) -> Snapshot {
        self.0.read()
    }

    async fn reload_config(&mut self) -> Option<String> {
        None
    }

    async fn save_memory(&mut self) {}

    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }
}
