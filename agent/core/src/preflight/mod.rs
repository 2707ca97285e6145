//! Which nodes will not survive a restart, a reboot or an upgrade.
//!
//! A node states facts in an [`Outlook`]. [`Preflight`] judges them, so a newer table needs no newer agent.

mod concern;
mod demands;
mod names;
mod outlook;
mod render;
mod skew;
mod survival;
pub mod table;
mod target;
mod verdict;

pub use concern::{Concern, Effect};
pub use outlook::{Outlook, RuntimeFacts};
pub use render::render;
pub use target::Target;
pub use verdict::Preflight;
