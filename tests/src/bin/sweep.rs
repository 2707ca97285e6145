//! `make sweep`: tries every mutation, and prints the table of `docs/testing.md`.
//!
//! Arguments pick the mutations whose label holds one of them. `--list` prints the labels and tries none.
//! `NODES` is how many are tried at once, at most 8.

use std::process::ExitCode;

use nodetend_lab::sweep::{self, Mutation, Rig, Table};

fn main() -> ExitCode {
    let mut chosen: Vec<_> = std::env::args().skip(1).collect();
    let only_list = chosen.iter().any(|word| word == "--list");
    chosen.retain(|word| word != "--list");
    let at_once = std::env::var("NODES").map_or(6, |nodes| nodes.parse().expect("NODES is a number"));

    let rig = Rig::start();
    let mut mutations = vec![Mutation::nothing()];
    mutations.extend(sweep::enumerate(&rig));
    mutations.retain(|mutation| chosen.is_empty() || chosen.iter().any(|word| mutation.label().contains(word)));
    assert!(!mutations.is_empty(), "no mutation's label holds any of {chosen:?}");
    if only_list {
        for mutation in &mutations {
            println!("{}", mutation.label());
        }
        return ExitCode::SUCCESS;
    }

    let trials = sweep::run(&rig, mutations, at_once, |trial| println!("{trial}"));
    let table = Table::of(&trials);
    println!("\n{table}");
    if table.passes() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
