//! The two objects in which an agent stores, for workstations, what is too large for its Node.
//!
//! Each has the Node's name, and goes when the Node goes. The content is JSON in a string, which keeps the order of its keys.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::objects::{Metadata, objects};
use super::{Api, ApiError};
use crate::model::Node;
use crate::preflight::Outlook;
use crate::report::full::FullReport;
use crate::text::clean;

/// Rises only when an older release could misread the content. New fields have defaults instead.
pub const SCHEMA: u32 = 1;
const API_VERSION: &str = "nodetend.io/v1";

#[derive(Clone, Copy)]
pub enum Kind {
    /// A `FullReport`, the `Outlook` for preflight, and the answer to the last request.
    Report,
    /// A `Past`.
    History,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Report => "NodeReport",
            Self::History => "NodeHistory",
        }
    }

    pub fn path(self) -> &'static str {
        match self {
            Self::Report => "/apis/nodetend.io/v1/nodereports",
            Self::History => "/apis/nodetend.io/v1/nodehistories",
        }
    }
}

objects! {
    Stored { metadata: Metadata, schema: u32, content: String, outlook: String, answer: String }
}

impl Stored {
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        self.read_field(&self.content)
    }

    pub fn read_outlook(&self) -> Result<Outlook, String> {
        self.read_field(&self.outlook)
    }

    fn read_field<T: DeserializeOwned>(&self, json: &str) -> Result<T, String> {
        if self.schema > SCHEMA {
            return Err(format!(
                "it has schema {}, from a newer nodetend than this one",
                self.schema
            ));
        }
        serde_json::from_str(json).map_err(|error| clean(&format!("this nodetend cannot read it ({error})")))
    }
}

/// The fields of a NodeReport. A launched pod prints the same.
pub fn report_fields(full: &FullReport, outlook: &Outlook) -> Value {
    json!({
        "schema": SCHEMA,
        "content": serde_json::to_string(full).unwrap_or_default(),
        "outlook": serde_json::to_string(outlook).unwrap_or_default(),
        "problems": full.report.problems().len(),
        "agent": full.agent,
        "writtenAt": full.taken_at,
    })
}

/// Sets these fields, and leaves the object's others as they are.
pub async fn write(api: &Api, kind: Kind, node: &Node, mut fields: Value) -> Result<(), ApiError> {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid});
    fields["metadata"] = json!({"name": node.name, "ownerReferences": [owner]});
    fields["schema"] = SCHEMA.into();
    match api.merge(&format!("{}/{}", kind.path(), node.name), &fields).await {
        Err(error) if error.code() == Some(404) => {}
        merged => return merged,
    }
    fields["apiVersion"] = API_VERSION.into();
    fields["kind"] = kind.name().into();
    api.create::<IgnoredAny>(kind.path(), &fields).await.map(drop)
}

/// `None` if no agent has stored one, or the cluster does not have the kind.
pub async fn find(api: &Api, kind: Kind, node: &str) -> Result<Option<Stored>, ApiError> {
    api.find(&format!("{}/{node}", kind.path())).await
}
