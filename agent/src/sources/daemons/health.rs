//! Asks the kubelet's health endpoint again and again.

use std::net::SocketAddr;

use jiff::Timestamp;

use crate::clock;
use crate::host::{Root, kubelet_health};
use crate::model::{HealthFailure, NoVerdict};
use crate::sources::engine::{Context, Round};

#[derive(Default)]
pub struct Health {
    pid: u32,
    is_in_reach: bool,
    failing_since: Option<Timestamp>,
}

impl Round for Health {
    /// The kubelet's PID and its endpoint, if it runs and has one.
    type Orders = Option<(u32, SocketAddr)>;
    type Answer = Option<HealthFailure>;

    async fn go(&mut self, context: &Context, orders: &Self::Orders) -> Result<Self::Answer, NoVerdict> {
        let Some((pid, address)) = *orders else {
            return Ok(None);
        };
        if pid != self.pid {
            let look = move |root: &Root| Ok(kubelet_health::shares_our_network(root, pid));
            *self = Self {
                pid,
                is_in_reach: context.blocking("the kubelet's network", look).await?,
                failing_since: None,
            };
        }
        if !self.is_in_reach {
            return Ok(None);
        }
        let Some(answer) = kubelet_health::failure(address, *context.config().timing.source_deadline).await else {
            self.failing_since = None;
            return Ok(None);
        };
        let since = *self.failing_since.get_or_insert_with(clock::now);
        Ok(Some(HealthFailure {
            pid,
            url: format!("http://{address}/healthz"),
            answer,
            since: context.is_watching().then_some(since),
        }))
    }
}
