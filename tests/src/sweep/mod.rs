//! Breaks a fresh node in one small way after another, measures what then works, and compares that with nodetend's verdict.

mod file_mutations;
mod mutation;
mod network_mutations;
mod rig;
mod system_mutations;
mod table;
mod trace;
mod traffic_mutations;
mod trial;
mod truth;
mod verdict;

use std::sync::Mutex;

pub use mutation::Mutation;
pub use rig::{Rig, SUBJECTS};
pub use table::Table;
pub use trial::{Stage, Trial};

/// Every mutation that a fresh node shows to be possible.
pub fn enumerate(rig: &Rig) -> Vec<Mutation> {
    let subject = rig.fresh_subject(SUBJECTS[0]);
    let of_network = network_mutations::of(&subject);
    let of_traffic = traffic_mutations::of(&subject.node);
    let used = trace::paths_in_use(&subject);
    let mut all = system_mutations::of(&subject.node, &used);
    all.extend(file_mutations::of(&subject.node, &used));
    all.extend(of_network);
    all.extend(of_traffic);
    all
}

/// Tries each mutation on a node of its own, with `at_once` such nodes in the cluster.
pub fn run(rig: &Rig, mutations: Vec<Mutation>, at_once: usize, on_trial: impl Fn(&Trial) + Sync) -> Vec<Trial> {
    let queue = Mutex::new(mutations.into_iter());
    let next = || queue.lock().expect("the queue").next();
    let work = &|number| {
        let mut trials = Vec::new();
        while let Some(mutation) = next() {
            let trial = Trial::run(rig, number, mutation);
            on_trial(&trial);
            trials.push(trial);
        }
        trials
    };
    std::thread::scope(|scope| {
        let numbers = SUBJECTS.into_iter().take(at_once);
        let workers: Vec<_> = numbers.map(|number| scope.spawn(move || work(number))).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("a trial could not be run"))
            .collect()
    })
}
