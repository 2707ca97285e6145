use crate::checks::{Check, Verdict};
use crate::facts::certificates::{self, CertificateState, Validity};
use crate::model::{CertificateRole, Finding, Severity, Snapshot};

pub const CHECK: Check = Check {
    id: "kubelet.certificates",
    title: "A certificate of the kubelet has expired or is about to",
    symptom: "After a restart the kubelet logs `part of the existing bootstrap client certificate in /etc/kubernetes/kubelet.conf \
              is expired`, or the API answers `Unauthorized` or `x509: certificate has expired or is not yet valid`.",
    cause: "Rotation is off or stuck; or the kubeconfig embeds the first certificate, as kubeadm before 1.17 wrote it, and \
            ignores the rotated one.",
    fix: "Point `client-certificate` and `client-key` in the kubeconfig at `kubelet-client-current.pem`, or renew the certificate.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    Ok(certificates::states(snapshot)?.iter().filter_map(finding).collect())
}

fn finding(state: &CertificateState) -> Option<Finding> {
    let severity = match state.validity {
        Validity::Expired { .. } => Severity::Critical,
        Validity::Expiring { .. } => Severity::Warning,
        Validity::Valid | Validity::NotYet if state.ignored_renewal.is_some() => Severity::Info,
        Validity::Valid | Validity::NotYet => return None,
    };
    let fix = match &state.ignored_renewal {
        Some(renewal) => format!(
            "# in the kubeconfig, set client-certificate and client-key to {}",
            renewal.file
        ),
        None => renewal_advice(state).into(),
    };
    let finding = Finding::new(severity, state.role_name(), state.to_string());
    Some(finding.with("not_after", state.certificate.not_after).fix(fix))
}

fn renewal_advice(state: &CertificateState) -> &'static str {
    let expired = matches!(state.validity, Validity::Expired { .. });
    match state.certificate.role {
        CertificateRole::Authority => "# the cluster's CA has to be replaced, on the control plane first",
        CertificateRole::Client | CertificateRole::Rotated if expired => {
            "# the kubelet cannot renew an expired one: give it a new kubeconfig or a bootstrap token, or join the node again"
        }
        _ => "kubectl get csr  # a renewal may be waiting for approval",
    }
}
