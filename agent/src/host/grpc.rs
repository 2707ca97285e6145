//! Calls to the runtime's socket.

use std::path::Path;

use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

/// What the kubelet accepts.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Limits the decoded replies of one streaming call together.
const MAX_STREAM_BYTES: usize = 16 << 20;
/// How CRI and containerd name the methods that change nothing.
const READ_ONLY_PREFIXES: [&str; 4] = ["List", "Get", "Read", "Stat"];
const READ_ONLY_SUFFIXES: [&str; 6] = ["Version", "Status", "Stats", "Info", "Usage", "/RuntimeConfig"];
const TRANSFER: &str = "/containerd.services.transfer.v1.Transfer/Transfer";
const NONEXISTENT_LEASE: &str = "nodetend-resolve-only";

fn is_read_only(method: &str) -> bool {
    let name = method.rsplit('/').next().unwrap_or_default();
    READ_ONLY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || READ_ONLY_SUFFIXES.iter().any(|suffix| method.ends_with(suffix))
}

fn build_request<T>(namespace: Option<&str>, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(namespace) = namespace.and_then(|namespace| namespace.parse().ok()) {
        request.metadata_mut().insert("containerd-namespace", namespace);
    }
    request
}

#[derive(Clone)]
pub struct Grpc(Channel);

impl Grpc {
    pub async fn connect(socket: &Path) -> anyhow::Result<Self> {
        Ok(Self(
            Endpoint::from_shared(format!("unix://{}", socket.display()))?
                .connect()
                .await?,
        ))
    }

    /// Every reply of a call that streams them. `namespace` is containerd's.
    pub async fn stream<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        namespace: Option<&str>,
        message: impl Message + 'static,
    ) -> Result<Vec<Reply>, Status> {
        if !is_read_only(method) {
            return Err(Status::permission_denied(format!(
                "{method} is not a read-only method, so it needs `Grpc::call_mutating`"
            )));
        }
        self.collect_replies(method, build_request(namespace, message)).await
    }

    /// Calls a method that changes the runtime's state. `clippy.toml` bans this outside `change/`.
    pub async fn call_mutating(&self, method: &'static str, message: impl Message + 'static) -> Result<(), Status> {
        self.collect_replies::<()>(method, Request::new(message))
            .await
            .map(drop)
    }

    /// Starts a transfer under a lease that does not exist, so containerd fails it before its first write.
    pub async fn dry_run_transfer(&self, namespace: &str, message: impl Message + 'static) -> Result<(), Status> {
        let mut request = build_request(Some(namespace), message);
        request
            .metadata_mut()
            .insert("containerd-lease", MetadataValue::from_static(NONEXISTENT_LEASE));
        self.collect_replies::<()>(TRANSFER, request).await.map(drop)
    }

    async fn collect_replies<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: Request<impl Message + 'static>,
    ) -> Result<Vec<Reply>, Status> {
        let mut client = tonic::client::Grpc::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        client
            .ready()
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?;
        let path = http::uri::PathAndQuery::from_static(method);
        let response = client.server_streaming(request, path, tonic_prost::ProstCodec::<_, Reply>::default());
        let mut stream = response.await?.into_inner();
        let mut replies = Vec::new();
        let mut byte_count = 0;
        while let Some(reply) = stream.message().await? {
            byte_count += size_of::<Reply>() + reply.encoded_len();
            if byte_count > MAX_STREAM_BYTES {
                return Err(Status::out_of_range(format!(
                    "the replies to {method} exceed the limit of {} MiB",
                    MAX_STREAM_BYTES >> 20
                )));
            }
            replies.push(reply);
        }
        Ok(replies)
    }

    pub async fn call_in<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        namespace: Option<&str>,
        message: impl Message + 'static,
    ) -> Result<Reply, Status> {
        self.stream(method, namespace, message)
            .await?
            .pop()
            .ok_or_else(|| Status::internal("an empty reply"))
    }

    pub async fn call<Reply: Message + Default + 'static>(
        &self,
        method: &'static str,
        message: impl Message + 'static,
    ) -> Result<Reply, Status> {
        self.call_in(method, None, message).await
    }
}

/// A request whose only field is a string with tag 1: an ID or a name.
#[derive(Clone, PartialEq, Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub name: String,
}
