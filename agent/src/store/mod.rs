//! What nodetend keeps on the node.
#![expect(clippy::disallowed_methods, reason = "these are nodetend's own files")]

pub mod journal;
pub mod memory;
pub mod rules;
pub mod timeline;
