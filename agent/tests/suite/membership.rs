//! `kubelet.registration` and `kubelet.api-access`.

use nodetend::facts::restart;
use nodetend::model::{
    Contact, ContactFailure, ContactFailureKind, Membership, Observed, Proxy, Severity, SigningRequest, SigningState,
    Status, UnusableFile,
};

use crate::fixture::Case;

const ACCESS: &str = "kubelet.api-access";
const REGISTRATION: &str = "kubelet.registration";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

impl Case {
    pub fn membership(&mut self) -> &mut Membership {
        let usual = Membership {
            kubeconfig: KUBECONFIG.into(),
            server: Some("10.0.0.1:6443".into()),
            name_at_start: Some("n1".into()),
            ..Membership::default()
        };
        self.0
            .membership
            .get_or_insert(Observed::Seen(usual))
            .seen_mut()
            .unwrap()
    }
}

fn failing(kind: ContactFailureKind, seconds: Option<i64>) -> Case {
    let mut case = Case::healthy().with_ready("Unknown", 60);
    let failure = ContactFailure {
        kind,
        error: "the client's words".into(),
        since: seconds.map(|seconds| case.ago(seconds)),
    };
    case.membership().contact = Some(Contact {
        failure: Some(failure),
        ..Contact::default()
    });
    case
}

fn missing_kubeconfig() -> UnusableFile {
    UnusableFile {
        path: KUBECONFIG.into(),
        problem: "does not exist".into(),
    }
}

#[test]
fn each_way_of_not_getting_in_is_named_and_explains_the_nodes_state() {
    for (kind, text) in [
        (ContactFailureKind::Unreachable, "cannot reach 10.0.0.1:6443"),
        (ContactFailureKind::OtherAuthority, "has not signed the certificate"),
        (ContactFailureKind::BadServerCertificate, "cannot trust the certificate"),
        (ContactFailureKind::Unauthorized, "does not know the credentials"),
        (ContactFailureKind::Forbidden, "for a kubelet's"),
    ] {
        let case = failing(kind, None);
        let summary = case.finds(ACCESS, text).summary;
        assert!(
            summary.contains(KUBECONFIG) && summary.contains("the client's words"),
            "{summary}"
        );
        assert_eq!(case.finds("kubelet.ready", "").caused_by.unwrap(), ACCESS);
    }
    assert_eq!(
        failing(ContactFailureKind::Unclear, None).status(ACCESS),
        Status::Unknown
    );
}

#[test]
fn the_agent_lets_an_api_server_restart() {
    assert_eq!(
        failing(ContactFailureKind::Unreachable, Some(60)).status(ACCESS),
        Status::Unknown
    );
    assert_eq!(
        failing(ContactFailureKind::Unreachable, Some(100)).status(ACCESS),
        Status::Fail
    );
}

#[test]
fn an_api_server_has_come_back_when_the_kubelets_route_works_again() {
    use nodetend::facts::membership::{contact, has_come_back};
    let works = Contact::default();
    // A server that starts refuses requests until it has read its rules.
    for kind in [ContactFailureKind::Unreachable, ContactFailureKind::Forbidden] {
        let case = failing(kind, Some(20));
        assert!(has_come_back(contact(&case.0), Some(&works)));
        assert!(!has_come_back(contact(&case.0), contact(&case.0)));
        assert!(!has_come_back(contact(&case.0), None));
    }
    assert!(!has_come_back(Some(&works), Some(&works)) && !has_come_back(None, Some(&works)));
}

#[test]
fn a_proxy_is_blamed_only_when_it_is_in_the_way() {
    let proxy = Proxy {
        variable: "HTTPS_PROXY".into(),
        address: "proxy:3128".into(),
        file: Some("/etc/default/kubelet".into()),
    };
    let mut works = Case::healthy().with_lease_renewed(3);
    works.membership().proxy = Some(proxy.clone());
    works.assert_quiet();

    let mut caught = failing(ContactFailureKind::Proxy, None);
    caught.membership().proxy = Some(proxy);
    let finding = caught.finds(
        ACCESS,
        "HTTPS_PROXY in /etc/default/kubelet sends the kubelet's requests to the proxy proxy:3128",
    );
    assert!(finding.fix[0].starts_with("# add 10.0.0.1 to NO_PROXY"));
}

#[test]
fn a_kubelet_that_fails_with_a_kubeconfig_that_works_is_quoted() {
    let mut case = Case::healthy().with_lease_renewed(30);
    case.0.symptoms.kubelet_complaint = Some("Failed to update lease: Unauthorized".into());
    let finding = case.finds(ACCESS, "Failed to update lease: Unauthorized");
    assert_eq!(finding.fix.last().unwrap(), "systemctl restart kubelet.service");
}

#[test]
fn a_lost_kubeconfig_is_named_before_and_after_the_restart() {
    let mut case = Case::healthy();
    case.membership().unusable = Some(missing_kubeconfig());
    case.finds(ACCESS, "kubelet.conf does not exist, so the kubelet will not reach");
    assert!(restart::prove_next(&case.0).unwrap_err().is_certain());
    case.kubelet().process = None;
    case.finds("kubelet.service", "kubelet.conf does not exist");
}

#[test]
fn a_new_hostname_is_a_warning_before_the_restart_and_the_cause_after_it() {
    let mut before = Case::healthy().with_lease_renewed(3);
    before.membership().name_at_start = Some("renamed".into());
    let finding = before.finds(
        REGISTRATION,
        "the hostname is renamed, but this machine's Node and credentials are those of n1",
    );
    assert_eq!(
        (finding.severity, finding.fix[0].as_str()),
        (Severity::Warning, "hostname n1")
    );
    let obstacle = restart::prove_next(&before.0).unwrap_err();
    assert!(obstacle.to_string().contains("would call itself renamed"), "{obstacle}");

    let after = before
        .with_lease_renewed(70)
        .with_kubelet_started(65)
        .with_ready("Unknown", 35);
    assert_eq!(
        after.finds(REGISTRATION, "cannot register").severity,
        Severity::Critical
    );
    assert_eq!(after.finds("kubelet.ready", "").caused_by.unwrap(), REGISTRATION);
}

#[test]
fn a_name_that_a_reboot_would_take_away_is_a_warning() {
    let mut case = Case::healthy();
    case.membership().name_at_boot = Some("n1".into());
    case.assert_quiet();
    case.membership().name_at_boot = Some("debian".into());
    let finding = case.finds(REGISTRATION, "/etc/hostname calls this machine debian");
    assert_eq!(finding.fix, ["echo n1 >/etc/hostname"]);
}

#[test]
fn a_node_that_a_cloud_provider_names_has_no_name_to_lose() {
    let mut case = Case::healthy();
    case.membership().name_at_start = None;
    case.membership().name_in_credentials = Some("ip-10-0-0-7.ec2.internal".into());
    case.assert_quiet();
}

#[test]
fn a_deleted_node_is_named_and_the_restart_obeys_the_hazards() {
    let mut case = Case::healthy();
    case.0.node = Observed::Failed("the API has no Node named n1".into());
    case.0.node_missing = true;
    let finding = case.finds(REGISTRATION, "the API has no Node named n1");
    assert_eq!(finding.fix[1], "systemctl restart kubelet.service");

    case.membership().unusable = Some(missing_kubeconfig());
    assert!(case.finds(REGISTRATION, "").fix[1].starts_with("# do not restart"));
    assert_eq!(case.with_kubelet_started(2).status(REGISTRATION), Status::Unknown);
}

#[test]
fn a_request_for_a_certificate_that_waits_is_named() {
    let message = "not one of ours".into();
    for (state, text) in [
        (SigningState::Pending, "csr-x waits for approval"),
        (SigningState::Approved, "nobody signs it"),
        (SigningState::Refused { message }, "was refused: not one of ours"),
    ] {
        let mut case = Case::healthy();
        case.kubelet().joined = false;
        case.0.node = Observed::Failed("no credentials".into());
        let request = SigningRequest {
            name: "csr-x".into(),
            created_at: case.ago(60),
            state,
        };
        let membership = case.membership();
        membership.unusable = Some(missing_kubeconfig());
        membership.bootstrapping = true;
        membership.contact = Some(Contact {
            signing_request: Some(request),
            ..Contact::default()
        });
        case.finds(REGISTRATION, text);
        assert_eq!(case.status(ACCESS), Status::Pass);
        assert_eq!(case.with_kubelet_started(10).status(REGISTRATION), Status::Unknown);
    }
}

#[test]
fn a_kubelet_that_has_not_joined_is_skipped() {
    let mut case = Case::healthy();
    case.kubelet().joined = false;
    case.kubelet().process = None;
    case.membership().unusable = Some(missing_kubeconfig());
    for check in [ACCESS, REGISTRATION, "kubelet.ready", "kubelet.pod-start"] {
        assert_eq!(case.status(check), Status::Skipped, "{check}");
    }
}
