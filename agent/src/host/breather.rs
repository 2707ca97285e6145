//! The pause after a batch of announcements: short on a calm node, and long while they keep coming.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_millis(100);
/// After this long without an announcement, the pauses start small again.
const CALM: Duration = Duration::from_millis(750);

pub struct Breather {
    pause: Duration,
    longest: Duration,
    last_ended: Option<Instant>,
}

impl Breather {
    pub fn up_to(longest: Duration) -> Self {
        Self {
            pause: SHORTEST,
            longest,
            last_ended: None,
        }
    }

    pub async fn take(&mut self) {
        self.pause = match self.last_ended {
            Some(time) if time.elapsed() < CALM => self.longest.min(self.pause * 2),
            _ => SHORTEST,
        };
        tokio::time::sleep(self.pause).await;
        self.last_ended = Some(Instant::now());
    }
}
