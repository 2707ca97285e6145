//! Finds the replica of DNS that loses its share of the queries, while the others keep the Service alive.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::service::{Service, patience};
use crate::host::probes::service::first_try;
use crate::sources::engine::Context;

#[derive(Default)]
pub struct DeafEndpoints {
    /// Seen once. A pod that is being replaced stays ready for a moment.
    suspects: Vec<IpAddr>,
    confirmed: Vec<IpAddr>,
    looked_at: Option<Instant>,
}

impl DeafEndpoints {
    /// The endpoints are tried only after a query has been lost, and then once in a `timing.poll`.
    pub async fn after_an_answer(&mut self, context: &Context, service: &Service, took: Duration) -> Vec<IpAddr> {
        let has_reason = took > first_try(patience(context)) || !self.confirmed.is_empty();
        let is_due = self
            .looked_at
            .is_none_or(|at| at.elapsed() >= *context.config().timing.poll);
        if context.is_watching() && (self.suspects != self.confirmed || (has_reason && is_due)) {
            let found = service.deaf_endpoints(context).await;
            self.confirmed = found
                .iter()
                .copied()
                .filter(|one| self.suspects.contains(one))
                .collect();
            self.suspects = found;
            self.looked_at = Some(Instant::now());
        }
        self.confirmed.clone()
    }
}
