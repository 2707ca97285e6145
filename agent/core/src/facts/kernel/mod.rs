//! What the kernel's reports add up to.

pub mod devices;
pub mod ledger;
pub mod words;
