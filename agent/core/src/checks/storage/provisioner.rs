//! Errors in the logs of the volume provisioners that run here.

use std::time::Duration;

use crate::checks::{Check, Verdict};
use crate::facts::kubelet::api_version;
use crate::model::{ClaimError, Finding, ProvisionerFault, ProvisionerLog, Severity, Snapshot, Version, age, skipped};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: "storage.provisioner",
    title: "A volume provisioner fails in silence",
    symptom: "Claims stay Pending with only `waiting for a volume to be created`. The provisioner logs `unexpected error getting \
              claim reference: selfLink was empty, can't make reference`, `events is forbidden`, or some other \
              error that names the claim.",
    cause: "Provisioners built before August 2019 need `selfLink`, which is empty from Kubernetes 1.20. A missing RBAC rule can \
            also keep one from working, or from saying why it does not. Errors older than `timing.logAge` are ignored, \
            and so is a refusal that passed within half a minute. Any other error that names a claim is quoted until the \
            provisioner logs a success for that claim. One that a retry may cure is only information at first.",
    fix: "Move to the image that the finding gives, and add the rule. `RemoveSelfLink=false` works only up to 1.23; from 1.24 the \
          API server will not start with it.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    let logs = snapshot.provisioners.need()?;
    if logs.is_empty() {
        return skipped("no volume provisioner runs on this node");
    }
    let mut findings = Vec::new();
    for log in logs {
        for (fault, at) in &log.faults {
            if snapshot.age(*at) < *snapshot.config.timing.log_age {
                findings.push(finding(log, fault, api_version(snapshot)).with("last_logged", at));
            }
        }
        for error in &log.claim_errors {
            if snapshot.age(error.last_at) < *snapshot.config.timing.log_age {
                findings.push(claim_finding(snapshot, log, error));
            }
        }
    }
    Ok(findings)
}

/// A provisioner retries with a growing pause, which ends up near this.
const LONGEST_RETRY: Duration = Duration::from_mins(17);

/// The node does not know whether the claim is still Pending, and not every provisioner logs its successes.
fn claim_finding(snapshot: &Snapshot, log: &ProvisionerLog, error: &ClaimError) -> Finding {
    const LASTING: [&str; 6] = [
        "permission denied",
        "not permitted",
        "read-only file system",
        "no space left",
        "quota exceeded",
        "no such file",
    ];
    let message = error.message.to_lowercase();
    let lasted = age(error.last_at, error.first_at);
    let is_retried = snapshot.age(error.last_at) < (lasted * 2).min(LONGEST_RETRY);
    let keeps_failing = lasted >= *snapshot.config.timing.settle && is_retried;
    let severity = if keeps_failing || LASTING.iter().any(|words| message.contains(words)) {
        Severity::Warning
    } else {
        Severity::Info
    };
    let name = error.claim.as_ref().or(error.uid.as_ref()).map_or("", String::as_str);
    let summary = format!("{} cannot provision claim {name}: {}", log.pod, error.message);
    Finding::new(severity, format!("{} {name}", log.pod), summary)
        .with("last_logged", error.last_at)
        .fixes(claim_advice(log, error))
}

/// Also used by `nodetend fleet`.
pub fn claim_advice(log: &ProvisionerLog, error: &ClaimError) -> Vec<String> {
    let mut lines = vec![format!(
        "kubectl -n {} logs {} -c {} --tail=20",
        shell(&log.pod.namespace),
        shell(&log.pod.name),
        shell(&log.container)
    )];
    if error.message.to_lowercase().contains("permission denied") {
        lines
            .push("# let the provisioner write there; on NFS, look at the export's owner, mode and root_squash".into());
    }
    lines
}

/// Also used by `nodetend fleet`, which reads the same logs through the API.
pub fn finding(log: &ProvisionerLog, fault: &ProvisionerFault, api: Option<Version>) -> Finding {
    let ProvisionerFault::Forbidden {
        account,
        verb,
        resource,
        group,
        namespace,
    } = fault
    else {
        return needs_self_link(log, api);
    };
    let qualified = match resource.split_once('/') {
        _ if group.is_empty() => resource.clone(),
        Some((resource, subresource)) => format!("{resource}.{group}/{subresource}"),
        None => format!("{resource}.{group}"),
    };
    // Events go to each claim's own namespace, so one namespace's rule would not do.
    let in_own_namespace = namespace.as_ref() == Some(&log.pod.namespace) && resource != "events";
    let create = if in_own_namespace {
        format!("kubectl -n {} create", shell(&log.pod.namespace))
    } else {
        "kubectl create".into()
    };
    let kind = if in_own_namespace { "role" } else { "clusterrole" };
    let name = format!("{}-{verb}-{}", account.replace(':', "-"), resource.replace('/', "-"));
    let name = shell(&name);
    let summary = format!(
        "{} may not {verb} {qualified}: its service account {account} lacks the rule",
        log.pod
    );
    let rule = serde_json::json!({"apiGroups": [group], "resources": [resource], "verbs": [verb]});
    Finding::new(Severity::Warning, format!("{} {verb} {qualified}", log.pod), summary)
        .with("rule", rule)
        .fix(format!(
            "{create} {kind} {name} --verb={} --resource={}",
            shell(verb),
            shell(&qualified)
        ))
        .fix(format!(
            "{create} {kind}binding {name} --{kind}={name} --serviceaccount={}",
            shell(account)
        ))
}

fn needs_self_link(log: &ProvisionerLog, api: Option<Version>) -> Finding {
    let replacement = if log.image.contains("nfs-client") {
        "registry.k8s.io/sig-storage/nfs-subdir-external-provisioner:v4.0.2"
    } else if log.image.contains("nfs-provisioner") {
        "registry.k8s.io/sig-storage/nfs-provisioner:v4.0.8"
    } else {
        "a release built for Kubernetes 1.20 or later"
    };
    let summary = format!(
        "{} cannot provision: {} needs selfLink, which Kubernetes has left empty since 1.20",
        log.pod, log.image
    );
    let finding = Finding::new(Severity::Critical, format!("{} selfLink", log.pod), summary)
        .with("replacement", replacement)
        .fix(format!(
            "# set the image of container {} to {replacement}",
            log.container
        ));
    if api.is_some_and(|api| !api.at_least(24)) {
        return finding
            .fix("# until then, --feature-gates=RemoveSelfLink=false on the API server works on this version");
    }
    finding
}
