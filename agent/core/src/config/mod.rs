//! Reads the config file. Its types are plain data in [`crate::model::config`], and are re-exported here.

mod custom;
mod outline;
mod read;
mod silence;
mod typed;
mod yaml;

pub use read::{MAX_BYTES, parse};
pub use silence::{MAX_SILENCE_BYTES, parse_silence};

pub use crate::model::config::*;
