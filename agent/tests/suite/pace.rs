//! The pauses that bound what a busy node costs, with a paused clock.

use std::time::Duration;

use nodetend::agent::pace::{Pace, Round};
use nodetend::host::breather::Breather;
use tokio::time::{Instant, sleep};

const COST: Duration = Duration::from_millis(30);

/// An agent whose triggers fire without a break.
#[derive(Default)]
struct Busy {
    pace: Pace,
    cpu_time: Duration,
}

impl Busy {
    /// Returns the rest that followed.
    async fn round(&mut self, cost: Duration, matters: bool) -> Duration {
        self.cpu_time += cost;
        let rest = self.pace.rest_after(&Round { took: COST, matters }, self.cpu_time);
        sleep(rest).await;
        rest
    }

    async fn go_on_for(&mut self, time: Duration) {
        let began = Instant::now();
        while began.elapsed() < time {
            self.round(COST, false).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rounds_that_find_nothing_new_take_little_more_than_a_hundredth_of_a_core() {
    let mut agent = Busy::default();
    agent.go_on_for(Duration::from_mins(10)).await;
    let millicores = agent.cpu_time.as_millis() / 600;
    assert_eq!(millicores, 12);
}

#[tokio::test(start_paused = true)]
async fn a_few_rounds_follow_each_other_closely_also_after_a_busy_time() {
    let mut agent = Busy::default();
    agent.go_on_for(Duration::from_mins(1)).await;
    sleep(Duration::from_secs(15)).await;
    for _ in 0..4 {
        assert_eq!(agent.round(COST, false).await, COST * 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_verdict_or_a_repair_is_never_kept_waiting() {
    let mut agent = Busy::default();
    agent.go_on_for(Duration::from_mins(1)).await;
    assert!(agent.round(COST, false).await > Duration::from_secs(2));
    assert_eq!(agent.round(COST, true).await, COST * 4);
}

#[tokio::test(start_paused = true)]
async fn a_long_search_of_a_disk_delays_the_next_round_by_five_seconds_at_most() {
    let mut agent = Busy::default();
    agent.round(COST, false).await;
    assert_eq!(agent.round(Duration::from_mins(1), false).await, Duration::from_secs(5));
}

#[tokio::test(start_paused = true)]
async fn announcements_are_read_less_often_only_while_they_keep_coming() {
    let mut breather = Breather::up_to(Duration::from_millis(500));
    let mut pauses = Vec::new();
    for calm_before in [0, 0, 0, 0, 0, 1] {
        sleep(Duration::from_secs(calm_before)).await;
        let began = Instant::now();
        breather.take().await;
        pauses.push(began.elapsed().as_millis());
    }
    assert_eq!(pauses, [100, 200, 400, 500, 500, 100]);
}
