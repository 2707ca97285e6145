//! A service's files on disk, found and read as systemd would at the next boot.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use wildmatch::WildMatch;

use super::Root;
use super::root::{file_name, missing, parent};
use crate::model::{BadFile, Sourced};
use crate::parse::environment;
use crate::parse::unit::{self, Service};
use crate::sort;
use crate::text::shell;

/// From the highest priority down.
const SEARCH_PATH: [&str; 13] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/run/systemd/generator.late",
];

/// The `.conf` files of these directories in the order of their names. Of equal names, the first directory's counts.
pub fn layered(root: &Root, dirs: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut files = BTreeMap::new();
    for path in dirs.into_iter().flat_map(|dir| root.children(&dir)) {
        let name = file_name(&path).to_owned();
        if name.rsplit_once('.').is_some_and(|(_, suffix)| suffix == "conf") && !name.starts_with('.') {
            files.entry(name).or_insert(path);
        }
    }
    files.into_values().collect()
}

/// Where an operator puts a file or a drop-in for this unit. These need not exist yet.
pub fn override_dirs(unit: &str) -> impl Iterator<Item = String> {
    let dirs = ["/etc/systemd/system", "/run/systemd/system"].into_iter();
    dirs.flat_map(move |dir| [dir.to_owned(), format!("{dir}/{unit}.d")])
}

/// The unit file and its drop-ins, in the order in which they apply.
pub fn paths(root: &Root, unit: &str) -> Vec<String> {
    let dirs: Vec<_> = SEARCH_PATH.into_iter().filter(|dir| root.exists(dir)).collect();
    let mut places = dirs.iter().map(|dir| format!("{dir}/{unit}"));
    let Some(fragment) = places.find(|path| root.exists(path)) else {
        return Vec::new();
    };
    // `a-b.service` also takes the drop-ins of `a-.service`, and of every service.
    let mut names = vec![unit.to_owned()];
    for (at, _) in unit.rmatch_indices('-') {
        names.push(format!("{}.service", &unit[..=at]));
    }
    let mut drop_in_dirs = Vec::new();
    for dir in &dirs {
        drop_in_dirs.extend(names.iter().map(|name| format!("{dir}/{name}.d")));
    }
    drop_in_dirs.extend(dirs.iter().map(|dir| format!("{dir}/service.d")));
    let mut paths = vec![fragment];
    paths.extend(layered(root, drop_in_dirs));
    paths
}

/// The files in other unit directories that the unit file or drop-in at `path` hides.
pub fn find_shadowed(root: &Root, path: &str) -> Vec<String> {
    let strip_directory = |directory: &&str| path.strip_prefix(*directory)?.strip_prefix('/');
    let Some(name) = SEARCH_PATH.iter().find_map(strip_directory) else {
        return Vec::new();
    };
    // /lib is often a symlink to /usr/lib.
    let mut resolved_paths: HashSet<_> = root.resolve(path).into_iter().collect();
    let candidates = SEARCH_PATH.iter().map(|directory| format!("{directory}/{name}"));
    candidates
        .filter(|candidate| {
            root.resolve(candidate)
                .is_ok_and(|resolved| resolved_paths.insert(resolved))
        })
        .collect()
}

#[derive(Debug, Default)]
pub struct OnDisk {
    /// The unit file, then its drop-ins.
    pub files: Vec<String>,
    /// The unit file, if only its drop-ins make a service of it.
    pub damaged_fragment: Option<String>,
    pub service: Service,
    /// The program and its arguments, each with the file that it comes from. Never empty.
    pub command: Vec<Sourced>,
    /// False if the command has specifiers that only systemd can fill in.
    pub exact: bool,
    /// The script that the unit starts, if `command` is what that goes on to start.
    pub wrapper: Option<Sourced>,
    /// The names of the variables that are not for the command line, and so for the process itself.
    pub other_variables: Vec<Sourced>,
    /// Every variable with its value, which can be a secret.
    pub environment: HashMap<String, Sourced>,
    pub bad_files: Vec<BadFile>,
    /// Every file and directory that the result depends on.
    pub inputs: Vec<String>,
}

/// `None` if no file gives the unit an ExecStart.
pub fn read(root: &Root, unit: &str) -> io::Result<Option<OnDisk>> {
    let files = paths(root, unit);
    let mut disk = OnDisk {
        inputs: files.clone(),
        files,
        ..OnDisk::default()
    };
    for path in &disk.inputs {
        // A link to /dev/null masks a file.
        if root.metadata(path).is_ok_and(|metadata| metadata.is_file()) {
            disk.service.read(path, &root.text(path)?);
        }
    }
    let Some(line) = disk.service.exec_starts.last().cloned() else {
        return Ok(None);
    };
    disk.bad_files.extend(unloadable(root, &disk.inputs[0], unit));
    if disk.bad_files.is_empty() && root.text(&disk.files[0]).is_ok_and(|text| !text.contains("[Service]")) {
        disk.damaged_fragment = Some(disk.files[0].clone());
    }
    if disk.service.in_force != 1 {
        let problem = format!(
            "systemd refuses a service with {} ExecStart lines; an override has to start with an empty `ExecStart=`",
            disk.service.in_force
        );
        disk.bad_files.push(BadFile::new(&line.file, problem, unit));
    }
    let variables = disk.variables(root)?;
    for (name, variable) in &variables {
        if !unit::uses_variable(&line.value, name) {
            disk.other_variables.push(Sourced {
                value: name.clone(),
                file: variable.file.clone(),
            });
        }
    }
    sort::by(&mut disk.other_variables, |a, b| a.value.cmp(&b.value));
    disk.exact = !has_specifier(&disk.service, &line);
    let command = unit::expand(&line, &variables);
    let wrappers = unit::behind_wrappers(command.iter().map(|word| word.value.as_str()));
    disk.command = command[wrappers..].to_vec();
    disk.environment = variables;
    let own_dir = format!("/etc/systemd/system/{unit}.d");
    if root.exists(&own_dir) {
        disk.inputs.push(own_dir);
    }
    Ok(Some(disk))
}

/// Why systemd will not load a unit file at the next reload.
pub fn unloadable(root: &Root, fragment: &str, unit: &str) -> Option<BadFile> {
    let file = root.metadata(fragment).ok()?;
    if is_masked_on_purpose(root, fragment) {
        return Some(
            BadFile::new(fragment, "it masks the unit", unit).fix(format!("systemctl unmask {}", shell(unit))),
        );
    }
    if !file.is_file() || file.len() == 0 {
        return Some(BadFile::new(fragment, "it is empty, which masks the unit", unit));
    }
    let error = unit::load_error(&root.bytes(fragment).ok()?)?;
    Some(BadFile::new(fragment, format!("systemd cannot load it: {error}"), unit))
}

pub fn is_masked_on_purpose(root: &Root, unit_file: &str) -> bool {
    root.resolve(unit_file).is_ok_and(|target| target == "/dev/null")
}

/// Whether it stays masked through a reboot.
pub fn is_masked(root: &Root, unit: &str) -> bool {
    is_masked_on_purpose(root, &format!("/etc/systemd/system/{unit}"))
}

/// Each unit that a link on disk has another one start, behind that other one.
pub fn links(root: &Root) -> Vec<(String, String)> {
    let mut links = Vec::new();
    for dir in SEARCH_PATH.into_iter().flat_map(|dir| root.children(dir)) {
        if let Some((starter, "wants" | "requires" | "upholds")) = file_name(&dir).rsplit_once('.') {
            let units = root.list(&dir).unwrap_or_default();
            links.extend(units.into_iter().map(|unit| (starter.to_owned(), unit)));
        }
    }
    links
}

/// Whether files on disk have a boot start it: a link, as `systemctl enable` makes, or a drop-in of the target.
pub fn is_linked(root: &Root, unit: &str) -> bool {
    let names_it = |file: &String| root.text(file).is_ok_and(|text| text.contains(unit));
    root.exists(&format!("/etc/systemd/system/multi-user.target.wants/{unit}"))
        || links(root).iter().any(|(_, linked)| linked == unit)
        || paths(root, "multi-user.target").iter().any(names_it)
}

fn has_specifier(service: &Service, line: &Sourced) -> bool {
    let mut written = vec![line];
    written.extend(service.environment.iter().map(|(_, value)| value));
    written.extend(&service.environment_files);
    written.iter().any(|text| unit::has_specifier(&text.value))
}

fn is_not_text(environment_file: &[u8]) -> bool {
    let lines = environment_file.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let mut assignments =
        lines.filter(|line| line.contains(&b'=') && !line.starts_with(b"#") && !line.starts_with(b";"));
    assignments.any(|line| str::from_utf8(line).is_err())
}

pub fn expand_wildcards(root: &Root, pattern: &str) -> Vec<String> {
    if !pattern.contains(['*', '?']) {
        return vec![pattern.to_owned()];
    }
    let wildcards = WildMatch::new(pattern);
    root.children(parent(pattern))
        .filter(|path| wildcards.matches(path))
        .collect()
}

impl OnDisk {
    pub fn program(&self) -> &Sourced {
        &self.command[0]
    }

    /// Whether an `EnvironmentFile` was not read because its path has a specifier.
    pub fn has_unread_environment_file(&self) -> bool {
        let mut paths = self.service.environment_files.iter();
        paths.any(|path| unit::has_specifier(&path.value))
    }

    /// Whether a specifier can affect the command line.
    pub fn has_specifier_in_command(&self) -> bool {
        let has_specifier = self.command.iter().any(|word| unit::has_specifier(&word.value));
        !self.exact && has_specifier || self.has_unread_environment_file()
    }

    pub fn arguments(&self) -> &[Sourced] {
        &self.command[1..]
    }

    /// Reads the environment files, which override `Environment=`.
    fn variables(&mut self, root: &Root) -> io::Result<HashMap<String, Sourced>> {
        let mut variables: HashMap<_, _> = self.service.environment.iter().cloned().collect();
        for directive in &self.service.environment_files {
            let optional = directive.value.starts_with('-');
            for path in expand_wildcards(root, directive.value.trim_start_matches('-')) {
                match root.bytes(&path) {
                    // systemd takes no variable at all from such a file.
                    Ok(raw) if optional && is_not_text(&raw) => {}
                    Ok(raw) => {
                        // Unlike in a unit file, systemd takes a byte order mark here for part of the first name.
                        let text = String::from_utf8_lossy(&raw).replace('\r', "\n");
                        for (name, value) in environment::parse(&text) {
                            variables.insert(
                                name,
                                Sourced {
                                    value,
                                    file: path.clone(),
                                },
                            );
                        }
                    }
                    Err(error) if !missing(&error) => return Err(io::Error::other(format!("{path}: {error}"))),
                    Err(_) if optional || self.service.prepares() || unit::has_specifier(&path) => {}
                    Err(_) => {
                        let wanted_by = format!("EnvironmentFile in {}", directive.file);
                        self.bad_files.push(BadFile::new(&path, "it does not exist", wanted_by));
                    }
                }
                self.inputs.push(path);
            }
        }
        Ok(variables)
    }
}
