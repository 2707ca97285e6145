//! The kubelet's file systems, by its own arithmetic and thresholds.

pub mod advice;
mod blame;
mod cleanup_advice;
mod culprit;
mod file_advice;
pub mod forecast;
mod gauge;
pub mod growth;
mod holders;
pub mod image_gc;
mod images;
pub mod namespaces;
mod safe_means;
mod severity;
mod shortage;
pub mod trend;

pub use blame::blame;
pub use culprit::{Culprit, find_culprits, require_culprits};
pub use gauge::{Gauge, gauges, settings};
pub use holders::{describe, empty_dirs};
pub use images::{Protection, list_candidates, protected};
pub use safe_means::SafeMeans;
pub use severity::get_severity;
pub use shortage::{is_short, wants_growth, wants_usage};
