//! What the agents of Calico, Cilium, the AWS VPC CNI and Multus keep on the node.

use super::engine::{Context, Readings, Source};
use super::network::Netlink;
use crate::clock;
use crate::facts::network::{cni_agents, pods};
use crate::host::{Root, cni_tokens, netlink, process, routing_rules};
use crate::model::{CniAgents, CniConfig, NoVerdict};

pub struct CniAgentFiles;

#[derive(PartialEq)]
pub struct Inputs {
    configs: Vec<CniConfig>,
    /// Each plugin whose agent has no pod, and the programs that may run in its place.
    without_pod: Vec<(&'static str, &'static [&'static str])>,
    /// Under the AWS VPC CNI, the pods, since each has routing rules.
    routed: Option<Vec<String>>,
}

impl Source for CniAgentFiles {
    const NAME: &'static str = "the files of the CNI's agent";
    const AFTER: &'static [&'static str] = &[Netlink::NAME];
    type Inputs = Inputs;
    type Reading = CniAgents;

    fn inputs(known: &Readings) -> Inputs {
        let snapshot = &known.snapshot;
        let configs = snapshot.cni.seen().map_or_default(|cni| cni.configs_in_use());
        let mut agents = cni_agents::needed(snapshot).unwrap_or_default();
        agents.retain(|agent| agent.lacks_its_pod(snapshot));
        let sandboxes = || pods::live(snapshot).into_iter().flatten().map(|pod| pod.id.clone());
        let is_aws = configs.iter().any(|config| config.plugin == "aws-cni");
        Inputs {
            configs: configs.into_iter().cloned().collect(),
            without_pod: agents.iter().map(|agent| (agent.plugin, agent.programs)).collect(),
            routed: is_aws.then(|| sandboxes().collect()),
        }
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<CniAgents, NoVerdict> {
        cni_agents::needed(&known.snapshot)?;
        let inputs = Self::inputs(known);
        let mut agents = context
            .blocking(Self::NAME, move |root| Ok(read(root, &inputs)?))
            .await?;
        if !agents.missing.is_empty() && context.is_watching() {
            let earlier = known.snapshot.cni_agents.seen().and_then(|agents| agents.missing_since);
            agents.missing_since = Some(earlier.unwrap_or_else(clock::now));
        }
        Ok(agents)
    }

    fn store(reading: Result<CniAgents, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().cni_agents = reading.into();
    }
}

fn read(root: &Root, inputs: &Inputs) -> anyhow::Result<CniAgents> {
    let mut agents = CniAgents::default();
    for config in &inputs.configs {
        agents.tokens.extend(cni_tokens::read(root, config));
    }
    for (plugin, programs) in &inputs.without_pod {
        if process::find(root, None, |name| programs.contains(&name)).is_none() {
            agents.missing.push((*plugin).into());
        }
    }
    if inputs.routed.is_some() {
        netlink::ensure_host_network(root)?;
        agents.rules = Some(routing_rules::read()?);
    }
    Ok(agents)
}
