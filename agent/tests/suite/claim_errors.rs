//! A provisioner's errors that name a claim.

use nodetend::model::{ClaimError, Observed, ProvisionerLog, Status};
use nodetend::parse::claim_errors;
use proptest::prelude::*;

use crate::fixture::{Case, seeded};

const UID: &str = "0f3c2b1a-0000-4000-8000-00000000abcd";
const DENIED: &str = "mkdir /persistentvolumes/data: permission denied";

fn event(kind: &str, rest: &str) -> String {
    format!(
        r#"I0101 10:00:00.000000 1 event.go:282] Event(v1.ObjectReference{{Kind:"PersistentVolumeClaim", Namespace:"shop", Name:"data", UID:"{UID}", APIVersion:"v1"}}): type: '{kind}' reason: {rest}"#
    )
}

fn by_uid(cause: &str) -> String {
    format!(r#"E0101 10:00:00.000000 1 controller.go:981] error syncing claim "{UID}": {cause}"#)
}

/// A node whose provisioner logged these lines, each so many seconds ago.
fn logging(lines: &[(i64, String)]) -> Case {
    let mut case = Case::healthy();
    let stamped: Vec<_> = lines
        .iter()
        .map(|(seconds, line)| format!("{} stderr F {line}", case.ago(*seconds)))
        .collect();
    case.0.provisioners = Observed::Seen(vec![ProvisionerLog {
        claim_errors: claim_errors::parse(&stamped.join("\n")),
        ..ProvisionerLog::default()
    }]);
    case
}

#[test]
fn an_error_is_quoted_however_it_names_the_claim() {
    let lines = [
        event("Warning", &format!("'ProvisioningFailed' {DENIED}")),
        format!(r#"E0101 10:00:00.000000 1 controller.go:1] provision "shop/data" class "nfs": {DENIED}"#),
        format!(r#"E0101 10:00:00.000000 1 controller.go:1] "Provisioning" err="{DENIED}" PVC="shop/data""#),
        format!(r#"{{"level":"error","pvc":{{"name":"data","namespace":"shop"}},"err":"{DENIED}"}}"#),
        format!("failed to provision volume for claim shop/data: {DENIED}"),
    ];
    for line in lines {
        let case = logging(&[(5, line)]);
        assert!(
            case.finds("storage.provisioner", DENIED)
                .summary
                .contains("claim shop/data: ")
        );
        assert_eq!(case.status("storage.provisioner"), Status::Fail);
    }
    logging(&[(5, by_uid(DENIED))]).finds("storage.provisioner", &format!("claim {UID}: error syncing"));
    let both = logging(&[(9, event("Warning", "'ProvisioningFailed'")), (5, by_uid(DENIED))]);
    both.finds("storage.provisioner", "claim shop/data: error syncing");
    assert_eq!(both.result("storage.provisioner").findings.len(), 1);
}

#[test]
fn an_error_that_passed_or_names_no_claim_raises_nothing() {
    logging(&[(9, by_uid(DENIED)), (5, event("Normal", "'ProvisioningSucceeded'"))]).assert_quiet();
    logging(&[(3600, by_uid(DENIED))]).assert_quiet();
    logging(&[(
        5,
        event("Normal", "'Provisioning' External provisioner is provisioning"),
    )])
    .assert_quiet();
    let lease =
        "E0101 10:00:00.000000 1 leaderelection.go:1] error retrieving resource lock shop/nfs-provisioner: denied";
    logging(&[(5, lease.into())]).assert_quiet();
    let deletion = format!(r#"E0101 10:00:00.000000 1 c.go:1] error syncing volume "pvc-{UID}": {DENIED}"#);
    logging(&[(5, deletion)]).assert_quiet();
    let started = r#"I0101 10:00:00.000000 1 c.go:1] provision "shop/error-pages" class "nfs": started"#;
    logging(&[(100, started.into()), (5, started.into())]).assert_quiet();

    let timeouts = |ages: [i64; 2]| logging(&ages.map(|age| (age, by_uid("rpc error: DeadlineExceeded"))));
    timeouts([10, 5]).assert_quiet();
    timeouts([1000, 900]).assert_quiet();
    assert_eq!(timeouts([100, 5]).status("storage.provisioner"), Status::Fail);
}

#[test]
fn a_quote_keeps_the_cause_and_loses_credentials() {
    let line = by_uid(&format!("{} password=hunter2 {DENIED}", "é ".repeat(500)));
    let summary = logging(&[(5, line)]).finds("storage.provisioner", DENIED).summary;
    assert!(!summary.contains("hunter2") && summary.len() < 400, "{summary}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_parser_panics_on_a_provisioners_line(text in r#"(E0101 |claim |pvc-|a/b |error|"|\] |é{50}|\PC|\x1b){0,30}"#) {
        for ClaimError { message, .. } in claim_errors::parse(&format!("2026-01-01T10:00:00Z {text}")) {
            prop_assert!(message.len() <= 300 && !message.contains(char::is_control));
        }
    }
}
