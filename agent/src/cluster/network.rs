//! What the probes need to know of the cluster. No request's answer grows with the number of nodes.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::de::IgnoredAny;

use super::api::service_of_this_pod;
use super::list::{Consistency, fetch_list};
use super::objects::{List, NodeObject, PodObject, objects};
use super::{Api, ApiError};
use crate::model::Node;

/// The API server then answers from its cache.
const CACHED: &str = "resourceVersion=0";
/// Where cluster DNS runs in kubeadm's clusters, and in most others.
pub const DNS_NAMESPACE: &str = "kube-system";

objects! {
    Service { spec: ServiceSpec }
    ServiceSpec {
        #[serde(rename = "clusterIP")]
        cluster_ip: String,
    }
    ServiceCidr { spec: ServiceCidrSpec }
    ServiceCidrSpec { cidrs: Vec<IpNet> }
    EndpointSlice { endpoints: Option<Vec<SliceEndpoint>>, ports: Option<Vec<SlicePort>> }
    SliceEndpoint { addresses: Vec<String>, node_name: Option<String>, conditions: SliceConditions }
    SliceConditions { ready: Option<bool> }
    SlicePort { port: Option<u16>, protocol: String }
    Endpoints { subsets: Vec<Subset> }
    Subset { addresses: Vec<SubsetAddress>, ports: Vec<SlicePort> }
    SubsetAddress { ip: String, node_name: Option<String> }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub node: Option<String>,
}

impl Endpoint {
    fn new(address: &str, ports: &[SlicePort], protocol: &str, node: Option<String>) -> Option<Self> {
        let port = ports.iter().find(|port| port.protocol == protocol)?.port?;
        let address = SocketAddr::new(address.parse().ok()?, port);
        Some(Self { address, node })
    }
}

/// The address of the `kubernetes` Service. A pod is told it, so it needs no API server for that.
pub async fn api_service(api: &Api) -> Result<Option<IpAddr>, ApiError> {
    if let Some(address) = service_of_this_pod() {
        return Ok(Some(address));
    }
    let service: Service = api.get("/api/v1/namespaces/default/services/kubernetes").await?;
    Ok(service.spec.cluster_ip.parse().ok())
}

pub async fn dns_service(api: &Api) -> Result<Option<IpAddr>, ApiError> {
    let service: Service = api
        .get(&format!("/api/v1/namespaces/{DNS_NAMESPACE}/services/kube-dns"))
        .await?;
    Ok(service.spec.cluster_ip.parse().ok())
}

pub async fn service_ranges(api: &Api) -> Result<Vec<IpNet>, ApiError> {
    let ranges: ServiceCidr = api.get("/apis/networking.k8s.io/v1/servicecidrs/kubernetes").await?;
    Ok(ranges.spec.cidrs)
}

/// The ready ones.
pub async fn api_endpoints(api: &Api) -> Result<Vec<Endpoint>, ApiError> {
    let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
    match api.get(path).await {
        Err(error) if error.code() == Some(403) => as_a_kubelet_may(api, "default", "kubernetes", "TCP").await,
        slice => Ok(ready(&slice?, "TCP")),
    }
}

/// The ready ones. `None` if no Service has the usual label.
pub async fn dns_endpoints(api: &Api) -> Result<Option<Vec<Endpoint>>, ApiError> {
    let selector = "labelSelector=k8s-app%3Dkube-dns";
    let path = format!("/apis/discovery.k8s.io/v1/namespaces/{DNS_NAMESPACE}/endpointslices?{selector}");
    let convert = |slice: EndpointSlice| Some(ready(&slice, "UDP"));
    let slices = match fetch_list(api, &path, Consistency::Cached, convert).await {
        Err(error) if error.code() == Some(403) => {
            return match as_a_kubelet_may(api, DNS_NAMESPACE, "kube-dns", "UDP").await {
                Err(error) if error.code() == Some(404) => Ok(None),
                endpoints => endpoints.map(Some),
            };
        }
        slices => slices?,
    };
    Ok((!slices.items.is_empty()).then(|| slices.items.concat()))
}

/// A kubelet's credentials can read only the older Endpoints, and those only by name.
async fn as_a_kubelet_may(api: &Api, namespace: &str, name: &str, protocol: &str) -> Result<Vec<Endpoint>, ApiError> {
    let listed: Endpoints = api
        .get(&format!("/api/v1/namespaces/{namespace}/endpoints/{name}"))
        .await?;
    let mut all = Vec::new();
    for subset in &listed.subsets {
        let endpoint = |one: &SubsetAddress| Endpoint::new(&one.ip, &subset.ports, protocol, one.node_name.clone());
        all.extend(subset.addresses.iter().filter_map(endpoint));
    }
    Ok(all)
}

fn ready(slice: &EndpointSlice, protocol: &str) -> Vec<Endpoint> {
    let ports = slice.ports.as_deref().unwrap_or_default();
    let endpoint = |one: &SliceEndpoint| Endpoint::new(one.addresses.first()?, ports, protocol, one.node_name.clone());
    let listed = slice.endpoints.iter().flatten();
    listed
        .filter(|listed| listed.conditions.ready != Some(false))
        .filter_map(endpoint)
        .collect()
}

pub async fn has_network_policy(api: &Api, namespace: &str) -> Result<bool, ApiError> {
    let path = format!("/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies?limit=1");
    let policies: List<IgnoredAny> = api.get(&path).await?;
    Ok(!policies.items.is_empty())
}

/// The name of the Node with this address. A pod on its host network has the same, so no Node has to be listed.
pub async fn node_at(api: &Api, address: IpAddr, namespace: &str) -> Result<Option<String>, ApiError> {
    let path = format!("/api/v1/namespaces/{namespace}/pods?fieldSelector=status.podIP%3D{address}");
    let convert = |pod: PodObject| pod.spec.host_network.then_some(pod.spec.node_name);
    let node_names = fetch_list(api, &path, Consistency::Cached, convert).await?.items;
    Ok(node_names.into_iter().next())
}

/// `None` if it was deleted.
pub async fn other_node(api: &Api, name: &str) -> Result<Option<Node>, ApiError> {
    match api.get::<NodeObject>(&format!("/api/v1/nodes/{name}?{CACHED}")).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        object => Ok(Some(object?.into())),
    }
}
