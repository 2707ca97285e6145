//! The kubelet and its runtime: does it run, is it the right one, and will it start again?

pub mod api_access;
pub mod certificates;
pub mod exec_start;
pub mod next_start;
pub mod pod_files;
pub mod pod_start;
pub mod ready;
pub mod registration;
pub mod restart_pending;
pub mod runtime;
pub mod runtime_programs;
pub mod service;
pub mod version_skew;
