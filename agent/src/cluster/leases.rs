//! The fleet's slots, canaries and halts, as Leases in nodetend's namespace.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::list::{Consistency, fetch_list};
use super::{Api, ApiError};
use crate::model::{FleetLease, LeaseState, Work};
use crate::policy::Fleet;
use crate::text::{clean, shorten};

const NOTE: &str = "nodetend.io/note";
const STATE: &str = "nodetend.io/state";
const TAINT_LABEL: &str = "taint-slot";
const STATE_SCHEMA: u32 = 1;
/// The first release takes over any slot that has expired. This length keeps it from taking a silent node's.
const UNTIL_RELEASED: i32 = 10 * 365 * 86_400;

#[derive(Serialize, Deserialize)]
struct StoredState {
    schema: u32,
    state: LeaseState,
}

/// The first release writes only a note: "safe plan 7cb44e6c for network.bridge-address".
fn work_in_note(note: &str, period: Duration) -> Work {
    match note.split(' ').collect::<Vec<_>>()[..] {
        [_, "plan", plan, "for", check] => Work {
            plan: plan.into(),
            checks: vec![check.into()],
            period,
        },
        _ => Work {
            period,
            ..Work::default()
        },
    }
}

pub fn decode(object: Lease) -> FleetLease {
    let spec = object.spec.unwrap_or_default();
    let mut annotations = object.metadata.annotations.unwrap_or_default();
    let mut lease = FleetLease {
        name: object.metadata.name.unwrap_or_default(),
        uid: object.metadata.uid.unwrap_or_default(),
        version: object.metadata.resource_version.unwrap_or_default(),
        holder: clean(&spec.holder_identity.unwrap_or_default()),
        renewed_at: spec.renew_time.map_or_default(|time| super::time::from_api(time.0)),
        note: clean(&annotations.remove(NOTE).unwrap_or_default()),
        state: LeaseState::Free,
    };
    let stored = annotations
        .get(STATE)
        .and_then(|text| serde_json::from_str::<StoredState>(text).ok());
    let stored = stored
        .filter(|stored| stored.schema == STATE_SCHEMA)
        .map(|stored| stored.state);
    let seconds = spec.lease_duration_seconds.unwrap_or_default();
    // The name and the holder have the last word, so that a Lease made or edited by hand does what it appears to do.
    lease.state = match stored {
        Some(LeaseState::Halt { node }) if lease.halts().is_some() => LeaseState::Halt { node: clean(&node) },
        _ if lease.halts().is_some() => LeaseState::Halt {
            node: lease.holder.clone(),
        },
        Some(verified @ LeaseState::Verified { .. }) if lease.holder.is_empty() => verified,
        _ if lease.holder.is_empty() => LeaseState::Free,
        Some(held @ (LeaseState::Claimed(_) | LeaseState::Running(_))) => held,
        _ => LeaseState::Running(work_in_note(
            &lease.note,
            Duration::from_secs(seconds.unsigned_abs().into()),
        )),
    };
    lease
}

pub fn encode(lease: &FleetLease) -> Lease {
    let seconds = match &lease.state {
        LeaseState::Running(_) => UNTIL_RELEASED,
        LeaseState::Claimed(work) => work.period.as_secs().try_into().unwrap_or(UNTIL_RELEASED),
        LeaseState::Free | LeaseState::Verified { .. } | LeaseState::Halt { .. } => 1,
    };
    let stored = StoredState {
        schema: STATE_SCHEMA,
        state: lease.state.clone(),
    };
    let annotations = [
        (NOTE.into(), shorten(&lease.note, 1000)),
        (STATE.into(), json!(stored).to_string()),
    ];
    let mut labels = BTreeMap::from([("app.kubernetes.io/name".into(), "nodetend".into())]);
    if lease.name.starts_with("taint-") {
        labels.insert(TAINT_LABEL.into(), String::new());
    }
    Lease {
        metadata: ObjectMeta {
            name: Some(lease.name.clone()),
            resource_version: Some(lease.version.clone()).filter(|version| !version.is_empty()),
            labels: Some(labels),
            annotations: Some(BTreeMap::from(annotations)),
            ..ObjectMeta::default()
        },
        spec: Some(LeaseSpec {
            holder_identity: Some(lease.holder.clone()),
            lease_duration_seconds: Some(seconds.max(1)),
            renew_time: Some(MicroTime(super::time::to_api(lease.renewed_at))),
            ..LeaseSpec::default()
        }),
    }
}

pub fn path(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}

/// Without the slots of taints, of which a large cluster can have hundreds.
pub async fn list(api: &Api, namespace: &str) -> Result<Fleet, ApiError> {
    Ok(Fleet {
        namespace: namespace.into(),
        leases: fetch_leases(api, namespace, &format!("%21{TAINT_LABEL}")).await?,
    })
}

pub async fn taint_slots(api: &Api, namespace: &str) -> Result<Vec<FleetLease>, ApiError> {
    fetch_leases(api, namespace, TAINT_LABEL).await
}

/// `label_selector` is URL-encoded.
async fn fetch_leases(api: &Api, namespace: &str, label_selector: &str) -> Result<Vec<FleetLease>, ApiError> {
    let path = format!("{}?labelSelector={label_selector}", path(namespace));
    let listing = fetch_list(api, &path, Consistency::MostRecent, |lease| Some(decode(lease))).await?;
    Ok(listing.items)
}

pub async fn find(api: &Api, namespace: &str, name: &str) -> Result<Option<FleetLease>, ApiError> {
    Ok(api.find(&format!("{}/{name}", path(namespace))).await?.map(decode))
}

/// Fails with 409 if another node has written the Lease since it was read.
pub async fn write(api: &Api, namespace: &str, lease: &FleetLease) -> Result<(), ApiError> {
    let mut object = json!(encode(lease));
    if lease.version.is_empty() {
        return api.create::<IgnoredAny>(&path(namespace), &object).await.map(drop);
    }
    // An update creates a Lease that is missing, unless it names a UID. One that an operator has deleted stays deleted.
    object["metadata"]["uid"] = lease.uid.clone().into();
    api.replace::<IgnoredAny>(&format!("{}/{}", path(namespace), lease.name), &object)
        .await
        .map(drop)
}
