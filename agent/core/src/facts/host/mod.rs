//! How short the node is of what its processes share, and who has it.

pub mod clock;
pub mod holders;
pub mod limits;
pub mod memory;
pub mod shortage;
