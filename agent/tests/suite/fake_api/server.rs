//! What the fake API server stores, and how it answers. It has no roles and no admission policy: the lab tests those.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::query::{find_parameter, is_selected};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Health {
    #[default]
    Up,
    Stopped,
    Frozen,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Pod,
    Lease,
    Report,
    History,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub caller: String,
    pub method: String,
    pub path: String,
    pub body: Value,
}

struct Watch {
    kind: Kind,
    call: Call,
    body: UnboundedSender<String>,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fault that a test switches on")]
pub struct Server {
    pub health: Health,
    /// Callers whose requests get no answer.
    pub cut_off: Vec<String>,
    /// Watches from before this position are answered with "410 Gone".
    pub oldest_position: u64,
    pub position: u64,
    pub calls: Vec<Call>,
    pub events: Vec<Value>,
    /// Answers every Event with this code, and stores none.
    pub event_refusal: Option<u16>,
    /// Stores an Event but answers with an error.
    pub loses_answers: bool,
    pub denies_reviews: bool,
    /// As with the manifests of 0.1.0.
    pub lacks_our_kinds: bool,
    pub budget_is_exhausted: bool,
    /// Responds to every eviction that is not a dry run with this status code and message.
    pub eviction_refusal: Option<(u16, &'static str)>,
    /// The names of the pods that were evicted, in order.
    pub evicted: Vec<String>,
    /// Responses to GET by path, for the kinds that are not stored.
    pub responses: BTreeMap<String, Value>,
    objects: BTreeMap<(Kind, String), Value>,
    /// Every change with its position, for watches that resume.
    changes: Vec<(u64, Kind, Value)>,
    watches: Vec<Watch>,
}

pub fn parameter(path: &str, name: &str) -> u64 {
    let (_, rest) = path.split_once(&format!("{name}=")).unwrap();
    rest.split('&').next().unwrap().parse().unwrap()
}

/// A strategic merge: null removes a key, and conditions merge by type.
fn merge(target: &mut Value, patch: &Value) {
    for (key, value) in patch.as_object().unwrap() {
        match (value, &mut target[key]) {
            (Value::Null, _) => {
                target.as_object_mut().unwrap().remove(key);
            }
            (Value::Object(_), inner) => merge(inner, value),
            (Value::Array(new), Value::Array(known)) if key == "conditions" => {
                known.retain(|old| new.iter().all(|condition| condition["type"] != old["type"]));
                known.extend(new.iter().cloned());
            }
            (_, inner) => *inner = value.clone(),
        }
    }
}

/// A patch that names its field manager, with the entry that the API server would keep for it. Earlier entries go.
fn with_owner(call: &Call) -> Value {
    let mut patch = call.body.clone();
    if let Some((_, manager)) = call.path.split_once("fieldManager=") {
        let written = patch["metadata"]["annotations"].as_object().unwrap().iter();
        let owned: serde_json::Map<_, _> = written
            .filter(|(_, value)| !value.is_null())
            .map(|(key, _)| (format!("f:{key}"), json!({})))
            .collect();
        let fields = json!({"f:metadata": {"f:annotations": owned}});
        patch["metadata"]["managedFields"] =
            json!([{"manager": manager, "time": nodetend::clock::now(), "fieldsV1": fields}]);
    }
    patch
}

fn status(code: u16, message: &str) -> (u16, Value) {
    (
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": message}),
    )
}

impl Server {
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.objects.get(&(kind, name.to_owned()))
    }

    pub fn all(&self, kind: Kind) -> Vec<Value> {
        let of_kind = self.objects.iter().filter(|(key, _)| key.0 == kind);
        of_kind.map(|(_, object)| object.clone()).collect()
    }

    pub fn put(&mut self, kind: Kind, mut object: Value) {
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        object["metadata"]["resourceVersion"] = (self.position + 1).to_string().into();
        let earlier = self.objects.insert((kind, name), object.clone());
        self.announce(kind, if earlier.is_some() { "MODIFIED" } else { "ADDED" }, object);
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        let object = self.objects.remove(&(kind, name.to_owned())).unwrap();
        self.announce(kind, "DELETED", object);
    }

    pub fn patch_node(&mut self, name: &str, patch: &Value) {
        let mut node = self.get(Kind::Node, name).unwrap().clone();
        merge(&mut node, patch);
        self.put(Kind::Node, node);
    }

    fn announce(&mut self, kind: Kind, change: &str, mut object: Value) {
        self.position += 1;
        object["metadata"]["resourceVersion"] = self.position.to_string().into();
        let event = json!({"type": change, "object": object});
        for watch in &self.watches {
            if watch.kind == kind
                && is_selected(&watch.call.path, &object)
                && !self.cut_off.contains(&watch.call.caller)
            {
                let _closed_by_the_agent = watch.body.send(format!("{event}\n"));
            }
        }
        self.changes.push((self.position, kind, event));
    }

    /// Sends anything at all to the watches of a kind.
    pub fn send(&self, kind: Kind, event: &Value) {
        for watch in self.watches.iter().filter(|watch| watch.kind == kind) {
            let _closed_by_the_agent = watch.body.send(format!("{event}\n"));
        }
    }

    pub fn stop(&mut self) {
        self.health = Health::Stopped;
        self.watches.clear();
    }

    pub(super) fn receive(&mut self, call: &Call) -> Health {
        self.calls.push(call.clone());
        if self.cut_off.contains(&call.caller) {
            Health::Frozen
        } else {
            self.health
        }
    }

    /// Returns the status code.
    pub(super) fn answer(&mut self, call: &Call, body: UnboundedSender<String>) -> u16 {
        if call.path.contains("watch=true") {
            self.watch(call.clone(), body);
            return 200;
        }
        let (code, answer) = self.route(call);
        body.send(answer.to_string()).unwrap();
        code
    }

    fn watch(&mut self, call: Call, body: UnboundedSender<String>) {
        let kind = if call.path.starts_with("/api/v1/pods") {
            Kind::Pod
        } else {
            Kind::Node
        };
        let from = parameter(&call.path, "resourceVersion");
        if from < self.oldest_position {
            let gone = json!({"type": "ERROR", "object": status(410, "too old").1});
            return body.send(format!("{gone}\n")).unwrap();
        }
        for (position, changed, event) in &self.changes {
            if *position > from && *changed == kind && is_selected(&call.path, &event["object"]) {
                body.send(format!("{event}\n")).unwrap();
            }
        }
        self.watches.retain(|watch| !watch.body.is_closed());
        self.watches.push(Watch { kind, call, body });
    }

    fn route(&mut self, call: &Call) -> (u16, Value) {
        let path = call.path.split('?').next().unwrap();
        if let Some(response) = self.responses.get(path) {
            return (200, response.clone());
        }
        let parts: Vec<_> = path.split('/').collect();
        match (call.method.as_str(), parts.as_slice()) {
            ("GET", [.., "version"]) => (200, json!({"gitVersion": format!("v1.34.{}", self.oldest_position)})),
            ("GET", [.., "nodes"]) => self.list(Kind::Node, call),
            ("GET", [.., "pods"]) => self.list(Kind::Pod, call),
            ("GET", [.., "poddisruptionbudgets"]) => (200, json!({"items": []})),
            ("GET", [.., "leases"]) => self.list(Kind::Lease, call),
            ("GET", [.., "nodes", name]) => self.one(Kind::Node, name),
            ("GET", [.., "leases", name]) => self.one(Kind::Lease, name),
            (_, ["", "apis", "nodetend.io", "v1", plural, name @ ..]) if !self.lacks_our_kinds => {
                let kind = if *plural == "nodereports" {
                    Kind::Report
                } else {
                    Kind::History
                };
                self.stored(kind, name.first().copied(), call)
            }
            ("POST", [.., "selfsubjectreviews"]) => (201, json!({"status": {"userInfo": {"username": call.caller}}})),
            ("PATCH", [.., "nodes", name] | [.., "nodes", name, "status"]) => {
                if self.is_outdated(Kind::Node, name, &call.body) {
                    return status(409, "the object has been modified");
                }
                self.patch_node(name, &with_owner(call));
                (200, json!({}))
            }
            ("POST", [.., "leases"]) | ("PUT", [.., "leases", _]) => self.write_lease(call),
            ("POST", [.., "events"]) => self.create_event(&call.body),
            ("POST", [.., "selfsubjectaccessreviews"]) => (201, json!({"status": {"allowed": !self.denies_reviews}})),
            ("POST", [.., "pods", name, "eviction"]) => self.evict(name, &call.body),
            _ => status(404, "the server could not find the requested resource"),
        }
    }

    fn one(&self, kind: Kind, name: &str) -> (u16, Value) {
        self.get(kind, name)
            .map_or_else(|| status(404, "not found"), |object| (200, object.clone()))
    }

    fn stored(&mut self, kind: Kind, name: Option<&str>, call: &Call) -> (u16, Value) {
        let mut object = match (call.method.as_str(), name) {
            ("GET", Some(name)) => return self.one(kind, name),
            ("GET", None) => return self.list(kind, call),
            ("PATCH", Some(name)) => match self.get(kind, name) {
                Some(known) => known.clone(),
                None => return status(404, "not found"),
            },
            _ => json!({}),
        };
        merge(&mut object, &call.body);
        self.put(kind, object);
        (200, json!({}))
    }

    fn list(&self, kind: Kind, call: &Call) -> (u16, Value) {
        let mut items = self.all(kind);
        items.retain(|object| is_selected(&call.path, object));
        let parse = |name| find_parameter(&call.path, name)?.parse::<usize>().ok();
        let offset = parse("continue").unwrap_or(0);
        let end = offset.saturating_add(parse("limit").unwrap_or(usize::MAX));
        let mut metadata = json!({"resourceVersion": self.position.to_string()});
        if end < items.len() {
            metadata["continue"] = end.to_string().into();
            metadata["remainingItemCount"] = (items.len() - end).into();
        }
        items.truncate(end);
        (
            200,
            json!({"metadata": metadata, "items": items.get(offset..).unwrap_or_default()}),
        )
    }

    fn is_outdated(&self, kind: Kind, name: &str, object: &Value) -> bool {
        let version = &object["metadata"]["resourceVersion"];
        !version.is_null()
            && self
                .get(kind, name)
                .is_none_or(|known| known["metadata"]["resourceVersion"] != *version)
    }

    fn write_lease(&mut self, call: &Call) -> (u16, Value) {
        let name = call.body["metadata"]["name"].as_str().unwrap();
        let exists_already = call.method == "POST" && self.get(Kind::Lease, name).is_some();
        if exists_already || self.is_outdated(Kind::Lease, name, &call.body) {
            return status(409, "the Lease has been written by another");
        }
        self.put(Kind::Lease, call.body.clone());
        (200, json!({}))
    }

    fn create_event(&mut self, event: &Value) -> (u16, Value) {
        if let Some(code) = self.event_refusal {
            return status(code, "refused");
        }
        if self.events.iter().any(|known| known["metadata"] == event["metadata"]) {
            return status(409, "the Event exists");
        }
        self.events.push(event.clone());
        if self.loses_answers {
            status(504, "timeout")
        } else {
            (201, json!({}))
        }
    }

    fn evict(&mut self, pod: &str, eviction: &Value) -> (u16, Value) {
        if self.get(Kind::Pod, pod).is_none() {
            return status(404, "no such pod");
        }
        if self.budget_is_exhausted {
            return status(429, "Cannot evict pod as it would violate the pod's disruption budget.");
        }
        if eviction["deleteOptions"]["dryRun"] != json!(["All"]) {
            if let Some((code, message)) = self.eviction_refusal {
                return status(code, message);
            }
            self.evicted.push(pod.into());
            self.delete(Kind::Pod, pod);
        }
        (201, json!({}))
    }
}
