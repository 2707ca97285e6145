//! A client that finds its credentials anew after a failure, since a node may join, rejoin or rotate them.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::error::ApiError;
use crate::sync::{blocking, lock};
use crate::text;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!("nodetend/", env!("CARGO_PKG_VERSION"));
const JSON: &str = "application/json";

/// The node's file system, as far as the client needs it.
pub trait KubeletFiles: Send + Sync {
    /// The kubeconfig at the node's `path`, naming its files by paths that this process can open.
    fn kubeconfig(&self, path: &str) -> anyhow::Result<Kubeconfig>;
}

pub enum Credentials {
    /// The pod's service account. It reaches the API by address, not through cluster DNS.
    Pod,
    Kubelet(Box<dyn KubeletFiles>),
    /// The kubelet's, through the proxy that the kubelet takes and through no other.
    KubeletsRoute {
        files: Box<dyn KubeletFiles>,
        proxy: Option<String>,
    },
    /// The given kubeconfig, or the one that kubectl would use.
    User {
        path: Option<PathBuf>,
        context: Option<String>,
    },
    /// A client that is already made, such as one for a test's API server.
    Client(kube::Client),
}

/// These read files, so they run off the loop's thread.
impl Credentials {
    fn config(&self, kubelet_config: Option<String>) -> anyhow::Result<kube::Config> {
        let mut options = KubeConfigOptions::default();
        let file = match self {
            Self::Pod => return kube::Config::incluster_env().context("cannot use the pod's service account"),
            Self::Client(_) => anyhow::bail!("a ready client has no config"),
            Self::Kubelet(files) | Self::KubeletsRoute { files, .. } => files
                .kubeconfig(&kubelet_config.context("no kubelet here has credentials to lend; give --kubeconfig")?)?,
            Self::User { path, context } => {
                options.context.clone_from(context);
                read_kubeconfig(path.as_deref())?
            }
        };
        let mut clusters = file.clusters.iter().filter_map(|named| named.cluster.as_ref());
        let names_proxy = clusters.any(|cluster| cluster.proxy_url.is_some());
        let config = kube::Config::from_custom_kubeconfig(file, &options);
        let config = tokio::runtime::Handle::current().block_on(config);
        let mut config = config.context("cannot use the kubeconfig")?;
        if let Self::KubeletsRoute { proxy, .. } = self
            && !names_proxy
        {
            config.proxy_url = proxy.as_deref().map(proxy_url).transpose()?;
        }
        Ok(config)
    }

    fn make_client(&self, kubelet_config: Option<String>, detour: Option<String>) -> Result<kube::Client, ApiError> {
        let config = self.config(kubelet_config);
        let mut config = config.map_err(|error| ApiError::NoCredentials(text::error_chain(error.as_ref())))?;
        if let Some(url) = detour.and_then(|server| format!("https://{server}").parse().ok()) {
            config.cluster_url = url;
        }
        // Callers decide what to retry: a 429 from an eviction is an answer.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        let user_agent = http::HeaderValue::from_static(USER_AGENT);
        config.headers.push((http::header::USER_AGENT, user_agent));
        Ok(kube::Client::try_from(config)?)
    }
}

pub struct Api {
    credentials: Arc<Credentials>,
    kubelet_config: Mutex<Option<String>>,
    detour: Mutex<Option<String>>,
    client: Mutex<Option<kube::Client>>,
}

impl Api {
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials: Arc::new(credentials),
            kubelet_config: Mutex::default(),
            detour: Mutex::default(),
            client: Mutex::default(),
        }
    }

    pub fn use_kubelet_config(&self, path: &str) {
        *lock(&self.kubelet_config) = Some(path.into());
    }

    /// A pod reaches the API through its Service. While that is dead, it takes this host and port, with the same CA.
    pub fn go_past_the_service(&self, service: IpAddr, server: &str) {
        if matches!(*self.credentials, Credentials::Pod) && service_of_this_pod() == Some(service) {
            self.set_detour(Some(server.into()));
        }
    }

    pub fn end_detour(&self) {
        self.set_detour(None);
    }

    fn set_detour(&self, server: Option<String>) {
        let mut detour = lock(&self.detour);
        if *detour != server {
            *detour = server;
            *lock(&self.client) = None;
        }
    }

    pub fn borrows_from_kubelet(&self) -> bool {
        matches!(*self.credentials, Credentials::Kubelet(_))
    }

    /// Waits for a credential plugin as long as it takes, since a person may have to log in. A request does not.
    pub async fn sign_in(&self) -> Result<(), ApiError> {
        self.client().await.map(drop)
    }

    /// Whether the token comes from the kubeconfig's OIDC `auth-provider`, and so is used as kubectl has left it.
    pub async fn uses_oidc_provider(&self) -> bool {
        let Ok(Ok(config)) = blocking(self.credentials.clone(), |credentials| credentials.config(None)).await else {
            return false;
        };
        config
            .auth_info
            .auth_provider
            .is_some_and(|provider| provider.name == "oidc")
    }

    async fn client(&self) -> Result<kube::Client, ApiError> {
        if let Credentials::Client(client) = &*self.credentials {
            return Ok(client.clone());
        }
        if let Some(client) = lock(&self.client).clone() {
            return Ok(client);
        }
        let credentials = self.credentials.clone();
        let kubelet_config = lock(&self.kubelet_config).clone();
        let detour = lock(&self.detour).clone();
        let made = blocking(credentials, |credentials| {
            credentials.make_client(kubelet_config, detour)
        })
        .await;
        let client = made.map_err(|error| ApiError::NoCredentials(error.to_string()))??;
        *lock(&self.client) = Some(client.clone());
        Ok(client)
    }

    /// `body` comes with its content type.
    async fn send<T>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
        read: impl AsyncFnOnce(kube::Client, http::Request<Vec<u8>>) -> kube::Result<T>,
    ) -> Result<T, ApiError> {
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(http::header::CONTENT_TYPE, body.map_or(JSON, |(kind, _)| kind))
            .body(body.map_or_default(|(_, body)| body.to_string().into_bytes()))
            .map_err(kube::Error::HttpError)?;
        let answer = async { Ok(read(self.client().await?, request).await?) };
        let result = match tokio::time::timeout(REQUEST_TIMEOUT, answer).await {
            Ok(result) => result,
            Err(_elapsed) => {
                let limit = text::duration(REQUEST_TIMEOUT);
                Err(ApiError::Unreachable(format!("no answer within {limit}")))
            }
        };
        if let Err(error) = &result
            && matches!(error.code(), None | Some(401))
        {
            *lock(&self.client) = None;
        }
        result
    }

    async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<T, ApiError> {
        self.send(method, path, body, async |client, request| {
            client.request(request).await
        })
        .await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        self.json(Method::GET, path, None).await
    }

    pub async fn text(&self, path: &str) -> Result<String, ApiError> {
        self.send(Method::GET, path, None, async |client, request| {
            client.request_text(request).await
        })
        .await
    }

    /// Returns the body of a successful response unread. The caller sets the timeout for reading it.
    pub async fn open_stream(&self, path: &str) -> Result<impl futures::AsyncBufRead + use<>, ApiError> {
        self.send(Method::GET, path, None, async |client, request| {
            client.request_stream(request).await
        })
        .await
    }

    /// For a watch: returns with the response's head, whatever its status.
    pub async fn response(&self, path: &str) -> Result<http::Response<kube::client::Body>, ApiError> {
        let send =
            async |client: kube::Client, request: http::Request<Vec<u8>>| client.send(request.map(Into::into)).await;
        let response = self.send(Method::GET, path, None, send).await?;
        if response.status() == http::StatusCode::UNAUTHORIZED {
            *lock(&self.client) = None;
        }
        Ok(response)
    }

    pub async fn create<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, ApiError> {
        self.json(Method::POST, path, Some((JSON, object))).await
    }

    pub async fn replace<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, ApiError> {
        self.json(Method::PUT, path, Some((JSON, object))).await
    }

    /// A strategic merge, so that a list of conditions merges by type and leaves the others alone.
    pub async fn patch(&self, path: &str, change: &Value) -> Result<(), ApiError> {
        let body = ("application/strategic-merge-patch+json", change);
        self.json::<IgnoredAny>(Method::PATCH, path, Some(body)).await?;
        Ok(())
    }

    /// A JSON merge, in which a list replaces the whole list. Unlike a strategic one, it works on any kind of object.
    pub async fn merge(&self, path: &str, change: &Value) -> Result<(), ApiError> {
        let body = ("application/merge-patch+json", change);
        self.json::<IgnoredAny>(Method::PATCH, path, Some(body)).await?;
        Ok(())
    }

    /// A server-side apply. It fails with 409 over a field that another program has set to another value, unless
    /// `options` has `force=true`.
    pub async fn apply(&self, path: &str, options: &str, object: &Value) -> Result<(), ApiError> {
        let body = ("application/apply-patch+yaml", object);
        let path = format!("{path}?fieldManager=nodetend-install&{options}");
        self.json::<IgnoredAny>(Method::PATCH, &path, Some(body)).await?;
        Ok(())
    }

    /// An object that is gone already is no error.
    pub async fn delete(&self, path: &str, options: &Value) -> Result<(), ApiError> {
        match self
            .json::<IgnoredAny>(Method::DELETE, path, Some((JSON, options)))
            .await
        {
            Err(error) if error.code() == Some(404) => Ok(()),
            deleted => deleted.map(drop),
        }
    }

    /// `None` if there is no such object.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, ApiError> {
        match self.get(path).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn version(&self) -> Result<String, ApiError> {
        let version: Value = self.get("/version").await?;
        Ok(version["gitVersion"].as_str().unwrap_or_default().to_owned())
    }
}

/// Like Go, this takes a bare address for that of an HTTP proxy.
fn proxy_url(value: &str) -> anyhow::Result<http::Uri> {
    let scheme = if value.contains("://") { "" } else { "http://" };
    format!("{scheme}{value}")
        .parse()
        .context("the kubelet's proxy is not a URL")
}

/// Without a path, the one that kubectl would use.
fn read_kubeconfig(path: Option<&Path>) -> anyhow::Result<Kubeconfig> {
    let file = match path {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    file.map_err(|error| match error {
        // The parser's own message could quote a token.
        kube::config::KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid YAML, or not a kubeconfig"),
        other => anyhow!("{other}"),
    })
}

/// The address of the `kubernetes` Service, as the kubelet tells each pod. A provider may give a host name in its place.
pub fn service_of_this_pod() -> Option<IpAddr> {
    let has_the_services_port = std::env::var("KUBERNETES_SERVICE_PORT").ok()? == "443";
    let host = std::env::var("KUBERNETES_SERVICE_HOST").ok()?;
    host.parse().ok().filter(|_| has_the_services_port)
}
