//! Traces Pending claims through their StorageClass to the provisioner and its log.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::FleetReport;
use crate::checks::storage::provisioner::{CHECK, claim_advice, finding};
use crate::cluster::objects::{Metadata, objects};
use crate::cluster::{Api, ApiError};
use crate::config::Timing;
use crate::model::{ClaimError, Finding, PodId, ProvisionerLog, Severity, Version, age};
use crate::parse::claim_errors;
use crate::parse::provisioner::faults;
use crate::workstation::paging::{all, each};

objects! {
    Claim { metadata: Metadata, spec: ClaimSpec, status: Phase }
    ClaimSpec { storage_class_name: Option<String> }
    Phase { phase: String }
    Class { metadata: Metadata, provisioner: String, volume_binding_mode: String }
    Workload { metadata: Metadata, spec: WorkloadSpec, status: Phase }
    WorkloadSpec { containers: Vec<Container> }
    Container { name: String, image: String, args: Vec<String>, env: Vec<Variable> }
    Variable { value: String }
}

/// A claim is Pending while its volume is made, and a StorageClass may be applied a moment after it.
const PROVISIONING: Duration = Duration::from_mins(2);

struct Stuck {
    name: String,
    uid: String,
    class: String,
    /// What it amounts to if no cause is found.
    severity: Severity,
}

pub async fn trace(api: &Api, report: &mut FleetReport, server: Option<Version>, now: Timestamp) {
    let mut pending = Vec::new();
    let listed = each(api, "/api/v1/persistentvolumeclaims", "claims", |claim: Claim| {
        if claim.status.phase == "Pending" {
            pending.push(claim);
        }
    })
    .await;
    if report.optional("Pending claims", listed).is_none() || pending.is_empty() {
        return;
    }
    let classes = all::<Class>(api, "/apis/storage.k8s.io/v1/storageclasses", "StorageClasses").await;
    let Some(classes) = report.optional("the StorageClasses of Pending claims", classes) else {
        return;
    };
    let mut by_provisioner = BTreeMap::<&str, Vec<Stuck>>::new();
    for Claim { metadata, spec, .. } in pending {
        let name = format!("{}/{}", metadata.namespace, metadata.name);
        let young = metadata
            .creation_timestamp
            .is_some_and(|created| age(now, created) < PROVISIONING);
        let severity = if young { Severity::Info } else { Severity::Warning };
        let annotated = metadata
            .annotations
            .get("volume.beta.kubernetes.io/storage-class")
            .cloned();
        let wanted = spec.storage_class_name.or(annotated).unwrap_or_default();
        match classes.iter().find(|class| class.metadata.name == wanted) {
            Some(class)
                if class.volume_binding_mode == "WaitForFirstConsumer"
                    && !metadata.annotations.contains_key("volume.kubernetes.io/selected-node") => {}
            Some(class) => {
                by_provisioner.entry(&class.provisioner).or_default().push(Stuck {
                    name,
                    uid: metadata.uid,
                    class: wanted,
                    severity,
                });
            }
            None => {
                let detail = if wanted.is_empty() {
                    "it names no StorageClass".into()
                } else {
                    format!("the StorageClass {wanted} does not exist")
                };
                report.add(
                    "fleet.claims",
                    "Claims are Pending with no provisioner and no matching volume",
                    Finding::new(severity, name, detail),
                );
            }
        }
    }
    let logs = provisioner_logs(api, by_provisioner.keys().copied().collect()).await;
    let logs = report.optional("the provisioners of Pending claims", logs);
    for (provisioner, claims) in by_provisioner {
        explain(report, provisioner, &claims, logs.as_deref(), server, now);
    }
}

/// The running containers that carry one of these names in their environment or arguments, with the faults in their logs.
async fn provisioner_logs(api: &Api, names: Vec<&str>) -> Result<Vec<(String, ProvisionerLog)>, ApiError> {
    let mut logs = Vec::new();
    if names.is_empty() {
        return Ok(logs);
    }
    let find = |pod: Workload| {
        for container in pod.spec.containers {
            let values = container
                .env
                .iter()
                .map(|variable| variable.value.as_str())
                .chain(container.args.iter().filter_map(|argument| argument.rsplit('=').next()));
            if let Some(name) = values.into_iter().find(|value| names.contains(value)) {
                let pod = PodId {
                    namespace: pod.metadata.namespace.clone(),
                    name: pod.metadata.name.clone(),
                    uid: pod.metadata.uid.clone(),
                };
                logs.push((
                    name.to_owned(),
                    ProvisionerLog {
                        pod,
                        container: container.name,
                        image: container.image,
                        ..ProvisionerLog::default()
                    },
                ));
            }
        }
    };
    each(api, "/api/v1/pods?fieldSelector=status.phase%3DRunning", "pods", find).await?;
    logs.truncate(20);
    for (_, log) in &mut logs {
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/log?container={}&timestamps=true&tailLines=500&limitBytes=1000000",
            log.pod.namespace, log.pod.name, log.container
        );
        let tail = api.text(&path).await?;
        log.faults = faults(&tail);
        log.claim_errors = claim_errors::parse(&tail);
    }
    Ok(logs)
}

fn last_error<'a>(logs: &[&'a ProvisionerLog], claim: &str, uid: &str) -> Option<(&'a ProvisionerLog, &'a ClaimError)> {
    let names_it = |error: &&ClaimError| error.uid.as_deref() == Some(uid) || error.claim.as_deref() == Some(claim);
    let errors = logs
        .iter()
        .flat_map(|log| log.claim_errors.iter().filter(names_it).map(move |error| (*log, error)));
    errors.max_by_key(|(_, error)| error.last_at)
}

fn explain(
    report: &mut FleetReport,
    provisioner: &str,
    claims: &[Stuck],
    logs: Option<&[(String, ProvisionerLog)]>,
    server: Option<Version>,
    now: Timestamp,
) {
    let mut own = Vec::new();
    let mut causes = Vec::new();
    for (name, log) in logs.unwrap_or_default() {
        if name != provisioner {
            continue;
        }
        own.push(log);
        for (fault, at) in &log.faults {
            if age(now, *at) < *Timing::default().log_age {
                causes.push(finding(log, fault, server));
            }
        }
    }
    for Stuck {
        name: claim,
        uid,
        class,
        severity,
    } in claims
    {
        let chain = format!("Pending; StorageClass {class}, provisioner {provisioner}");
        for cause in &causes {
            report.add(
                CHECK.id,
                &cause.summary,
                Finding::new(cause.severity, claim, &chain).fixes(cause.fix.clone()),
            );
        }
        let quoted = last_error(&own, claim, uid);
        if let Some((log, error)) = quoted {
            let detail = format!("{chain}: {}", error.message);
            // Being Pending, the claim has not got over it.
            let finding = Finding::new(Severity::Warning, claim, detail).fixes(claim_advice(log, error));
            report.add(
                CHECK.id,
                &format!("{} logs errors for Pending claims", log.pod),
                finding,
            );
        }
        if causes.is_empty() && quoted.is_none() {
            let state = match (logs, own.first()) {
                (None, _) => "whose pods could not be read".to_owned(),
                (_, None) => "for which no running pod was recognised".into(),
                (_, Some(log)) => format!("whose pod {} logs no known fault", log.pod),
            };
            report.add(
                "fleet.claims",
                "Claims are waiting for their provisioner",
                Finding::new(*severity, claim, format!("{chain}, {state}")),
            );
        }
    }
}
