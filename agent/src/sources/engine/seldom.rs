//! An answer of the API server that is kept for a while. A refusal is kept too, or every agent would ask in every round.

use std::time::Duration;

use tokio::time::Instant;

pub struct Seldom<T>(Option<(Instant, T)>);

impl<T> Default for Seldom<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Seldom<T> {
    pub fn last(&self) -> Option<&T> {
        self.0.as_ref().map(|(_, answer)| answer)
    }

    /// `ask` is given the answer that has become too old.
    pub async fn get(&mut self, keep_for: Duration, ask: impl AsyncFnOnce(Option<T>) -> T) -> &T {
        let kept = match self.0.take() {
            Some((at, answer)) if at.elapsed() < keep_for => (at, answer),
            earlier => {
                let answer = ask(earlier.map(|(_, answer)| answer)).await;
                (Instant::now(), answer)
            }
        };
        &self.0.insert(kept).1
    }
}
