//! `nodetend uninstall`. Every step can be repeated, so a run that is cut short is finished by the next.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::manifests::{Component, Manifests, Object};
use super::{NAME_LABEL, Named, ensure_ours_to_change, namespace};
use crate::clock;
use crate::cluster::leases;
use crate::cluster::objects::{NodeObject, PodObject};
use crate::cluster::stored::{Kind, Stored};
use crate::cluster::traces::{self, Extent, Traces};
use crate::model::{Node, OWN_DROP_IN};
use crate::report::past::Past;
use crate::report::publish::Summary;
use crate::report::style::{PLAIN, Page};
use crate::text::{count, list};
use crate::workstation::Session;
use crate::workstation::approve::Consent;
use crate::workstation::console::{confirm, print, say, show_progress};
use crate::workstation::paging::{all, each, labelled};

const POLL: Duration = Duration::from_secs(1);
/// An agent has 30 s to stop, and a namespace's controller is seldom slower.
const PATIENCE: Duration = Duration::from_secs(90);

/// What the Nodes and the agents' histories show.
#[derive(Default)]
struct Inventory {
    marked: Vec<String>,
    cordoned: Vec<String>,
    settings: BTreeSet<String>,
    /// No kubelet there confirms that a pod has ended.
    silent: HashSet<String>,
    host_services: Vec<String>,
    /// The nodes that have each file.
    files: BTreeMap<String, Vec<String>>,
    /// Nodes with an agent, of whose repairs the API has no record.
    without_history: BTreeSet<String>,
    open_runs: Vec<String>,
}

/// Returns whether it was done, or in a dry run could be.
pub async fn uninstall(session: &Session, consent: Consent) -> anyhow::Result<bool> {
    let advice =
        "once `fleet` shows no repair running, run `helm uninstall`, and then this command with that --namespace";
    if !ensure_ours_to_change(session, advice).await? {
        ensure_no_other_namespace(session).await?;
    }
    let inventory = take_stock(session).await?;
    refuse_during_repairs(session, &inventory).await?;
    let manifests = Manifests(&session.namespace);
    let objects = present_objects(session, &manifests).await?;
    print(describe(&objects, &inventory))?;
    if consent == Consent::DryRun {
        return Ok(true);
    }
    if consent == Consent::Ask && !confirm("Uninstall nodetend?").await? {
        say("Nothing was changed.")?;
        return Ok(false);
    }

    refuse_during_repairs(session, &take_stock(session).await?).await?;
    // An agent that has just begun a repair takes it back as it stops, and needs its rights for that.
    delete(session, &manifests.daemon_set()?).await?;
    await_the_agents_end(session, inventory.silent).await?;
    let inventory = take_stock(session).await?;
    let late = refuse_during_repairs(session, &inventory).await;
    late.context("the agents have been stopped and the rest is kept; `nodetend install` lets them finish")?;
    for object in &objects {
        delete(session, object).await?;
    }
    remove_leases_and_events(session).await?;
    // Without their rights, no agent can write to a Node after this.
    for (index, node) in take_stock(session).await?.marked.iter().enumerate() {
        show_progress(&format!("Cleaning the Nodes… {index}"));
        traces::remove(&session.api, node, Extent::Everything).await?;
    }
    show_progress("");
    remove_namespace(session, &manifests.namespace()?).await?;
    say("nodetend is uninstalled.")?;
    Ok(true)
}

/// Without a DaemonSet, only the Leases tell where the agents were. In the wrong namespace no repair would be seen.
async fn ensure_no_other_namespace(session: &Session) -> anyhow::Result<()> {
    let path = format!("/apis/coordination.k8s.io/v1/leases?{}", own_objects());
    let found = all::<Named>(&session.api, &path, "Leases")
        .await
        .context("cannot look for the agents' Leases")?;
    let namespaces: BTreeSet<_> = found.into_iter().map(|lease| lease.metadata.namespace).collect();
    match namespaces.first() {
        Some(other) if !namespaces.contains(&session.namespace) => {
            bail!("nodetend's Leases are in the namespace {other}; add --namespace {other}")
        }
        _ => Ok(()),
    }
}

async fn take_stock(session: &Session) -> anyhow::Result<Inventory> {
    let mut inventory = Inventory::default();
    let listed = each(&session.api, "/api/v1/nodes", "Nodes", |object: NodeObject| {
        inventory.note_node(object)
    });
    listed.await.context("cannot list the Nodes")?;
    let listed = each(&session.api, Kind::History.path(), "histories", |stored: Stored| {
        if let Ok(past) = stored.read() {
            inventory.note_past(&stored.metadata.name, past);
        }
    });
    match listed.await {
        Err(error) if error.code() != Some(404) => Err(error).context("cannot read the nodes' histories"),
        _ => Ok(inventory),
    }
}

impl Inventory {
    fn note_node(&mut self, object: NodeObject) {
        let traces = Traces::on(&object);
        let node = Node::from(object);
        if !traces.is_empty() {
            self.marked.push(node.name.clone());
        }
        if traces.has_cordon {
            self.cordoned.push(node.name.clone());
        }
        self.settings.extend(traces.settings().cloned());
        if node.condition("Ready").is_none_or(|ready| ready.status == "Unknown") {
            self.silent.insert(node.name.clone());
        }
        let Some(summary) = Summary::on(&node) else { return };
        if summary.in_pod == Some(false) && !summary.stopped {
            self.host_services.push(node.name.clone());
        }
        self.without_history.insert(node.name);
    }

    fn note_past(&mut self, node: &str, past: Past) {
        if past.journal_fault.is_none() {
            self.without_history.remove(node);
        }
        // An undo holds no Lease, so only the history shows it.
        let is_undoing = past
            .repairs
            .iter()
            .any(|run| run.undoes.is_some() && run.finished_at.is_none());
        if is_undoing && !self.silent.contains(node) {
            self.open_runs.push(format!("{node} (an undo)"));
        }
        for file in past.files {
            self.files.entry(file).or_default().push(node.into());
        }
    }
}

async fn refuse_during_repairs(session: &Session, inventory: &Inventory) -> anyhow::Result<()> {
    let fleet = leases::list(&session.api, &session.namespace)
        .await
        .context("cannot see whether a repair runs")?;
    if let Some(silent) = fleet.silent(clock::now(), &HashSet::new()).first() {
        let release = session
            .typed
            .aim(&fleet.resume_command(&silent.lease.holder, Some(silent)));
        bail!(
            "{}, and only its agent can finish that. If the node is gone or you have dealt with it: {release}",
            silent.words()
        );
    }
    let running = fleet
        .running()
        .map(|(lease, _)| format!("{} ({})", lease.holder, lease.note));
    let running = list(running.chain(inventory.open_runs.iter().cloned()));
    if !running.is_empty() {
        bail!(
            "a repair is running on {running}; wait for its end, which `{}` shows",
            session.typed.command(&["fleet"])
        );
    }
    Ok(())
}

/// In the order in which to delete them: the rights go before the policy that confines them.
async fn present_objects(session: &Session, manifests: &Manifests<'_>) -> anyhow::Result<Vec<Object>> {
    let mut objects = manifests.base()?;
    for component in Component::ALL {
        objects.extend(manifests.component(component)?);
    }
    objects.extend(manifests.monitoring());
    objects.extend([manifests.config(""), manifests.daemon_set()?]);
    let mut present = Vec::new();
    for object in objects.into_iter().rev() {
        let found = session.api.find::<Named>(&object.path()).await;
        if found
            .with_context(|| format!("cannot read {}", object.title()))?
            .is_some()
        {
            present.push(object);
        }
    }
    Ok(present)
}

fn describe(objects: &[Object], inventory: &Inventory) -> String {
    let mut page = Page::default();
    page.line(0, "This removes:");
    let mut removed: Vec<_> = objects.iter().map(Object::title).collect();
    removed.push("nodetend's Leases, Events and stored reports, and its namespace if nothing else is in it".into());
    removed.push(format!(
        "its conditions, annotations and taint, from {}",
        count(inventory.marked.len(), "Node")
    ));
    if !inventory.settings.is_empty() {
        removed.push(format!("what you have set there: {}", list(&inventory.settings)));
    }
    if !inventory.cordoned.is_empty() {
        removed.push(format!("its cordon of {}", list(&inventory.cordoned)));
    }
    for line in &removed {
        page.paragraph(2, PLAIN, line);
    }
    page.line(0, "This stays on the nodes:");
    page.line(
        2,
        "/var/lib/nodetend, with the history and the timeline. It is safe to delete.",
    );
    for (file, nodes) in &inventory.files {
        let meaning = if file.ends_with(OWN_DROP_IN) {
            "A repair wrote it, and without it the old kubelet would start again."
        } else {
            "A repair moved it aside."
        };
        page.paragraph(2, PLAIN, &format!("{file} on {}. {meaning}", nodes.join(", ")));
    }
    if !inventory.without_history.is_empty() {
        let nodes = list(&inventory.without_history);
        page.paragraph(
            2,
            PLAIN,
            &format!(
                "Any kubelet drop-in {OWN_DROP_IN} that a repair wrote on {nodes}, whose history is not known here."
            ),
        );
    }
    if !inventory.host_services.is_empty() {
        let nodes = list(&inventory.host_services);
        page.paragraph(
            2,
            PLAIN,
            &format!("The host service on {nodes}. Stop it first, or it may write its conditions again."),
        );
    }
    page.0
}

async fn delete(session: &Session, object: &Object) -> anyhow::Result<()> {
    let deleted = session
        .api
        .delete(&object.path(), &json!({"propagationPolicy": "Background"}))
        .await;
    deleted.with_context(|| format!("cannot delete {}", object.title()))
}

fn own_objects() -> String {
    labelled(&format!("{NAME_LABEL}=nodetend"))
}

async fn await_the_agents_end(session: &Session, mut silent: HashSet<String>) -> anyhow::Result<()> {
    let pods_path = format!("/api/v1/namespaces/{}/pods", session.namespace);
    let mut fewest = usize::MAX;
    let mut deadline = Instant::now() + PATIENCE;
    loop {
        let mut is_overdue = Instant::now() >= deadline;
        // A kubelet that had only just stopped shows as silent by now.
        if is_overdue {
            silent = take_stock(session).await?.silent;
        }
        let pods = all::<PodObject>(
            &session.api,
            &format!("{pods_path}?{}", own_objects()),
            "the agents' pods",
        )
        .await;
        let mut pods = pods.context("cannot list the agents' pods")?;
        pods.retain(|pod| {
            pod.metadata
                .owner_references
                .iter()
                .any(|owner| owner.kind == "DaemonSet")
        });
        let (unconfirmed, stopping): (Vec<_>, Vec<_>) =
            pods.into_iter().partition(|pod| silent.contains(&pod.spec.node_name));
        if stopping.len() < fewest {
            fewest = stopping.len();
            deadline = Instant::now() + PATIENCE;
            is_overdue = false;
        }
        // An agent on a node that lives may be taking a repair back, and is never cut short.
        ensure!(
            !is_overdue,
            "the agents on {} do not stop; all but the DaemonSet is kept, and this command can be run again",
            list(stopping.iter().map(|pod| &pod.spec.node_name))
        );
        if stopping.is_empty() {
            for pod in unconfirmed {
                say(&format!(
                    "{} does not confirm that its agent has stopped. That agent loses its rights.",
                    pod.spec.node_name
                ))?;
                let deleted = session
                    .api
                    .delete(
                        &format!("{pods_path}/{}", pod.metadata.name),
                        &json!({"gracePeriodSeconds": 0}),
                    )
                    .await;
                deleted.context("cannot delete an agent's pod")?;
            }
            return Ok(());
        }
        show_progress(&format!("Waiting for {} to stop…", count(stopping.len(), "agent")));
        sleep(POLL).await;
    }
}

async fn remove_leases_and_events(session: &Session) -> anyhow::Result<()> {
    let leases_path = leases::path(&session.namespace);
    for Named { metadata } in all(&session.api, &leases_path, "Leases")
        .await
        .context("cannot list the Leases")?
    {
        // A halt that was made by hand has no label.
        let is_labelled = metadata.labels.get(NAME_LABEL).is_some_and(|name| name == "nodetend");
        if is_labelled || metadata.name.starts_with("halt-") && metadata.name.contains('.') {
            let deleted = session
                .api
                .delete(&format!("{leases_path}/{}", metadata.name), &json!({}))
                .await;
            deleted.context("cannot delete a Lease")?;
        }
    }
    // The monitors' Events have another source.
    for selector in [
        "fieldSelector=source%3Dnodetend",
        "labelSelector=app.kubernetes.io%2Fname%3Dnodetend",
    ] {
        let events = format!("/api/v1/namespaces/default/events?{selector}");
        let deleted = session.api.delete(&events, &json!({})).await;
        deleted.context("cannot delete the Events")?;
    }
    Ok(())
}

async fn remove_namespace(session: &Session, object: &Object) -> anyhow::Result<()> {
    let find = async || {
        session
            .api
            .find::<Named>(&object.path())
            .await
            .context("cannot read the namespace")
    };
    let Some(found) = find().await? else { return Ok(()) };
    if let Some(why) = namespace::why_it_stays(&session.api, &found).await {
        return say(&format!("The namespace {} stays: {why}.", session.namespace));
    }
    delete(session, object).await?;
    let deadline = Instant::now() + PATIENCE;
    while find().await?.is_some() {
        if Instant::now() >= deadline {
            return say(&format!("The namespace {} is still being deleted.", session.namespace));
        }
        show_progress("Waiting for the namespace to go…");
        sleep(POLL).await;
    }
    show_progress("");
    Ok(())
}
