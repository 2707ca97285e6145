//! What a source is, what it is given, and when it is read.

pub mod beat;
mod context;
mod directories;
pub mod glances;
mod identity;
mod inquiry;
mod observer;
mod patrol;
mod readings;
mod scheduler;
mod seldom;
mod source;

pub use context::{Context, Trigger, within};
pub use identity::Machine;
pub use inquiry::Inquiry;
pub use observer::{Observer, Options, Request};
pub use patrol::{Patrol, Round};
pub use readings::Readings;
pub use scheduler::{Scheduled, schedule};
pub use seldom::Seldom;
pub use source::Source;
