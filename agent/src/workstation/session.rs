//! The cluster that a command works on, and how to type another command for the same one.

use std::sync::Arc;

use anyhow::{Context, bail};
use serde_json::{Value, json};

use super::access;
use crate::cluster::Api;
use crate::cluster::objects::NodeObject;
use crate::model::split_command_chain;
use crate::text::{clean, shell};

/// How this command was typed. A command that we suggest has to reach the same cluster.
#[derive(Debug, Clone)]
pub struct Invocation {
    /// `nodetend` or `kubectl nodetend`.
    pub program: &'static str,
    /// Such as `--context prod`: each flag, and then its value.
    pub flags: Vec<String>,
}

impl Default for Invocation {
    fn default() -> Self {
        Self {
            program: "nodetend",
            flags: Vec::new(),
        }
    }
}

impl Invocation {
    /// Adds `--kubeconfig` and `--context` to each `kubectl` command of `line`, also if that is commented out.
    pub fn aim(&self, line: &str) -> String {
        let chain = line.trim_start_matches("# ");
        let flags = self.flags.chunks(2).filter(|flag| flag[0] != "--namespace").flatten();
        let program = flags.fold("kubectl".to_owned(), |program, word| {
            format!("{program} {}", shell(word))
        });
        let add_flags = |command: &str| match command.strip_prefix("kubectl ") {
            Some(arguments) => format!("{program} {arguments}"),
            None => command.into(),
        };
        let commands: Vec<_> = split_command_chain(chain).into_iter().map(add_flags).collect();
        format!("{}{}", &line[..line.len() - chain.len()], commands.join(" && "))
    }

    pub fn aim_all(&self, commands: &mut [String]) {
        for command in commands {
            *command = self.aim(command);
        }
    }

    /// Each word is quoted, since it may come from a node.
    pub fn command(&self, words: &[&str]) -> String {
        let words = words.iter().copied().chain(self.flags.iter().map(String::as_str));
        let quoted: Vec<_> = words.map(shell).collect();
        clean(&format!("{} {}", self.program, quoted.join(" ")))
    }
}

pub struct Session {
    pub api: Arc<Api>,
    pub api_version: String,
    /// That of the agents and their Leases.
    pub namespace: String,
    pub typed: Invocation,
}

impl Session {
    pub async fn open(api: Arc<Api>, namespace: &str, typed: Invocation) -> anyhow::Result<Self> {
        Ok(Self {
            api_version: clean(&access::open(&api).await?),
            api,
            namespace: namespace.into(),
            typed,
        })
    }

    pub(super) async fn node(&self, name: &str) -> anyhow::Result<NodeObject> {
        let found = self.api.find(&format!("/api/v1/nodes/{name}")).await;
        match found.with_context(|| format!("cannot read the Node {name}"))? {
            Some(node) => Ok(node),
            None => bail!("the cluster has no Node named {name}"),
        }
    }

    /// The name that the API server knows these credentials by. Before Kubernetes 1.28 it does not tell.
    pub(super) async fn user(&self) -> Option<String> {
        let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
        let answer = self
            .api
            .create::<Value>("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review);
        Some(
            answer.await.ok()?["status"]["userInfo"]["username"]
                .as_str()?
                .to_owned(),
        )
    }

    /// The API server keeps one time for all that a field manager has written, and the age of an approval comes from
    /// that. So each `purpose` writes under a name of its own.
    ///
    /// With a `version`, this fails with 409 if the Node has changed since.
    pub(super) async fn annotate(
        &self,
        node: &str,
        purpose: &str,
        version: Option<&str>,
        annotations: Value,
    ) -> Result<(), crate::cluster::ApiError> {
        let mut change = json!({"metadata": {"annotations": annotations}});
        if let Some(version) = version {
            change["metadata"]["resourceVersion"] = version.into();
        }
        self.api
            .merge(
                &format!("/api/v1/nodes/{node}?fieldManager=nodetend-{purpose}"),
                &change,
            )
            .await
    }

    /// Removes an annotation and its signature, unless the agent has taken it or it has another value by now.
    /// Returns whether it did.
    pub(super) async fn withdraw(&self, node: &str, [key, signature]: [&str; 2], value: &str) -> anyhow::Result<bool> {
        loop {
            let metadata = self.node(node).await?.metadata;
            if metadata.annotations.get(key).is_none_or(|present| present != value) {
                return Ok(false);
            }
            let removal = json!({key: null, signature: null});
            match self
                .annotate(node, "withdraw", Some(&metadata.resource_version), removal)
                .await
            {
                Err(error) if error.code() == Some(409) => {}
                removed => {
                    return removed
                        .map(|()| true)
                        .with_context(|| format!("cannot remove {key} from {node}"));
                }
            }
        }
    }
}
