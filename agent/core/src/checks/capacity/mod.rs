//! Room for more pods.

pub mod addresses;
pub mod pods;
