//! The file from which the kubelet takes the DNS settings that it hands to pods.

use super::engine::{Context, Readings, Source};
use super::kubelet::KubeletFiles;
use crate::host::Root;
use crate::host::root::parent;
use crate::model::{NoVerdict, ResolvConf, UPSTREAM_RESOLV_CONF, skipped};
use crate::parse::resolv_conf;

pub struct ResolvConfFile;

impl Source for ResolvConfFile {
    const NAME: &'static str = "the kubelet's resolv.conf";
    const AFTER: &'static [&'static str] = &[KubeletFiles::NAME];
    type Inputs = Option<String>;
    type Reading = ResolvConf;

    fn inputs(known: &Readings) -> Option<String> {
        // These put a file of their own in the place of one with a loopback stub.
        let replaces_a_stub = ["k3s", "rke2", "k0s", "microk8s"];
        let layout = known
            .layout
            .seen()
            .filter(|layout| !replaces_a_stub.contains(&layout.distribution.name));
        layout.and(known.snapshot.settings()?.resolv_conf.clone())
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<ResolvConf, NoVerdict> {
        let Some(path) = Self::inputs(known) else {
            return skipped("the kubelet's resolv.conf is not known");
        };
        context.watch_directories([parent(&path).to_owned()]);
        let read = move |root: &Root| {
            // `kubelet.pod-files` names a file that cannot be read.
            let Ok(text) = root.text(&path) else {
                return skipped(format!("cannot read {path}"));
            };
            Ok(ResolvConf {
                has_upstream_file: path != UPSTREAM_RESOLV_CONF && root.exists(UPSTREAM_RESOLV_CONF),
                ..resolv_conf::read(&path, &text)
            })
        };
        context.blocking(Self::NAME, read).await
    }

    fn store(reading: Result<ResolvConf, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().resolv_conf = reading.into();
    }
}
