//! The two kinds of object that the agent watches, in the form that kube's watcher needs.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::cluster::node::OwnNode;
use crate::cluster::objects::{Metadata, NodeObject, PodObject};
use crate::model::{NoVerdict, Node, Observed, Pod};

pub trait Kind: DeserializeOwned + Clone + Debug + Send + 'static {
    /// The full API type, for its names only.
    type Full: k8s_openapi::Resource;
    type Item: From<Self> + Clone + Debug + PartialEq + Send;
    /// The field that holds the node's name.
    const SELECTOR: &'static str;
    /// The API server's version changes only with a restart, which ends every watch. So one of them asks for it.
    const ASKS_VERSION: bool;

    fn metadata(&self) -> &Metadata;
    fn store(items: Result<Arc<Vec<Self::Item>>, NoVerdict>, node_name: &str, own: &mut OwnNode);
}

impl Kind for NodeObject {
    type Full = v1::Node;
    type Item = Node;
    const SELECTOR: &'static str = "metadata.name";
    const ASKS_VERSION: bool = true;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn store(items: Result<Arc<Vec<Node>>, NoVerdict>, node_name: &str, own: &mut OwnNode) {
        own.missing = items.as_ref().is_ok_and(|nodes| nodes.is_empty());
        own.node = match items.map(|nodes| nodes.last().cloned()) {
            Ok(Some(node)) => Observed::Seen(node),
            Ok(None) => Observed::Failed(format!("the API has no Node named {node_name}")),
            Err(why) => Err(why).into(),
        };
    }
}

impl Kind for PodObject {
    type Full = v1::Pod;
    type Item = Pod;
    const SELECTOR: &'static str = "spec.nodeName";
    const ASKS_VERSION: bool = false;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn store(items: Result<Arc<Vec<Pod>>, NoVerdict>, _: &str, own: &mut OwnNode) {
        own.pods = items.into();
    }
}

/// An object, cut down to what the checks read and what the watcher needs to resume.
#[derive(Debug, Clone)]
pub struct Slim<K: Kind> {
    metadata: ObjectMeta,
    pub uid: String,
    pub item: K::Item,
}

impl<'de, K: Kind> Deserialize<'de> for Slim<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = K::deserialize(deserializer)?;
        Ok(Self {
            metadata: ObjectMeta {
                resource_version: Some(object.metadata().resource_version.clone()),
                ..ObjectMeta::default()
            },
            uid: object.metadata().uid.clone(),
            item: object.into(),
        })
    }
}

impl<K: Kind> k8s_openapi::Resource for Slim<K> {
    const API_VERSION: &'static str = K::Full::API_VERSION;
    const GROUP: &'static str = K::Full::GROUP;
    const KIND: &'static str = K::Full::KIND;
    const VERSION: &'static str = K::Full::VERSION;
    const URL_PATH_SEGMENT: &'static str = K::Full::URL_PATH_SEGMENT;
    type Scope = <K::Full as k8s_openapi::Resource>::Scope;
}

impl<K: Kind> k8s_openapi::Metadata for Slim<K> {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
