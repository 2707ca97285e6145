//! The machine's host name, machine id and boot id, against what they were and what its Node has.

use anyhow::Context as _;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::engine::{Context, Readings, Source};
use super::kubelet::KubeletFiles;
use crate::clock;
use crate::config::Config;
use crate::host::Root;
use crate::host::root::missing;
use crate::model::{Identity, NoVerdict, age, machine_id, unknown};

#[derive(Default)]
pub struct Names {
    /// The Node has had this machine's boot id, so another one is not left from the last boot.
    was_ours: bool,
    /// When it first and last had another since.
    foreign: Option<(Timestamp, Timestamp)>,
}

impl Names {
    /// Another boot id counts once it stays or keeps coming back. A restore of etcd brings an old one back for seconds.
    fn note_foreign(&mut self, config: &Config) -> Option<Timestamp> {
        let now = clock::now();
        let recent = self.foreign.filter(|(_, last)| age(now, *last) < *config.timing.grace);
        let first = recent.map_or(now, |(first, _)| first);
        self.foreign = Some((first, now));
        (age(now, first) >= *config.timing.settle).then_some(now)
    }
}

impl Source for Names {
    const NAME: &'static str = "the machine's names";
    const AFTER: &'static [&'static str] = &[KubeletFiles::NAME, Cluster::NAME];
    /// The kubelet's PID, and the Node's boot id.
    type Inputs = (Option<u32>, Option<String>);
    type Reading = Identity;

    fn inputs(known: &Readings) -> Self::Inputs {
        let snapshot = &known.snapshot;
        let process = snapshot.kubelet.seen().and_then(|kubelet| kubelet.process.as_ref());
        let boot_id = snapshot.node.seen().map(|node| node.boot_id.clone());
        (process.map(|process| process.pid), boot_id.filter(|id| !id.is_empty()))
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Identity, NoVerdict> {
        context.watch_directories(["/etc".into()]);
        let (mut identity, own_boot_id) = context.blocking(Self::NAME, read).await?;
        let seen = identity.host_name.clone();
        context.glance(move |root| kernel(root, "hostname").is_ok_and(|name| name != seen));
        let (kubelet, posted_boot_id) = Self::inputs(known);
        let memory = &mut context.memory.borrow_mut().names;
        if context.is_watching() {
            if let Some(pid) = kubelet.filter(|pid| memory.kubelet != Some(*pid)) {
                memory.kubelet = Some(pid);
                memory.host_name.clone_from(&identity.host_name);
            }
            match posted_boot_id {
                Some(posted) if posted == own_boot_id => self.was_ours = true,
                Some(_) if self.was_ours => {
                    memory.rival_seen_at = self.note_foreign(known.config()).or(memory.rival_seen_at);
                }
                _ => {}
            }
        }
        identity.first_host_name = (kubelet.is_some() && memory.kubelet == kubelet).then(|| memory.host_name.clone());
        identity.rival_seen_at = memory.rival_seen_at;
        Ok(identity)
    }

    fn store(reading: Result<Identity, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().identity = reading.into();
    }
}

/// With the boot id.
fn read(root: &Root) -> Result<(Identity, String), NoVerdict> {
    const FILE: &str = "/etc/machine-id";
    let id = match root.text(FILE) {
        Err(error) if !missing(&error) => return unknown(format!("cannot read {FILE}: {error}")),
        text => text.unwrap_or_default(),
    };
    let identity = Identity {
        host_name: kernel(root, "hostname")?,
        machine_id: machine_id(&id),
        machine_id_written_at: root.changed_at(FILE),
        ..Identity::default()
    };
    Ok((identity, kernel(root, "random/boot_id")?))
}

fn kernel(root: &Root, name: &str) -> anyhow::Result<String> {
    let text = root.proc(&format!("sys/kernel/{name}"));
    let text = text.with_context(|| format!("cannot read /proc/sys/kernel/{name}"))?;
    Ok(text.trim().to_lowercase())
}
