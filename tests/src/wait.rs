//! Waiting for a state, and for a state to last.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
struct Pace {
    patience_seconds: u64,
    interval: Duration,
}

/// Generous, since several clusters share the machine. No scenario asserts on speed.
const USUAL: Pace = Pace {
    patience_seconds: 150,
    interval: Duration::from_millis(400),
};

/// An emulated machine is many times slower, and each question takes time from its work.
const EMULATED: Pace = Pace {
    patience_seconds: 900,
    interval: Duration::from_secs(2),
};

thread_local! {
    static PACE: Cell<Pace> = const { Cell::new(USUAL) };
}

/// From now on this scenario waits longer and asks less often, as a virtual machine needs.
pub fn slow_down() {
    PACE.set(EMULATED);
}

#[track_caller]
pub fn until(what: &str, reached: impl FnMut() -> bool) {
    until_within(PACE.get().patience_seconds, what, reached);
}

#[track_caller]
pub fn until_within(seconds: u64, what: &str, mut reached: impl FnMut() -> bool) {
    let began = Instant::now();
    while !reached() {
        assert!(began.elapsed().as_secs() < seconds, "gave up waiting until {what}");
        sleep(PACE.get().interval);
    }
}

#[track_caller]
pub fn holds(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while began.elapsed().as_secs() < seconds {
        assert!(holds(), "it stopped being true that {what}");
        sleep(PACE.get().interval);
    }
}
