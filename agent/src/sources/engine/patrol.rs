//! A question that is put again and again, because nothing announces that its answer has changed.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::context::Context;
use crate::model::{NoVerdict, unknown};

/// Enough for a healthy node, so that the agent's first report has a verdict.
const WAIT_FOR_FIRST: Duration = Duration::from_secs(1);

/// One round of a patrol. What it has to remember from one to the next is in `self`.
#[expect(async_fn_in_trait, reason = "it runs on the loop's thread, so nothing needs `Send`")]
pub trait Round: Default + 'static {
    type Orders: Clone + PartialEq + 'static;
    type Answer: Clone + PartialEq + 'static;

    async fn go(&mut self, context: &Context, orders: &Self::Orders) -> Result<Self::Answer, NoVerdict>;
}

type Latest<R> = Option<Result<<R as Round>::Answer, NoVerdict>>;

/// In the agent it goes round every `timing.probe`, beside the loop, which it wakes only when the answer changes.
pub struct Patrol<R: Round> {
    orders: Rc<RefCell<Option<R::Orders>>>,
    latest: watch::Sender<Latest<R>>,
    task: Option<JoinHandle<()>>,
}

impl<R: Round> Default for Patrol<R> {
    fn default() -> Self {
        Self {
            orders: Rc::default(),
            latest: watch::Sender::new(None),
            task: None,
        }
    }
}

impl<R: Round> Drop for Patrol<R> {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}

impl<R: Round> Patrol<R> {
    /// A single `check` waits for one round. The agent gets the last answer, and `orders` count from the next round.
    pub async fn ask(&mut self, context: &Context, orders: R::Orders) -> Result<R::Answer, NoVerdict> {
        let earlier = self.orders.replace(Some(orders.clone()));
        if !context.is_watching() {
            if earlier.as_ref() != Some(&orders) || self.latest.borrow().is_none() {
                self.latest
                    .send_replace(Some(Box::pin(R::default().go(context, &orders)).await));
            }
        } else if self.task.is_none() {
            let mut answers = self.latest.subscribe();
            let rounds = keep_going::<R>(context.clone(), self.orders.clone(), self.latest.clone());
            self.task = Some(crate::sync::spawn(Box::pin(rounds)));
            let _told_by_the_trigger = tokio::time::timeout(WAIT_FOR_FIRST, answers.changed()).await;
        }
        let latest = self.latest.borrow().clone();
        latest.unwrap_or_else(|| unknown("the first probes are still on their way"))
    }
}

async fn keep_going<R: Round>(
    context: Context,
    orders: Rc<RefCell<Option<R::Orders>>>,
    latest: watch::Sender<Latest<R>>,
) {
    let mut round = R::default();
    loop {
        let Some(orders) = orders.borrow().clone() else { return };
        let answer = Some(round.go(&context, &orders).await);
        if *latest.borrow() != answer {
            latest.send_replace(answer);
            context.trigger.notify_one();
        }
        tokio::time::sleep(context.beat.until_next(*context.config().timing.probe)).await;
    }
}
