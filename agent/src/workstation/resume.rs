//! `nodetend resume`: why a check's repairs are halted, and the end of that halt.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, bail};
use serde_json::json;

use super::Session;
use super::agents::Agents;
use super::console::{say, suggest};
use crate::clock;
use crate::cluster::leases;
use crate::model::{LeaseState, age, halt_lease};
use crate::text::{duration, list};

/// Returns whether there was a halt.
pub async fn resume(session: &Session, check: &str, dry_run: bool) -> anyhow::Result<bool> {
    let fleet = leases::list(&session.api, &session.namespace)
        .await
        .context("cannot read the fleet's Leases")?;
    let now = clock::now();
    let silent = fleet.silent(now, &HashSet::new());
    let mut doomed = BTreeMap::new();
    let mut culprit = None;
    if let Some(halt) = fleet.lease(&halt_lease(check))
        && let LeaseState::Halt { node } = &halt.state
    {
        let since = duration(age(now, halt.renewed_at));
        say(&format!(
            "{check} repairs were halted {since} ago, after one on {node}: {}",
            halt.note
        ))?;
        // One run halts all the checks of its plan, each with the same note.
        let of_that_run = fleet
            .owed_to(node, None)
            .into_iter()
            .filter(|lease| lease.note == halt.note);
        doomed.extend(of_that_run.map(|lease| (&lease.name, lease)));
        culprit = Some(node);
    }
    for repair in silent.iter().filter(|repair| repair.concerns(check)) {
        let since = duration(age(now, repair.lease.renewed_at));
        say(&format!(
            "{}, {since} ago. That repair is unfinished, and may be what silenced it.",
            repair.words()
        ))?;
        let held = fleet.owed_to(&repair.lease.holder, Some(repair)).into_iter();
        let of_that_run = held.filter(|lease| lease.halts().is_none_or(|halted| repair.concerns(halted)));
        doomed.extend(of_that_run.map(|lease| (&lease.name, lease)));
        culprit = Some(&repair.lease.holder);
    }
    let Some(culprit) = culprit else {
        let agents = Agents::list(&session.api, None).await.unwrap_or_default();
        if let Some(namespace) = agents.elsewhere_than(&session.namespace) {
            bail!("nodetend is installed in the namespace {namespace}; add --namespace {namespace}");
        }
        let others = list(fleet.leases.iter().filter_map(|lease| lease.halts()));
        let others = if others.is_empty() {
            String::new()
        } else {
            format!(" Those of {others} are.")
        };
        say(&format!(
            "{check} repairs are not halted in the namespace {}.{others}",
            session.namespace
        ))?;
        suggest("Next", &session.typed.command(&["fleet"]))?;
        return Ok(false);
    };
    if dry_run {
        say(&format!("Resuming would delete these Leases: {}.", list(doomed.keys())))?;
        suggest(
            "To see what happened",
            &session.typed.command(&["history", "--node", culprit]),
        )?;
        return Ok(true);
    }
    let is_silent = silent.iter().any(|repair| repair.lease.holder == *culprit);
    if !is_silent && fleet.running().any(|(lease, _)| lease.holder == *culprit) {
        let history = session.typed.command(&["history", "--node", culprit]);
        bail!(
            "{culprit} is still taking that repair back, and would halt it again; `{history}` shows when it has ended"
        );
    }
    // A node that has come back meanwhile has renewed its slot, and keeps it.
    for (name, lease) in &doomed {
        let unchanged = json!({"preconditions": {"uid": lease.uid, "resourceVersion": lease.version}});
        let path = format!("{}/{name}", leases::path(&session.namespace));
        session
            .api
            .delete(&path, &unchanged)
            .await
            .with_context(|| format!("cannot delete the Lease {name}"))?;
    }
    let halts: Vec<_> = doomed.values().filter_map(|lease| lease.halts()).collect();
    let resumed = if halts.is_empty() {
        check.to_owned()
    } else {
        list(halts)
    };
    say(&format!(
        "{resumed} repairs may run again. The next one runs alone, as a canary."
    ))?;
    suggest("Next", &session.typed.command(&["fleet"]))?;
    Ok(true)
}
