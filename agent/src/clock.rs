//! The wall clock. A test that pauses Tokio's clock can tie this one to it.

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;

thread_local! {
    static TIED: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) };
}

pub fn now() -> Timestamp {
    match TIED.get() {
        Some((start, tied_at)) => start + tied_at.elapsed(),
        None => Timestamp::now(),
    }
}

/// On this thread the wall clock reads `start` now, and from then on moves with Tokio's.
pub fn tie_to_tokio(start: Timestamp) {
    TIED.set(Some((start, Instant::now())));
}
