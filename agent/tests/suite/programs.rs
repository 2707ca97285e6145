//! Programs are judged as the kernel and the loader would, on a node that is a temporary directory.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use nodetend::host::programs::Loader;
use nodetend::host::{Root, elf, places};
use nodetend::model::{FlawKind, Found, Program, RefusalKind};
use proptest::prelude::*;
use tempfile::TempDir;

use crate::fixture::seeded;

const PROGRAM: &str = "/usr/bin/runc";

/// Any dynamically linked program of this machine.
fn sample() -> Vec<u8> {
    fs::read("/usr/bin/env").unwrap()
}

struct Machine {
    dir: TempDir,
    interpreter: String,
    library: String,
}

impl Machine {
    /// Has the sample as `PROGRAM`, and the same bytes under the name of each file that it needs.
    fn new() -> Self {
        let needs = elf::parse(sample().as_slice()).unwrap();
        let machine = Self {
            dir: TempDir::new().unwrap(),
            interpreter: needs.interpreter.unwrap(),
            library: format!("/usr/lib/{}", needs.libraries[0]),
        };
        machine.write(PROGRAM, &sample(), 0o755);
        machine.write(&machine.interpreter, &sample(), 0o755);
        for name in needs.libraries {
            machine.write(&format!("/usr/lib/{name}"), &sample(), 0o644);
        }
        machine
    }

    fn root(&self) -> Root {
        Root::new(self.dir.path())
    }

    fn place(&self, path: &str) -> PathBuf {
        let place = self.root().at(path);
        fs::create_dir_all(place.parent().unwrap()).unwrap();
        place
    }

    fn write(&self, path: &str, content: &[u8], mode: u32) {
        fs::write(self.place(path), content).unwrap();
        fs::set_permissions(self.place(path), fs::Permissions::from_mode(mode)).unwrap();
    }

    fn flaw(&self, library_dirs: &[&str]) -> Option<(String, FlawKind)> {
        let dirs = library_dirs.iter().map(ToString::to_string).collect();
        match Loader::new(&self.root(), dirs).at(PROGRAM) {
            Program::Runnable { .. } => None,
            Program::Broken { flaw, .. } => Some((flaw.file, flaw.kind)),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn the_programs_of_this_machine_can_run() {
    let root = Root::new("/".as_ref());
    let mut loader = Loader::new(&root, Vec::new());
    for path in ["/bin/sh", "/bin/ls", "/usr/bin/find", "/usr/bin/ldd"] {
        assert_eq!(loader.at(path), Program::Runnable { path: path.into() });
    }
}

#[test]
fn each_kind_of_damage_is_told_apart_in_a_program_its_interpreter_and_its_library() {
    let whole = sample();
    let damage: [(&[u8], FlawKind); 3] = [
        (b"", FlawKind::Empty),
        (b"<html>404</html>", FlawKind::NotAProgram),
        (&whole[..whole.len() / 2], FlawKind::Truncated),
    ];
    let machine = Machine::new();
    assert_eq!(machine.flaw(&[]), None);
    for path in [PROGRAM, &machine.interpreter, &machine.library] {
        for (content, kind) in damage {
            machine.write(path, content, 0o755);
            assert_eq!(machine.flaw(&[]), Some((path.into(), kind)));
        }
        machine.write(path, &whole, 0o644);
        let expected = (path != machine.library).then(|| (path.into(), FlawKind::NotExecutable));
        assert_eq!(machine.flaw(&[]), expected);
        fs::remove_file(machine.place(path)).unwrap();
        let (file, kind) = machine.flaw(&[]).unwrap();
        assert!(path.ends_with(&file) && kind == FlawKind::Missing, "{file}");
        machine.write(path, &whole, 0o755);
    }
    let mut foreign = whole.clone();
    foreign[18] ^= 0x40;
    machine.write(PROGRAM, &foreign, 0o755);
    assert_eq!(machine.flaw(&[]), Some((PROGRAM.into(), FlawKind::OtherProcessor)));
}

#[test]
fn a_library_is_found_by_the_environment_and_by_the_loaders_cache() {
    let machine = Machine::new();
    let moved = machine.library.replace("/usr/lib", "/snap/lib");
    fs::rename(machine.place(&machine.library), machine.place(&moved)).unwrap();
    assert!(machine.flaw(&[]).is_some());
    assert_eq!(machine.flaw(&["/snap/lib"]), None);
    machine.write(
        "/etc/ld.so.cache",
        format!("glibc-ld.so.cache1.1\0\0{moved}\0").as_bytes(),
        0o644,
    );
    assert_eq!(machine.flaw(&[]), None);
}

#[test]
fn a_script_needs_its_interpreter_under_the_very_name_that_it_gives() {
    let machine = Machine::new();
    machine.write("/bin/sh", &sample(), 0o755);
    machine.write(PROGRAM, b"#! /bin/sh -e\n", 0o755);
    assert_eq!(machine.flaw(&[]), None);
    machine.write(PROGRAM, b"#!/bin/sh\r\n", 0o755);
    assert_eq!(machine.flaw(&[]), Some(("/bin/sh\r".into(), FlawKind::Missing)));
    machine.write(PROGRAM, b"#!/usr/bin/runc\n", 0o755);
    assert_eq!(machine.flaw(&[]), Some((PROGRAM.into(), FlawKind::NotAProgram)));
}

#[test]
fn a_command_is_the_first_executable_file_and_a_plugin_the_first_file() {
    let machine = Machine::new();
    machine.write("/usr/local/bin/runc", b"notes", 0o644);
    // As k3s bundles its plugins.
    symlink(PROGRAM, machine.place("/usr/bin/bridge")).unwrap();
    let dirs = ["/usr/local/bin".to_owned(), "/usr/bin".to_owned()];
    let root = machine.root();
    let mut loader = Loader::new(&root, Vec::new());
    assert_eq!(
        loader.on_path("runc", &dirs),
        Program::Runnable { path: PROGRAM.into() }
    );
    assert!(matches!(loader.first_in("runc", &dirs), Program::Broken { .. }));
    assert!(matches!(loader.first_in("bridge", &dirs), Program::Runnable { .. }));
    assert_eq!(loader.on_path("crun", &dirs), Program::NotFound { dirs: dirs.into() });
}

#[test]
fn a_missing_directory_can_be_made_unless_a_file_is_in_its_way() {
    let machine = Machine::new();
    let free = places::look(&machine.root(), "/var/lib/cni/results");
    assert_eq!((free.found, free.refusal), (Found::Nothing, None));
    machine.write("/var/lib/cni", b"", 0o644);
    let refusal = places::look(&machine.root(), "/var/lib/cni/results").refusal.unwrap();
    assert_eq!(
        (refusal.kind, refusal.at.as_str()),
        (RefusalKind::NotADirectory, "/var/lib/cni")
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_header_is_read_without_a_panic_and_within_bounds(
        changes in prop::collection::vec((0..1024_usize, any::<u8>()), 1..12),
        length in prop::option::of(0..60_000_usize),
    ) {
        let mut bytes = sample();
        for (at, byte) in changes {
            bytes[at] = byte;
        }
        bytes.truncate(length.unwrap_or(usize::MAX));
        if let Ok(elf) = elf::parse(bytes.as_slice()) {
            prop_assert!(bytes.starts_with(b"\x7fELF"));
            prop_assert!(elf.libraries.iter().all(|name| name.chars().count() <= 4096));
        }
    }
}
