//! Runs calls that can hang in the kernel on other threads.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::sync::Semaphore;
use tokio::task::JoinError;
use tokio::time::timeout;

use crate::sync::{AnyOutput, blocking, lock};

/// How long a call waits for an earlier one of its kind, which may be about to finish.
const WAIT_FOR_TURN: Duration = Duration::from_millis(250);

/// Each thread keeps a stack and a cache of the allocator, so brief calls queue up for a few.
const SEATS: usize = 2;
/// A call that takes longer gives its seat up, and so holds up no other.
const BRIEF: Duration = Duration::from_millis(20);

type Turn = tokio::sync::OwnedMutexGuard<()>;

/// A thread that hangs cannot be stopped, so each kind of call gets one thread at a time.
#[derive(Debug, Clone)]
pub struct BlockingCalls {
    turns: Arc<Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>>,
    seats: Arc<Semaphore>,
}

impl Default for BlockingCalls {
    fn default() -> Self {
        Self {
            turns: Arc::default(),
            seats: Arc::new(Semaphore::new(SEATS)),
        }
    }
}

impl BlockingCalls {
    /// Sets no deadline. If the caller stops waiting, the call keeps its turn until it returns.
    pub async fn run<T: Send + 'static>(
        &self,
        kind: &str,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let Ok(turn) = timeout(WAIT_FOR_TURN, self.turn(kind)).await else {
            bail!("an earlier read of {kind} is still stuck");
        };
        self.on_thread(kind, turn, call).await
    }

    /// Like `run`, for a kind that has several callers at once. It waits for its turn as long as the caller does.
    pub async fn run_in_turn<T: Send + 'static>(
        &self,
        kind: &str,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        self.on_thread(kind, self.turn(kind).await, call).await
    }

    async fn turn(&self, kind: &str) -> Turn {
        let turns = lock(&self.turns).entry(kind.to_owned()).or_default().clone();
        turns.lock_owned().await
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        kind: &str,
        turn: Turn,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let call = Box::new(move || AnyOutput::of(call()));
        let answer = self.when_seated(turn, call).await;
        Ok(answer.with_context(|| format!("reading {kind}"))?.take())
    }

    /// Takes one type for all calls, so that it is compiled once.
    async fn when_seated(
        &self,
        turn: Turn,
        call: Box<dyn FnOnce() -> AnyOutput + Send>,
    ) -> Result<AnyOutput, JoinError> {
        // A long queue must not use up the caller's deadline.
        let seat = timeout(WAIT_FOR_TURN, self.seats.acquire()).await;
        let mut thread = pin!(blocking(turn, move |_turn| call()));
        if let Ok(answer) = timeout(BRIEF, &mut thread).await {
            return answer;
        }
        drop(seat);
        thread.await
    }
}
