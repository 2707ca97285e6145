//! Ways to break each file, program, library, socket and directory that is in use.

use std::collections::{BTreeMap, BTreeSet};

use super::Mutation;
use crate::Node;

/// Nothing below these is broken as a file.
const LEFT_ALONE: [&str; 8] = [
    // The kernel's own. Sysctls and mounts have their own mutations.
    "/proc",
    "/sys",
    "/dev/pts",
    "/lab",
    "/usr/lib/locale",
    // It holds the loader, without which no program starts that could measure.
    "/usr/lib64",
    // systemd's own.
    "/run/credentials",
    // It stands in for the registry's DNS record. Without it a pull fails exactly as one of a mistyped image does.
    "/etc/containerd/certs.d",
];

/// The sweep itself needs these, and their libraries, to break a node and to ask it.
const OWN_PROGRAMS: &str = "bash sh env cp mv rm mkdir systemctl timeout sync";

const UNIT_FILES: &str = "systemctl show kubelet containerd -P FragmentPath -P DropInPaths -P EnvironmentFiles";

/// Prints "KIND REAL_PATH PATH" for each argument that exists.
const CLASSIFY: &str = r#"for path; do
    real=$(realpath -e "$path" 2>/dev/null) || continue
    if [ -d "$real" ]; then kind=directory
    elif [ -S "$real" ]; then kind=socket
    elif [ ! -f "$real" ]; then kind=special
    elif [[ $real == *.so || $real == *.so.[0-9]* ]]; then kind=library
    elif [[ -x $real && $(head -c 2 "$real") == '#!' ]]; then kind=script
    elif [[ -x $real && -s $real ]]; then kind=program
    else kind=file; fi
    echo "$kind $real $path"
done"#;

const GARBAGE: &str = r#"yes $'\x01{[:"\xff'"#;

struct Entry {
    kind: String,
    /// Its real path, and each path by which it was reached.
    names: BTreeSet<String>,
}

pub(super) fn of(node: &Node, used: &BTreeSet<String>) -> Vec<Mutation> {
    let own = node.sh(&format!(
        "programs=$(type -P {OWN_PROGRAMS}); realpath $programs $(ldd $programs /lab/agent/nodetend | grep -o '/[^ :]*') /etc/nodetend.*"
    ));
    let mut all = Vec::new();
    for (path, entry) in classify(node, used) {
        let is_left_alone = LEFT_ALONE.iter().any(|top| is_within(&path, top));
        let holds_own = own.lines().any(|own| is_within(own, &path));
        // Nobody deletes /var or /run whole, and as mounts they have their own mutations.
        let is_top = path.matches('/').count() == 1 && path != "/tmp";
        if !is_left_alone && !holds_own && !is_top {
            all.extend(mutations(&path, &entry));
        }
    }
    all
}

fn is_within(path: &str, directory: &str) -> bool {
    std::path::Path::new(path).starts_with(directory)
}

fn classify(node: &Node, used: &BTreeSet<String>) -> BTreeMap<String, Entry> {
    let unit_files = node.sh(UNIT_FILES);
    let unit_files = unit_files.split_whitespace().filter(|word| word.starts_with('/'));
    let mut paths: BTreeSet<_> = used.iter().map(String::as_str).chain(unit_files).collect();
    let parents: Vec<_> = paths.iter().filter_map(|path| Some(path.rsplit_once('/')?.0)).collect();
    paths.extend(parents);
    let quoted: Vec<_> = paths.into_iter().map(nodetend::text::shell).collect();
    let mut entries = BTreeMap::new();
    for line in node.sh(&format!("set -- {}\n{CLASSIFY}", quoted.join(" "))).lines() {
        let [kind, real, path] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a path with a space: {line}");
        };
        let entry = entries.entry(real.to_owned()).or_insert_with(|| Entry {
            kind: kind.into(),
            names: BTreeSet::from([real.into()]),
        });
        entry.names.insert(path.into());
    }
    entries
}

fn mutations(path: &str, entry: &Entry) -> Vec<Mutation> {
    let removed = ("removed", format!("rm {path}"));
    // As a package manager does it, so that a running program keeps its pages.
    let replace = |change: &str| format!("cp -p {path} {path}.new; {change} {path}.new; mv {path}.new {path}");
    let emptied_code = ("emptied", replace("truncate -s 0"));
    let cut_code = (
        "cut short",
        replace(&format!("truncate -s $(($(stat -c %s {path}) / 2))")),
    );
    let unrunnable = ("not executable", format!("chmod -x {path}"));
    let (kind, ways) = match entry.kind.as_str() {
        "program" => ("program", vec![removed, emptied_code, cut_code, unrunnable]),
        // Half of a script is still a script. The lab's scripts stand in for binaries.
        "script" => ("program", vec![removed, emptied_code, unrunnable]),
        "library" => ("library", vec![removed, emptied_code, cut_code]),
        "file" => {
            let emptied = ("emptied", format!(": >{path}"));
            let overwrite = format!("{GARBAGE} | head -c 16384 | dd of={path} conv=notrunc status=none");
            ("file", vec![removed, emptied, ("corrupted", overwrite)])
        }
        "directory" => {
            // Mounts below it stay, which makes rm fail.
            let removed = ("removed", format!("rm -rf --one-file-system {path} || :"));
            let read_only = format!("mount --rbind {path} {path}; mount -o remount,bind,ro {path}");
            ("directory", vec![removed, ("read-only", read_only)])
        }
        _ => ("special file", vec![removed]),
    };

    let mut names = entry.names.clone();
    if kind == "program" || kind == "library" {
        // Errors name these as they were looked up: by their file name.
        let file_names = entry.names.iter().filter_map(|name| name.rsplit('/').next());
        names.extend(file_names.map(String::from));
    }
    let is_on_disk = !is_within(path, "/run") && !is_within(path, "/dev");
    let mutation = |(way, script)| {
        Mutation::new(kind, path, way, script)
            .named(&names)
            .lasting(is_on_disk && way != "read-only")
    };
    ways.into_iter().map(mutation).collect()
}
