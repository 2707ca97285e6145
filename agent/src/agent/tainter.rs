//! Keeps nodetend's taint on the Node while its policy asks for it and the fleet's limits allow it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::news::{News, Subscription};
use super::taint_slot::TaintSlot;
use crate::cluster::events::Events;
use crate::cluster::{Api, ApiError, taints};
use crate::model::{Node, keys};
use crate::policy::taint::{self, Wanted};
use crate::text::count;

const MAX_BACK_OFF: u32 = 20;
/// A fault on every node leaves most waiting for a slot. The pauses grow by `timing.retry` for each so many Nodes.
const NODES_FOR_A_PAUSE: usize = 500;
const NO_STAND_IN: &str = "no other schedulable node was found for its pods";

pub struct Tainter {
    api: Arc<Api>,
    events: Rc<Events>,
    dry_run: bool,
    /// The Node that was last seen to be able to take this one's pods.
    stand_in: Option<String>,
    slot: TaintSlot,
    /// As they were last counted.
    nodes: usize,
    cleared_at: Option<Instant>,
    next_attempt: Instant,
    failed_attempts: u32,
    /// The last reason that an Event has given for not tainting.
    told: Option<String>,
}

/// Why the Node is not as its policy asks.
struct Refusal(String);

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        match error.code() {
            Some(403) => Self(format!("{error}; the taint component grants the right to patch Nodes")),
            _ => Self(error.to_string()),
        }
    }
}

impl Tainter {
    pub fn new(api: Arc<Api>, events: Rc<Events>, namespace: String, dry_run: bool) -> Self {
        Self {
            slot: TaintSlot::new(api.clone(), namespace),
            api,
            events,
            dry_run,
            stand_in: None,
            nodes: 0,
            cleared_at: None,
            next_attempt: Instant::now(),
            failed_attempts: 0,
            told: None,
        }
    }

    pub async fn run(mut self, mut rounds: Subscription) -> ! {
        let mut again_in = None;
        loop {
            let news = rounds.next(again_in).await;
            again_in = Box::pin(self.follow(&news)).await;
        }
    }

    /// Returns when to look again, if that cannot wait for the next round.
    async fn follow(&mut self, news: &News) -> Option<Duration> {
        let wanted = taint::wanted(&news.node, &news.config, &news.full.report);
        let is_tainted = news.node.own_taint().is_some();
        if wanted != Wanted::Cleared {
            self.cleared_at = None;
        }
        let outcome = match wanted {
            Wanted::Tainted(_) | Wanted::AsItIs if Instant::now() < self.next_attempt => return None,
            Wanted::Tainted(check) if !is_tainted => self.taint(news, &check).await,
            Wanted::Tainted(check) => self.keep(news, Some(&check)).await,
            Wanted::AsItIs => self.keep(news, None).await,
            Wanted::Cleared => {
                let clear_for = self.cleared_at.get_or_insert_with(Instant::now).elapsed();
                if clear_for < *news.config.timing.settle {
                    return Some(news.config.timing.settle.saturating_sub(clear_for));
                }
                self.lift(&news.node, "the fault has cleared").await
            }
            Wanted::Withdrawn if is_tainted => {
                self.lift(&news.node, "no policy asks for it, or its finding is silenced")
                    .await
            }
            Wanted::Withdrawn => {
                self.next_attempt = Instant::now();
                Ok(())
            }
        };
        let Err(Refusal(why)) = outcome else {
            self.failed_attempts = 0;
            self.told = None;
            return None;
        };
        if self.told.as_ref() != Some(&why) {
            let verb = if is_tainted { "changed" } else { "set" };
            let message = format!("the taint {} is not {verb}: {why}", keys::TAINT);
            self.events.warn(&self.api, &news.node, "TaintWithheld", &message).await;
            self.told = Some(why);
        }
        self.failed_attempts = (self.failed_attempts + 1).min(MAX_BACK_OFF);
        let crowd = u32::try_from(self.nodes / NODES_FOR_A_PAUSE).unwrap_or(MAX_BACK_OFF);
        let pause = (*news.config.timing.retry * (self.failed_attempts + crowd)).mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next_attempt = Instant::now() + pause;
        Some(pause)
    }

    async fn taint(&mut self, news: &News, check: &str) -> Result<(), Refusal> {
        self.may_write()?;
        let slots = self.count_slots(news).await?;
        if !self.slot.take(&news.node.name, slots).await? {
            return Err(Refusal(no_slot(news, slots)));
        }
        if !self.has_stand_in(&news.node).await? {
            self.slot.free(&news.node.name).await;
            return Err(Refusal(NO_STAND_IN.into()));
        }
        let is_wanted = |node: &Node| {
            node.own_taint().is_none()
                && matches!(taint::wanted(node, &news.config, &news.full.report), Wanted::Tainted(_))
        };
        match taints::set(&self.api, &news.node.name, Some(check), is_wanted).await {
            Ok(true) => {}
            Ok(false) => return Ok(()),
            Err(error) => {
                // Without an answer the Node may be tainted all the same, and then it needs its slot.
                if !error.may_pass() {
                    self.slot.free(&news.node.name).await;
                }
                return Err(error.into());
            }
        }
        let message = format!(
            "{check} is critical, so new pods are kept away by the taint {}",
            keys::TAINT
        );
        self.events.warn(&self.api, &news.node, "Tainted", &message).await;
        Ok(())
    }

    /// Two Nodes may have counted on each other, and the others may have failed since. The cluster may have shrunk.
    /// So both limits are watched.
    async fn keep(&mut self, news: &News, check: Option<&str>) -> Result<(), Refusal> {
        self.may_write()?;
        let slots = self.count_slots(news).await?;
        let mut objection = (!self.has_stand_in(&news.node).await?).then(|| NO_STAND_IN.to_owned());
        if objection.is_none() && !self.slot.keep(&news.node.name, slots).await? {
            objection = Some(no_slot(news, slots));
        }
        if let Some(why) = objection {
            self.lift(&news.node, &why).await?;
            // The pause is of random length, so that two such Nodes do not try again together.
            self.next_attempt = Instant::now() + news.config.timing.poll.mul_f64(fastrand::f64());
            return Ok(());
        }
        if check.is_some_and(|check| news.node.own_taint().is_some_and(|taint| taint.value != check)) {
            taints::set(&self.api, &news.node.name, check, |node| node.own_taint().is_some()).await?;
        }
        self.next_attempt = Instant::now() + *news.config.timing.poll;
        Ok(())
    }

    async fn lift(&mut self, node: &Node, why: &str) -> Result<(), Refusal> {
        self.may_write()?;
        if taints::set(&self.api, &node.name, None, |node| node.own_taint().is_some()).await? {
            self.slot.free(&node.name).await;
            let message = format!("the taint {} is lifted: {why}", keys::TAINT);
            self.events.inform(&self.api, node, "TaintLifted", &message).await;
        }
        Ok(())
    }

    fn may_write(&self) -> Result<(), Refusal> {
        if self.dry_run {
            return Err(Refusal("this is a dry run".into()));
        }
        if self.api.borrows_from_kubelet() {
            return Err(Refusal(
                "to taint, a host service needs a --kubeconfig of its own".into(),
            ));
        }
        Ok(())
    }

    async fn has_stand_in(&mut self, node: &Node) -> Result<bool, ApiError> {
        self.stand_in = taints::find_stand_in(&self.api, node, self.stand_in.as_deref()).await?;
        Ok(self.stand_in.is_some())
    }

    async fn count_slots(&mut self, news: &News) -> Result<usize, ApiError> {
        self.nodes = taints::count_nodes(&self.api).await?;
        Ok(taint::slots(self.nodes, &news.config.limits.tainted))
    }
}

fn no_slot(news: &News, slots: usize) -> String {
    let share = *news.config.limits.tainted;
    format!(
        "the fleet allows it on {} at once (limits.tainted is {share}%), and no slot was found free",
        count(slots, "node")
    )
}
