//! What the container runtime's unit would start, and what that process would find.

pub(super) mod config;
mod databases;
pub mod dump;
mod identity;

use super::process::{self, Running};
use super::root::{file_name, parent};
use super::unit_files::{self, OnDisk};
use super::{Root, start_faults};
use crate::model::{BadFile, NoVerdict, Observed, RuntimeStart, is_crio_socket, skipped, unknown};
use crate::parse::flags::Flags;
use crate::parse::mountinfo::MountEntry;

const NRI_SOCKETS: &str = "/run/nri";

/// What the other sources know of the runtime.
pub struct Known<'a> {
    /// The socket that the kubelet's next start will use.
    pub socket: &'a str,
    /// The process that answers CRI now, if one does.
    pub listener: Option<u32>,
    /// The major version that it gives.
    pub major_version: Option<u32>,
    pub mount_table: &'a [MountEntry],
}

pub struct Reading {
    pub start: RuntimeStart,
    /// For containerd, if its config may be another than the one that it runs with.
    pub question: Option<dump::Question>,
    /// Directories in which a change calls for a new reading.
    pub watched: Vec<String>,
}

pub fn read(root: &Root, known: &Known<'_>) -> Result<Reading, NoVerdict> {
    let name = match known.socket {
        socket if is_crio_socket(socket) => "crio",
        socket if file_name(socket).contains("containerd") => "containerd",
        socket => return skipped(format!("the runtime on {socket} is neither containerd nor CRI-O")),
    };
    let running = process::find(root, known.listener, |found| found == name);
    let usual = format!("{name}.service");
    let unit = match &running {
        Some(running) => start_faults::service_of(root, running.process.pid),
        None => Some(usual.clone()).filter(|unit| !unit_files::paths(root, unit).is_empty()),
    };
    let Some(unit) = unit else {
        return skipped(format!("no systemd unit starts {name}"));
    };
    let disk = unit_files::read(root, &unit).or_else(|error| unknown(format!("cannot read {unit}: {error}")))?;
    let starts_it = disk
        .as_ref()
        .is_some_and(|disk| file_name(&disk.program().value) == name);
    if unit != usual && !starts_it {
        return skipped(format!("{unit} starts {name} itself"));
    }
    let files = unit_files::paths(root, &unit);
    let mut reading = Reading {
        start: RuntimeStart {
            name: name.into(),
            masked: files
                .first()
                .is_some_and(|file| unit_files::is_masked_on_purpose(root, file)),
            disabled: !files.is_empty() && !unit_files::is_linked(root, &unit),
            config: Observed::Absent("it has not changed".into()),
            unit,
            ..RuntimeStart::default()
        },
        question: None,
        watched: files.iter().map(|file| parent(file).to_owned()).collect(),
    };
    match &disk {
        _ if reading.start.masked => {}
        None => reading
            .start
            .bad_files
            .push(start_faults::without_command(root, &reading.start.unit)),
        Some(disk) => {
            let unchanged = |path: &str| is_unchanged(root, running.as_ref(), path);
            reading.start.bad_files.extend(disk.bad_files.iter().cloned());
            reading
                .start
                .bad_files
                .extend(start_faults::bad_programs(root, disk, unchanged));
            reading.watched.push(parent(&disk.program().value).into());
            if starts_it && name == "containerd" {
                reading.add_containerd(root, known, disk, running.as_ref());
            } else if starts_it {
                reading.add_crio(root, known, running.as_ref());
            }
        }
    }
    start_faults::one_per_path(&mut reading.start.bad_files);
    Ok(reading)
}

fn is_unchanged(root: &Root, running: Option<&Running>, path: &str) -> bool {
    running.is_some_and(|running| root.changed_at(path) < running.process.started_at)
}

impl Reading {
    fn add_containerd(&mut self, root: &Root, known: &Known<'_>, disk: &OnDisk, running: Option<&Running>) {
        let flags = Flags::parse(disk.arguments());
        let config = config::read(root, &flags);
        let program = &disk.program().value;
        let unchanged = |path: &String| is_unchanged(root, running, path);
        let is_proven =
            known.listener.is_some() && config.inputs.iter().chain(&disk.inputs).chain([program]).all(unchanged);
        self.watched.extend(
            config
                .inputs
                .iter()
                .flat_map(|path| [path.clone(), parent(path).to_owned()]),
        );
        self.start.data_dirs.push(config.root.clone());
        self.start.changed_files = running.map(|running| {
            // For a path that is missing, the time is that of its directory, which other files change too.
            let paths = config.inputs.iter().chain(&disk.inputs).chain([program]);
            let paths = paths.filter(|path| root.exists(path) || **path == config.main);
            let is_changed = |path: &&String| !unchanged(path) || (*path == program && running.process.exe_replaced);
            paths.filter(is_changed).cloned().collect()
        });

        // A command that runs first may be what writes the config. Loading a module is not.
        let is_written_first = disk.service.commands_before().any(|line| !line.contains("modprobe"));
        let can_run = self.start.bad_files.is_empty();
        self.add_directories(root, known, [&config.root, &config.state]);
        databases::judge(root, known.mount_table, &config, &mut self.start);
        identity::judge(root, known, &config, &mut self.start);
        self.add_plugin_directories(root, known, &config);
        if let Some(running) = running.filter(|running| is_unchanged(root, Some(running), &config.main)) {
            self.start.lost_files = databases::lost(root, running.process.pid, &config);
        } else if let Some(running) = running {
            self.start.lost_files = databases::removed_under(root, running.process.pid);
        }
        if is_proven || is_written_first {
            return;
        }
        self.start.bad_files.extend(config.faults.iter().cloned());
        self.start.unseen = self.start.unseen.take().or(config.unreadable.clone());
        if can_run && config.faults.is_empty() && config.unreadable.is_none() && disk.exact {
            self.question = Some(dump::Question::new(root, program, &flags, config, known.socket));
        } else {
            self.start.bad_files.extend(config.invalid);
        }
    }

    /// Each plugin sets up its own directory at a start, and containerd does without some of them.
    fn add_plugin_directories(&mut self, root: &Root, known: &Known<'_>, config: &config::Config) {
        let mut dirs: Vec<_> = root
            .children(&config.root)
            .chain(root.children(&config.state))
            .collect();
        dirs.push(NRI_SOCKETS.into());
        dirs.retain(|dir| root.metadata(dir).is_ok_and(|found| found.is_dir()));
        let bad = dirs
            .iter()
            .filter_map(|dir| start_faults::unwritable(root, known.mount_table, dir, "containerd"));
        let is_new = |bad: &BadFile| !self.start.bad_files.iter().any(|known| known.path == bad.path);
        self.start.doubtful_dirs = bad.filter(is_new).collect();
        start_faults::one_per_path(&mut self.start.doubtful_dirs);
    }

    fn add_crio(&mut self, root: &Root, known: &Known<'_>, running: Option<&Running>) {
        let mut files = vec!["/etc/crio/crio.conf".to_owned()];
        files.extend(root.children("/etc/crio/crio.conf.d"));
        self.watched
            .extend(["/etc/crio".into(), "/etc/crio/crio.conf.d".into()]);
        for path in files.iter().filter(|path| !is_unchanged(root, running, path)) {
            let problem = root.text(path).ok().and_then(|text| config::parse(&text).err());
            self.start
                .bad_files
                .extend(problem.map(|problem| BadFile::new(path, problem, "crio")));
        }
        let stores: Vec<_> = super::crio::config::of(root, None).stores().map(String::from).collect();
        self.add_directories(root, known, &stores);
        self.start.data_dirs = stores;
    }

    fn add_directories<'a>(&mut self, root: &Root, known: &Known<'_>, dirs: impl IntoIterator<Item = &'a String>) {
        let name = &self.start.name;
        for dir in dirs {
            let bad = start_faults::not_a_directory(root, dir, name);
            let bad = bad.or_else(|| start_faults::unwritable(root, known.mount_table, dir, name));
            self.start.bad_files.extend(bad);
        }
    }
}
