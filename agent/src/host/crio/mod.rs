//! What CRI does not say about CRI-O: its config, its choice of a CNI config, and what its store holds.

pub mod config;
pub mod network;
pub mod storage;
