//! `nodetend preflight` for a cluster: gathers each node's outlook, for `preflight` in the core to judge.

use std::collections::HashMap;

use anyhow::{Context, ensure};

use super::Session;
use super::agents::{Agents, is_linux};
use super::fleet::Selection;
use super::launch::{self, Launch};
use super::paging::each;
use super::stored::{Seen, why_nothing_is_stored};
use crate::clock;
use crate::cluster::objects::NodeObject;
use crate::cluster::stored::{Kind, Stored};
use crate::model::Node;
use crate::preflight::{Outlook, Preflight, Target};
use crate::text::{clean, duration};

/// With `launch`, pods look at the nodes that have no current report. Also returns the names of those.
pub async fn judge(
    session: &Session,
    selection: &Selection,
    to: Option<Target>,
    launch: Option<&Launch>,
) -> anyhow::Result<(Preflight, Vec<String>)> {
    let mut preflight = Preflight::new(to, &session.api_version);
    let mut nodes = Vec::new();
    let mut others = Vec::new();
    let listed = each(&session.api, &selection.nodes_path(), "Nodes", |object: NodeObject| {
        if is_linux(&object) {
            nodes.push(Node::from(object));
        } else {
            others.push(object.metadata.name);
        }
    })
    .await;
    listed.context("cannot list the Nodes")?;
    if let Some(selector) = &selection.labels {
        ensure!(
            !nodes.is_empty() || !others.is_empty(),
            "no Node has the labels {}",
            clean(selector)
        );
    }
    for name in others {
        preflight.add_unseen(
            &name,
            "nodetend does not run on Windows; -l kubernetes.io/os=linux leaves it out",
        );
    }

    let mut stored = match stored_outlooks(session, &nodes).await {
        Err(_) if launch.is_some() => HashMap::new(),
        stored => stored?,
    };
    let mut unseen = Vec::new();
    for node in nodes {
        match stored
            .remove(&node.name)
            .unwrap_or_else(|| Err(why_nothing_is_stored(&node).into()))
        {
            Ok(outlook) => preflight.add(&node.name, &outlook),
            Err(why) => unseen.push((node, why)),
        }
    }
    let names = unseen.iter().map(|(node, _)| node.name.clone()).collect();
    let Some(launch) = launch else {
        for (node, why) in unseen {
            preflight.add_unseen(&node.name, &why);
        }
        return Ok((preflight, names));
    };
    for (name, look) in launch::look(session, launch, unseen.into_iter().map(|(node, _)| node).collect()).await? {
        match look {
            Ok(look) => preflight.add(&name, &look.outlook),
            Err(why) => preflight.add_unseen(&name, &why),
        }
    }
    Ok((preflight, names))
}

/// An outlook that is out of date says nothing about the next start.
async fn stored_outlooks(
    session: &Session,
    nodes: &[Node],
) -> anyhow::Result<HashMap<String, Result<Outlook, String>>> {
    let agents = Agents::list(&session.api, None).await.unwrap_or_default();
    let by_name: HashMap<_, _> = nodes.iter().map(|node| (&node.name, node)).collect();
    let judge = |stored: &Stored, node: &Node| {
        let full = stored.read().map_err(|why| format!("its report is of no use: {why}"))?;
        let seen = Seen::judge(full, node, &agents, clock::now());
        match seen.outdated {
            Some(why) => Err(format!("its last report is {} old: {why}", duration(seen.age))),
            None => stored.read_outlook(),
        }
    };
    let mut outlooks = HashMap::new();
    let listed = each(&session.api, Kind::Report.path(), "reports", |stored: Stored| {
        if let Some(node) = by_name.get(&stored.metadata.name) {
            outlooks.insert(node.name.clone(), judge(&stored, node));
        }
    })
    .await;
    match listed {
        Err(error) if error.code() != Some(404) => Err(error).context("cannot read the agents' reports"),
        _ => Ok(outlooks),
    }
}
