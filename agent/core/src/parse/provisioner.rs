//! The faults in a volume provisioner's log whose cause and cure are known.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{ProvisionerFault, age};

const MOST_FAULTS: usize = 20;

pub fn is_provisioner(image: &str) -> bool {
    image
        .rsplit('/')
        .next()
        .is_some_and(|name| name.contains("provisioner"))
}

/// Each fault with the last time that it was logged. Lines start with a timestamp, on disk and through the API.
pub fn faults(log: &str) -> Vec<(ProvisionerFault, Timestamp)> {
    let mut logged = BTreeMap::<_, Vec<Timestamp>>::new();
    for (fault, at) in log.lines().filter_map(fault_in_line) {
        logged.entry(fault).or_default().push(at);
    }
    let mut faults = Vec::new();
    for (fault, times) in logged {
        if let Some(&last) = times.last()
            && is_lasting(&fault, &times, last)
        {
            faults.push((fault, last));
        }
    }
    faults.truncate(MOST_FAULTS);
    faults
}

pub(super) fn fault_in_line(line: &str) -> Option<(ProvisionerFault, Timestamp)> {
    let (stamp, message) = line.split_once(' ')?;
    let fault = if message.contains("selfLink was empty") {
        ProvisionerFault::SelfLink
    } else {
        forbidden(message)?
    };
    Some((fault, stamp.parse().ok()?))
}

/// An API server that has just started refuses everyone for a moment. A rule that is really missing is met again and again,
/// unless it is for Events, which are never retried.
fn is_lasting(fault: &ProvisionerFault, times: &[Timestamp], last: Timestamp) -> bool {
    let retried = matches!(fault, ProvisionerFault::Forbidden { resource, .. } if resource != "events");
    if !retried {
        return true;
    }
    let mut ages: Vec<_> = times.iter().map(|at| age(last, *at)).collect();
    ages.retain(|age| *age < Duration::from_mins(10));
    ages.len() >= 3 && ages[0] >= Duration::from_secs(30)
}

fn forbidden(message: &str) -> Option<ProvisionerFault> {
    let refusal = message.split_once("is forbidden: User ")?.1.replace("\\\"", "\"");
    // These values end up in a suggested command.
    let between = |before: &str, after: char| {
        let value = refusal.split_once(before)?.1.split_once(after)?.0;
        let plain = value.chars().all(|c| c.is_ascii_alphanumeric() || ":.-/".contains(c));
        if !plain || value.len() > 253 {
            return None;
        }
        Some(value.to_owned())
    };
    Some(ProvisionerFault::Forbidden {
        account: between("\"system:serviceaccount:", '"')?,
        verb: between("\" cannot ", ' ')?,
        resource: between(" resource \"", '"')?,
        group: between("in API group \"", '"')?,
        namespace: between("in the namespace \"", '"'),
    })
}
