//! The machine itself: boot, swap, cgroups, sysctls and the NFS helper.

use std::sync::Arc;

use super::cluster::Cluster;
use super::engine::{Context, Readings, Source};
use super::kubelet::KubeletFiles;
use crate::host::{Layout, Root, machine, netlink_events};
use crate::model::{Host, NoVerdict, Observed, Pod};

pub struct Machine;

#[derive(PartialEq)]
pub struct Inputs {
    layout: Observed<Layout>,
    kubelet_root: Option<String>,
    /// A new pod may be one for which the kubelet tries to mount NFS.
    pods: Option<Arc<Vec<Pod>>>,
}

impl Source for Machine {
    const NAME: &'static str = "the host's files";
    const AFTER: &'static [&'static str] = &[KubeletFiles::NAME, Cluster::NAME];
    type Inputs = Inputs;
    type Reading = Host;

    fn inputs(known: &Readings) -> Inputs {
        Inputs {
            layout: known.layout.clone(),
            kubelet_root: known.kubelet_root(),
            pods: known.snapshot.pods.seen().cloned(),
        }
    }

    fn watch(&mut self, context: &Context) {
        context.keep_watching(async |context| {
            netlink_events::watch(netlink_events::FORWARDING, || context.trigger.notify_one()).await
        });
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Host, NoVerdict> {
        let layout = known.layout.need()?.clone();
        let kubelet_root = known.kubelet_root().unwrap_or_default();
        let read = move |root: &Root| Ok(machine::read(root, &layout, &kubelet_root));
        context.watch_directories(["/etc".into(), "/etc/sysctl.d".into()]);
        let host = context.blocking(Self::NAME, read).await?;
        let seen = host.clone();
        context.glance(move |root| machine::has_changed(root, &seen));
        Ok(host)
    }

    fn store(reading: Result<Host, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().host = reading.into();
    }
}
