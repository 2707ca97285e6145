//! A container runtime on a socket, which gives the answers that a test has laid down.

use std::collections::HashMap;
use std::io::Cursor;
use std::path::Path;
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use nodetend::sync::lock;
use prost::encoding;
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};

const NOT_FOUND: u16 = 5;

/// A protobuf message, written by field number so that it shares nothing with the agent's own declarations.
#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn text(mut self, field: u32, value: &str) -> Self {
        encoding::string::encode(field, &value.to_owned(), &mut self.0);
        self
    }

    pub fn number(mut self, field: u32, value: u64) -> Self {
        encoding::uint64::encode(field, &value, &mut self.0);
        self
    }

    pub fn nested(mut self, field: u32, value: &Self) -> Self {
        encoding::bytes::encode(field, &value.0, &mut self.0);
        self
    }
}

pub fn message() -> Message {
    Message::default()
}

#[derive(Default)]
struct State {
    /// By the end of the method's path, such as "ImageService/ListImages".
    answers: HashMap<String, Message>,
    /// The calls whose answer depends on the request. Any other request gets "not found".
    lookups: HashMap<String, Vec<(Message, Message)>>,
    /// The gRPC status code and message with which a method fails.
    errors: HashMap<String, (u16, String)>,
    config: Option<String>,
    calls: Vec<String>,
    hangs_on: Option<String>,
}

#[derive(Clone, Default)]
pub struct FakeRuntime(Arc<Mutex<State>>);

impl FakeRuntime {
    /// It runs on a thread of its own, so that a test may block.
    pub fn start(socket: &Path, name: &str, version: &str) -> Self {
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        let listener = std::os::unix::net::UnixListener::bind(socket).unwrap();
        listener.set_nonblocking(true).unwrap();
        let runtime = Self::default();
        runtime.answer("RuntimeService/Version", message().text(2, name).text(3, version));
        let server = runtime.clone();
        std::thread::spawn(move || {
            let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
            executor.unwrap().block_on(server.accept(listener));
        });
        runtime
    }

    /// A call with no answer laid down gets an empty message.
    pub fn answer(&self, method: &str, reply: Message) {
        lock(&self.0).answers.insert(method.into(), reply);
    }

    pub fn answer_lookups(&self, method: &str, replies: Vec<(Message, Message)>) {
        lock(&self.0).lookups.insert(method.into(), replies);
    }

    pub fn fail_with(&self, method: &str, code: u16, message: &str) {
        lock(&self.0).errors.insert(method.into(), (code, message.into()));
    }

    /// What CRI-O serves at `/config`.
    pub fn serve_config(&self, toml: &str) {
        lock(&self.0).config = Some(toml.into());
    }

    pub fn hang_on(&self, method: &str) {
        lock(&self.0).hangs_on = Some(method.into());
    }

    pub fn was_called(&self, method: &str) -> bool {
        lock(&self.0).calls.iter().any(|call| call == method)
    }

    async fn accept(self, listener: std::os::unix::net::UnixListener) {
        let listener = UnixListener::from_std(listener).unwrap();
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(self.clone().serve(stream));
        }
    }

    /// Like CRI-O, it tells gRPC from plain HTTP by the first bytes.
    async fn serve(self, stream: UnixStream) -> anyhow::Result<()> {
        let (mut reader, writer) = stream.into_split();
        let mut start = [0; 3];
        reader.read_exact(&mut start).await?;
        let stream = TokioIo::new(tokio::io::join(Cursor::new(start).chain(reader), writer));
        if &start == b"GET" {
            let service = service_fn(|request| std::future::ready(self.answer_http(&request)));
            return Ok(http1::Builder::new().serve_connection(stream, service).await?);
        }
        let service = service_fn(move |request| {
            let runtime = self.clone();
            async move {
                let error = lock(&runtime.0).errors.get(get_method(&request)).cloned();
                let (mut status, mut reply) = runtime.answer_grpc(request).await;
                let mut trailers = HeaderMap::new();
                if let Some((code, message)) = error {
                    (status, reply) = (code, Bytes::new());
                    trailers.insert("grpc-message", message.parse().unwrap());
                }
                trailers.insert("grpc-status", status.into());
                let body = Full::new(reply).with_trailers(std::future::ready(Some(Ok::<_, !>(trailers))));
                Response::builder()
                    .header("content-type", "application/grpc")
                    .body(body)
            }
        });
        let server = http2::Builder::new(TokioExecutor::new());
        Ok(server.serve_connection(stream, service).await?)
    }

    fn answer_http(&self, request: &Request<Incoming>) -> http::Result<Response<String>> {
        match &lock(&self.0).config {
            Some(config) if request.uri() == "/config" => Response::builder().body(config.clone()),
            _ => Response::builder().status(404).body(String::new()),
        }
    }

    async fn answer_grpc(&self, request: Request<Incoming>) -> (u16, Bytes) {
        let method = get_method(&request).to_owned();
        let body = request.into_body().collect().await.unwrap().to_bytes();
        if lock(&self.0).hangs_on.as_ref() == Some(&method) {
            return std::future::pending().await;
        }
        let mut state = lock(&self.0);
        state.calls.push(method.clone());
        let Some(lookups) = state.lookups.get(&method) else {
            return (0, frame(&state.answers.get(&method).cloned().unwrap_or_default()));
        };
        match lookups.iter().find(|(known, _)| frame(known) == body) {
            Some((_, reply)) => (0, frame(reply)),
            None => (NOT_FOUND, Bytes::new()),
        }
    }
}

fn get_method(request: &Request<Incoming>) -> &str {
    request.uri().path().rsplit('.').next().unwrap()
}

/// gRPC puts a flag for compression and the length before each message.
fn frame(message: &Message) -> Bytes {
    let length = u32::try_from(message.0.len()).unwrap().to_be_bytes();
    [&[0], &length[..], &message.0].concat().into()
}
