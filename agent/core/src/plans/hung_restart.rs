//! Restarts a kubelet or a runtime that runs and does not answer.

use crate::actions::{self, Goal};
use crate::facts::hang::{Objection, Patient};
use crate::facts::{change_risk, restart};
use crate::model::{Grade, Plan, Snapshot};

pub fn plan(snapshot: &Snapshot, check: &str, patient: Patient) -> Option<Plan> {
    let hang = patient.hang(snapshot)?;
    let next = snapshot.kubelet.seen().and_then(|kubelet| kubelet.next.seen());
    // A starting containerd ends each container whose shim does not answer, and every `exec` ends with the old one.
    let is_safe = patient == Patient::Kubelet && !hang.has_stop_commands && next.is_some_and(change_risk::all_harmless);
    let restart = actions::RestartHung {
        patient,
        unit: hang.unit.clone(),
        pid: hang.pid,
    };
    let mut passing = vec![check.to_owned(), "kubelet.ready".to_owned()];
    passing.retain(|check| !snapshot.config.disables(check));
    let steps = vec![restart.into(), actions::Verify(Goal::Pass(passing)).into()];
    let grade = if is_safe { Grade::Safe } else { Grade::Disruptive };
    let objection = patient.prove(snapshot).err().map(|objection| objection.to_string());
    let rollback_blocker = restart::find_rollback_blocker(snapshot).filter(|_| patient == Patient::Kubelet);
    Some(actions::plan(&snapshot.node_name, &[check], grade, steps).blocked_by(objection.or(rollback_blocker)))
}

/// `advice` for a restart by hand, unless that is seen to do harm.
pub fn by_hand(snapshot: &Snapshot, patient: Patient, advice: String) -> String {
    match patient.prove(snapshot) {
        Err(Objection::Harm(why)) => format!("# do not restart it yet: {why}"),
        Ok(()) | Err(Objection::Doubt(_)) => advice,
    }
}
