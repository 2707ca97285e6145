//! A fleet of agents on the real executor, policy, checks and actions, in a simulated cluster that a seed makes unkind.
//!
//! `SIMULATION_SEEDS` and `SIMULATION_FIRST_SEED` choose the runs.

mod agent;
mod api;
mod cases;
mod faults;
mod host;
mod machine;
mod operator;
mod promises;
mod reader;
mod scenario;
mod snapshots;
mod workloads;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::num::NonZero;
use std::{env, thread};

use nodetend_core::model::Outcome;

use promises::Promise;
use scenario::Scenario;
use world::World;

/// Fewer seeds than this need not reach every outcome.
const DEFAULT_SEEDS: u64 = 200;

fn setting(name: &str, default: u64) -> u64 {
    match env::var(name) {
        Ok(text) => text.parse().unwrap_or_else(|error| panic!("{name}={text}: {error}")),
        Err(_) => default,
    }
}

#[derive(Default)]
struct Tally {
    outcomes: BTreeMap<&'static str, usize>,
    broken: BTreeMap<Promise, BTreeSet<u64>>,
}

impl Tally {
    fn of(seeds: impl Iterator<Item = u64>) -> Self {
        let mut tally = Self::default();
        for seed in seeds {
            let mut world = World::new(Scenario::from_seed(seed));
            world.run();
            for outcome in world.members.iter().flat_map(|member| &member.truth.outcomes) {
                *tally.outcomes.entry(outcome.name()).or_default() += 1;
            }
            if let Some(promise) = world.broken {
                tally.broken.entry(promise).or_default().insert(seed);
            }
        }
        tally
    }

    fn add(&mut self, other: Self) {
        for (outcome, count) in other.outcomes {
            *self.outcomes.entry(outcome).or_default() += count;
        }
        for (promise, seeds) in other.broken {
            self.broken.entry(promise).or_default().extend(seeds);
        }
    }

    /// The trace of one bad run, and then the first seeds that break each promise.
    fn failure(&self) -> Option<String> {
        let seed = *self.broken.values().flatten().min()?;
        let mut world = World::traced(Scenario::from_seed(seed));
        world.run();
        let mut text = format!("{:?}\n{}\n", world.scenario, world.trace());
        for (promise, seeds) in &self.broken {
            let first: Vec<_> = seeds.iter().take(5).collect();
            writeln!(text, "broken: {promise:?}, in {} runs, seeds {first:?}", seeds.len()).ok()?;
        }
        write!(
            text,
            "to repeat the run above: SIMULATION_FIRST_SEED={seed} SIMULATION_SEEDS=1"
        )
        .ok()?;
        Some(text)
    }
}

#[test]
fn the_fleet_keeps_its_promises() {
    let first = setting("SIMULATION_FIRST_SEED", 0);
    let count = setting("SIMULATION_SEEDS", DEFAULT_SEEDS);
    assert!(count > 0, "SIMULATION_SEEDS has to be at least 1");
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let mut tally = Tally::default();
    thread::scope(|scope| {
        let share = |offset| (first..first + count).skip(offset).step_by(threads);
        let workers: Vec<_> = (0..threads)
            .map(share)
            .map(|seeds| scope.spawn(|| Tally::of(seeds)))
            .collect();
        for worker in workers {
            tally.add(worker.join().expect("a run panicked"));
        }
    });
    println!("{count} seeds from {first}: {:?}", tally.outcomes);
    if let Some(failure) = tally.failure() {
        panic!("{failure}");
    }
    if count >= DEFAULT_SEEDS {
        for outcome in Outcome::ALL.map(Outcome::name) {
            assert!(tally.outcomes.contains_key(outcome), "no run ended as {outcome}");
        }
    }
}
