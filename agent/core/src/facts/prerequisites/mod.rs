//! What a new pod needs of the node, as the configs of the runtime, the kubelet and the CNI have it.
//!
//! The source looks at what is listed here, and the checks compare.

pub mod places;
pub mod programs;
