//! `kubelet.ready`, `kubelet.service`, and the exit code of a node that is not known to be Ready.

use std::time::Duration;

use nodetend::model::{Contact, Membership, NodeLease, Observed, RuntimeFault, RuntimeFaultKind, Severity, Status};
use serde_json::json;

use crate::cli::nodetend;
use crate::fixture::Case;

const CHECK: &str = "kubelet.ready";
const PLEG: &str = "PLEG is not healthy: pleg was last seen active 3m5s ago";

impl Case {
    pub fn with_ready(mut self, status: &str, seconds: i64) -> Self {
        let since = self.ago(seconds);
        let conditions = &mut self.node().conditions;
        let ready = conditions
            .iter_mut()
            .find(|condition| condition.kind == "Ready")
            .unwrap();
        ready.status = status.into();
        ready.since = Some(since);
        ready.message = Some(PLEG.into());
        self
    }

    pub fn with_lease_renewed(mut self, seconds: i64) -> Self {
        let lease = NodeLease {
            renewed_at: self.ago(seconds),
            read_at: self.ago(0),
            duration: Duration::from_secs(40),
        };
        self.membership().contact = Some(Contact {
            lease: Some(lease),
            ..Contact::default()
        });
        self
    }

    pub fn with_kubelet_started(mut self, seconds: i64) -> Self {
        self.kubelet().process.as_mut().unwrap().started_at = self.ago(seconds);
        self
    }

    /// The exit code and the output of `check --from`.
    fn printed(&self) -> (i32, String) {
        let (code, text, error) = nodetend(&["check", "--from", "-"], json!(self.0).to_string().as_bytes());
        (code, text + &error)
    }
}

#[test]
fn a_node_that_is_not_ready_fails_in_the_kubelets_words() {
    let finding = Case::healthy().with_ready("False", 60).finds(CHECK, PLEG);
    assert_eq!((finding.severity, finding.caused_by), (Severity::Critical, None));

    let mut silent = Case::healthy().with_ready("Unknown", 60);
    silent.0.symptoms.kubelet_complaint = Some("Failed to update lease: webhook denied".into());
    silent.finds(
        CHECK,
        "posts no status; it logs: `Failed to update lease: webhook denied`",
    );

    let mut never = Case::healthy();
    never.node().conditions.clear();
    never.finds(CHECK, "the Node is not Ready");
}

#[test]
fn a_kubelet_is_given_a_minute_to_find_an_api_server_that_has_come_back() {
    let back_for = |seconds, ready| {
        let mut case = Case::healthy().with_ready(ready, 90);
        case.0.single_look = false;
        case.0.symptoms.kubelet_complaint = Some("dial tcp 10.0.0.1:6443: connect: connection refused".into());
        case.0.api_back_at = Some(case.ago(seconds));
        case.0.membership = Some(Observed::Seen(Membership::default()));
        [CHECK, "kubelet.api-access"].map(|check| case.status(check))
    };
    assert_eq!(back_for(50, "Unknown"), [Status::Unknown; 2]);
    assert_eq!(back_for(70, "Unknown"), [Status::Fail; 2]);
    // A kubelet that says it is not ready has found it.
    assert_eq!(back_for(5, "False")[0], Status::Fail);

    let status_soon_after = |mut case: Case| {
        case.0.single_look = false;
        case.0.api_back_at = Some(case.ago(5));
        case.status(CHECK)
    };
    let still_ready = Case::healthy().with_lease_renewed(45);
    assert_eq!(status_soon_after(still_ready), Status::Unknown);
    let mut stopped = Case::healthy().with_ready("Unknown", 900);
    stopped.kubelet().process = None;
    assert_eq!(status_soon_after(stopped), Status::Fail);
}

#[test]
fn it_gives_way_to_a_check_that_knows_the_cause_and_quotes_the_runtime() {
    let mut case = Case::healthy().with_ready("False", 60);
    case.0.runtime_fault = Some(RuntimeFault {
        socket: "/run/containerd/containerd.sock".into(),
        kind: RuntimeFaultKind::Down,
        since: None,
    });
    case.0.symptoms.runtime_error = Some("failed to unmarshal TOML".into());
    assert_eq!(case.finds(CHECK, "").caused_by.unwrap(), "kubelet.runtime");
    case.finds("kubelet.runtime", "its last error: `failed to unmarshal TOML`");
}

fn passing_states() -> Vec<Case> {
    let mut joining = Case::healthy().with_ready("False", 100).with_kubelet_started(101);
    joining.node().created_at = joining.ago(100);
    let mut rebooting = Case::healthy().with_ready("Unknown", 900).with_kubelet_started(50);
    rebooting.host().booted_at = Some(rebooting.ago(60));
    let restarted = Case::healthy().with_ready("Unknown", 900).with_kubelet_started(2);
    vec![joining, rebooting, restarted, Case::healthy().with_ready("False", 5)]
}

#[test]
fn the_agent_waits_for_a_node_that_joins_or_boots_and_a_single_check_warns() {
    for mut case in passing_states() {
        assert_eq!(case.status(CHECK), Status::Unknown);
        let (code, text) = case.printed();
        assert!(code == 2 && !text.contains("No problem found"), "{text}");

        case.0.single_look = true;
        assert_eq!(case.finds(CHECK, "not Ready").severity, Severity::Warning);
        assert_eq!(case.printed().0, 1);
    }
}

#[test]
fn a_young_node_that_has_been_ready_is_not_still_starting() {
    let mut case = Case::healthy().with_ready("False", 40).with_kubelet_started(200);
    case.node().created_at = case.ago(200);
    assert_eq!(case.finds(CHECK, PLEG).severity, Severity::Critical);
}

#[test]
fn a_silent_or_frozen_kubelet_fails_while_its_node_still_says_ready() {
    Case::healthy().with_lease_renewed(12).assert_quiet();
    Case::healthy()
        .with_lease_renewed(30)
        .with_kubelet_started(3)
        .assert_quiet();
    for (seconds, severity) in [(25, Severity::Warning), (45, Severity::Critical)] {
        let case = Case::healthy().with_lease_renewed(seconds);
        assert_eq!(case.finds(CHECK, "no longer renews its Lease").severity, severity);
    }
    let mut case = Case::healthy();
    case.membership().frozen = Some("stopped by a signal".into());
    assert_eq!(case.finds(CHECK, "kubelet.service is frozen").fix, ["kill -CONT 108"]);
}

#[test]
fn a_single_check_names_a_kubelet_that_has_only_just_failed() {
    let mut case = Case::healthy();
    case.kubelet().process = None;
    let since = case.ago(5);
    let unit = case.0.unit.seen_mut().unwrap();
    unit.active_state = "failed".into();
    unit.state_since = since;
    case.0.symptoms.kubelet_exit = Some("open /dev/kmsg: no such file".into());
    assert_eq!(case.printed().0, 2);
    case.0.single_look = true;
    let finding = case.finds(
        "kubelet.service",
        "is failed; its last error: `open /dev/kmsg: no such file`",
    );
    assert_eq!(finding.severity, Severity::Warning);
}

#[test]
fn a_node_that_could_not_be_seen_does_not_exit_0() {
    let mut no_api = Case::healthy();
    no_api.0.node = Observed::Failed("no answer".into());
    let mut disabled = Case::healthy();
    disabled.0.config = nodetend::checks::parse_config(b"checks: {disabled: [all]}")
        .unwrap()
        .into();
    let mut blank = Case::healthy();
    blank.0 = nodetend::model::Snapshot {
        schema: 1,
        node_name: "n1".into(),
        ..Default::default()
    };
    for case in [&no_api, &disabled, &blank] {
        let (code, text) = case.printed();
        assert!(code == 2 && text.contains("could not be checked"), "{text}");
        assert!(!text.contains("No problem found"), "{text}");
    }
}

#[test]
fn a_socket_that_was_removed_is_critical_only_once_the_kubelet_misses_it() {
    let mut case = Case::healthy();
    case.0.runtime_fault = Some(RuntimeFault {
        socket: "/run/containerd/containerd.sock".into(),
        kind: RuntimeFaultKind::Unlinked,
        since: None,
    });
    let severity = |case: &Case| case.finds("kubelet.runtime", "was removed under the runtime").severity;
    assert_eq!(severity(&case), Severity::Warning);
    assert_eq!(severity(&case.with_ready("False", 60)), Severity::Critical);
}
