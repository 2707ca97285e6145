//! Tries the `kubernetes` Service and cluster DNS, from inside a running pod.

mod deaf_endpoints;
mod service;
mod trial;

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
pub use service::Service;
use trial::Trial;

use super::engine::{Context, Patrol, Readings, Round, Seldom, Source, within};
use super::membership::KubeletMembership;
use super::pod_namespaces::PodNamespaces;
use crate::cluster::network;
use crate::config::Config;
use crate::facts::network::cni;
use crate::facts::network::costly_checks;
use crate::facts::network::origins::{self, Origin, Policies};
use crate::model::{NoVerdict, Observed, ServiceProbe, Services, Snapshot, skipped, unknown};

/// A round with a fault waits for the network and for the API server several times over.
const DEADLINES_IN_A_ROUND: u32 = 12;

#[derive(Default)]
pub struct ServiceProbes(Patrol<Trying>);

#[derive(Clone, PartialEq)]
pub struct Orders {
    api: bool,
    /// Its address, and the cluster's domain.
    dns: Result<(IpAddr, Option<String>), NoVerdict>,
    origins: Vec<Origin>,
    policies: Policies,
    /// The host and port at which the kubelet reaches the API server.
    kubelets_server: Option<String>,
}

impl Source for ServiceProbes {
    const NAME: &'static str = "the probes of Services";
    const AFTER: &'static [&'static str] = &[PodNamespaces::NAME, KubeletMembership::NAME];
    type Inputs = Result<Orders, NoVerdict>;
    type Reading = Services;

    fn inputs(known: &Readings) -> Self::Inputs {
        orders(&known.snapshot)
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline * DEADLINES_IN_A_ROUND
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Services, NoVerdict> {
        match orders(&known.snapshot) {
            Ok(orders) => self.0.ask(context, orders).await,
            Err(why) => {
                *self = Self::default();
                context.api.end_detour();
                Err(why)
            }
        }
    }

    fn store(reading: Result<Services, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().services = reading.into();
    }
}

fn orders(snapshot: &Snapshot) -> Result<Orders, NoVerdict> {
    let config = &snapshot.config;
    if config.disables(costly_checks::SERVICES) && config.disables(costly_checks::DNS) {
        return skipped("disabled in the config");
    }
    cni::skip_before_join(snapshot)?;
    // That reading fails where nodetend is not on the node's network.
    snapshot.network.need()?;
    if cni::any_active(snapshot).is_none() {
        return skipped("this node has no pod network");
    }
    let membership = snapshot.membership.as_ref().and_then(Observed::seen);
    Ok(Orders {
        api: !config.disables(costly_checks::SERVICES),
        dns: cluster_dns(snapshot),
        origins: origins::of(snapshot),
        policies: Policies::of(snapshot),
        kubelets_server: membership.and_then(|membership| membership.server.clone()),
    })
}

fn cluster_dns(snapshot: &Snapshot) -> Result<(IpAddr, Option<String>), NoVerdict> {
    if snapshot.config.disables(costly_checks::DNS) {
        return skipped("disabled in the config");
    }
    // What an earlier release has remembered of the running kubelet lacks these settings.
    let on_disk = snapshot
        .kubelet
        .seen()
        .and_then(|kubelet| kubelet.next.seen()?.settings.as_ref());
    for settings in snapshot.settings().into_iter().chain(on_disk) {
        if let Some(&address) = settings.cluster_dns.first() {
            return Ok((address, settings.cluster_domain.clone()));
        }
    }
    skipped("the kubelet names no clusterDNS")
}

#[derive(Default)]
pub struct Trying {
    api_address: Seldom<Result<IpAddr, NoVerdict>>,
    ranges: Seldom<Result<Vec<IpNet>, NoVerdict>>,
    api: Trial,
    dns: Trial,
}

impl Round for Trying {
    type Orders = Orders;
    type Answer = Services;

    async fn go(&mut self, context: &Context, orders: &Orders) -> Result<Services, NoVerdict> {
        let try_api = async {
            if !orders.api {
                context.api.end_detour();
                return skipped("disabled in the config");
            }
            let address = once(context, &mut self.api_address, api_address(context)).await?;
            self.api.run(context, orders, &Service::api(address)).await
        };
        let try_dns = async {
            let (address, domain) = orders.dns.clone()?;
            let service = Service::dns(address, domain.as_deref());
            self.dns.run(context, orders, &service).await
        };
        let (api, dns): (Result<ServiceProbe, _>, _) = tokio::join!(Box::pin(try_api), Box::pin(try_dns));
        let ranges = once(context, &mut self.ranges, service_ranges(context)).await;
        Ok(Services {
            api: api.into(),
            dns: dns.into(),
            ranges: ranges.unwrap_or_default(),
        })
    }
}

/// For what does not change in the life of a cluster. Only a question that has failed is put again.
async fn once<T: Clone>(
    context: &Context,
    kept: &mut Seldom<Result<T, NoVerdict>>,
    fetch: impl Future<Output = Result<T, NoVerdict>>,
) -> Result<T, NoVerdict> {
    let timing = &context.config().timing;
    let keep_for = match kept.last() {
        Some(Err(NoVerdict::Unknown(_))) => *timing.retry,
        _ => Duration::MAX,
    };
    let ask = async |_| within(*timing.source_deadline, "the API server", fetch).await;
    kept.get(keep_for, ask).await.clone()
}

async fn api_address(context: &Context) -> Result<IpAddr, NoVerdict> {
    match network::api_service(&context.api).await {
        Err(error) if error.code() == Some(403) => skipped("these credentials cannot read the kubernetes Service"),
        address => address?.map_or_else(|| unknown("the kubernetes Service has no address"), Ok),
    }
}

async fn service_ranges(context: &Context) -> Result<Vec<IpNet>, NoVerdict> {
    match network::service_ranges(&context.api).await {
        Err(error) if !error.may_pass() => Ok(Vec::new()),
        ranges => Ok(ranges?),
    }
}
