//! How `fleet` joins what each node says of its paths.

use nodetend::model::Loss;
use nodetend::report::partition::{Cut, Graph};

const LOSS: Loss = Loss::Everything;

/// Each path is two letters, which are the names of its ends.
fn cuts(reached: &str, lost: &str) -> Vec<Cut> {
    let mut graph = Graph::default();
    for (from, to) in reached.split_whitespace().map(|path| path.split_at(1)) {
        graph.reached(from, to);
    }
    for (from, to) in lost.split_whitespace().map(|path| path.split_at(1)) {
        graph.lost(from, to, LOSS);
    }
    graph.cuts()
}

fn names(letters: &str) -> Vec<String> {
    letters.chars().map(String::from).collect()
}

#[test]
fn a_node_that_nobody_reaches_is_cut_off_even_if_it_says_nothing() {
    let cut_off = [Cut::Node {
        name: "c".into(),
        peers: names("ab"),
        loss: LOSS,
    }];
    assert_eq!(cuts("ab ba", "ac bc"), cut_off);
    assert_eq!(cuts("ab ba", "ac bc ca cb"), cut_off);
}

#[test]
fn two_groups_are_one_cut() {
    let groups = Cut::Groups {
        groups: [names("ab"), names("cd")],
        loss: LOSS,
    };
    assert_eq!(cuts("ab cd", "ac ad bc db"), [groups]);
}

#[test]
fn one_lost_path_among_nodes_that_others_reach_is_a_pair() {
    let pair = Cut::Pair {
        ends: ["a".into(), "b".into()],
        loss: LOSS,
    };
    assert_eq!(cuts("ac bc", "ab ba"), [pair]);
    assert_eq!(cuts("ab ac bc", ""), []);
}
