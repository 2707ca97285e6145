//! The commands that work on a cluster from outside, with a kubeconfig and no access to a node.

mod access;
mod agents;
pub mod approve;
pub mod console;
pub mod fleet;
mod follow;
pub mod install;
pub mod launch;
pub mod node;
mod paging;
pub mod past;
pub mod preflight;
mod requests;
pub mod resume;
mod session;
pub mod silence;
mod stored;

pub use session::{Invocation, Session};
