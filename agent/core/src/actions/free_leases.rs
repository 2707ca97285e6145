//! Frees pod addresses whose sandboxes are gone.

use serde::{Deserialize, Serialize};

use super::{Change, Host, Machine, Nature, Performed, StepResult, Undo};
use crate::model::{AddressLease, NoVerdict, Snapshot};
use crate::text::{count, list};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FreeLeases {
    pub dir: String,
    pub leases: Vec<AddressLease>,
}

impl Change for FreeLeases {
    fn words(&self) -> String {
        let addresses = list(self.leases.iter().map(|lease| lease.address));
        format!(
            "free {} in {}: {addresses}",
            count(self.leases.len(), "lease"),
            self.dir
        )
    }

    fn nature(&self) -> Nature<'_> {
        Nature::Deletes
    }

    /// Only the runtime can say that a sandbox is gone.
    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        snapshot.runtime.need().map(drop)
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine
            .host()
            .free_addresses(&self.dir, &self.leases)
            .await
            .map(Performed::Noted)
    }

    /// A lease that came back into use stays, so the plan says what it expects.
    fn holds(&self, _: &Snapshot) -> Result<(), NoVerdict> {
        Ok(())
    }

    fn undo(&self) -> Undo {
        Undo::Impossible
    }
}
