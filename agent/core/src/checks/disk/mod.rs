//! The kubelet's file systems: how full they are, and whether the kubelet can keep them free.

pub mod eviction_config;
pub mod forecast;
pub mod image_gc;
pub mod pressure;
pub mod taint;
