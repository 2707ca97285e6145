//! A Service, and the endpoints behind it, tried once.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::join_all;
use socket2::Socket;
use tokio::time::timeout;

use crate::cluster::ApiError;
use crate::cluster::network::{self, DNS_NAMESPACE, Endpoint};
use crate::facts::network::origins::Origin;
use crate::host::Root;
use crate::host::probes::icmp;
use crate::host::probes::service::{self, Request};
use crate::model::{Backends, DNS_PORT, NoVerdict, ServiceAnswer, link_local};
use crate::sources::engine::Context;

const MOST_BACKENDS: usize = 4;

pub struct Service {
    pub address: SocketAddr,
    request: Request,
}

#[derive(Default)]
struct Sorted {
    answering: Vec<IpAddr>,
    /// These answer only ICMP.
    mute: Vec<IpAddr>,
    out_of_reach: Vec<IpAddr>,
}

/// The error is in an operator's words.
type Tried = Result<ServiceAnswer, String>;

impl Service {
    pub fn api(address: IpAddr) -> Self {
        Self {
            address: (address, 443).into(),
            request: Request::Connect,
        }
    }

    /// Without the cluster's domain, any answer will do.
    pub fn dns(address: IpAddr, domain: Option<&str>) -> Self {
        let name = domain.map(|domain| format!("kubernetes.default.svc.{}", domain.trim_end_matches('.')));
        Self {
            address: (address, DNS_PORT).into(),
            request: Request::LookUp(name),
        }
    }

    pub fn is_api(&self) -> bool {
        self.request == Request::Connect
    }

    /// From the node if there is no `origin`. `None` if that pod has gone, or has a firewall of its own.
    pub async fn try_from(&self, context: &Context, origin: Option<&Origin>) -> Result<Option<Tried>, NoVerdict> {
        let Some(sockets) = self.open(context, &self.request, origin).await? else {
            return Ok(None);
        };
        let tried = self.request.send(sockets, self.address, patience(context)).await;
        if tried.is_err() && origin.is_some() {
            let datagrams = self.open(context, &Request::LookUp(None), origin).await?;
            if datagrams.is_none_or(|sockets| service::is_forbidden(&sockets[0], self.address)) {
                return Ok(None);
            }
        }
        Ok(Some(tried))
    }

    async fn open(
        &self,
        context: &Context,
        request: &Request,
        origin: Option<&Origin>,
    ) -> Result<Option<Vec<Socket>>, NoVerdict> {
        let Some(origin) = origin else {
            return Ok(Some(request.sockets(self.address).map_err(anyhow::Error::from)?));
        };
        let (request, namespace, to) = (request.clone(), origin.namespace.clone(), self.address);
        let open = move |root: &Root| Ok(request.sockets_in(root, &namespace, to)?);
        context.blocking_in_turn("a pod's network namespace", open).await
    }

    pub async fn backends(&self, context: &Context) -> Backends {
        let Sorted {
            answering,
            mute,
            out_of_reach,
        } = match self.try_endpoints(context).await {
            Ok(sorted) => sorted,
            Err(why) => return why,
        };
        if !answering.is_empty() {
            self.other_address(context)
                .await
                .map_or(Backends::Answer(answering), Backends::Elsewhere)
        } else if !mute.is_empty() && !self.is_api() {
            Backends::Mute(mute)
        } else {
            Backends::OutOfReach([mute, out_of_reach].concat())
        }
    }

    /// The endpoints that ignore what others of them answer.
    pub async fn deaf_endpoints(&self, context: &Context) -> Vec<IpAddr> {
        match self.try_endpoints(context).await {
            Ok(sorted) if !sorted.answering.is_empty() => sorted.mute,
            _ => Vec::new(),
        }
    }

    /// The address of the Service of cluster DNS, if that is not the one which the kubelet names.
    async fn other_address(&self, context: &Context) -> Option<IpAddr> {
        if self.is_api() {
            return None;
        }
        let right = ask(context, network::dns_service(&context.api)).await.ok()??;
        (right != self.address.ip() && right.is_ipv4() == self.address.is_ipv4()).then_some(right)
    }

    /// The error says why there is none to try.
    async fn try_endpoints(&self, context: &Context) -> Result<Sorted, Backends> {
        if link_local(self.address.ip()) {
            return Err(Backends::Unknown("it is meant to run on this node".into()));
        }
        let endpoints = match self.request {
            Request::Connect => ask(context, async { network::api_endpoints(&context.api).await.map(Some) }).await,
            Request::LookUp(_) => ask(context, network::dns_endpoints(&context.api)).await,
        };
        let mut endpoints = match endpoints {
            Ok(Some(endpoints)) => endpoints,
            Ok(None) => {
                let why = format!("no Service in {DNS_NAMESPACE} has the label k8s-app=kube-dns");
                return Err(Backends::Unknown(why));
            }
            Err(error) if matches!(error.code(), Some(403 | 404)) => return Err(Backends::Unknown(error.to_string())),
            Err(error) => return Err(Backends::NoApi(error.to_string())),
        };
        endpoints.retain(|endpoint| endpoint.address.is_ipv4() == self.address.is_ipv4());
        endpoints.truncate(MOST_BACKENDS);
        if endpoints.is_empty() {
            return Err(Backends::NoneReady);
        }
        let results = join_all(endpoints.iter().map(|endpoint| self.try_endpoint(context, endpoint))).await;
        let mut sorted = Sorted::default();
        for (endpoint, result) in endpoints.iter().zip(results) {
            let list = match result {
                (true, _) => &mut sorted.answering,
                (false, true) => &mut sorted.mute,
                (false, false) => &mut sorted.out_of_reach,
            };
            list.push(endpoint.address.ip());
        }
        Ok(sorted)
    }

    /// Whether it answers the request, and whether it answers ICMP.
    async fn try_endpoint(&self, context: &Context, endpoint: &Endpoint) -> (bool, bool) {
        let to = endpoint.address;
        let answers = async {
            let Ok(sockets) = self.request.sockets(to) else {
                return false;
            };
            self.request.send(sockets, to, patience(context)).await.is_ok()
        };
        let (answers, echoes) = tokio::join!(answers, icmp::answers(to.ip(), icmp::SMALL));
        (answers, echoes.unwrap_or(false))
    }
}

pub fn patience(context: &Context) -> Duration {
    *context.config().timing.source_deadline / 2
}

pub async fn ask<T>(context: &Context, request: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let answer = timeout(*context.config().timing.source_deadline, request).await;
    answer.unwrap_or_else(|_| Err(ApiError::Unreachable("no answer in time".into())))
}
