//! Locks, threads and tasks.
//!
//! Tokio's task code is compiled anew for each type that is spawned, at several KiB of resident memory each.
//! So work is boxed here, and all of it shares one copy.

use std::any::Any;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use tokio::task::{JoinError, JoinHandle};

/// The guarded values are plain data that is whole between any two statements, so poison means nothing.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs file I/O on another thread, so that a slow disk never holds the loop up.
pub async fn blocking<Input: Send + 'static, Output: Send + 'static>(
    input: Input,
    work: impl FnOnce(Input) -> Output + Send + 'static,
) -> Result<Output, JoinError> {
    let work: Box<dyn FnOnce() -> AnyOutput + Send> = Box::new(move || AnyOutput::of(work(input)));
    Ok(tokio::task::spawn_blocking(work).await?.take())
}

/// Sleeps between two calls of `blocking`, and keeps a thread for the second.
///
/// Tokio ends a thread that has idled for 10 s. If it has none and cannot start one, as on a node with no PID left, it aborts.
pub async fn sleep_keeping_a_thread(mut pause: Duration) {
    const LONGEST_IDLE: Duration = Duration::from_secs(8);
    while pause > LONGEST_IDLE {
        tokio::time::sleep(LONGEST_IDLE).await;
        let _nothing = blocking((), drop).await;
        pause -= LONGEST_IDLE;
    }
    tokio::time::sleep(pause).await;
}

/// Starts a task on the loop's thread.
pub fn spawn(task: impl Future<Output = ()> + 'static) -> JoinHandle<()> {
    tokio::task::spawn_local(task.boxed_local())
}

/// The result of boxed work, on its way back to the caller that knows its type.
pub struct AnyOutput(Box<dyn Any + Send>);

impl AnyOutput {
    pub fn of<T: Send + 'static>(output: T) -> Self {
        Self(Box::new(output))
    }

    pub fn take<T: 'static>(self) -> T {
        *self.0.downcast().expect("the type that the work returned")
    }
}
