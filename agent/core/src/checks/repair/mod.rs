//! nodetend's own affairs on the node: what a lost journal leaves behind.

pub mod cordon;
pub mod journal;
