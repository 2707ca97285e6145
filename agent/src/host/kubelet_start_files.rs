//! The files that a kubelet opens after it has accepted its config, and without which it exits.

use std::os::unix::fs::FileTypeExt;

use base64::Engine;
use kube::config::Kubeconfig;

use super::kubelet_settings::{Loaded, does_not_exist};
use super::machine::sysctl_path;
use super::root::missing;
use super::start_faults::{not_a_directory, unwritable};
use super::{Root, credentials, kubelet_late_settings};
use crate::model::{BadFile, Settings};
use crate::parse::flags::Flags;
use crate::parse::mountinfo::MountEntry;
use crate::parse::unit::Service;
use crate::parse::yaml::{self, YamlFault};
use crate::parse::{certificate, kubelet_checkpoint};
use crate::text::shell;

const KUBELET: &str = "the kubelet";
/// The kubelet puts a socket here, whatever its root directory is.
pub const DEVICE_PLUGINS: &str = "/var/lib/kubelet/device-plugins";

/// What a kubelet with `protectKernelDefaults` has to find, since it may not set it; and the kernel's own default.
pub const KERNEL_DEFAULTS: [(&str, &str, &str); 6] = [
    ("vm.overcommit_memory", "1", "0"),
    ("vm.panic_on_oom", "0", "0"),
    ("kernel.panic", "10", "0"),
    ("kernel.panic_on_oops", "1", "0"),
    ("kernel.keys.root_maxkeys", "1000000", "1000000"),
    ("kernel.keys.root_maxbytes", "25000000", "25000000"),
];

pub struct StartFiles<'a> {
    pub root: &'a Root,
    pub mount_table: &'a [MountEntry],
    pub service: &'a Service,
    pub flags: &'a Flags,
    pub loaded: &'a Loaded,
    /// Whether the running kubelet has got through its start with these files as they are now.
    pub proven: &'a dyn Fn(&[&str]) -> bool,
}

impl StartFiles<'_> {
    pub fn faults(&self) -> Vec<BadFile> {
        let mut bad = self.wrong_kernel_defaults();
        // A command that runs first may be what writes a file.
        if !self.service.prepares() {
            bad.extend(self.kubeconfig());
            bad.extend(self.serving_files());
            bad.extend(self.kernel_log());
        }
        if let Ok(settings) = &self.loaded.settings {
            bad.extend(self.directories(settings));
            bad.extend(self.damaged_checkpoints());
            if !(self.proven)(&[]) {
                let layers = &self.loaded.layers;
                bad.extend(kubelet_late_settings::faults(
                    self.root,
                    self.service,
                    self.flags,
                    layers,
                    settings,
                ));
            }
        }
        bad
    }

    pub fn protects_kernel_defaults(&self) -> bool {
        let may_set_them = |line: &str| !crate::parse::unit::is_harmless_hook(line);
        self.loaded.layers.protects_kernel_defaults(self.flags) && !self.service.commands_before().any(may_set_them)
    }

    fn wrong_kernel_defaults(&self) -> Vec<BadFile> {
        let mut wrong = Vec::new();
        if !self.protects_kernel_defaults() {
            return wrong;
        }
        for (key, wanted, _) in KERNEL_DEFAULTS {
            let path = sysctl_path(key);
            if let Ok(value) = self.root.proc(&path)
                && value.trim() != wanted
            {
                let problem = format!("{key} is {}, and protectKernelDefaults needs {wanted}", value.trim());
                let bad = BadFile::new(format!("/proc/{path}"), problem, "protectKernelDefaults");
                wrong.push(bad.fix(format!("sysctl -w {key}={wanted}")));
            }
        }
        wrong
    }

    fn kernel_log(&self) -> Option<BadFile> {
        let gates = &self.loaded.settings.as_ref().ok()?.feature_gates;
        let sees_devices = self
            .root
            .metadata("/dev/null")
            .is_ok_and(|null| null.file_type().is_char_device());
        if !sees_devices || self.root.exists("/dev/kmsg") || gates.get("KubeletInUserNamespace") == Some(&true) {
            return None;
        }
        Some(does_not_exist("/dev/kmsg", KUBELET.into()).fix("mknod -m 644 /dev/kmsg c 1 11"))
    }

    fn directories(&self, settings: &Settings) -> Vec<BadFile> {
        let below = |name: &str| format!("{}/{name}", settings.root_dir);
        let written = [settings.root_dir.clone(), below("pod-resources"), DEVICE_PLUGINS.into()];
        let others = ["pods", "plugins", "plugins_registry", "checkpoints"].map(below);
        let others = others
            .iter()
            .map(String::as_str)
            .chain([self.pki_dir(), &settings.pod_logs_dir]);
        let all = written.iter().map(String::as_str).chain(others);
        let mut bad: Vec<_> = all.filter_map(|dir| not_a_directory(self.root, dir, KUBELET)).collect();
        bad.extend(
            written
                .iter()
                .filter_map(|dir| unwritable(self.root, self.mount_table, dir, KUBELET)),
        );
        bad
    }

    /// The path and content of a checkpoint that the next kubelet will find.
    pub fn checkpoint(&self, name: &str) -> Option<(String, Vec<u8>)> {
        let path = format!("{}/{name}", self.loaded.settings.as_ref().ok()?.root_dir);
        if self.service.removes(&path) {
            return None;
        }
        let content = self.root.bytes(&path).ok()?;
        Some((path, content))
    }

    fn damaged_checkpoints(&self) -> Vec<BadFile> {
        let mut damaged = Vec::new();
        for name in kubelet_checkpoint::MANAGERS
            .into_iter()
            .chain(kubelet_checkpoint::RESOURCES)
        {
            if let Some((path, content)) = self.checkpoint(name)
                && kubelet_checkpoint::is_damaged(name, &content)
            {
                let fix = format!(
                    "rm {}  # drain first if pods here have exclusive CPUs or were resized",
                    shell(&path)
                );
                damaged.push(BadFile::new(path, "this checkpoint is damaged", KUBELET).fix(fix));
            }
        }
        damaged
    }

    fn pki_dir(&self) -> &str {
        self.flags.value("cert-dir").unwrap_or("/var/lib/kubelet/pki")
    }

    /// With a bootstrap kubeconfig, the kubelet replaces one that it cannot use.
    fn kubeconfig(&self) -> Option<BadFile> {
        let flag = self.flags.get("kubeconfig")?;
        let path = &flag.value;
        if self
            .flags
            .value("bootstrap-kubeconfig")
            .is_some_and(|path| self.root.exists(path))
        {
            return None;
        }
        let bad = |problem: &str| Some(BadFile::new(path, problem, format!("--kubeconfig in {}", flag.file)));
        let is_proven = (self.proven)(&[path]);
        let Ok(config) = credentials::kubeconfig(self.root, path) else {
            let parsed = yaml::first_document::<Kubeconfig>(&self.root.text(path).ok()?);
            let is_invalid = matches!(parsed, Err(YamlFault::Invalid(_)));
            return bad("it is not a valid kubeconfig").filter(|_| is_invalid && !is_proven);
        };
        let cluster = credentials::current_cluster(&config).filter(|cluster| cluster.server.is_some());
        let has_context = config
            .contexts
            .iter()
            .any(|named| Some(&named.name) == config.current_context.as_ref());
        let Some(cluster) = cluster.filter(|_| has_context) else {
            return bad("it names no current context with a server").filter(|_| !is_proven);
        };
        let user = credentials::current_user(&config).cloned().unwrap_or_default();
        let pem = |data: Option<&String>, file: Option<&String>| match data {
            Some(data) => (!is_proven).then(|| Pem::embedded(path, data)),
            None => self.changed_pem(file?, &[path]),
        };
        if let Some(authority) = pem(
            cluster.certificate_authority_data.as_ref(),
            cluster.certificate_authority.as_ref(),
        ) && let Some(bad) = authority.without_certificate(path)
        {
            return Some(bad);
        }
        match (
            &user.client_certificate_data,
            &user.client_certificate,
            &user.client_key,
        ) {
            (None, Some(certificate), Some(key)) if user.client_key_data.is_none() => self.pair(certificate, key, path),
            (data, file, _) => pem(data.as_ref(), file.as_ref())?.without_certificate(path),
        }
    }

    fn serving_files(&self) -> Vec<BadFile> {
        let required = self.loaded.layers.required_files();
        let named = |flag: &str| {
            let in_config = required
                .iter()
                .find(|file| file.flag == flag)
                .map(|file| file.path.as_str());
            self.flags
                .value(flag)
                .or(in_config)
                .filter(|path| path.starts_with('/'))
        };
        let mut bad = Vec::new();
        let authority = named("client-ca-file").and_then(|path| self.changed_pem(path, &[]));
        bad.extend(authority.and_then(|pem| pem.without_certificate("clientCAFile")));
        let Ok(settings) = &self.loaded.settings else {
            return bad;
        };
        if let (Some(certificate), Some(key)) = (named("tls-cert-file"), named("tls-private-key-file")) {
            bad.extend(self.pair(certificate, key, "tlsCertFile"));
        } else if settings.server_tls_bootstrap {
            let both = format!("{}/kubelet-server-current.pem", self.pki_dir());
            bad.extend(self.pair(&both, &both, "serverTLSBootstrap"));
        } else if !required
            .iter()
            .any(|file| file.flag.starts_with("tls-") && !file.path.is_empty())
        {
            bad.extend(self.self_signed_pair());
        }
        bad
    }

    /// The kubelet makes a new pair only if both halves are missing.
    fn self_signed_pair(&self) -> Option<BadFile> {
        let [certificate, key] = ["crt", "key"].map(|suffix| format!("{}/kubelet.{suffix}", self.pki_dir()));
        let half = |gone: &str, kept: &str| BadFile::new(gone, format!("it does not exist, but {kept} does"), KUBELET);
        let bad = match (self.root.exists(&certificate), self.root.exists(&key)) {
            (true, true) => self.pair(&certificate, &key, KUBELET)?,
            (true, false) => half(&key, &certificate),
            (false, true) => half(&certificate, &key),
            (false, false) => return None,
        };
        Some(bad.fix(format!(
            "rm -f {} {}  # the kubelet signs a new pair",
            shell(&certificate),
            shell(&key)
        )))
    }

    fn pair(&self, certificate: &str, key: &str, wanted_by: &str) -> Option<BadFile> {
        let certificate = self.changed_pem(certificate, &[key])?;
        if let Some(bad) = certificate.without_certificate(wanted_by) {
            return Some(bad);
        }
        let problem = certificate::key_fault(&self.root.bytes(key).ok()?, &certificate.content)?;
        Some(BadFile::new(key, problem, wanted_by))
    }

    /// `None` if neither it nor one of `others` has changed, or if it is missing, which is reported elsewhere.
    fn changed_pem(&self, path: &str, others: &[&str]) -> Option<Pem> {
        if (self.proven)(&[&[path], others].concat()) {
            return None;
        }
        let content = match self.root.bytes(path) {
            Err(error) if !missing(&error) && self.root.metadata(path).is_ok_and(|file| file.is_dir()) => Vec::new(),
            content => content.ok()?,
        };
        Some(Pem {
            path: path.into(),
            content,
        })
    }
}

struct Pem {
    path: String,
    content: Vec<u8>,
}

impl Pem {
    fn embedded(kubeconfig: &str, data: &str) -> Self {
        let data: String = data.split_whitespace().collect();
        Self {
            path: kubeconfig.into(),
            content: base64::prelude::BASE64_STANDARD.decode(data).unwrap_or_default(),
        }
    }

    fn without_certificate(&self, wanted_by: &str) -> Option<BadFile> {
        let problem = "a certificate in it is missing or damaged";
        (!certificate::is_present(&self.content)).then(|| BadFile::new(&self.path, problem, wanted_by))
    }
}
