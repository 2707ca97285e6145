//! The API as the cluster's admin. Polling through kubectl would cost more than the cluster itself.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use crate::Lab;

pub(crate) struct Client {
    runtime: tokio::runtime::Runtime,
    client: kube::Client,
}

impl Client {
    pub fn new(kubeconfig: &Path) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .expect("a runtime");
        let client = runtime.block_on(async {
            let file = Kubeconfig::read_from(kubeconfig).expect("the lab's kubeconfig");
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .expect("a config");
            config.proxy_url = None;
            kube::Client::try_from(config).expect("a client")
        });
        Self { runtime, client }
    }
}

impl Lab {
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let kind = if method == "PATCH" {
            "application/strategic-merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", kind)
            .body(body)
            .expect("a request");
        let api = self.client.get_or_init(|| Client::new(&self.file("admin.conf")));
        api.runtime
            .block_on(api.client.request(request))
            .map_err(|error| error.to_string())
    }

    /// Null if it does not exist, or the API is away.
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, &Value::Null).unwrap_or_default()
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().cloned().unwrap_or_default()
    }

    /// Creates a pod, or an object of the `apps` group, in the default namespace.
    #[track_caller]
    pub fn create(&self, object: &Value) {
        let kind = object["kind"].as_str().expect("a kind").to_lowercase();
        let group = if kind == "pod" { "/api/v1" } else { "/apis/apps/v1" };
        self.request("POST", &format!("{group}/namespaces/default/{kind}s"), object)
            .expect("creating an object");
    }

    pub fn delete(&self, path: &str) {
        self.request("DELETE", path, &Value::Null).expect("deleting an object");
    }
}
