//! The node as a repair uses it: the real one here, and a fake one in tests.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ipnet::IpNet;

use crate::actions::{Host, Service, StepError};
use crate::change::rollback::{self, Checkpoint};
use crate::change::{cleanup, files, network, systemd};
use crate::cluster::ApiError;
use crate::config::Config;
use crate::host::containerd::registry;
use crate::host::{Layout, Root};
use crate::model::{AddressLease, PodId, RemovableKind, Runtime, Snapshot, SpaceGoal};
use crate::sources::{Observer, Request};
use crate::sync::blocking;
use crate::text::error_chain;

/// What the driver needs of the node beyond the actions' own changes.
#[expect(
    async_fn_in_trait,
    reason = "the agent's loop has one thread, so no future has to be Send"
)]
pub trait RepairHost: Host + 'static {
    fn config(&self) -> Arc<Config>;
    /// Where the journal is.
    fn root(&self) -> &Root;
    /// Tells the loop that the journal or the reasons for waiting have changed.
    fn wake(&self);

    async fn arm_rollback(&self, service: Service) -> Result<(), String>;
    async fn postpone_rollback(&self);
    async fn rollback_has_fired(&self) -> bool;
    /// Returns whether the watchdog has restored files.
    async fn disarm_rollback(&self) -> bool;
    async fn clear_rollback_result(&self);
}

pub struct RealHost(pub Rc<Observer>);

#[expect(clippy::needless_pass_by_value, reason = "it is made for `map_err`")]
fn step_error(error: anyhow::Error) -> StepError {
    let why = error_chain(error.as_ref());
    if error
        .chain()
        .filter_map(|cause| cause.downcast_ref())
        .any(ApiError::may_pass)
    {
        return StepError::ApiAway(why);
    }
    StepError::Failed(why)
}

impl RealHost {
    async fn on_files(
        &self,
        change: impl FnOnce(Root) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<(), StepError> {
        let ended = blocking(self.root().clone(), change).await;
        ended.map_err(anyhow::Error::from).flatten().map_err(step_error)
    }

    /// Fails unless the last working settings of `service` are known.
    async fn create_checkpoint(&self, service: Service) -> anyhow::Result<Checkpoint> {
        let snapshot = Box::new(self.snapshot().await);
        let mut checkpoint = Checkpoint {
            service,
            unit: String::new(),
            node_name: snapshot.node_name.clone(),
            config: snapshot.config.clone(),
            created_at: snapshot.taken_at,
            settings: None,
            process: None,
            replaced_binary: None,
        };
        let unknown = || format!("the last working settings of {service} are not known");
        if service == Service::Runtime {
            let start = snapshot.runtime_start.seen().with_context(unknown)?;
            ensure!(start.changed_files.as_ref().is_some_and(Vec::is_empty), unknown());
            checkpoint.unit.clone_from(&start.unit);
            return Ok(checkpoint);
        }
        let process = snapshot.kubelet.seen().and_then(|kubelet| kubelet.process.as_ref());
        let (process, baseline) = process.zip(self.0.memory().baseline).with_context(unknown)?;
        ensure!(baseline.process.0 == process.pid, unknown());
        checkpoint
            .unit
            .clone_from(&snapshot.unit.seen().with_context(unknown)?.name);
        checkpoint.settings = Some(baseline.working_settings.with_context(unknown)?);
        checkpoint.process = Some(baseline.process);
        checkpoint.replaced_binary = process.exe.clone().filter(|_| process.exe_replaced);
        Ok(checkpoint)
    }
}

impl Host for RealHost {
    async fn snapshot(&self) -> Snapshot {
        self.0.observe(Request::default()).await
    }

    async fn query_unpullable_images(&self, images: BTreeSet<String>) -> Vec<String> {
        let snapshot = self.snapshot().await;
        let overrides = snapshot.config.host.clone();
        let read_config = move |root: &Root| {
            let layout = Layout::detect(root, &overrides);
            Ok(registry::read_config(
                root,
                &layout.in_data_dir(layout.distribution.runtime_config),
            ))
        };
        let Some(mut runtime) = snapshot.runtime.seen().map(|runtime| Runtime::clone(runtime)) else {
            return Vec::new();
        };
        runtime.registry_config = self.0.blocking("containerd's registry config", read_config).await.ok();
        registry::list_unpullable_images(self.root(), &runtime, images).await
    }

    async fn add_address(&self, device: &str, address: IpNet) -> Result<(), StepError> {
        network::set_address(self.root(), device, address, true).map_err(step_error)
    }

    async fn remove_address(&self, device: &str, address: IpNet) -> Result<(), StepError> {
        network::set_address(self.root(), device, address, false).map_err(step_error)
    }

    async fn set_sysctl(&self, key: &str, value: &str) -> Result<(), StepError> {
        let key = key.to_owned();
        let value = value.to_owned();
        self.on_files(move |root| network::set_sysctl(&root, &key, &value))
            .await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<(), StepError> {
        let from = from.to_owned();
        let to = to.to_owned();
        self.on_files(move |root| files::rename(&root, &from, &to)).await
    }

    async fn set_kubelet_binary(&self, unit: &str, binary: Option<&str>) -> Result<(), StepError> {
        let unit = unit.to_owned();
        let binary = binary.map(str::to_owned);
        self.on_files(move |root| systemd::override_kubelet(&root, &unit, binary.as_deref()))
            .await
    }

    async fn reload_systemd(&self) -> Result<(), StepError> {
        systemd::reload(self.root()).await.map_err(step_error)
    }

    async fn restart_unit(&self, unit: &str) -> Result<(), StepError> {
        systemd::restart(self.root(), unit).await.map_err(step_error)
    }

    async fn restore_settings(&self) -> Result<Option<String>, StepError> {
        rollback::roll_back(self.root(), false).await.map_err(step_error)
    }

    async fn stop_container(&self, pod: &PodId, name: &str) -> Result<(), StepError> {
        network::stop_container(self.root(), &self.snapshot().await, pod, name)
            .await
            .map_err(step_error)
    }

    async fn free_addresses(&self, dir: &str, leases: &[AddressLease]) -> Result<String, StepError> {
        network::free_leases(self.root(), &self.snapshot().await, dir, leases)
            .await
            .map_err(step_error)
    }

    async fn remove_empty_cache(&self, names: &[String]) -> Result<(), StepError> {
        let names = names.to_vec();
        self.on_files(move |root| network::remove_empty_cache(&root, &names))
            .await
    }

    async fn remove_files(&self, paths: &[(RemovableKind, String)], until: &SpaceGoal) -> Result<String, StepError> {
        let snapshot = Box::new(self.snapshot().await);
        Box::pin(cleanup::files(self.root(), &self.0.api, &snapshot, paths, until))
            .await
            .map_err(step_error)
    }

    async fn remove_images(&self, images: &[(String, String)], until: &SpaceGoal) -> Result<String, StepError> {
        cleanup::images(self.root(), &self.0.api, &self.snapshot().await, images, until)
            .await
            .map_err(step_error)
    }
}

impl RepairHost for RealHost {
    fn config(&self) -> Arc<Config> {
        self.0.config()
    }

    fn root(&self) -> &Root {
        &self.0.root
    }

    fn wake(&self) {
        self.0.wake.notify_one();
    }

    async fn arm_rollback(&self, service: Service) -> Result<(), String> {
        let armed = async { rollback::arm(self.root(), self.create_checkpoint(service).await?).await };
        Box::pin(armed).await.map_err(|error| error_chain(error.as_ref()))
    }

    async fn postpone_rollback(&self) {
        if let Err(error) = self.on_files(|root| Ok(rollback::send_heartbeat(&root)?)).await {
            tracing::warn!(%error, "cannot send a heartbeat to the rollback watchdog");
        }
    }

    async fn rollback_has_fired(&self) -> bool {
        let has_result = blocking(self.root().clone(), |root| rollback::has_result(&root));
        has_result.await.unwrap_or(false)
    }

    async fn clear_rollback_result(&self) {
        if let Err(error) = self.on_files(|root| Ok(rollback::clear_result(&root)?)).await {
            tracing::warn!(%error, "cannot remove the result of the rollback");
        }
    }

    async fn disarm_rollback(&self) -> bool {
        if let Err(error) = rollback::disarm(self.root()).await {
            tracing::warn!(
                error = error_chain(error.as_ref()),
                "cannot remove the rollback watchdog"
            );
        }
        self.rollback_has_fired().await
    }
}
