//! CNI configs, flannel's state, address leases and cached results.

use std::sync::{Arc, Mutex};

use super::engine::{Context, Readings, Source};
use super::runtime::ContainerRuntime;
use crate::host::{Layout, Root, cni};
use crate::model::{Cni, NoVerdict, Observed, Runtime};
use crate::sync::lock;

#[derive(Default)]
pub struct CniFiles {
    carried_over: Arc<Mutex<cni::LastReading>>,
}

#[derive(PartialEq)]
pub struct Inputs {
    layout: Observed<Layout>,
    /// Leases come and go with sandboxes, and flanneld with its container.
    runtime: Option<WithoutImages>,
    /// In k3s, flannel is a part of this process.
    kubelet_pid: Option<u32>,
}

impl Source for CniFiles {
    const NAME: &'static str = "the CNI's files";
    const AFTER: &'static [&'static str] = &[ContainerRuntime::NAME];
    type Inputs = Inputs;
    type Reading = Cni;

    fn inputs(known: &Readings) -> Inputs {
        let snapshot = &known.snapshot;
        let kubelet = snapshot.kubelet.seen().and_then(|kubelet| kubelet.process.as_ref());
        Inputs {
            layout: known.layout.clone(),
            runtime: snapshot.runtime.seen().cloned().map(WithoutImages),
            kubelet_pid: kubelet.map(|process| process.pid),
        }
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Cni, NoVerdict> {
        let earlier = known.snapshot.cni.seen().and_then(|cni| cni.flanneld_gone_since);
        let known = known.clone();
        let carried_over = self.carried_over.clone();
        let read = move |root: &Root| {
            let layout = known.layout.need()?;
            cni::read(
                root,
                layout,
                &known.snapshot,
                known.last_runtime(),
                &mut lock(&carried_over),
            )
        };
        let mut cni = context.blocking(Self::NAME, read).await?;
        if context.is_watching() && cni.flanneld.is_none() && cni.subnet_env.seen().is_some() {
            cni.flanneld_gone_since = Some(earlier.unwrap_or_else(crate::clock::now));
        }
        context.watch_directories(cni::watched(&cni));
        Ok(cni)
    }

    fn store(reading: Result<Cni, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().cni = reading.map(Arc::new).into();
    }
}

/// Each reading of the runtime notes anew when its images were last in use.
struct WithoutImages(Arc<Runtime>);

impl PartialEq for WithoutImages {
    fn eq(&self, other: &Self) -> bool {
        let rest = |runtime: &Runtime| Runtime {
            images: Vec::new(),
            ..runtime.clone()
        };
        Arc::ptr_eq(&self.0, &other.0) || rest(&self.0) == rest(&other.0)
    }
}
