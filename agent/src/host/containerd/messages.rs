//! The few fields of containerd's messages that nodetend reads.

use std::collections::HashMap;

use prost::Message;

use crate::host::grpc::Named;

#[derive(Clone, PartialEq, Message)]
pub struct Names {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Named>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Images {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<ImageRecord>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ImageReply {
    #[prost(message, optional, tag = "1")]
    pub image: Option<ImageRecord>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ImageRecord {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(map = "string, string", tag = "2")]
    pub labels: HashMap<String, String>,
    #[prost(message, optional, tag = "3")]
    pub target: Option<Descriptor>,
    #[prost(message, optional, tag = "7")]
    pub created_at: Option<Time>,
    #[prost(message, optional, tag = "8")]
    pub updated_at: Option<Time>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Descriptor {
    #[prost(string, tag = "2")]
    pub digest: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Blobs {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Blob>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BlobReply {
    #[prost(message, optional, tag = "1")]
    pub blob: Option<Blob>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Blob {
    #[prost(string, tag = "1")]
    pub digest: String,
    #[prost(uint64, tag = "2")]
    pub size: u64,
    /// When its labels last changed.
    #[prost(message, optional, tag = "4")]
    pub updated_at: Option<Time>,
    #[prost(map = "string, string", tag = "5")]
    pub labels: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotKey {
    #[prost(string, tag = "1")]
    pub snapshotter: String,
    #[prost(string, tag = "2")]
    pub key: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotUsage {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    pub inodes: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanoseconds: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerReply {
    #[prost(message, optional, tag = "1")]
    pub container: Option<ContainerRecord>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContainerRecord {
    #[prost(string, tag = "3")]
    pub image: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Leases {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Lease>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Lease {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(map = "string, string", tag = "3")]
    pub labels: HashMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LeaseResources {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<LeaseResource>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LeaseResource {
    #[prost(string, tag = "1")]
    pub id: String,
    /// `content`, `images`, `ingests` or `snapshots/SNAPSHOTTER`.
    #[prost(string, tag = "2")]
    pub kind: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Ingests {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Ingest>,
}

/// A blob that is partly written.
#[derive(Clone, PartialEq, Message)]
pub struct Ingest {
    #[prost(string, tag = "3")]
    pub reference: String,
    #[prost(uint64, tag = "4")]
    pub written_bytes: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Snapshots {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<SnapshotInfo>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub parent: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct TransferRequest {
    #[prost(message, optional, tag = "1")]
    pub source: Option<Any>,
    #[prost(message, optional, tag = "2")]
    pub destination: Option<Any>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Any {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OciRegistry {
    #[prost(string, tag = "1")]
    pub reference: String,
    #[prost(message, optional, tag = "2")]
    pub resolver: Option<RegistryResolver>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RegistryResolver {
    #[prost(string, tag = "3")]
    pub host_dir: String,
}
