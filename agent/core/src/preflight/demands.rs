//! What the target's kubelet demands of the machine, of its runtime and of some settings' values.

use super::concern::{Concern, Effect};
use super::outlook::Outlook;
use super::table::KNOWN;
use crate::model::Version;
use crate::text::list;

/// The last minor with each built-in cloud provider.
const CLOUD_PROVIDERS: [(&str, u32); 5] = [
    ("openstack", 25),
    ("aws", 26),
    ("azure", 29),
    ("vsphere", 29),
    ("gce", 30),
];

pub fn concerns(outlook: &Outlook, to: u32) -> Vec<Concern> {
    let rules = [cgroups, runtime, cloud_provider, swap, api_version, enforcements];
    rules.into_iter().filter_map(|rule| rule(outlook, to)).collect()
}

fn cgroups(outlook: &Outlook, to: u32) -> Option<Concern> {
    const CAUSE: &str = "cgroup v1";
    const SWITCH: &str = "boot with systemd.unified_cgroup_hierarchy=1";
    match outlook.cgroup_version {
        _ if to < 31 => return None,
        None => return Some(Concern::unknown(CAUSE, "the machine's cgroup version was not seen")),
        Some(1) => outlook.given.seen()?,
        Some(_) => return None,
    };
    let why = match outlook.value("failCgroupV1") {
        Some(("true", file)) => format!("{file} sets failCgroupV1"),
        None if to >= 35 => "failCgroupV1 is true by default from 1.35".into(),
        _ => {
            let detail = format!("kubelet 1.{to} starts on cgroup v1, and warns that its support will end");
            return Some(Concern::new(Effect::Note, CAUSE, &detail).advise(SWITCH));
        }
    };
    let detail = format!("the machine uses cgroup v1, and kubelet 1.{to} exits on that: {why}");
    let advice = format!("{SWITCH}, or set failCgroupV1: false in the kubelet's config");
    Some(Concern::new(Effect::FailsUpgrade, CAUSE, &detail).advise(&advice))
}

fn runtime(outlook: &Outlook, to: u32) -> Option<Concern> {
    const CAUSE: &str = "the runtime's version";
    let Some(runtime) = &outlook.runtime else {
        return Some(Concern::unknown(CAUSE, "the runtime did not answer"));
    };
    if runtime.lacks_cri_v1 {
        let detail = "the runtime does not serve CRI v1, and from 1.26 the kubelet exits without it";
        let concern = Concern::new(Effect::FailsUpgrade, CAUSE, detail);
        return (to >= 26).then(|| concern.advise("upgrade the runtime first; containerd needs 1.6 or later"));
    }
    let named = format!("{} {}", runtime.name, runtime.version);
    if runtime.name == "cri-o" && Version::parse(&runtime.version).is_some_and(|version| version.minor != to) {
        let detail = format!("{named} is made for the kubelet of its own minor version");
        let advice = format!("upgrade CRI-O to 1.{to} with the kubelet");
        return Some(Concern::new(Effect::Note, CAUSE, &detail).advise(&advice));
    }
    if runtime.announces_driver || to < 34 {
        return None;
    }
    let lack = format!("{named} does not tell the kubelet its cgroup driver");
    let concern = if KNOWN.contains(&to) {
        let detail = format!("{lack}; kubelet 1.{to} starts all the same, and upstream plans to end that");
        Concern::new(Effect::Note, CAUSE, &detail)
    } else {
        Concern::unknown(CAUSE, &format!("{lack}, and kubelet 1.{to} may insist on that"))
    };
    Some(concern.advise("upgrade the runtime; containerd does so from 2.0"))
}

fn cloud_provider(outlook: &Outlook, to: u32) -> Option<Concern> {
    let (provider, file) = outlook.value("cloudProvider").filter(|(name, _)| *name != "external")?;
    let last = CLOUD_PROVIDERS.iter().find(|(name, _)| *name == provider);
    let is_built_in = last.is_some_and(|(_, last)| to <= *last);
    let is_allowed = outlook.gate("DisableCloudProviders").map_or(to < 29, |(on, _)| !on);
    if is_built_in && is_allowed {
        return None;
    }
    let detail = format!("{file} names the built-in cloud provider {provider}, and kubelet 1.{to} exits on that");
    let advice = format!("run the provider's cloud-controller-manager, and set --cloud-provider=external in {file}");
    Some(Concern::new(Effect::FailsUpgrade, "flag --cloud-provider", &detail).advise(&advice))
}

fn swap(outlook: &Outlook, to: u32) -> Option<Concern> {
    let (value, file) = outlook.value("memorySwap").filter(|_| to >= 30)?;
    let (what, advice) = match value.split(',').find_map(|pair| pair.strip_prefix("swapBehavior="))? {
        "UnlimitedSwap" => ("UnlimitedSwap", "or to LimitedSwap on cgroup v2"),
        "LimitedSwap" if outlook.cgroup_version == Some(1) => ("LimitedSwap on cgroup v1", "or switch to cgroup v2"),
        _ => return None,
    };
    let detail = format!("{file} asks for {what}, and from 1.30 the kubelet exits on that");
    let concern = Concern::new(Effect::FailsUpgrade, "config field memorySwap", &detail);
    Some(concern.advise(&format!(
        "with the upgrade, set swapBehavior in {file} to NoSwap, {advice}"
    )))
}

fn api_version(outlook: &Outlook, to: u32) -> Option<Concern> {
    let lacking = outlook.files().iter().filter(|given| given.lacks_api_version);
    let files = list(lacking.map(|given| &given.file));
    (to >= 32 && !files.is_empty()).then(|| {
        let detail = format!("from 1.32 the kubelet exits on a drop-in without its apiVersion: {files}");
        let advice = format!("write `apiVersion: kubelet.config.k8s.io/v1beta1` into {files}");
        Concern::new(Effect::FailsUpgrade, "config field apiVersion", &detail).advise(&advice)
    })
}

fn enforcements(outlook: &Outlook, to: u32) -> Option<Concern> {
    let (value, file) = outlook.value("enforceNodeAllocatable").filter(|_| to >= 31)?;
    let is_repeated = |word: &&str| value.split(',').filter(|other| other == word).count() > 1;
    let word = value.split(',').find(is_repeated)?;
    let detail = format!("{file} lists {word} twice, and from 1.31 the kubelet exits on that");
    let concern = Concern::new(Effect::FailsUpgrade, "config field enforceNodeAllocatable", &detail);
    Some(concern.advise(&format!("list {word} once in {file}")))
}
