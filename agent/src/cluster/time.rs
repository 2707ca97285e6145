//! Converts timestamps to and from those of k8s-openapi, which depends on an older major version of jiff.

use jiff::Timestamp;
use k8s_openapi::jiff::Timestamp as ApiTimestamp;

/// Both versions have the same range, so neither conversion can fail.
pub fn to_api(timestamp: Timestamp) -> ApiTimestamp {
    ApiTimestamp::from_nanosecond(timestamp.as_nanosecond()).unwrap_or_default()
}

pub fn from_api(timestamp: ApiTimestamp) -> Timestamp {
    Timestamp::from_nanosecond(timestamp.as_nanosecond()).unwrap_or_default()
}
