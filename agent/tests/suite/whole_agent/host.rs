//! A node that is a snapshot, which the agent's changes alter. Its Node and pods come from the real watches.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use nodetend::actions::{Host, Service, StepError};
use nodetend::agent::NodeAccess;
use nodetend::agent::repairs::RepairHost;
use nodetend::clock;
use nodetend::cluster::node::OwnNode;
use nodetend::cluster::{Api, watch};
use nodetend::config::Config;
use nodetend::host::Root;
use nodetend::model::{AddressLease, JournalFault, Observed, PodId, RemovableKind, Snapshot, SpaceGoal};
use nodetend::store::journal;
use tokio::sync::Notify;
use tokio::sync::watch::Receiver;

use crate::fixture::Case;

/// What outlasts an agent.
pub struct Machine {
    pub case: RefCell<Case>,
    pub root: Root,
    /// Each change that an agent has made.
    pub changes: RefCell<Vec<String>>,
    pub after_change: RefCell<Box<dyn Fn()>>,
    pub wake: Notify,
}

/// One process's access to a machine.
#[derive(Clone)]
pub struct FakeHost {
    machine: Rc<Machine>,
    config: Arc<Config>,
    api: Arc<Api>,
    own: Receiver<OwnNode>,
    /// Remembers what `changed` has seen.
    news: Rc<tokio::sync::Mutex<Receiver<OwnNode>>>,
}

impl FakeHost {
    pub async fn open(machine: Rc<Machine>, api: Arc<Api>) -> Self {
        let mut own = watch::start(&api, &machine.case.borrow().0.node_name);
        own.wait_for(OwnNode::answered).await.unwrap();
        let news = Rc::new(tokio::sync::Mutex::new(own.clone()));
        let config = machine.case.borrow().0.config.clone();
        Self {
            machine,
            config,
            api,
            own,
            news,
        }
    }

    fn read(&self) -> Snapshot {
        let mut snapshot = self.machine.case.borrow().0.clone();
        let own = self.own.borrow().clone();
        // The kubelet stops the sandbox of a pod that is gone.
        if let (Some(pods), Some(runtime)) = (own.pods.seen(), snapshot.runtime.seen_mut().map(Arc::make_mut)) {
            runtime
                .sandboxes
                .retain(|sandbox| !sandbox.ready || pods.iter().any(|pod| pod.id.uid == sandbox.pod.uid));
        }
        snapshot.taken_at = clock::now();
        snapshot.config = self.config();
        snapshot.node = own.node;
        snapshot.pods = own.pods;
        snapshot.api_version = own.api_version;
        match journal::read(&self.machine.root) {
            Ok(records) => snapshot.history = Observed::Seen(records),
            Err(error) => {
                snapshot.history = Observed::Failed(error.to_string());
                snapshot.journal_fault = error.downcast::<JournalFault>().ok();
            }
        }
        snapshot
    }

    fn change(&self, words: String, change: impl FnOnce(&mut Case)) {
        change(&mut self.machine.case.borrow_mut());
        self.machine.changes.borrow_mut().push(words);
        self.machine.after_change.borrow()();
        self.wake();
    }

    /// It counts as a change, so that a test sees an attempt that it did not expect.
    fn refuse<T>(&self, what: &str) -> Result<T, StepError> {
        self.change(what.into(), |_| {});
        Err(StepError::Failed(format!("the fake host cannot {what}")))
    }
}

impl NodeAccess for FakeHost {
    fn api(&self) -> Arc<Api> {
        self.api.clone()
    }

    async fn start(&mut self) {}

    async fn changed(&self) {
        let mut news = self.news.lock().await;
        tokio::select! {
            biased;
            () = self.machine.wake.notified() => {}
            _ = news.changed() => {}
        }
    }

    async fn read_changes(&self) -> Snapshot {
        self.read()
    }

    async fn read_everything(&self) -> Snapshot {
        self.read()
    }

    async fn reload_config(&mut self) -> Option<String> {
        None
    }

    async fn save_memory(&mut self) {}

    fn cpu_time(&self) -> Duration {
        Duration::ZERO
    }
}

impl Host for FakeHost {
    async fn snapshot(&self) -> Snapshot {
        self.read()
    }

    /// The registry `down.example` serves nothing.
    async fn query_unpullable_images(&self, images: BTreeSet<String>) -> Vec<String> {
        images
            .into_iter()
            .filter(|image| image.starts_with("down.example/"))
            .collect()
    }

    async fn add_address(&self, device: &str, address: IpNet) -> Result<(), StepError> {
        self.change(format!("add {address} to {device}"), |case| {
            let addresses = &mut case.link(device).addresses;
            if !addresses.contains(&address) {
                addresses.insert(0, address);
            }
        });
        Ok(())
    }

    async fn remove_address(&self, device: &str, address: IpNet) -> Result<(), StepError> {
        self.change(format!("remove {address} from {device}"), |case| {
            case.link(device).addresses.retain(|known| *known != address);
        });
        Ok(())
    }

    async fn set_sysctl(&self, key: &str, value: &str) -> Result<(), StepError> {
        self.change(format!("set {key} to {value}"), |case| {
            case.host().sysctls.insert(key.into(), value.into());
        });
        Ok(())
    }

    async fn rename(&self, _: &str, _: &str) -> Result<(), StepError> {
        self.refuse("rename a file")
    }

    async fn set_kubelet_binary(&self, _: &str, _: Option<&str>) -> Result<(), StepError> {
        self.refuse("write a drop-in")
    }

    async fn reload_systemd(&self) -> Result<(), StepError> {
        self.refuse("reload systemd")
    }

    async fn restart_unit(&self, _: &str) -> Result<(), StepError> {
        self.refuse("restart a unit")
    }

    async fn restore_settings(&self) -> Result<Option<String>, StepError> {
        Ok(None)
    }

    async fn stop_container(&self, _: &PodId, _: &str) -> Result<(), StepError> {
        self.refuse("stop a container")
    }

    async fn free_addresses(&self, _: &str, _: &[AddressLease]) -> Result<String, StepError> {
        self.refuse("free addresses")
    }

    async fn remove_empty_cache(&self, _: &[String]) -> Result<(), StepError> {
        self.refuse("remove cache files")
    }

    async fn remove_files(&self, _: &[(RemovableKind, String)], _: &SpaceGoal) -> Result<String, StepError> {
        self.refuse("remove files")
    }

    async fn remove_images(&self, _: &[(String, String)], _: &SpaceGoal) -> Result<String, StepError> {
        self.refuse("remove images")
    }
}

impl RepairHost for FakeHost {
    fn config(&self) -> Arc<Config> {
        self.config.clone()
    }

    fn root(&self) -> &Root {
        &self.machine.root
    }

    fn wake(&self) {
        self.machine.wake.notify_one();
    }

    async fn arm_rollback(&self, _: Service) -> Result<(), String> {
        Err("the fake host has no systemd".into())
    }

    async fn postpone_rollback(&self) {}

    async fn rollback_has_fired(&self) -> bool {
        false
    }

    async fn clear_rollback_result(&self) {}

    async fn disarm_rollback(&self) -> bool {
        false
    }
}
