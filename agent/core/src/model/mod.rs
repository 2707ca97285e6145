//! Plain serializable data. Nothing here does I/O or reads a clock.

mod cluster;
mod cni;
pub mod config;
mod disk;
mod finding;
mod fleet;
mod host;
mod kubelet;
mod network;
mod observed;
mod occurrence;
mod plan;
mod record;
mod runtime;
mod snapshot;
mod step;
mod version;

pub use cluster::*;
pub use cni::*;
pub use config::area_of;
pub use disk::*;
pub use finding::*;
pub use fleet::*;
pub use host::*;
pub use kubelet::*;
pub use network::*;
pub use observed::*;
pub use occurrence::*;
pub use plan::*;
pub use record::*;
pub use runtime::*;
pub use snapshot::*;
pub use step::*;
pub use version::*;
