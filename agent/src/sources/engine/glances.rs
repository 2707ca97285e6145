//! Looks that cost next to nothing, at what nothing announces. One that sees a change has its source read.

use std::rc::Rc;
use std::time::Duration;

use super::context::Shared;
use crate::config::Config;
use crate::host::Root;

pub fn period(config: &Config) -> Duration {
    config.timing.glance.min(*config.timing.poll)
}

/// All of them share one wake-up and one thread.
pub async fn keep_glancing(shared: Rc<Shared>) {
    loop {
        tokio::time::sleep(shared.beat.until_next(period(&shared.config()))).await;
        let glances: Vec<_> = shared.glances.borrow().values().cloned().collect();
        let look = move |root: &Root| {
            for (is_outdated, trigger) in glances {
                if is_outdated(root) {
                    trigger.notify_one();
                }
            }
            Ok(())
        };
        let _left_to_the_period = shared.blocking("the glances", look).await;
    }
}
