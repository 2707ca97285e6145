//! Network storage: provisioners that run here, the NFS client, and mounts.

pub mod mounts;
pub mod nfs_client;
pub mod provisioner;
