//! The config's custom checks. Each runs by itself, and a reading takes their latest results.

pub mod follower;
mod liberty;
mod runner;

use std::collections::BTreeMap;
use std::time::Duration;

pub use liberty::Liberty;
use runner::{Runner, state_name};
use tokio::time::{Instant, sleep};

use super::engine::{Context, Readings, Source};
use crate::config::{Config, CustomCheck};
use crate::model::rules::CustomReading;
use crate::model::{NoVerdict, Observed, unknown};

/// Enough for most checks, so that the agent's first report has their verdicts.
const WAIT_IN_THE_AGENT: Duration = Duration::from_secs(1);
const SPARE_TIME: Duration = Duration::from_secs(5);

pub struct CustomChecks {
    liberty: Liberty,
    running: BTreeMap<String, (CustomCheck, Runner)>,
    has_tidied: bool,
}

impl CustomChecks {
    pub fn new(liberty: Liberty) -> Self {
        Self {
            liberty,
            running: BTreeMap::new(),
            has_tidied: false,
        }
    }

    /// Makes what runs match the config. Returns whether anything has changed.
    async fn follow_config(&mut self, context: &Context, config: &Config) -> bool {
        let is_wanted = |name: &str| !config.disables(&CustomCheck::id(name));
        let before = self.running.len();
        self.running
            .retain(|name, (check, _)| config.custom.get(name) == Some(check) && is_wanted(name));
        let mut has_changed = self.running.len() != before;
        let states = self.liberty.shelf(&context.root, "custom");
        for (name, check) in &config.custom {
            if is_wanted(name) && !self.running.contains_key(name) {
                let started = Runner::start(name, check, context, self.liberty, &states);
                self.running.insert(name.clone(), (check.clone(), started));
                has_changed = true;
            }
        }
        if has_changed || !std::mem::replace(&mut self.has_tidied, true) {
            let running = self.running.iter();
            let names: Vec<_> = running.map(|(name, (check, _))| state_name(name, check)).collect();
            let tidy = move |_: &_| {
                states.keep_only(&names);
                Ok(())
            };
            let _left_until_the_reboot = context.blocking(Self::NAME, tidy).await;
        }
        has_changed
    }
}

fn longest_run(config: &Config) -> Duration {
    config
        .custom
        .values()
        .map(|check| *check.timeout)
        .max()
        .unwrap_or_default()
        + SPARE_TIME
}

impl Source for CustomChecks {
    const NAME: &'static str = "the custom checks";
    const AFTER: &'static [&'static str] = &[];
    const EVERY_ROUND: bool = true;
    type Inputs = ();
    type Reading = BTreeMap<String, Observed<CustomReading>>;

    fn inputs(_: &Readings) {}

    fn deadline(config: &Config) -> Duration {
        longest_run(config) + *config.timing.source_deadline + SPARE_TIME
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Self::Reading, NoVerdict> {
        let config = known.config();
        if self.follow_config(context, config).await {
            let patience = if context.is_watching() {
                WAIT_IN_THE_AGENT
            } else {
                longest_run(config)
            };
            let until = Instant::now() + patience;
            while Instant::now() < until && self.running.values().any(|(_, runner)| runner.latest().is_none()) {
                sleep(Duration::from_millis(20)).await;
            }
        }
        let result = |runner: &Runner| runner.latest().unwrap_or_else(|| unknown("it has no first result yet"));
        let running = self.running.iter();
        Ok(running
            .map(|(name, (_, runner))| (name.clone(), result(runner).into()))
            .collect())
    }

    fn store(reading: Result<Self::Reading, NoVerdict>, known: &mut Readings) {
        let reading = reading.unwrap_or_else(|why| {
            let names = known.config().custom.keys();
            names.map(|name| (name.clone(), Err(why.clone()).into())).collect()
        });
        if known.snapshot.custom != reading {
            known.snapshot_mut().custom = reading;
        }
    }
}
