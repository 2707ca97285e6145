//! The agent's loop, with a paused clock, on a node that is one of the examples.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nodetend::agent::repairs::{Driver, Repairs};
use nodetend::agent::{Agent, NodeAccess};
use nodetend::cluster::events::Events;
use nodetend::cluster::status::Reporter;
use nodetend::cluster::{Api, Credentials};
use nodetend::config::Config;
use nodetend::host::Root;
use nodetend::model::Snapshot;
use nodetend::sources::Observer;
use tokio::sync::watch;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};

use crate::scheduling::example;

/// Each reading, with the second at which it was made.
type Log = Rc<RefCell<Vec<(u64, &'static str)>>>;

struct ExampleNode {
    snapshot: Snapshot,
    api: Arc<Api>,
    began: Instant,
    log: Log,
}

impl ExampleNode {
    fn read(&self, extent: &'static str) -> Snapshot {
        self.log.borrow_mut().push((self.began.elapsed().as_secs(), extent));
        self.snapshot.clone()
    }
}

impl NodeAccess for ExampleNode {
    fn api(&self) -> Arc<Api> {
        self.api.clone()
    }

    async fn start(&mut self) {}

    async fn changed(&self) {
        std::future::pending::<()>().await;
    }

    async fn read_changes(&self) -> Snapshot {
        self.read("changes")
    }

    async fn read_everything(&self) -> Snapshot {
        self.read("everything")
    }

    async fn reload_config(&mut self) -> Option<String> {
        None
    }

    async fn save_memory(&mut self) {}

    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }
}

async fn readings(name: &str, stop_after: Duration) -> Vec<(u64, &'static str)> {
    let dir = tempfile::tempdir().unwrap();
    let root = Root::new(dir.path());
    // With no kubelet to lend credentials, no request leaves the process.
    let api = Arc::new(Api::new(Credentials::Kubelet(Box::new(root.clone()))));
    let observer = Observer::new(root, api.clone(), "n1".into(), Config::default(), Vec::new()).unwrap();
    let events = Rc::<Events>::default();
    let (stop_repairs, stopping) = watch::channel(false);
    let driver = Driver::on_this_node(Rc::new(observer), "nodetend".into(), events.clone(), stopping);
    let log = Log::default();
    let mut snapshot = example(name);
    snapshot.config = Arc::default();
    let node = ExampleNode {
        snapshot,
        api,
        began: Instant::now(),
        log: log.clone(),
    };
    let agent = Agent::new(node, events, Repairs::new(driver, true), stop_repairs).unwrap();
    LocalSet::new()
        .run_until(Box::pin(agent.run(Reporter::new(true), sleep(stop_after))))
        .await;
    log.take()
}

#[tokio::test(start_paused = true)]
async fn a_healthy_node_is_asked_only_for_changes() {
    let readings = readings("healthy", Duration::from_secs(130)).await;
    assert_eq!(readings, [(0, "changes"), (60, "changes"), (120, "changes")]);
}

#[tokio::test(start_paused = true)]
async fn a_problem_is_confirmed_and_then_read_in_full_at_every_retry() {
    let readings = readings("rejoined-node", Duration::from_secs(35)).await;
    let expected = [
        (0, "changes"),
        (0, "everything"),
        (15, "everything"),
        (30, "everything"),
    ];
    assert_eq!(readings, expected);
}
