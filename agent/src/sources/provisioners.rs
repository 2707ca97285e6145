//! The logs of the volume provisioners that run on this node.

use std::sync::Arc;

use super::engine::{Context, Readings, Source};
use super::runtime::ContainerRuntime;
use crate::host::{Root, logs};
use crate::model::{NoVerdict, Observed, ProvisionerLog, Runtime};

pub struct Provisioners;

impl Source for Provisioners {
    const NAME: &'static str = "container logs";
    const AFTER: &'static [&'static str] = &[ContainerRuntime::NAME];
    type Inputs = Observed<Arc<Runtime>>;
    type Reading = Vec<ProvisionerLog>;

    fn inputs(known: &Readings) -> Self::Inputs {
        known.snapshot.runtime.clone()
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Self::Reading, NoVerdict> {
        let snapshot = known.snapshot.clone();
        let read = move |root: &Root| logs::provisioners(root, &snapshot);
        let found = context.blocking(Self::NAME, read.clone()).await?;
        // The glance keeps a snapshot, so only a node with a provisioner has one.
        if found.is_empty() {
            context.glance(|_| false);
        } else {
            let seen = found.clone();
            context.glance(move |root| read(root).as_ref() != Ok(&seen));
        }
        Ok(found)
    }

    fn store(reading: Result<Self::Reading, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().provisioners = reading.into();
    }
}
