//! `nodetend install`, which also upgrades.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::manifests::{Component, Manifests, Object, USUAL_CONFIG};
use super::{Named, ensure_ours_to_change};
use crate::clock;
use crate::cluster::leases;
use crate::cluster::objects::{NodeObject, objects};
use crate::model::{Node, Version};
use crate::report::publish::Summary;
use crate::text::{count, duration, list};
use crate::workstation::Session;
use crate::workstation::agents::{Agents, last_heard};
use crate::workstation::console::{say, show_progress, suggest};
use crate::workstation::paging::each;

/// The first with ValidatingAdmissionPolicy, without which an agent could write any Node.
const OLDEST_KUBERNETES: &str = "v1.30.0";
const POD_SECURITY: &str = "pod-security.kubernetes.io/enforce";
const ALLOW_PROGRAMS: &str = "NODETEND_ALLOW_PROGRAMS";
const POLL: Duration = Duration::from_secs(2);

pub struct Setup {
    pub image: String,
    /// Empty keeps those that the DaemonSet has.
    pub pull_secrets: Vec<String>,
    /// `None` keeps the config that the cluster has.
    pub config: Option<String>,
    /// A component that neither names is granted at the first install, and left as it is afterwards.
    pub with: Vec<Component>,
    pub without: Vec<Component>,
    /// How long to wait for the agents.
    pub wait: Duration,
    /// Undoes what another tool has changed in the DaemonSet.
    pub force: bool,
    pub dry_run: bool,
    /// `None` forbids them at the first install, and leaves it as it is afterwards.
    pub allows_programs: Option<bool>,
}

objects! {
    DaemonSet { metadata: Generation, status: Rollout }
    Generation { generation: u64 }
    Rollout { observed_generation: u64, desired_number_scheduled: usize, updated_number_scheduled: usize }
}

/// Returns whether every agent has reported.
pub async fn install(session: &Session, setup: &Setup) -> anyhow::Result<bool> {
    let is_too_old = Version::parse(&session.api_version)
        .zip(Version::parse(OLDEST_KUBERNETES))
        .is_some_and(|(server, oldest)| server.minors_ahead(oldest) < 0);
    ensure!(
        !is_too_old,
        "this cluster runs {}, and confining the agents takes Kubernetes 1.30; --launch works here",
        session.api_version
    );
    let is_upgrade = ensure_ours_to_change(session, "use `helm upgrade`").await?;
    let manifests = Manifests(&session.namespace);
    let components = components(session, &manifests, setup, is_upgrade).await?;
    let mut objects = objects(session, &manifests, setup, &components).await?;
    let daemon_set = daemon_set(session, &manifests, setup, is_upgrade).await?;
    let runs_programs = allows_programs(&daemon_set.0);
    objects.push(daemon_set);
    let mut unwanted = Vec::new();
    for component in &setup.without {
        unwanted.extend(manifests.component(*component)?);
    }
    if setup.dry_run {
        for object in &objects {
            say(&format!("would apply {}", object.title()))?;
        }
        for object in &unwanted {
            say(&format!("would remove {}, if it is there", object.title()))?;
        }
        return Ok(true);
    }
    if is_upgrade {
        wait_for_repairs(session, setup.wait).await?;
    }
    for object in &unwanted {
        session
            .api
            .delete(&object.path(), &json!({}))
            .await
            .with_context(|| format!("cannot remove {}", object.title()))?;
    }
    for object in &objects {
        show_progress(&format!("Applying {}…", object.title()));
        let applied = session.api.apply(&object.path(), "force=true", &object.0).await;
        show_progress("");
        applied.with_context(|| {
            format!(
                "cannot apply {}; what came before it stays, and this command can be run again",
                object.title()
            )
        })?;
    }
    say(&format!(
        "Applied {} in and around the namespace {}.",
        count(objects.len(), "object"),
        session.namespace
    ))?;
    say("The agents repair nothing until a Node allows it.")?;
    if components.contains(&Component::Drain) {
        say("For disruptive repairs they have the right to evict any pod; `--without drain` withholds it.")?;
    }
    if runs_programs {
        say("They run the config's programs as root, so whoever can edit it can run code on every node.")?;
    }
    if is_upgrade && setup.config.is_some() {
        say(
            "Each kubelet hands the config to its agent within about two minutes. Until then the old one is in force.",
        )?;
    }
    let all_report = setup.wait.is_zero() || await_agents(session, &manifests.daemon_set()?, setup.wait).await?;
    suggest("Next", &session.typed.command(&["fleet"]))?;
    Ok(all_report)
}

/// Waits up to `timeout` until no agent runs a repair, since replacing that agent could leave its repair unfinished.
///
/// A repair whose agent has stopped heartbeating does not count: it needs a new agent to finish it.
async fn wait_for_repairs(session: &Session, timeout: Duration) -> anyhow::Result<()> {
    let deadline = Instant::now() + timeout;
    loop {
        let fleet = leases::list(&session.api, &session.namespace).await;
        let fleet = fleet.context("cannot list the repair Leases")?;
        let expired = fleet.silent(clock::now(), &HashSet::new());
        let active = fleet
            .running()
            .filter(|(lease, _)| !expired.iter().any(|repair| repair.lease.name == lease.name));
        let repairs = list(active.map(|(lease, _)| format!("{} ({})", lease.holder, lease.note)));
        show_progress("");
        if repairs.is_empty() {
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "a repair is running on {repairs}, so nothing was changed; retry when it has ended, or raise --wait"
        );
        show_progress(&format!("Waiting for the repair on {repairs}…"));
        sleep(POLL).await;
    }
}

/// An upgrade must not grant what an earlier install has withheld.
async fn components(
    session: &Session,
    manifests: &Manifests<'_>,
    setup: &Setup,
    is_upgrade: bool,
) -> anyhow::Result<Vec<Component>> {
    ensure!(
        !setup.with.iter().any(|named| setup.without.contains(named)),
        "--with and --without name the same rights"
    );
    let mut granted = Vec::new();
    for component in Component::ALL
        .into_iter()
        .filter(|component| !setup.without.contains(component))
    {
        let mut is_wanted = !is_upgrade || setup.with.contains(&component);
        if !is_wanted && let Some(binding) = manifests.component(component)?.last() {
            is_wanted = session
                .api
                .find::<Named>(&binding.path())
                .await
                .context("cannot read the agents' rights")?
                .is_some();
        }
        granted.extend(is_wanted.then_some(component));
    }
    ensure!(
        !(granted.contains(&Component::Drain) && setup.without.contains(&Component::Taint)),
        "the right to cordon is also the right to taint; use --without drain,taint, or give no policy a `taint`"
    );
    Ok(granted)
}

/// All but the DaemonSet.
async fn objects(
    session: &Session,
    manifests: &Manifests<'_>,
    setup: &Setup,
    components: &[Component],
) -> anyhow::Result<Vec<Object>> {
    let mut objects = Vec::new();
    let namespace = manifests.namespace()?;
    match session
        .api
        .find::<Named>(&namespace.path())
        .await
        .context("cannot read the namespace")?
    {
        None => objects.push(namespace),
        // One that is there already keeps its labels: they protect whatever else runs in it.
        Some(Named { metadata }) => {
            ensure!(
                metadata.deletion_timestamp.is_none(),
                "the namespace {} is being deleted; wait for that",
                metadata.name
            );
            ensure!(
                metadata
                    .labels
                    .get(POD_SECURITY)
                    .is_none_or(|level| level == "privileged"),
                "the label {POD_SECURITY} of the namespace {} admits no privileged pod; name another with --namespace",
                metadata.name
            );
        }
    }
    objects.extend(manifests.base()?);
    for component in components {
        objects.extend(manifests.component(*component)?);
    }
    let config = manifests.config(setup.config.as_deref().unwrap_or(USUAL_CONFIG));
    let present = session
        .api
        .find::<Named>(&config.path())
        .await
        .context("cannot read the config")?;
    if setup.config.is_some() || present.is_none() {
        objects.push(config);
    }
    Ok(objects)
}

async fn daemon_set(
    session: &Session,
    manifests: &Manifests<'_>,
    setup: &Setup,
    is_upgrade: bool,
) -> anyhow::Result<Object> {
    let mut daemon_set = manifests.daemon_set()?;
    let path = daemon_set.path();
    let pod = &mut daemon_set.0["spec"]["template"]["spec"];
    pod["containers"][0]["image"] = setup.image.as_str().into();
    pod["imagePullSecrets"] = setup.pull_secrets.iter().map(|name| json!({"name": name})).collect();
    let mut present = Value::Null;
    if is_upgrade {
        present = session.api.get(&path).await.context("cannot read the DaemonSet")?;
    }
    if setup.allows_programs.unwrap_or_else(|| allows_programs(&present))
        && let Some(variables) = pod["containers"][0]["env"].as_array_mut()
    {
        variables.push(json!({"name": ALLOW_PROGRAMS, "value": "true"}));
    }
    if !is_upgrade {
        return Ok(daemon_set);
    }
    if setup.pull_secrets.is_empty() {
        let secrets = present["spec"]["template"]["spec"]["imagePullSecrets"].as_array();
        pod["imagePullSecrets"] = secrets.cloned().unwrap_or_default().into();
    }
    // Someone's `--dry-run` among the arguments, say, must not be lost.
    let options = format!("dryRun=All&force={}", setup.force);
    match session.api.apply(&path, &options, &daemon_set.0).await {
        Err(error) if error.code() == Some(409) => Err(error).context(
            "the DaemonSet was installed or edited in another way, and this would undo that; upgrade it in that way, or add --force",
        ),
        tried => tried.map(|()| daemon_set).context("the DaemonSet would be refused"),
    }
}

fn allows_programs(daemon_set: &Value) -> bool {
    let variables = daemon_set["spec"]["template"]["spec"]["containers"][0]["env"].as_array();
    let mut variables = variables.into_iter().flatten();
    variables.any(|variable| variable["name"] == ALLOW_PROGRAMS && variable["value"] == "true")
}

async fn await_agents(session: &Session, daemon_set: &Object, patience: Duration) -> anyhow::Result<bool> {
    let deadline = Instant::now() + patience;
    loop {
        sleep(POLL).await;
        let DaemonSet { metadata, status } = session
            .api
            .get(&daemon_set.path())
            .await
            .context("cannot read the DaemonSet")?;
        let is_rolled_out = status.observed_generation >= metadata.generation
            && status.updated_number_scheduled >= status.desired_number_scheduled;
        let (reporting, missing) = roll_call(session).await?;
        if is_rolled_out && missing.is_empty() {
            say(&format!("{} reporting.", count(reporting, "agent")))?;
            return Ok(true);
        }
        if Instant::now() >= deadline {
            let rest = if missing.is_empty() {
                "the rollout goes on".into()
            } else {
                format!("these do not yet: {}", list(missing))
            };
            say(&format!(
                "{} reporting after {}; {rest}",
                count(reporting, "agent"),
                duration(patience)
            ))?;
            return Ok(false);
        }
        show_progress(&format!("{reporting} of {} agents report…", reporting + missing.len()));
    }
}

/// How many Nodes have a current report, and the others with what is known of them.
async fn roll_call(session: &Session) -> anyhow::Result<(usize, Vec<String>)> {
    let agents = Agents::list(&session.api, None)
        .await
        .context("cannot list the agents' pods")?;
    let mut reporting = 0;
    let mut missing = Vec::new();
    let listed = each(
        &session.api,
        "/api/v1/nodes?labelSelector=kubernetes.io%2Fos%3Dlinux",
        "Nodes",
        |object: NodeObject| {
            let written = last_heard(&object);
            let node = Node::from(object);
            let trouble = match Summary::on(&node).zip(written) {
                Some((summary, written)) => agents.why_outdated(&node, &summary, written, clock::now()),
                None => Some(
                    agents
                        .pod_trouble(&node.name)
                        .unwrap_or_else(|| "it has not reported".into()),
                ),
            };
            match trouble {
                Some(why) => missing.push(format!("{}: {why}", node.name)),
                None => reporting += 1,
            }
        },
    );
    listed.await.context("cannot list the Nodes")?;
    Ok((reporting, missing))
}
