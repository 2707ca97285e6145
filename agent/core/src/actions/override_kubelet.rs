//! Points the kubelet's unit at another binary, with a drop-in of ours.

use serde::{Deserialize, Serialize};

use super::{Change, Goal, Host, Machine, Nature, Performed, ReloadSystemd, RestartUnit, StepResult, Undo, Verify};
use crate::facts;
use crate::model::{NoVerdict, Snapshot, own_drop_in, unknown};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OverrideKubelet {
    pub unit: String,
    /// The binary that our drop-in starts afterwards. `None` removes the drop-in.
    pub to: Option<String>,
    /// The binary that it started before, if there was one.
    pub from: Option<String>,
    /// The binary that runs before the change.
    pub running: String,
}

impl Change for OverrideKubelet {
    fn words(&self) -> String {
        let path = own_drop_in(&self.unit);
        match &self.to {
            Some(binary) => format!("write {path} to start {binary} with the same arguments"),
            None => format!("remove {path}"),
        }
    }

    fn nature(&self) -> Nature<'_> {
        Nature::RepointsKubelet
    }

    /// The way back has to be open: the kubelet that an undo would start runs now, and would start again.
    fn guard(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        super::goal::kubelet_runs(snapshot, &self.running)?;
        facts::restart::prove(snapshot, &self.running).or_else(|obstacle| unknown(obstacle.to_string()))
    }

    async fn perform(&self, machine: &impl Machine) -> StepResult {
        machine
            .host()
            .set_kubelet_binary(&self.unit, self.to.as_deref())
            .await?;
        Ok(Performed::Done)
    }

    fn holds(&self, snapshot: &Snapshot) -> Result<(), NoVerdict> {
        let ours = snapshot.unit.need()?.files.contains(&own_drop_in(&self.unit));
        if ours == self.to.is_some() {
            return Ok(());
        }
        unknown(format!(
            "systemd has not taken up the change to {}",
            own_drop_in(&self.unit)
        ))
    }

    /// The restart that follows this action in a plan is undone here too, after the drop-in is as it was.
    fn undo(&self) -> Undo {
        let restore = Self {
            unit: self.unit.clone(),
            to: self.from.clone(),
            from: self.to.clone(),
            running: self.running.clone(),
        };
        let restart = RestartUnit {
            unit: self.unit.clone(),
            unless_running: Some(self.running.clone()),
        };
        let running = Goal::KubeletRuns {
            binary: self.running.clone(),
            version: None,
        };
        Undo::By(vec![
            restore.into(),
            ReloadSystemd.into(),
            restart.into(),
            Verify(running).into(),
        ])
    }
}
