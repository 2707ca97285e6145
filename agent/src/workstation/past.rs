//! `history`, `timeline`, `snapshot` and `undo`, for a node that is named with `--node`.

use anyhow::{Context, bail};

use super::Session;
use super::console::{print, remark, suggest};
use super::follow;
use crate::model::Node;
use crate::report::history::{self, Run};
use crate::report::request::{Ask, Reply};
use crate::report::timeline::Changes;
use crate::text::{clean, count};

pub async fn history(session: &Session, node: &str) -> anyhow::Result<Vec<Run>> {
    let (past, warning) = session.past(session.node(node).await?).await?;
    if let Some(fault) = past.journal_fault {
        bail!("the agent on {node} cannot read its journal: {}", clean(&fault));
    }
    if past.left_out > 0 {
        remark(&format!(
            "Only the journal on {node} has the {} before these.",
            count(past.left_out, "run")
        ));
    }
    if let Some(warning) = warning {
        remark(&warning);
    }
    Ok(past.repairs)
}

pub async fn timeline(session: &Session, node: &str) -> anyhow::Result<Changes> {
    let (past, warning) = session.past(session.node(node).await?).await?;
    if let Some(warning) = warning {
        remark(&warning);
    }
    past.timeline
        .with_context(|| format!("the agent on {node} has not been able to read its timeline; its log says why"))
}

pub async fn snapshot(session: &Session, node: &str) -> anyhow::Result<serde_json::Value> {
    let node = Node::from(session.node(node).await?);
    let Reply::Snapshot(json) = session.ask(&node, Ask::Snapshot).await? else {
        bail!("the agent's answer is no snapshot");
    };
    serde_json::from_str(&json).context("the agent's snapshot is not JSON")
}

/// Returns whether it worked.
pub async fn undo(
    session: &Session,
    name: &str,
    plan: &str,
    without_drain: bool,
    dry_run: bool,
) -> anyhow::Result<bool> {
    let node = Node::from(session.node(name).await?);
    let ask = Ask::Undo {
        plan: plan.into(),
        without_drain,
        dry_run,
    };
    let Reply::Undo(begun) = session.ask(&node, ask).await? else {
        bail!("the agent's answer is no undo");
    };
    print(history::undo_preview(&begun))?;
    if dry_run {
        let mut words = vec!["undo", plan, "--node", name];
        words.extend(without_drain.then_some("--without-drain"));
        suggest("To do that", &session.typed.command(&words))?;
        return Ok(true);
    }
    let ended = follow::to_its_end(session, name, *begun).await?;
    follow::tell_outcome(&ended)?;
    suggest("Next", &session.typed.command(&["node", name]))?;
    Ok(ended.outcome == "undone")
}
