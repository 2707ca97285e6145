//! The kubelet's kubeconfig and certificates.

use std::sync::Mutex;

use anyhow::{Context, anyhow, bail, ensure};
use base64::Engine;
use kube::config::{AuthInfo, Cluster, Kubeconfig};

use super::Root;
use super::root::{missing, parent};
use crate::cluster::KubeletFiles;
use crate::model::{Certificate, CertificateRole, UnusableFile};
use crate::parse::certificate;
use crate::parse::yaml::{self, YamlFault};
use crate::sync::lock;

/// Reads a kubeconfig of the node, with the paths in it made absolute. They are still the node's paths.
pub fn kubeconfig(root: &Root, path: &str) -> anyhow::Result<Kubeconfig> {
    let text = root.text(path).with_context(|| format!("cannot read {path}"))?;
    let mut config: Kubeconfig = match parse_kubeconfig(text) {
        Ok(config) => config,
        // The parser's own message could quote a token.
        Err(YamlFault::Invalid(_)) => bail!("{path} is not a valid kubeconfig"),
        Err(fault @ YamlFault::TooComplex) => bail!("{path}: {fault}"),
    };
    for file in files(&mut config) {
        if !file.starts_with('/') {
            *file = format!("{}/{file}", parent(path));
        }
    }
    Ok(config)
}

/// Several sources read the kubelet's in each round, and the certificates in it make it slow to parse.
fn parse_kubeconfig(text: String) -> Result<Kubeconfig, YamlFault> {
    static LAST: Mutex<Option<(String, Kubeconfig)>> = Mutex::new(None);
    if let Some((_, config)) = lock(&LAST).as_ref().filter(|(last, _)| *last == text) {
        return Ok(config.clone());
    }
    let config: Kubeconfig = yaml::first_document(&text)?.unwrap_or_default();
    *lock(&LAST) = Some((text, config.clone()));
    Ok(config)
}

impl KubeletFiles for Root {
    fn kubeconfig(&self, path: &str) -> anyhow::Result<Kubeconfig> {
        let mut config = kubeconfig(self, path)?;
        for file in files(&mut config) {
            let located = self.locate(file).with_context(|| format!("cannot read {file}"))?;
            *file = located.to_string_lossy().into_owned();
        }
        Ok(config)
    }
}

/// Every path in a kubeconfig.
pub fn files(config: &mut Kubeconfig) -> Vec<&mut String> {
    let mut files = Vec::new();
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        files.extend(&mut cluster.certificate_authority);
    }
    for user in config
        .auth_infos
        .iter_mut()
        .filter_map(|named| named.auth_info.as_mut())
    {
        files.extend(&mut user.client_certificate);
        files.extend(&mut user.client_key);
        files.extend(&mut user.token_file);
    }
    files
}

/// The files without which no client can be made from this kubeconfig. None if the kubeconfig itself cannot be read.
pub fn needed_files(root: &Root, path: &str) -> Vec<String> {
    let Ok(config) = kubeconfig(root, path) else {
        return Vec::new();
    };
    let user = current_user(&config).cloned().unwrap_or_default();
    let cluster = current_cluster(&config).cloned().unwrap_or_default();
    let mut files = Vec::new();
    files.extend(user.client_certificate);
    files.extend(user.client_key);
    files.extend(cluster.certificate_authority);
    // kubeadm keeps the certificate and the key in one file.
    files.dedup();
    files
}

/// The file that keeps a client from being made of this kubeconfig. An error means that this user cannot tell.
pub fn unusable_file(root: &Root, path: &str) -> anyhow::Result<Option<UnusableFile>> {
    let is_kubeconfig = |_: &[u8]| kubeconfig(root, path).is_ok();
    if let Some(file) = unless_readable(root, path, is_kubeconfig, "is not a valid kubeconfig")? {
        return Ok(Some(file));
    }
    let config = kubeconfig(root, path)?;
    let user = current_user(&config).cloned().unwrap_or_default();
    let cluster = current_cluster(&config).cloned().unwrap_or_default();
    let flaw = |problem: &str| {
        Ok(Some(UnusableFile {
            path: path.into(),
            problem: problem.into(),
        }))
    };
    if cluster.server.is_none_or(|server| server.is_empty()) {
        return flaw("names no API server");
    }
    let is_certificate = |pem: &[u8]| certificate::parse(pem).is_ok();
    for (data, file) in [
        (&cluster.certificate_authority_data, &cluster.certificate_authority),
        (&user.client_certificate_data, &user.client_certificate),
    ] {
        if let Some(data) = data {
            if !is_certificate(&decoded(data)) {
                return flaw("embeds a certificate that cannot be read");
            }
        } else if let Some(file) = file
            && let Some(file) = unless_readable(root, file, is_certificate, "holds no certificate")?
        {
            return Ok(Some(file));
        }
    }
    match user.client_key.filter(|_| user.client_key_data.is_none()) {
        Some(key) => unless_readable(root, &key, certificate::has_private_key, "holds no private key"),
        None => Ok(None),
    }
}

fn unless_readable(
    root: &Root,
    path: &str,
    is_sound: impl Fn(&[u8]) -> bool,
    otherwise: &str,
) -> anyhow::Result<Option<UnusableFile>> {
    let problem = match root.bytes(path) {
        Ok(content) if content.trim_ascii().is_empty() => "is empty",
        Ok(content) if is_sound(&content) => return Ok(None),
        Ok(_) => otherwise,
        Err(error) if missing(&error) => "does not exist",
        Err(error) => return Err(error).with_context(|| format!("cannot read {path}")),
    };
    Ok(Some(UnusableFile {
        path: path.into(),
        problem: problem.into(),
    }))
}

fn decoded(data: &str) -> Vec<u8> {
    let data: String = data.split_whitespace().collect();
    base64::prelude::BASE64_STANDARD.decode(data).unwrap_or_default()
}

/// Where a kubeconfig leads, and as whom.
#[derive(Default)]
pub struct Target {
    pub server: Option<String>,
    /// Then the environment's proxy does not apply.
    pub has_own_proxy: bool,
    pub needs_plugin: bool,
    pub node_name: Option<String>,
}

pub fn target(root: &Root, path: &str) -> Target {
    let config = kubeconfig(root, path).unwrap_or_default();
    let user = current_user(&config).cloned().unwrap_or_default();
    let cluster = current_cluster(&config).cloned().unwrap_or_default();
    let mut identity = KubeletIdentity::default();
    let _shown_by_unusable_file = identity.add_client(root, path, &user);
    Target {
        server: cluster.server,
        has_own_proxy: cluster.proxy_url.is_some(),
        needs_plugin: user.exec.is_some() || user.auth_provider.is_some(),
        node_name: identity.node_name,
    }
}

/// Who the kubelet is to its cluster.
#[derive(Default)]
pub struct KubeletIdentity {
    pub certificates: Vec<Certificate>,
    /// From the client certificate's `system:node:NAME`.
    pub node_name: Option<String>,
}

/// A serving certificate stays on disk after `serverTLSBootstrap` is switched off, so `serves` says whether it is in use.
pub fn read(root: &Root, path: &str, pki_dir: &str, serves: bool) -> anyhow::Result<KubeletIdentity> {
    let config = kubeconfig(root, path)?;
    let user = current_user(&config).cloned().unwrap_or_default();
    let cluster = current_cluster(&config).cloned().unwrap_or_default();
    let mut identity = KubeletIdentity::default();
    identity.add_client(root, path, &user)?;
    if user.client_key_data.is_none()
        && let Some(key) = &user.client_key
    {
        ensure!(
            root.exists(key),
            "{key}, the client key that {path} names, does not exist"
        );
    }
    if let Some(data) = &cluster.certificate_authority_data {
        identity.add_embedded(CertificateRole::Authority, path, data)?;
    } else if let Some(file) = &cluster.certificate_authority {
        identity.add_file(CertificateRole::Authority, root, file)?;
    }
    let rotated = format!("{pki_dir}/kubelet-client-current.pem");
    let is_rotated = |named: &String| root.resolve(named).ok() == root.resolve(&rotated).ok();
    if root.exists(&rotated) && !user.client_certificate.as_ref().is_some_and(is_rotated) {
        identity.add_file(CertificateRole::Rotated, root, &rotated)?;
    }
    // The self-signed kubelet.crt is left out: nothing that trusts it checks its dates.
    let serving = format!("{pki_dir}/kubelet-server-current.pem");
    if serves && root.exists(&serving) {
        identity.add_file(CertificateRole::Serving, root, &serving)?;
    }
    Ok(identity)
}

fn current_context(config: &Kubeconfig) -> Option<&kube::config::Context> {
    let name = config.current_context.as_ref()?;
    config
        .contexts
        .iter()
        .find(|named| named.name == *name)?
        .context
        .as_ref()
}

pub fn current_user(config: &Kubeconfig) -> Option<&AuthInfo> {
    let named = match current_context(config) {
        Some(context) => config
            .auth_infos
            .iter()
            .find(|named| context.user.as_ref() == Some(&named.name)),
        None => config.auth_infos.first(),
    };
    named?.auth_info.as_ref()
}

pub fn current_cluster(config: &Kubeconfig) -> Option<&Cluster> {
    let named = match current_context(config) {
        Some(context) => config.clusters.iter().find(|named| named.name == context.cluster),
        None => config.clusters.first(),
    };
    named?.cluster.as_ref()
}

impl KubeletIdentity {
    fn add_client(&mut self, root: &Root, kubeconfig: &str, user: &AuthInfo) -> anyhow::Result<()> {
        match (&user.client_certificate_data, &user.client_certificate) {
            (Some(data), _) => self.add_embedded(CertificateRole::Client, kubeconfig, data),
            (None, Some(file)) => self.add_file(CertificateRole::Client, root, file),
            (None, None) => Ok(()),
        }
    }

    fn add_embedded(&mut self, role: CertificateRole, kubeconfig: &str, data: &str) -> anyhow::Result<()> {
        self.add(role, kubeconfig, &decoded(data))
    }

    fn add_file(&mut self, role: CertificateRole, root: &Root, file: &str) -> anyhow::Result<()> {
        let pem = root.bytes(file).with_context(|| format!("cannot read {file}"))?;
        self.add(role, file, &pem)
    }

    fn add(&mut self, role: CertificateRole, file: &str, pem: &[u8]) -> anyhow::Result<()> {
        let mut chain = certificate::parse(pem).map_err(|problem| anyhow!("{file}: {problem}"))?;
        // After a leaf come its issuers; in a CA bundle each one counts.
        if role != CertificateRole::Authority {
            chain.truncate(1);
        }
        for summary in chain {
            if self.node_name.is_none() {
                self.node_name = summary.common_name.strip_prefix("system:node:").map(Into::into);
            }
            self.certificates.push(Certificate {
                role,
                file: file.into(),
                not_before: summary.not_before,
                not_after: summary.not_after,
            });
        }
        Ok(())
    }
}
