//! Asks an agent something through its Node, and waits for the answer.

use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Session;
use super::console::{show_progress, unless_interrupted};
use crate::clock;
use crate::cluster::stored::{self, Kind};
use crate::model::{Node, age, keys};
use crate::report::request::{self, Answer, Ask, Reply, Request};
use crate::text::{clean, duration};

pub const POLL: Duration = Duration::from_millis(500);
const KEYS: [&str; 2] = [keys::REQUEST, keys::REQUESTED_BY];
/// An agent reads its node afresh before it answers, which a hung runtime or mount slows down.
const PATIENCE: Duration = Duration::from_mins(1);

impl Session {
    /// A refusal is an error.
    pub(super) async fn ask(&self, node: &Node, ask: Ask) -> anyhow::Result<Reply> {
        let name = &node.name;
        let seen = self.report(node).await?;
        if let Some(why) = &seen.outdated {
            bail!(
                "the agent on {name} last reported {} ago, and cannot be asked: {why}",
                duration(seen.age)
            );
        }
        let id = format!("{:016x}", fastrand::u64(..));
        let request = serde_json::to_string(&Request {
            schema: request::SCHEMA,
            id: id.clone(),
            ask,
        })?;
        let exchange = async {
            self.place(name, &request).await?;
            self.await_answer(name, &id).await
        };
        let answer = unless_interrupted(exchange).await;
        show_progress("");
        match answer {
            Ok(Reply::Refused(why)) => bail!("{name}: {}", clean(&why)),
            Ok(reply) => Ok(reply),
            Err(error) => match self.withdraw(name, KEYS, &request).await {
                Ok(true) => bail!("{error:#}; the request was withdrawn"),
                _ => Err(error),
            },
        }
    }

    /// A Node holds one request at a time, so this waits for another person's to be taken.
    async fn place(&self, name: &str, request: &str) -> anyhow::Result<()> {
        let annotations = json!({keys::REQUEST: request, keys::REQUESTED_BY: self.user().await});
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let object = self.node(name).await?;
            let version = object.metadata.resource_version.clone();
            let node = Node::from(object);
            let is_stale = node.requested_at.is_none_or(|at| age(clock::now(), at) > request::LIFE);
            if is_stale || !node.annotations.contains_key(keys::REQUEST) {
                match self
                    .annotate(name, "request", Some(&version), annotations.clone())
                    .await
                {
                    Err(error) if error.code() == Some(409) => {}
                    written => return written.with_context(|| format!("cannot ask the agent on {name}")),
                }
            }
            sleep(POLL).await;
        }
        bail!(
            "the agent on {name} has not taken an earlier request within {}",
            duration(PATIENCE)
        )
    }

    async fn await_answer(&self, name: &str, id: &str) -> anyhow::Result<Reply> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            show_progress(&format!("Waiting for the agent on {name}…"));
            sleep(POLL).await;
            let stored = match stored::find(&self.api, Kind::Report, name).await {
                Err(error) if error.may_pass() => None,
                found => found.context("cannot read the agent's answer")?,
            };
            let answer = stored.and_then(|stored| serde_json::from_str::<Answer>(&stored.answer).ok());
            if let Some(answer) = answer.filter(|answer| answer.id == id) {
                return Ok(answer.reply);
            }
        }
        bail!("the agent on {name} gave no answer within {}", duration(PATIENCE))
    }
}
