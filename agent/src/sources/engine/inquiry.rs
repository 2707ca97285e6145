//! A slow question that is put only while something is wrong.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::context::Context;
use crate::sync::spawn;

/// In the agent it runs beside the rounds, so it delays none. Dropping it ends the question and forgets the answer.
pub struct Inquiry<T> {
    answer: Rc<RefCell<Option<T>>>,
    task: Option<JoinHandle<()>>,
}

impl<T> Default for Inquiry<T> {
    fn default() -> Self {
        Self {
            answer: Rc::default(),
            task: None,
        }
    }
}

impl<T> Drop for Inquiry<T> {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}

impl<T: Clone + 'static> Inquiry<T> {
    /// A single `check` waits for the answer. The agent gets the last one, and asks again once `rest` has passed.
    ///
    /// The source's trigger fires at each answer, and at the end of each rest.
    pub async fn ask(
        &mut self,
        context: &Context,
        rest: Duration,
        question: impl Future<Output = T> + 'static,
    ) -> Option<T> {
        if !context.is_watching() {
            return Some(Box::pin(question).await);
        }
        if self.task.as_ref().is_none_or(JoinHandle::is_finished) {
            let answer = self.answer.clone();
            let trigger = context.trigger.clone();
            self.task = Some(spawn(async move {
                let latest = question.await;
                answer.replace(Some(latest));
                trigger.notify_one();
                tokio::time::sleep(rest).await;
                trigger.notify_one();
            }));
        }
        self.answer.borrow().clone()
    }
}
