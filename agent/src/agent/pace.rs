//! How long the loop rests after a round, however many triggers fire.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_REST: Duration = Duration::from_millis(100);
const LONGEST_BREATHER: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(5);
/// While nothing new is found, the process gets one part in this many of a core.
const SHARE_ONE_IN: u32 = 80;
/// It may use this much more before its rounds are spaced out.
const BURST: Duration = Duration::from_millis(120);

#[derive(Default)]
pub struct Pace {
    /// CPU time that was used beyond the share.
    debt: Duration,
    /// When the last round ended, and the process's CPU time then.
    last: Option<(Instant, Duration)>,
}

pub struct Round {
    pub took: Duration,
    /// A verdict has changed, or a repair is running.
    pub matters: bool,
}

impl Pace {
    pub fn rest_after(&mut self, round: &Round, cpu_time: Duration) -> Duration {
        self.debt = match self.last.replace((Instant::now(), cpu_time)) {
            Some((then, cpu_then)) if !round.matters => {
                let owed = self.debt + cpu_time.saturating_sub(cpu_then);
                let most = BURST + LONGEST_REST / SHARE_ONE_IN;
                owed.saturating_sub(then.elapsed() / SHARE_ONE_IN).min(most)
            }
            _ => Duration::ZERO,
        };
        let breather = (round.took * 4).clamp(SHORTEST_REST, LONGEST_BREATHER);
        breather.max(self.debt.saturating_sub(BURST) * SHARE_ONE_IN)
    }
}
