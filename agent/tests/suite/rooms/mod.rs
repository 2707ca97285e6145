//! Imports point one way. The two crates are read as one tree, since the agent re-exports the core's rooms.

mod paths;

use std::collections::{BTreeMap, BTreeSet};

use paths::{Mention, Path};

use crate::fixture::repository;

/// Each room may import only those before it.
const ROOMS: &str = "sort text distribution model parse config facts workloads actions plans checks policy executor timeline report preflight \
                     sync clock config_file cluster host change store sources agent workstation cli";
const LINUX_ROOMS: [&str; 5] = ["host", "change", "store", "sources", "agent"];
const PORTABLE_ROOMS: [&str; 5] = ["sync", "clock", "config_file", "cluster", "workstation"];

/// What each file mentions, by the path of its module.
#[derive(Default)]
struct Tree(BTreeMap<Path, Vec<Mention>>);

impl Tree {
    /// `file` is relative to a crate's `src`.
    fn add(&mut self, file: &str, source: &str) {
        let module = file.trim_end_matches(".rs").trim_end_matches("/mod");
        self.0
            .insert(module.split('/').map(Into::into).collect(), paths::mentions(source));
    }

    fn add_directory(&mut self, src: &std::path::Path, directory: &std::path::Path) {
        for entry in std::fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            let file = path.strip_prefix(src).unwrap().to_str().unwrap();
            if path.is_dir() {
                self.add_directory(src, &path);
            } else if path.extension() == Some("rs".as_ref()) && !["lib.rs", "main.rs"].contains(&file) {
                self.add(file, &std::fs::read_to_string(&path).unwrap());
            }
        }
    }

    /// The path from the root, or `None` for one that leads out of the tree.
    fn absolute(&self, from: &Path, path: &Path) -> Option<Path> {
        if path[0] == "crate" || path[0] == "nodetend_core" {
            return Some(path[1..].to_vec());
        }
        let ups = path.iter().take_while(|part| *part == "super").count();
        let absolute = [&from[..from.len() - ups], &path[ups..]].concat();
        if ups > 0 || self.0.contains_key(&absolute[..=from.len()]) {
            return Some(absolute);
        }
        // `use crate::facts;` and then `facts::disk::gauge`.
        let is_import =
            |other: &&Mention| matches!(other.path[0].as_str(), "crate" | "super") && other.path.last() == path.first();
        let import = self.0[from].iter().find(is_import)?;
        Some([&self.absolute(from, &import.path)?, &path[1..]].concat())
    }

    /// The file that a path leads to, through re-exports by name within a room.
    fn file_of(&self, path: &Path) -> Option<Path> {
        let length = (1..=path.len()).rfind(|length| self.0.contains_key(&path[..*length]))?;
        let file = path[..length].to_vec();
        for mention in &self.0[&file] {
            if mention.is_reexport
                && mention.path.last() == path.get(length)
                && let Some(origin) = self.absolute(&file, &mention.path)
                && origin[0] == file[0]
            {
                return self.file_of(&origin);
            }
        }
        Some(file)
    }

    fn imports(&self) -> BTreeSet<(Path, Path)> {
        let mut imports = BTreeSet::new();
        for (from, mentions) in &self.0 {
            for mention in mentions {
                if let Some(to) = self.absolute(from, &mention.path).and_then(|path| self.file_of(&path))
                    && to != *from
                {
                    imports.insert((from.clone(), to));
                }
            }
        }
        imports
    }

    fn violations(&self, linux_crates: &[String]) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let imports = self.imports();
        for (from, to) in &imports {
            let mutual = imports.contains(&(to.clone(), from.clone()));
            if let Some(why) = forbidden(from, to, mutual) {
                found.insert(format!("{} imports {}: {why}", from.join("/"), to.join("/")));
            }
        }
        for (file, mentions) in &self.0 {
            if rank(file).is_none() {
                found.insert(format!("{} is not in the order of rooms", file[0]));
            }
            for Mention { path, .. } in mentions {
                let needs_linux = linux_crates.contains(&path[0]) || path.join("::").starts_with("std::os::");
                if needs_linux && PORTABLE_ROOMS.contains(&file[0].as_str()) {
                    found.insert(format!("{} names {}, which only a node has", file.join("/"), path[0]));
                }
            }
        }
        found
    }
}

fn rank(file: &Path) -> Option<usize> {
    ROOMS.split_whitespace().position(|room| room == file[0])
}

/// Such as `checks/network/mtu`.
fn is_check(file: &Path) -> bool {
    file[0] == "checks" && file.len() > 2
}

fn forbidden(from: &Path, to: &Path, mutual: bool) -> Option<&'static str> {
    let parent_and_child = from.starts_with(to) || to.starts_with(from);
    if rank(to) > rank(from) {
        Some("that room comes later")
    } else if is_check(from) && is_check(to) {
        Some("what checks share belongs in facts")
    } else if from[0] == "sources" && to[0] == "checks" {
        Some("a source only reads")
    } else if PORTABLE_ROOMS.contains(&from[0].as_str()) && LINUX_ROOMS.contains(&to[0].as_str()) {
        Some("that room needs Linux")
    } else if mutual && from[0] == to[0] && from < to && !parent_and_child {
        Some("they import each other")
    } else {
        None
    }
}

/// The agent's dependencies that are built only for Linux.
fn linux_crates() -> Vec<String> {
    let manifest = std::fs::read_to_string(repository("agent/Cargo.toml")).unwrap();
    let manifest: toml::Table = toml::from_str(&manifest).unwrap();
    let crates = manifest["target"][r#"cfg(target_os = "linux")"#]["dependencies"]
        .as_table()
        .unwrap();
    crates.keys().map(|name| name.replace('-', "_")).collect()
}

#[test]
fn imports_point_one_way() {
    let mut tree = Tree::default();
    for src in ["agent/core/src", "agent/src"].map(repository) {
        tree.add_directory(&src, &src);
    }
    for room in ROOMS.split_whitespace() {
        assert!(tree.0.contains_key(&vec![room.to_owned()]), "{room} was not read");
    }
    let violations = tree.violations(&linux_crates());
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn each_kind_of_wrong_import_is_found() {
    let mut tree = Tree::default();
    for (file, source) in [
        ("attic.rs", ""),
        (
            "text.rs",
            "// crate::cli::main\nconst A: (char, &str) = ('\"', \"\\\" crate::cli::main\");",
        ),
        ("model/mod.rs", "pub use a::A; pub use b::{B, C};"),
        ("model/a.rs", "use super::B;"),
        ("model/b.rs", "use crate::{text as words, model::{self, A}};"),
        ("parse.rs", "fn f() { crate::cli::main() }"),
        ("checks/mod.rs", ""),
        ("checks/disk/mod.rs", ""),
        (
            "checks/disk/full.rs",
            "use crate::checks; fn f() { checks::disk::slow::run() }",
        ),
        ("checks/disk/slow.rs", ""),
        ("cluster.rs", "use nix::unistd;"),
        ("sources.rs", "use super::checks;"),
        ("workstation.rs", "use crate::sources::Observer;"),
        ("cli.rs", "use crate::{checks, sources};"),
    ] {
        tree.add(file, source);
    }
    let expected = [
        "attic is not in the order of rooms",
        "checks/disk/full imports checks/disk/slow: what checks share belongs in facts",
        "cluster names nix, which only a node has",
        "model/a imports model/b: they import each other",
        "parse imports cli: that room comes later",
        "sources imports checks: a source only reads",
        "workstation imports sources: that room needs Linux",
    ];
    assert_eq!(Vec::from_iter(tree.violations(&linux_crates())), expected);
}
