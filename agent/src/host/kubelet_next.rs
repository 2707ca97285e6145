//! What the unit's files would start, and how that differs from the kubelet that runs.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::kubelet_binaries::{self, Questions};
use super::kubelet_environment::{self, Environment};
use super::kubelet_settings::{self, Loaded};
use super::kubelet_start_files::StartFiles;
use super::process::Running;
use super::root::file_name;
use super::unit_files::OnDisk;
use super::working_settings::WorkingSettings;
use super::{Layout, Root, kubelet_wrapper, start_faults};
use crate::model::{
    BadFile, Binary, ChangedValue, ConfigChange, ExecStart, Given, Hook, NextStart, NoVerdict, Sourced, age, unknown,
};
use crate::parse::flags::Flags;
use crate::parse::mountinfo::MountEntry;
use crate::parse::{kubelet_given, kubelet_values, unit};

/// A kubelet that joins writes its own kubeconfig within this time of its start.
const BOOTSTRAP_TIME: Duration = Duration::from_mins(2);

/// Each `kubeadm upgrade` copies the kubelet's config into a new directory here, before it rewrites that config.
const KUBEADM_BACKUPS: &str = "/etc/kubernetes/tmp";

/// The kubelet as it is now.
pub struct Current<'a> {
    pub running: Option<&'a Running>,
    /// It has run for long enough to have got through its start.
    pub steady: bool,
    pub flags: &'a Flags,
    pub config_change: Option<ConfigChange>,
    /// Those of its config.
    pub changed_values: Vec<ChangedValue>,
    pub mount_table: &'a [MountEntry],
    /// From an earlier reading of the same process.
    pub working_settings: Option<Arc<WorkingSettings>>,
}

pub struct Next {
    pub start: NextStart,
    pub exec_starts: Vec<ExecStart>,
    pub binaries: Vec<Binary>,
    pub inputs: Vec<String>,
    pub questions: Questions,
    pub working_settings: Option<Arc<WorkingSettings>>,
}

struct Reader<'a> {
    root: &'a Root,
    disk: &'a OnDisk,
    running: Option<&'a Running>,
    flags: Flags,
    loaded: Loaded,
    environment: Option<Environment>,
}

pub fn read(root: &Root, layout: &Layout, disk: &OnDisk, current: Current<'_>) -> Next {
    let flags = Flags::parse(disk.arguments());
    let loaded = kubelet_settings::load(root, layout, &flags);
    let reader = Reader {
        root,
        disk,
        running: current.running,
        flags,
        loaded,
        environment: current
            .running
            .and_then(|running| Environment::read(root, running.process.pid)),
    };
    let program = disk.program();
    let exec_starts = kubelet_binaries::exec_starts(&disk.service.exec_starts, |script| {
        Some(
            kubelet_wrapper::read(root, disk, script, &[])?
                .command
                .swap_remove(0)
                .value,
        )
    });
    let mut binaries = kubelet_binaries::find(root, &exec_starts);
    let is_script = kubelet_binaries::is_script(root, &program.value);
    let mut binary = binaries.iter_mut().find(|binary| binary.paths.contains(&program.value));

    // A script that is older than the process has started that process, whatever it does on the way.
    if is_script
        && reader.unchanged([&program.value, &program.file])
        && let Some(binary) = &mut binary
        && let Some(exe) = current.running.and_then(|running| running.process.exe.clone())
    {
        binary.paths.push(exe);
    }
    let comparable = !is_script && binary.is_some() && current.running.is_some();
    let changed_flags = if comparable {
        reader.changed_flags(current.flags)
    } else {
        Vec::new()
    };
    let already_running = current.steady
        && binary.is_some_and(|binary| reader.is_running(binary, comparable && !disk.has_specifier_in_command()));

    let mut inputs = [disk.inputs.as_slice(), &reader.loaded.inputs].concat();
    inputs.push(program.value.clone());
    let mut changed_values = current.changed_values;
    for flag in &changed_flags {
        let name = flag.value.trim_start_matches('-');
        changed_values.push(kubelet_values::changed_flag(name, current.flags, &reader.flags));
    }
    let is_proven = |paths: &[&str]| current.steady && reader.unchanged(paths) && reader.unchanged(&inputs);
    let files = StartFiles {
        root,
        mount_table: current.mount_table,
        service: &disk.service,
        flags: &reader.flags,
        loaded: &reader.loaded,
        proven: &is_proven,
    };
    let mut start = NextStart {
        program: program.value.clone(),
        settings: reader.loaded.settings.clone().ok(),
        bad_files: reader.bad_files(&files),
        swaps_off: disk.service.swaps_off(),
        changed_flags,
        config_change: current.config_change,
        changed_values,
        unit_files: disk.files.clone(),
        damaged_unit: disk.damaged_fragment.clone(),
        changed_files: reader.changed_files(),
        wrapper: disk.wrapper.as_ref().map(|script| script.value.clone()),
        protects_kernel_defaults: files.protects_kernel_defaults(),
        changed_at: inputs
            .iter()
            .map(|path| root.changed_at(path))
            .max()
            .unwrap_or_default(),
        kubeadm_upgraded_at: reader.kubeadm_upgraded_at(),
        cpu_checkpoint: cpu_checkpoint(&files),
        is_script: is_script || disk.wrapper.is_some(),
        has_specifiers: disk.has_specifier_in_command(),
        hooks: reader.hooks(),
        untried_directives: reader.untried_directives(),
        untried_files: reader.untried_files(),
        given: reader.given().into(),
        ..NextStart::default()
    };
    let working_settings = reader.compare_with_working_settings(&mut start, current.working_settings);
    let questions = Questions {
        arguments: disk.arguments().to_vec(),
        files: reader.loaded.files,
        invalid_files: reader.loaded.invalid_files,
        already_running,
    };
    Next {
        start,
        exec_starts,
        binaries,
        inputs,
        questions,
        working_settings,
    }
}

fn cpu_checkpoint(files: &StartFiles<'_>) -> Option<Sourced> {
    let (file, content) = files.checkpoint("cpu_manager_state")?;
    let state: serde_json::Value = serde_json::from_slice(&content).ok()?;
    Some(Sourced {
        value: state["policyName"].as_str()?.into(),
        file,
    })
}

impl Reader<'_> {
    /// Whether a kubelet runs that started after the last change to any of these files.
    fn unchanged(&self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        let Some(running) = self.running else { return false };
        paths
            .into_iter()
            .all(|path| self.root.changed_at(path.as_ref()) < running.process.started_at)
    }

    /// Whether the running kubelet was started from this binary, these words and these config files.
    fn is_running(&self, binary: &Binary, comparable: bool) -> bool {
        let Some(running) = self.running else { return false };
        let process = &running.process;
        let same_file = !process.exe_replaced && process.exe.as_ref().is_none_or(|exe| binary.paths.contains(exe));
        let same_words = if comparable {
            self.disk
                .arguments()
                .iter()
                .map(|word| &word.value)
                .eq(&running.arguments)
        } else {
            self.unchanged(&self.disk.inputs)
        };
        same_file && same_words && self.unchanged(&self.loaded.inputs) && self.unchanged(&binary.paths)
    }

    /// A flag that has moved into the config with its value is no change. `kubeadm upgrade` to 1.34 moves one.
    fn changed_flags(&self, running: &Flags) -> Vec<Sourced> {
        let mut changed = running.changes(&self.flags);
        changed.retain(|flag| {
            let name = flag.value.trim_start_matches('-');
            let is_removed = self.flags.all(name).next().is_none();
            if is_removed {
                return !self.loaded.layers.stand_in_for(name, running) && !self.disk.has_unread_environment_file();
            }
            let mut pairs = self.flags.all(name).zip(running.all(name));
            self.flags.all(name).count() != running.all(name).count()
                || !pairs.all(|(next, now)| kubelet_environment::matches_value(self.disk, &next.value, &now.value))
        });
        changed
    }

    /// Adds the changed variables and directives to `start`, and returns the working settings of the running process.
    ///
    /// They are copied again after an edit that changes nothing for the process, so that a rollback keeps that edit.
    fn compare_with_working_settings(
        &self,
        start: &mut NextStart,
        previous: Option<Arc<WorkingSettings>>,
    ) -> Option<Arc<WorkingSettings>> {
        let running = self.running?;
        // A script may set any variable, so its process says nothing about files that are older than it.
        if let Some(environment) = &self.environment
            && !(start.is_script && self.unchanged(&self.disk.inputs))
        {
            start.changed_variables = environment.find_changes(self.disk, previous.as_deref());
        }
        if let Some(previous) = &previous {
            start.changed_directives = kubelet_environment::find_changed_directives(self.disk, previous);
        }
        let is_outdated = previous
            .as_ref()
            .is_none_or(|previous| previous.changed_at != start.changed_at);
        let mut settings = previous;
        if is_outdated && self.is_equivalent(start, running) && (settings.is_some() || self.has_original_files()) {
            let captured = WorkingSettings::capture(self.root, self.disk, &self.loaded.inputs, start);
            settings = captured.ok().map(Arc::new).or(settings);
        }
        start.working_settings_unknown = settings.is_none();
        settings
    }

    /// Whether `start` has the program, flags, variables, directives and config of the `running` process.
    fn is_equivalent(&self, start: &NextStart, running: &Running) -> bool {
        let is_same_program = if start.is_script {
            self.unchanged(&self.disk.inputs) && self.unchanged([&start.program])
        } else {
            running.process.exe.is_some() && self.root.resolve(&start.program).ok() == running.process.exe
        };
        is_same_program
            && start.changed_flags.is_empty()
            && start.changed_variables.is_empty()
            && start.changed_directives.is_empty()
            && start.config_change.is_none()
            && start.hooks.iter().all(|hook| hook.ran_before)
    }

    /// Whether no file of the unit has been written or deleted since the process started.
    fn has_original_files(&self) -> bool {
        let (present, absent): (Vec<_>, Vec<_>) = self.disk.inputs.iter().partition(|path| self.root.exists(path));
        // The change time of an absent environment file is its directory's, which any other file there moves too.
        let is_explained = |environment: &Environment| environment.is_explained_by(self.disk);
        self.unchanged(present) && (self.unchanged(absent) || self.environment.as_ref().is_some_and(is_explained))
    }

    fn given(&self) -> Result<Vec<Given>, NoVerdict> {
        match &self.loaded.settings {
            Ok(settings) => kubelet_given::read(&self.flags, &self.loaded.layers, settings),
            Err(why) => unknown(why),
        }
    }

    fn kubeadm_upgraded_at(&self) -> Option<Timestamp> {
        let mut latest = Timestamp::default();
        for directory in self.root.children(KUBEADM_BACKUPS) {
            // A dry run may leave the directory, but no copy.
            let copy = format!("{directory}/config.yaml");
            if file_name(&directory).starts_with("kubeadm-kubelet-config")
                && let Ok(metadata) = self.root.metadata(&copy)
            {
                latest = latest.max(super::root::modified_at(&metadata));
            }
        }
        if latest <= self.running?.process.started_at {
            return None;
        }
        Some(latest)
    }

    fn bad_files(&self, files: &StartFiles<'_>) -> Vec<BadFile> {
        let mut bad = self.disk.bad_files.clone();
        // A command that runs first may be what writes a missing file.
        if !self.disk.service.prepares() {
            bad.extend(self.loaded.missing_files.iter().cloned());
        }
        bad.extend(self.loaded.invalid_files.iter().cloned());
        bad.extend(start_faults::bad_programs(self.root, self.disk, |path| {
            self.unchanged([path])
        }));
        bad.extend(files.faults());
        start_faults::one_per_path(&mut bad);
        bad
    }

    /// A missing file counts as changed when its directory has, which is all that can be known of it.
    fn changed_files(&self) -> Vec<String> {
        let mut files = self.disk.inputs.clone();
        files.retain(|path| self.running.is_some() && !self.unchanged([path]));
        files.retain(|path| !self.root.metadata(path).is_ok_and(|file| file.is_dir()) || self.disk.files.len() == 1);
        files
    }

    fn hooks(&self) -> Vec<Hook> {
        let mut hooks = Vec::new();
        for (_, line) in &self.disk.service.hooks {
            if unit::is_harmless_hook(&line.value) {
                continue;
            }
            let program = unit::program(&line.value);
            // Any path among its words may be a script that it runs.
            let mut files = unit::words(&line.value, true);
            files.retain(|word| self.root.metadata(word).is_ok_and(|file| file.is_file()));
            files.retain(|word| !self.disk.service.removes(word));
            files.push(line.file.clone());
            if program.starts_with('/') {
                files.push(program.clone());
            }
            hooks.push(Hook {
                ran_before: self.unchanged(&files),
                program,
                file: line.file.clone(),
            });
        }
        hooks
    }

    fn untried_directives(&self) -> Vec<Sourced> {
        let mut untried = [
            self.disk.service.other_directives.as_slice(),
            &self.disk.other_variables,
        ]
        .concat();
        untried.retain(|directive| !self.unchanged([&directive.file]));
        untried
    }

    fn untried_files(&self) -> Vec<String> {
        // A missing file is no certain fault if a command runs first, but neither is it certain to be written.
        let mut untried: Vec<_> = self.loaded.missing_files.iter().map(|bad| bad.path.clone()).collect();
        let Some(running) = self.running else { return untried };
        for path in &self.loaded.named_files {
            let after_start = age(self.root.changed_at(path), running.process.started_at);
            let own_work = self.flags.value("kubeconfig") == Some(path)
                && self.flags.get("bootstrap-kubeconfig").is_some()
                && after_start < BOOTSTRAP_TIME;
            if !after_start.is_zero() && !own_work {
                untried.push(path.clone());
            }
        }
        untried
    }
}
