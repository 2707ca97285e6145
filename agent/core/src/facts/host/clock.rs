//! When the node's clock agrees with the API server's.

/// In seconds.
const TOLERANCE: u64 = 5;

pub fn agrees(seconds_ahead: i64) -> bool {
    seconds_ahead.unsigned_abs() < TOLERANCE
}
