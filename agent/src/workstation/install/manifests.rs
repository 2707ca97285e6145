//! The objects of an installation. They are the files of `manifests/`, which kustomize and Helm use too.

use anyhow::Context;
use serde_json::{Value, json};

use crate::parse::yaml::first_document;

macro_rules! manifest {
    ($path:literal) => {
        include_str!(concat!("../../../manifests/", $path))
    };
}

pub const USUAL_CONFIG: &str = manifest!("base/config.yaml");
const NAMESPACE: &str = manifest!("base/namespace.yaml");
const DAEMON_SET: &str = manifest!("base/daemonset.yaml");
/// In the order in which to create them: the agents are confined before they have a right.
const BASE: [&str; 6] = [
    manifest!("base/kinds.yaml"),
    manifest!("base/admission.yaml"),
    manifest!("base/rbac.yaml"),
    manifest!("base/people.yaml"),
    manifest!("base/gke.yaml"),
    manifest!("base/openshift.yaml"),
];

/// Rights that an installation can do without.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Component {
    /// To cordon its Node and to evict pods, for disruptive repairs
    Drain,
    /// To set nodetend's taint on its Node
    Taint,
}

impl Component {
    pub const ALL: [Self; 2] = [Self::Drain, Self::Taint];

    fn manifest(self) -> &'static str {
        match self {
            Self::Drain => manifest!("components/drain/rbac.yaml"),
            Self::Taint => manifest!("components/taint/rbac.yaml"),
        }
    }
}

pub struct Object(pub Value);

impl Object {
    fn text(&self, pointer: &str) -> Option<&str> {
        self.0.pointer(pointer)?.as_str()
    }

    pub fn kind(&self) -> &str {
        self.text("/kind").unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name").unwrap_or_default()
    }

    pub fn path(&self) -> String {
        let version = self.text("/apiVersion").unwrap_or_default();
        let root = if version.contains('/') { "apis" } else { "api" };
        let namespace = self
            .text("/metadata/namespace")
            .map(|name| format!("/namespaces/{name}"));
        let kind = self.kind().to_lowercase();
        let plural = kind
            .strip_suffix('y')
            .map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
        format!(
            "/{root}/{version}{}/{plural}/{}",
            namespace.unwrap_or_default(),
            self.name()
        )
    }

    /// "Role default/nodetend-events".
    pub fn title(&self) -> String {
        let namespace = self.text("/metadata/namespace").map(|name| format!("{name}/"));
        format!("{} {}{}", self.kind(), namespace.unwrap_or_default(), self.name())
    }
}

/// The manifests for one namespace.
pub struct Manifests<'a>(pub &'a str);

impl Manifests<'_> {
    fn objects(&self, file: &str) -> anyhow::Result<Vec<Object>> {
        let file = file
            .replace("namespace: nodetend", &format!("namespace: \"{}\"", self.0))
            .replace("serviceaccount:nodetend:", &format!("serviceaccount:{}:", self.0));
        let parse = |document| first_document(document)?.map(Object).context("a manifest is empty");
        file.split("\n---\n").map(parse).collect()
    }

    fn only_object(&self, file: &str) -> anyhow::Result<Object> {
        self.objects(file)?.pop().context("a manifest is empty")
    }

    pub fn namespace(&self) -> anyhow::Result<Object> {
        let mut namespace = self.only_object(NAMESPACE)?;
        namespace.0["metadata"]["name"] = self.0.into();
        Ok(namespace)
    }

    pub fn base(&self) -> anyhow::Result<Vec<Object>> {
        self.objects(&BASE.join("---\n"))
    }

    pub fn component(&self, component: Component) -> anyhow::Result<Vec<Object>> {
        self.objects(component.manifest())
    }

    pub fn config(&self, text: &str) -> Object {
        Object(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "nodetend", "namespace": self.0},
            "data": {"config.yaml": text},
        }))
    }

    pub fn daemon_set(&self) -> anyhow::Result<Object> {
        self.only_object(DAEMON_SET)
    }

    /// What the kustomization's `prometheus-operator` component adds. Only their names are given.
    pub fn monitoring(&self) -> [Object; 2] {
        ["PodMonitor", "PrometheusRule"].map(|kind| {
            let metadata = json!({"name": "nodetend", "namespace": self.0});
            Object(json!({"apiVersion": "monitoring.coreos.com/v1", "kind": kind, "metadata": metadata}))
        })
    }
}
