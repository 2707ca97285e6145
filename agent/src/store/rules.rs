//! What custom checks and monitors keep for the agent's next start. It is in /run, so it ends with the boot.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::change::files;
use crate::host::Root;

pub const DIR: &str = "/run/nodetend/rules";
const SCHEMA: u32 = 1;
/// A DaemonSet's agent and a host service can share a node, and each has its own files.
const OWNERS: [&str; 2] = ["service", "pod"];

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    schema: u32,
    state: T,
}

/// The files of one kind of rule. Every call can block.
#[derive(Clone)]
pub struct Shelf {
    root: Root,
    owner: &'static str,
    kind: &'static str,
    is_writable: bool,
}

impl Shelf {
    pub fn new(root: &Root, in_pod: bool, kind: &'static str, is_writable: bool) -> Self {
        Self {
            root: root.clone(),
            owner: OWNERS[usize::from(in_pod)],
            kind,
            is_writable,
        }
    }

    /// A name that is unique on the node.
    pub fn full_name(&self, name: &str) -> String {
        format!("{}-{}-{name}", self.owner, self.kind)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{DIR}/{}.json", self.full_name(name))
    }

    /// A file that cannot be read, or has another schema, is ignored. One who only reads also takes the other agent's.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let others = OWNERS.into_iter().filter(|_| !self.is_writable);
        [self.owner].into_iter().chain(others).find_map(|owner| {
            let path = Self { owner, ..self.clone() }.path(name);
            let file: Versioned<T> = serde_json::from_slice(&self.root.bytes(&path).ok()?).ok()?;
            (file.schema == SCHEMA).then_some(file.state)
        })
    }

    /// Returns whether there is such a file now. Only root may read it, since it quotes logs.
    pub fn save(&self, name: &str, state: &impl Serialize) -> anyhow::Result<bool> {
        if self.is_writable {
            let path = files::ensure_dir(&self.root, DIR)?.join(format!("{}.json", self.full_name(name)));
            files::replace(&path, &serde_json::to_vec(&Versioned { schema: SCHEMA, state })?, 0o600)?;
        }
        Ok(self.is_writable)
    }

    pub fn has(&self, name: &str) -> bool {
        self.root.exists(&self.path(name))
    }

    /// Removes the files of rules that are gone.
    pub fn keep_only(&self, names: &[String]) {
        let start = format!("{DIR}/{}", self.full_name(""));
        for path in self
            .root
            .children(DIR)
            .filter(|path| self.is_writable && path.starts_with(&start))
        {
            if !names.iter().any(|name| self.path(name) == path) {
                let _left_until_the_reboot = files::locate_entry(&self.root, &path).and_then(|at| files::remove(&at));
            }
        }
    }
}
