//! What every source declares.

use std::time::Duration;

use super::context::Context;
use super::readings::Readings;
use crate::config::Config;
use crate::model::NoVerdict;

/// One part of the node. It is read again when its trigger fires, its period is over, or its inputs have changed.
#[expect(
    async_fn_in_trait,
    reason = "sources run on the loop's thread, so nothing needs `Send`"
)]
pub trait Source: 'static {
    /// Completes the message "… gave no answer within 3 s".
    const NAME: &'static str;
    /// The names of the sources that have to finish first. Sources that do not wait for each other are read at once.
    const AFTER: &'static [&'static str];
    /// Whether it is read in every round, due or not.
    const EVERY_ROUND: bool = false;

    /// What the reading takes from those sources.
    type Inputs: PartialEq;
    type Reading;

    fn inputs(known: &Readings) -> Self::Inputs;

    /// How often it is read although nothing is known to have changed.
    fn period(config: &Config) -> Duration {
        *config.timing.poll
    }

    /// A reading that takes longer is dropped, and stored as unknown.
    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline
    }

    /// Starts whatever fires `context.trigger`. The agent calls this once; a single `check` never does.
    fn watch(&mut self, _context: &Context) {}

    /// Runs on the loop's thread, so every call that can block goes through `Context::blocking`.
    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Self::Reading, NoVerdict>;

    fn store(reading: Result<Self::Reading, NoVerdict>, known: &mut Readings);
}
