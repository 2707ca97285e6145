//! Asks the API server, with the kubelet's credentials, what the kubelet itself would ask.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;

use super::objects::{ConditionObject, List, Metadata, objects};
use super::{Api, ApiError};
use crate::clock;
use crate::model::{Contact, ContactFailure, ContactFailureKind, NodeLease, SigningRequest, SigningState};
use crate::parse::{certificate, error_words};
use crate::text;

const KUBELET_REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests?limit=500\
                                &fieldSelector=spec.signerName%3Dkubernetes.io%2Fkube-apiserver-client-kubelet";

objects! {
    LeaseObject { spec: LeaseSpec }
    LeaseSpec { renew_time: Option<Timestamp>, lease_duration_seconds: u64 }
    RequestObject { metadata: Metadata, spec: RequestSpec, status: RequestStatus }
    RequestSpec { request: ByteString }
    RequestStatus { conditions: Vec<ConditionObject>, certificate: String }
}

/// Reads the Node's Lease, which a kubelet may do for its own Node only.
pub async fn as_node(api: &Api, node: &str, limit: Duration) -> Contact {
    let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
    let mut contact = Contact::default();
    match within(limit, api.get::<LeaseObject>(&path)).await {
        Ok(LeaseObject { spec }) => {
            contact.lease = spec.renew_time.map(|renewed_at| NodeLease {
                renewed_at,
                read_at: clock::now(),
                duration: Duration::from_secs(spec.lease_duration_seconds),
            });
        }
        Err(error) if error.code() == Some(404) => {}
        Err(error) => match refused_node(&error) {
            Some(other) if other != node => contact.other_node = Some(other.into()),
            _ => contact.failure = Some(failure(&error)),
        },
    }
    contact
}

/// Looks for the request that a kubelet has made with its bootstrap credentials.
pub async fn as_newcomer(api: &Api, node: &str, limit: Duration) -> Contact {
    let mut contact = Contact::default();
    match within(limit, api.get::<List<RequestObject>>(KUBELET_REQUESTS)).await {
        Ok(list) => {
            let user = format!("system:node:{node}");
            let is_ours =
                |request: &RequestObject| certificate::requested_name(&request.spec.request.0).as_ref() == Some(&user);
            let ours = list.items.into_iter().filter(is_ours);
            contact.signing_request = ours.map(signing_request).max_by_key(|request| request.created_at);
        }
        Err(error) => contact.failure = Some(failure(&error)),
    }
    contact
}

async fn within<T>(limit: Duration, request: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    let late = || ApiError::Unreachable(format!("no answer within {}", text::duration(limit)));
    tokio::time::timeout(limit, request).await.map_err(|_| late())?
}

fn signing_request(object: RequestObject) -> SigningRequest {
    let conditions = &object.status.conditions;
    let refusal = conditions
        .iter()
        .find(|condition| matches!(condition.kind.as_str(), "Denied" | "Failed"));
    let state = match refusal {
        Some(refusal) => SigningState::Refused {
            message: error_words::telling(&refusal.message),
        },
        None if !object.status.certificate.is_empty() => SigningState::Issued,
        None if conditions.iter().any(|condition| condition.kind == "Approved") => SigningState::Approved,
        None => SigningState::Pending,
    };
    SigningRequest {
        name: object.metadata.name,
        created_at: object.metadata.creation_timestamp.unwrap_or_default(),
        state,
    }
}

/// A refusal names the user, and a kubelet's user names its Node.
fn refused_node(error: &ApiError) -> Option<&str> {
    let ApiError::Refused { code: 403, message } = error else {
        return None;
    };
    Some(message.split_once("User \"system:node:")?.1.split_once('"')?.0)
}

fn failure(error: &ApiError) -> ContactFailure {
    let (kind, error) = match error {
        ApiError::Refused { code: 401, message } => (ContactFailureKind::Unauthorized, message.clone()),
        ApiError::Refused { code: 403, message } => (ContactFailureKind::Forbidden, message.clone()),
        ApiError::Unreachable(why) => (kind_of(why), why.clone()),
        other => (ContactFailureKind::Unclear, other.to_string()),
    };
    ContactFailure {
        kind,
        error: error_words::telling(&error),
        since: None,
    }
}

/// The TLS library and the resolver keep their causes behind opaque types, so only their words tell them apart.
fn kind_of(why: &str) -> ContactFailureKind {
    let why = why.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| why.contains(phrase));
    if says(&["unknownissuer", "badsignature"]) {
        ContactFailureKind::OtherAuthority
    } else if says(&["not valid for name", "certificate expired", "not valid yet"]) {
        ContactFailureKind::BadServerCertificate
    } else if says(&[
        "os error",
        "no answer",
        "timed out",
        "deadline",
        "lookup address",
        "eof",
    ]) {
        ContactFailureKind::Unreachable
    } else {
        ContactFailureKind::Unclear
    }
}
