//! The devices, addresses and routes inside the running pods.

use std::sync::Arc;
use std::time::Duration;

use super::engine::{Context, Readings, Source};
use super::network::Netlink;
use crate::config::Config;
use crate::host::pod_namespaces::{self, Wanted};
use crate::host::{Root, netlink, netlink_events};
use crate::model::{NoVerdict, PodNamespace};

/// Netlink announces a change inside a pod that has a veth. A reading enters every pod.
const POLLS_IN_A_PERIOD: u32 = 10;

pub struct PodNamespaces;

#[derive(PartialEq)]
pub struct Inputs {
    pods: Result<Vec<Wanted>, NoVerdict>,
    /// A veth goes or loses its carrier with its other end.
    working_veths: Vec<u32>,
}

impl Source for PodNamespaces {
    const NAME: &'static str = "the pods' network namespaces";
    const AFTER: &'static [&'static str] = &[Netlink::NAME];
    type Inputs = Inputs;
    type Reading = Vec<PodNamespace>;

    fn inputs(known: &Readings) -> Inputs {
        let links = known
            .snapshot
            .network
            .seen()
            .into_iter()
            .flat_map(|network| &network.links);
        let working = links.filter(|link| link.kind == "veth" && link.up && !link.no_carrier);
        Inputs {
            pods: pod_namespaces::wanted(&known.snapshot),
            working_veths: working.map(|link| link.index).collect(),
        }
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * POLLS_IN_A_PERIOD
    }

    fn watch(&mut self, context: &Context) {
        context.keep_watching(async |context| {
            netlink_events::watch_with_pods(netlink_events::DEVICES, || context.trigger.notify_one()).await
        });
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Self::Reading, NoVerdict> {
        let wanted = pod_namespaces::wanted(&known.snapshot)?;
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let read = move |root: &Root| {
            netlink::ensure_host_network(root)?;
            Ok(pod_namespaces::read(root, &wanted)?)
        };
        context.blocking(Self::NAME, read).await
    }

    fn store(reading: Result<Self::Reading, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().pod_namespaces = reading.map(Arc::new).into();
    }
}
