//! The only code that changes the host. `clippy.toml` bans the calls for that everywhere else.
#![expect(clippy::disallowed_methods, reason = "this is where changes are made")]

pub mod cleanup;
mod enclosure;
pub mod files;
pub mod launcher;
pub mod network;
pub mod program;
mod remove;
mod restore;
pub mod rollback;
mod sweep;
pub mod systemd;
