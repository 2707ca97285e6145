//! What a fleet costs the real API server: whole agents in one process, each with its own connections, on simulated hosts.

mod host;
mod meter;
mod objects;

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use host::SimulatedHost;
use kube::config::{KubeConfigOptions, Kubeconfig};
use meter::Meter;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nodetend::cluster::{Api, Credentials};
use nodetend::host::Root;
use nodetend::model::Snapshot;
use nodetend_lab::{Deployment, Lab, repository};
use serde_json::{Value, json};
use tokio::time::sleep;

const NETWORK: &str = "NodetendNetworkProblem";
/// Every agent sends at least one heartbeat in this time.
const REST: Duration = Duration::from_mins(6);
/// Longer than an agent's longest pause between attempts.
const AFTERMATH: Duration = Duration::from_secs(40);

struct Swarm {
    lab: Arc<Lab>,
    hosts: Vec<Rc<SimulatedHost>>,
    meter: Meter,
}

impl Swarm {
    /// Off the agents' thread.
    async fn lab(&self, arguments: [&'static str; 2]) {
        let lab = self.lab.clone();
        let done = tokio::task::spawn_blocking(move || lab.run(&arguments));
        done.await.expect("the lab");
    }

    async fn until_all(&self, what: &str, reached: impl Fn(&SimulatedHost) -> bool) {
        let began = Instant::now();
        while !self.hosts.iter().all(|host| reached(host)) {
            assert!(
                began.elapsed() < Duration::from_mins(10),
                "gave up waiting until {what}"
            );
            sleep(Duration::from_millis(250)).await;
        }
        println!("after {} s, {what}", began.elapsed().as_secs());
    }

    async fn measure(&self, what: &str, event: impl AsyncFnOnce()) {
        let began = Instant::now();
        event().await;
        self.meter.report(what, began);
    }

    async fn recover(&self) {
        sleep(Duration::from_secs(5)).await;
        let is_back = |host: &SimulatedHost| host.is_connected() && host.shows(NETWORK, "False");
        self.until_all("all are connected and healthy", is_back).await;
        sleep(AFTERMATH).await;
    }
}

/// In a real cluster some pod and some Node always change, and so the position of every watch advances.
async fn change_a_pod_and_a_node_each_second(admin: Api) {
    let objects = [
        ("/api/v1/namespaces/default/pods", objects::pod("restless", "restless")),
        ("/api/v1/nodes", json!({"metadata": {"name": "restless"}})),
    ];
    for (path, object) in &objects {
        admin.create::<Value>(path, object).await.expect("creating");
    }
    for count in 0..=u32::MAX {
        let change = json!({"metadata": {"annotations": {"count": count.to_string()}}});
        for (path, _) in &objects {
            let _the_server_may_be_down = admin.merge(&format!("{path}/restless"), &change).await;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn start(lab: Arc<Lab>, agents: usize, root: &Root) -> Swarm {
    let example = std::fs::read(repository().join("examples/healthy.json")).expect("the example");
    let mut example: Snapshot = serde_json::from_slice(&example).expect("a snapshot");
    example.single_look = false;
    let example = Rc::new(example);

    let file = Kubeconfig::read_from(lab.file("admin.conf")).expect("the lab's kubeconfig");
    let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.expect("a config");
    config.proxy_url = None;
    config.default_retry = false;
    let client = |config: kube::Config| kube::Client::try_from(config).expect("a client");
    let admin = Api::new(Credentials::Client(client(config.clone())));

    let names = futures::stream::iter((0..agents).map(|index| format!("node-{index}")));
    let with_token = async |name: String| (objects::create(&admin, &name, &example).await, name);
    let tokens: Vec<_> = names.map(with_token).buffered(8).collect().await;
    tokio::task::spawn_local(change_a_pod_and_a_node_each_second(admin));

    let mut swarm = Swarm {
        lab,
        hosts: Vec::new(),
        meter: Meter::new(),
    };
    let began = Instant::now();
    for (token, name) in tokens {
        config.auth_info.token = Some(token.into());
        let client = swarm.meter.around(client(config.clone()));
        swarm
            .hosts
            .push(SimulatedHost::start_agent(name, example.clone(), client, root.clone()));
        sleep(Duration::from_millis(25)).await;
    }
    swarm.recover().await;
    swarm.meter.report("the start, 40 agents a second", began);
    swarm
}

async fn exercise(swarm: Swarm) {
    swarm.measure("at rest", async || sleep(REST).await).await;

    swarm.lab(["start", "apiserver2"]).await;
    // The second server has to have seen the position that each watch gets with its next bookmark.
    swarm
        .measure("beside a second server", async || sleep(Duration::from_secs(90)).await)
        .await;
    let one_of_two = async || {
        swarm.lab(["stop", "apiserver"]).await;
        swarm.recover().await;
    };
    swarm
        .measure("their server is killed, and another runs", one_of_two)
        .await;

    let the_only_one = async || {
        swarm.lab(["stop", "apiserver2"]).await;
        swarm.lab(["start", "apiserver"]).await;
        swarm.recover().await;
    };
    swarm
        .measure("the only server is killed and started", the_only_one)
        .await;

    let same_fault = async || {
        swarm.hosts.iter().for_each(|host| host.switch_forwarding_off());
        swarm
            .until_all("all Nodes show the fault", |host| host.shows(NETWORK, "True"))
            .await;
        sleep(AFTERMATH).await;
    };
    swarm.measure("all find the same fault at once", same_fault).await;
}

pub fn run() {
    let agents = std::env::var("AGENTS").map_or(2000, |count| count.parse().expect("AGENTS is a number"));
    println!("{agents} agents, each with {} pods", objects::PODS_ON_A_NODE);
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).expect("the limit of open files");
    setrlimit(Resource::RLIMIT_NOFILE, most, most).expect("raising the limit of open files");

    let lab = Arc::new(Lab::bare(&[]));
    lab.run(&["stop", "controller"]);
    lab.run(&["stop", "scheduler"]);
    lab.apply_manifests("", Deployment::Plain);
    let empty = tempfile::tempdir().expect("a directory");
    let root = Root::new(empty.path());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let whole = async { exercise(start(lab.clone(), agents, &root).await).await };
    tokio::task::LocalSet::new().block_on(&runtime.expect("a runtime"), whole);
}
