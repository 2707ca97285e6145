//! The checks of nodetend's own state.

use nodetend::model::{JournalFault, Observed, Record, Status, keys};

use crate::fixture::Case;

#[test]
fn a_damaged_journal_is_a_finding_and_an_unreadable_one_is_unknown() {
    let mut case = Case::healthy();
    assert_eq!(case.status("repair.journal"), Status::Pass);
    case.0.history = Observed::Failed("no answer".into());
    assert_eq!(case.status("repair.journal"), Status::Unknown);
    case.0.journal_fault = Some(JournalFault {
        path: "/var/lib/nodetend/journal".into(),
        problem: "it is damaged".into(),
    });
    assert!(case.finds("repair.journal", "it is damaged").fix[0].starts_with("mv "));
}

#[test]
fn our_cordon_is_a_finding_only_without_an_open_repair() {
    let plan = Case::example("rejoined-node").plan("network.bridge-address");
    let mut case = Case::healthy();
    case.node().unschedulable = true;
    assert_eq!(case.status("repair.cordon"), Status::Pass);
    case.node().annotations.insert(keys::CORDONED.into(), plan.id.clone());
    case.finds("repair.cordon", &plan.id);
    case.0.history = Observed::Seen(vec![Record::new(plan, "a test".into(), case.ago(60))]);
    assert_eq!(case.status("repair.cordon"), Status::Pass);
}

#[test]
fn check_names_an_open_plan_with_its_drop_in_and_its_undo() {
    let plan = Case::example("stale-kubelet-unit").plan("kubelet.exec-start");
    let mut case = Case::healthy();
    let mut record = Record::new(plan.clone(), "a test".into(), case.ago(60));
    record.begun = 6;
    case.0.history = Observed::Seen(vec![record]);
    // The agent resumes an open plan itself.
    assert_eq!(case.result("repair.journal").findings, []);

    case.0.single_look = true;
    case.finds("repair.journal", &plan.id);
    assert_eq!(case.status("repair.journal"), Status::Pass);

    case.kubelet().process = None;
    let finding = case.finds("repair.journal", "kubelet.service.d/zz-nodetend.conf");
    assert!(finding.fix.contains(&format!("nodetend undo {}", plan.id)));
    assert_eq!(case.status("repair.journal"), Status::Fail);
}
