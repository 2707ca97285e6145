//! Puts the kubelet's process, unit files, config and binaries together.

use std::time::Duration;

use jiff::Timestamp;

use super::kubelet_next::{self, Next};
use super::kubelet_settings::{self, Baseline, Loaded};
use super::probe::{KubeletAnswers, Probe};
use super::process::{self, Running};
use super::{
    Layout, Root, credentials, kubelet_binaries, kubelet_directories, kubelet_embedded, kubelet_wrapper, start_faults,
    tracked, unit_files,
};
use crate::distribution::{KUBEADM, KUBELET_PATHS, Style};
use crate::model::{ConfigChange, Kubelet, NextStart, NoVerdict, Observed, Sourced, Version, age, skipped, unknown};
use crate::parse::flags::{Flags, sourced};
use crate::parse::kubelet_config;
use crate::parse::mountinfo::MountEntry;

/// The kubelet, and what only the observer may see of it.
#[derive(Default)]
pub struct Reading {
    pub kubelet: Kubelet,
    pub kubeconfig: String,
    pub node_name: Option<String>,
    pub baseline: Option<Baseline>,
    /// Files whose change calls for a new reading.
    pub inputs: Vec<String>,
    questions: Option<kubelet_binaries::Questions>,
    /// Eviction signals that are in force only if the kubelet knows `mergeDefaultEvictionSettings`.
    merged_signals: Vec<String>,
}

pub fn read(
    root: &Root,
    layout: &Layout,
    mount_table: &[MountEntry],
    hint: Option<u32>,
    baseline: Option<Baseline>,
    settle: Duration,
) -> Result<Reading, NoVerdict> {
    let style = layout.distribution.style;
    let mut on_disk = match &layout.unit {
        Some(unit) => unit_files::read(root, unit),
        None => Ok(None),
    };
    let process_name = match style {
        Style::Inside(host) => host,
        Style::Unit | Style::Supervised => "kubelet",
    };
    let running = process::find(root, hint, |name| name.starts_with(process_name));
    if let (Style::Unit, Ok(Some(disk))) = (style, &mut on_disk) {
        kubelet_wrapper::see_through(root, disk, running.as_ref());
    }
    let disk = on_disk.as_ref().ok().and_then(Option::as_ref);
    if running.is_none() && disk.is_none() && !is_installed(root, layout) {
        if has_pod_volumes(root) {
            return unknown("pods run here, but no kubelet was found; see `host` in the config, and --host-root");
        }
        return skipped("no kubelet is installed on this machine");
    }
    let steady = running
        .as_ref()
        .is_some_and(|running| age(Timestamp::now(), running.process.started_at) > settle);

    let unit_arguments = disk.map_or_default(unit_files::OnDisk::arguments);
    let flags = current_flags(root, layout, running.as_ref(), unit_arguments);
    let unreadable_flags = flags.as_ref().err().cloned();
    let flags = flags.unwrap_or_default();
    let mut loaded = kubelet_settings::load(root, layout, &flags);
    if let Some(problem) = unreadable_flags {
        loaded.settings = Err(problem);
    }

    let mut reading = Reading {
        inputs: loaded.inputs.clone(),
        ..Reading::default()
    };
    let config_change = reading.take_settings(root, running.as_ref(), &loaded, baseline);
    reading.identify(root, layout, &flags, steady);
    if let Some(settings) = reading.kubelet.settings.seen() {
        reading.kubelet.directories = kubelet_directories::read(root, mount_table, settings);
        // The other checkpoints are beside it.
        reading.inputs.push(format!("{}/cpu_manager_state", settings.root_dir));
    }
    reading.kubelet.next = match (style, &on_disk) {
        (Style::Unit, Ok(Some(disk))) => {
            let current = kubelet_next::Current {
                running: running.as_ref(),
                steady,
                flags: &flags,
                config_change,
                changed_values: reading
                    .baseline
                    .as_ref()
                    .map_or_default(|known| known.changed_values(&loaded)),
                mount_table,
                working_settings: reading
                    .baseline
                    .as_ref()
                    .and_then(|baseline| baseline.working_settings.clone()),
            };
            let Next {
                start,
                exec_starts,
                binaries,
                inputs,
                questions,
                working_settings,
            } = kubelet_next::read(root, layout, disk, current);
            if let Some(baseline) = &mut reading.baseline {
                baseline.working_settings = working_settings;
            }
            reading.kubelet.exec_starts = exec_starts;
            reading.kubelet.binaries = binaries;
            reading.inputs.extend(inputs);
            reading.questions = Some(questions);
            Observed::Seen(start)
        }
        (Style::Unit, Ok(None)) => without_command(root, layout, running.as_ref()),
        (Style::Unit, Err(error)) => Observed::Failed(format!("cannot read the unit's files: {error}")),
        (Style::Supervised | Style::Inside(_), _) => Observed::Absent(format!(
            "{} puts the kubelet's command line together itself",
            layout.distribution.name
        )),
    };
    reading.kubelet.tracked = tracked::kubelet(root, running.as_ref(), disk, &loaded).into();
    reading.kubelet.process = running.map(|running| running.process);
    Ok(reading)
}

/// A unit that has started the running kubelet, or that has a file, was meant to start the next one too.
fn without_command(root: &Root, layout: &Layout, running: Option<&Running>) -> Observed<NextStart> {
    let is_meant = |unit: &&String| match running {
        Some(running) => start_faults::service_of(root, running.process.pid).as_ref() == Some(unit),
        None => !unit_files::paths(root, unit).is_empty(),
    };
    match layout.unit.as_ref().filter(is_meant) {
        Some(unit) => Observed::Seen(NextStart {
            bad_files: vec![start_faults::without_command(root, unit)],
            ..NextStart::default()
        }),
        None => Observed::Absent("no systemd unit starts the kubelet".into()),
    }
}

/// kubeadm's layout is what remains when no other is found, so it alone does not show that there is a kubelet.
fn is_installed(root: &Root, layout: &Layout) -> bool {
    layout.distribution.name != KUBEADM.name || KUBELET_PATHS.iter().any(|path| root.resolve(path).is_ok())
}

/// Any kubelet mounts these, wherever it lies and whatever its process is called.
fn has_pod_volumes(root: &Root) -> bool {
    let mut has_volume = false;
    let result = root.visit_proc_lines("1/mountinfo", |line| {
        has_volume |= line.contains("/volumes/kubernetes.io~")
    });
    result.is_ok() && has_volume
}

/// The flags of the running kubelet; if none runs, those that it would get.
fn current_flags(
    root: &Root,
    layout: &Layout,
    running: Option<&Running>,
    unit_arguments: &[Sourced],
) -> Result<Flags, String> {
    match (layout.distribution.style, running) {
        (Style::Inside(_), _) => kubelet_embedded::flags(root, layout, unit_arguments),
        (_, Some(running)) => Ok(running_flags(running, &Flags::parse(unit_arguments))),
        (Style::Unit, None) => Ok(Flags::parse(unit_arguments)),
        (Style::Supervised, None) => Ok(Flags::default()),
    }
}

/// A flag that the unit's files also give is credited to the file that gives it.
fn running_flags(running: &Running, next: &Flags) -> Flags {
    let mut flags = Flags::parse(&sourced(&running.arguments, "the running kubelet's command line"));
    for (name, flag) in &mut flags.0 {
        if let Some(same) = next.all(name).find(|next| next.value == flag.value) {
            flag.file.clone_from(&same.file);
        }
    }
    flags
}

/// The config file or directory that was written last, if that was after the process started.
fn written_since_start(root: &Root, running: &Running, loaded: &Loaded) -> Option<String> {
    let mut written: Vec<_> = loaded.inputs.iter().collect();
    written.retain(|path| root.changed_at(path) > running.process.started_at);
    let is_file = |path: &str| root.metadata(path).is_ok_and(|metadata| metadata.is_file());
    written
        .into_iter()
        .max_by_key(|path| (is_file(path), root.changed_at(path)))
        .cloned()
}

impl Reading {
    /// Takes the settings that the process started with, and says if its files have changed since.
    fn take_settings(
        &mut self,
        root: &Root,
        running: Option<&Running>,
        loaded: &Loaded,
        known: Option<Baseline>,
    ) -> Option<ConfigChange> {
        self.kubelet.settings = loaded.settings.clone().map_err(NoVerdict::Unknown).into();
        self.merged_signals = loaded.layers.merged_signals().to_vec();
        let running = running?;
        let process = (running.process.pid, running.start_ticks);
        let fingerprint = loaded.layers.fingerprint();
        let written = written_since_start(root, running, loaded);
        self.baseline = known.filter(|known| known.process == process);
        if written.is_none()
            && let Ok(settings) = &loaded.settings
            && self
                .baseline
                .as_ref()
                .is_none_or(|known| known.fingerprint == fingerprint)
        {
            self.baseline = Some(Baseline {
                process,
                fingerprint: fingerprint.clone(),
                settings: settings.clone(),
                digests: loaded.layers.digests(),
                values: loaded.layers.shown(),
                working_settings: self.baseline.take().and_then(|previous| previous.working_settings),
            });
        }
        let Some(baseline) = &self.baseline else {
            return Some(ConfigChange {
                file: written?,
                certain: false,
                settings: Vec::new(),
            });
        };
        self.kubelet.settings = Observed::Seen(baseline.settings.clone());
        if baseline.fingerprint == fingerprint {
            return None;
        }
        self.merged_signals.clear();
        Some(ConfigChange {
            file: written?,
            certain: true,
            settings: baseline.changed_settings(loaded),
        })
    }

    /// Finds the kubeconfig, and through it the node's name and certificates.
    fn identify(&mut self, root: &Root, layout: &Layout, flags: &Flags, steady: bool) {
        self.kubeconfig = match flags.value("kubeconfig") {
            Some(path) => path.to_owned(),
            None => layout.in_data_dir(layout.distribution.kubeconfig),
        };
        let bootstrapping = flags
            .value("bootstrap-kubeconfig")
            .is_some_and(|path| root.exists(path));
        // A kubelet does not stay up without its kubeconfig, so this one has lost the file since it started.
        let has_had_one = steady && flags.get("kubeconfig").is_some() && !bootstrapping;
        self.kubelet.joined =
            root.exists(&self.kubeconfig) || has_had_one || super::membership::was_joined(root, layout, flags);
        self.kubelet.join_flags = Some(super::membership::join_flags(root, layout, flags, &self.kubeconfig));
        self.node_name = flags.value("hostname-override").map(str::to_lowercase);
        let pki_dir = flags.value("cert-dir").unwrap_or("/var/lib/kubelet/pki");
        self.inputs.push(format!("{pki_dir}/kubelet.crt"));
        let serves = self
            .kubelet
            .settings
            .seen()
            .is_some_and(|settings| settings.server_tls_bootstrap);
        match credentials::read(root, &self.kubeconfig, pki_dir, serves) {
            Ok(identity) => {
                self.node_name = identity.node_name.or(self.node_name.take());
                self.kubelet.certificates = Observed::Seen(identity.certificates);
            }
            Err(error) => self.kubelet.certificates = Err(NoVerdict::from(error)).into(),
        }
    }

    /// Runs the binaries that there is a question about. On a steady node with one kubelet, that is none.
    pub async fn question_binaries(&mut self, root: &Root, answers: &mut KubeletAnswers) {
        if !self.kubelet.joined {
            return;
        }
        if let Some(questions) = &self.questions {
            questions.ask(root, answers, &mut self.kubelet).await;
        }
        self.adjust_to_version(root, answers).await;
    }

    /// Whether `mergeDefaultEvictionSettings` has an effect depends on the version of the running binary.
    async fn adjust_to_version(&mut self, root: &Root, answers: &mut KubeletAnswers) {
        let Some(process) = &self.kubelet.process else { return };
        let Some(path) = &process.exe else { return };
        if self.merged_signals.is_empty() || process.exe_replaced || self.kubelet.binary(path).is_none() {
            return;
        }
        let Ok(version) = (Probe { root, path, answers }).version().await else {
            return;
        };
        if let Some(version) = Version::parse(&version)
            && let Some(settings) = self.kubelet.settings.seen_mut()
        {
            kubelet_config::unmerge_for(version, &self.merged_signals, settings);
        }
    }
}
