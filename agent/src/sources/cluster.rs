//! The agent's own Node, its pods, and the API server's version.

use tokio::sync::watch::Receiver;

use super::engine::{Context, Readings, Source};
use crate::clock;
use crate::cluster::node::{self, OwnNode};
use crate::cluster::watch;
use crate::model::{NoVerdict, Observed};
use crate::sync::spawn;

#[derive(Default)]
pub struct Cluster {
    watched: Option<Receiver<OwnNode>>,
}

impl Source for Cluster {
    const NAME: &'static str = "the API server";
    const AFTER: &'static [&'static str] = &[];
    type Inputs = ();
    type Reading = OwnNode;

    fn inputs(_: &Readings) {}

    fn watch(&mut self, context: &Context) {
        let mut watched = watch::start(&context.api, &context.node_name);
        self.watched = Some(watched.clone());
        let trigger = context.trigger.clone();
        spawn(async move {
            while watched.changed().await.is_ok() {
                trigger.notify_one();
            }
        });
    }

    async fn read(&mut self, context: &Context, _: &Readings) -> Result<OwnNode, NoVerdict> {
        let Some(watched) = &mut self.watched else {
            return Ok(node::fetch(&context.api, &context.node_name).await);
        };
        let current = watched.wait_for(OwnNode::answered).await.map_err(anyhow::Error::from)?;
        Ok(current.clone())
    }

    fn store(reading: Result<OwnNode, NoVerdict>, known: &mut Readings) {
        let own = reading.unwrap_or_else(|why| OwnNode::unknown(why.reason()));
        let snapshot = known.snapshot_mut();
        let was_away = snapshot.node.is_failed() && snapshot.node != Observed::default();
        if was_away && own.node.seen().is_some() {
            snapshot.api_back_at = Some(clock::now());
        }
        snapshot.node = own.node;
        snapshot.node_missing = own.missing;
        snapshot.pods = own.pods;
        snapshot.api_version = own.api_version;
    }
}
