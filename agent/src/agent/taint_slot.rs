//! This node's place among the few that may be tainted at once: one of the Leases `taint-N`.

use std::sync::Arc;

use crate::clock;
use crate::cluster::{Api, ApiError, leases, taints};
use crate::model::{FleetLease, LeaseState, keys, taint_lease};
use crate::policy::taint::is_taken;

/// Up to this many slots are all tried. Of more, two are picked at random for each attempt.
const FEW_SLOTS: usize = 8;

pub struct TaintSlot {
    api: Arc<Api>,
    namespace: String,
    /// The name of the Lease that this node is known to hold.
    held: Option<String>,
}

impl TaintSlot {
    pub fn new(api: Arc<Api>, namespace: String) -> Self {
        Self {
            api,
            namespace,
            held: None,
        }
    }

    /// Returns whether one of the first `slots` was free.
    pub async fn take(&mut self, node: &str, slots: usize) -> Result<bool, ApiError> {
        let first = fastrand::usize(..slots.max(1));
        let tries = if slots <= FEW_SLOTS { slots } else { 2 };
        for offset in 0..tries {
            let name = taint_lease((first + offset) % slots);
            if self.try_to_take(&name, node).await? {
                self.held = Some(name);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a node that is tainted. Returns whether it holds one of the first `slots`, or could move to one.
    pub async fn keep(&mut self, node: &str, slots: usize) -> Result<bool, ApiError> {
        let is_allowed = |name: &String| (0..slots).any(|index| taint_lease(index) == *name);
        // An earlier process has set the taint.
        if self.held.is_none() {
            let all = leases::taint_slots(&self.api, &self.namespace).await?;
            let own = all.into_iter().filter(|slot| slot.holder == node);
            self.held = own.map(|slot| slot.name).find(is_allowed);
        }
        if self.held.as_ref().is_some_and(is_allowed) {
            return Ok(true);
        }
        self.free(node).await;
        self.take(node, slots).await
    }

    /// This only lets the next node in sooner.
    pub async fn free(&mut self, node: &str) {
        if let Some(name) = self.held.take()
            && let Ok(Some(known)) = leases::find(&self.api, &self.namespace, &name).await
            && known.holder == node
        {
            let _left_to_lapse = self.write(&name, "", known).await;
        }
    }

    async fn try_to_take(&self, name: &str, node: &str) -> Result<bool, ApiError> {
        let known = leases::find(&self.api, &self.namespace, name)
            .await?
            .unwrap_or_default();
        if !known.holder.is_empty() && known.holder != node {
            let holder = taints::find_node(&self.api, &known.holder).await?;
            if is_taken(&known, holder.as_ref(), clock::now()) {
                return Ok(false);
            }
        }
        match self.write(name, node, known).await {
            Err(error) if error.code() == Some(409) => Ok(false),
            written => written.map(|()| true),
        }
    }

    async fn write(&self, name: &str, holder: &str, known: FleetLease) -> Result<(), ApiError> {
        let slot = FleetLease {
            name: name.into(),
            holder: holder.into(),
            renewed_at: clock::now(),
            note: format!("taken while its holder has the taint {}", keys::TAINT),
            // No repair runs under it, and an older `fleet` must not think so.
            state: LeaseState::Free,
            ..known
        };
        leases::write(&self.api, &self.namespace, &slot).await
    }
}
