//! Findings for people, and for the Node.

mod chart;
pub mod explain;
pub mod full;
pub mod history;
pub mod partition;
pub mod past;
pub mod publish;
pub mod repair_event;
pub mod request;
pub mod style;
pub mod text;
pub mod timeline;
pub mod trial;
