//! What a round leaves for the tasks that talk to the API. They run beside the rounds, so that a slow server delays none.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::chronicle::StoredPast;
use crate::config::Config;
use crate::model::Node;
use crate::preflight::Outlook;
use crate::report::full::FullReport;

pub struct News {
    pub node: Node,
    pub full: FullReport,
    pub outlook: Outlook,
    pub past: StoredPast,
    pub config: Arc<Config>,
    pub config_error: Option<String>,
}

pub struct Subscription {
    /// It holds `None` while the Node is not seen.
    rounds: watch::Receiver<Option<Rc<News>>>,
    /// The last news had been given before.
    has_repeated: bool,
}

impl Subscription {
    pub fn new(rounds: watch::Receiver<Option<Rc<News>>>) -> Self {
        Self {
            rounds,
            has_repeated: false,
        }
    }

    /// Waits for the next round. After `again_in`, the last one's news is given once more.
    pub async fn next(&mut self, mut again_in: Option<Duration>) -> Rc<News> {
        loop {
            // The agent, which sends, outlives every subscriber.
            let round = match again_in.take() {
                Some(pause) => tokio::time::timeout(pause, self.rounds.changed()).await.ok(),
                None => Some(self.rounds.changed().await),
            };
            self.has_repeated = round.is_none();
            if let Some(news) = self.rounds.borrow_and_update().clone() {
                return news;
            }
        }
    }

    /// The `again_in` for a heartbeat that is due after `left`.
    ///
    /// If it waited for a round, agents that were started together would write together.
    /// But each needs a recent round of its own, so that the heartbeats end when the loop hangs.
    pub fn for_heartbeat(&self, news: &News, left: Duration) -> Option<Duration> {
        (!self.has_repeated && left < *news.config.timing.poll).then_some(left)
    }
}
