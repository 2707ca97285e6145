//! Joins what each node says of its paths: a node that is cut off, groups that cannot reach each other, or single pairs.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Loss;

/// Nodes by name. A path has no direction, since a probe needs both.
#[derive(Debug, Default)]
pub struct Graph {
    reached: BTreeSet<(String, String)>,
    lost: BTreeMap<(String, String), Loss>,
}

#[derive(Debug, PartialEq)]
pub enum Cut {
    /// Every path of this node that is known is lost.
    Node {
        name: String,
        peers: Vec<String>,
        loss: Loss,
    },
    Groups {
        groups: [Vec<String>; 2],
        loss: Loss,
    },
    Pair {
        ends: [String; 2],
        loss: Loss,
    },
}

impl Cut {
    pub fn nodes(&self) -> Vec<String> {
        match self {
            Self::Node { name, peers, .. } => [std::slice::from_ref(name), peers].concat(),
            Self::Groups { groups, .. } => groups.concat(),
            Self::Pair { ends, .. } => ends.to_vec(),
        }
    }
}

fn ends(one: &str, other: &str) -> (String, String) {
    (one.min(other).into(), one.max(other).into())
}

impl Graph {
    pub fn reached(&mut self, from: &str, to: &str) {
        self.reached.insert(ends(from, to));
    }

    pub fn lost(&mut self, from: &str, to: &str, loss: Loss) {
        self.lost.entry(ends(from, to)).or_insert(loss);
    }

    pub fn cuts(mut self) -> Vec<Cut> {
        self.reached.retain(|path| !self.lost.contains_key(path));
        let mut cuts = self.take_lone_nodes();
        let groups = self.groups();
        let members = |group: &str| -> Vec<String> {
            let inside = groups.iter().filter(|(_, own)| **own == group);
            inside.map(|(name, _)| (*name).to_owned()).collect()
        };
        let mut told = BTreeSet::new();
        for ((one, other), &loss) in &self.lost {
            match (groups.get(one.as_str()), groups.get(other.as_str())) {
                (Some(first), Some(second)) if first != second => {
                    if told.insert(ends(first, second)) {
                        let groups = [members(first), members(second)];
                        cuts.push(Cut::Groups { groups, loss });
                    }
                }
                _ => cuts.push(Cut::Pair {
                    ends: [one.clone(), other.clone()],
                    loss,
                }),
            }
        }
        cuts
    }

    /// Also removes their paths.
    fn take_lone_nodes(&mut self) -> Vec<Cut> {
        let connected: BTreeSet<_> = self.reached.iter().flat_map(|(one, other)| [one, other]).collect();
        let mut losses: BTreeMap<&String, (Vec<String>, Loss)> = BTreeMap::new();
        for ((one, other), &loss) in &self.lost {
            for (name, peer) in [(one, other), (other, one)] {
                losses.entry(name).or_insert((Vec::new(), loss)).0.push(peer.clone());
            }
        }
        losses.retain(|name, (peers, _)| peers.len() > 1 && !connected.contains(name));
        let lone: BTreeSet<String> = losses.keys().map(|name| (*name).clone()).collect();
        let cut = |(name, (peers, loss)): (&String, _)| Cut::Node {
            name: name.clone(),
            peers,
            loss,
        };
        let cuts = losses.into_iter().map(cut).collect();
        self.lost
            .retain(|(one, other), _| !lone.contains(one) && !lone.contains(other));
        cuts
    }

    /// For each node that reaches another, the first name of its group.
    fn groups(&self) -> BTreeMap<&str, &str> {
        let mut neighbours: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (one, other) in &self.reached {
            neighbours.entry(one).or_default().push(other);
            neighbours.entry(other).or_default().push(one);
        }
        let mut groups = BTreeMap::new();
        for &first in neighbours.keys() {
            let mut open = vec![first];
            while let Some(name) = open.pop() {
                if !groups.contains_key(name) {
                    groups.insert(name, first);
                    open.extend(&neighbours[name]);
                }
            }
        }
        groups
    }
}
