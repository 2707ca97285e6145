//! Which distribution is installed, and so where the other sources find things.

use super::engine::{Context, Readings, Source};
use super::mounts::Mounts;
use crate::host::Layout;
use crate::model::NoVerdict;

pub struct Installation;

impl Source for Installation {
    const NAME: &'static str = "/etc";
    const AFTER: &'static [&'static str] = &[Mounts::NAME];
    type Inputs = ();
    type Reading = Layout;

    fn inputs(_: &Readings) {}

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Layout, NoVerdict> {
        let overrides = known.config().host.clone();
        context
            .blocking(Self::NAME, move |root| Ok(Layout::detect(root, &overrides)))
            .await
    }

    fn store(reading: Result<Layout, NoVerdict>, known: &mut Readings) {
        known.layout = reading.into();
    }
}
