//! What the firewall's rules would do to the cluster's traffic.

use std::time::Duration;

use tokio::time::Instant;

use super::engine::{Context, Readings, Source};
use super::machine::Machine;
use super::membership::KubeletMembership;
use super::paths::PeerProbes;
use super::services::ServiceProbes;
use crate::clock;
use crate::config::Config;
use crate::facts::firewall::{Questions, judge};
use crate::facts::network::cni;
use crate::facts::network::costly_checks;
use crate::host::firewall::{self, Survey};
use crate::model::{Firewall, Flow, NoVerdict, Services, skipped};

/// Each run of a tool has its own limit. This one is for all of them together.
const TOOLS_DEADLINE: Duration = Duration::from_secs(15);

/// kube-proxy can make a change each second, and in a large cluster its rules take long to list.
/// So a change is not read until this many times the last listing's duration has passed.
const REST_AFTER_A_LISTING: u32 = 200;

#[derive(Default)]
pub struct FirewallRules {
    last: Option<(Survey, Inputs, Firewall)>,
    listed_at: Option<Instant>,
}

#[derive(PartialEq)]
pub struct Inputs {
    questions: Questions,
    /// A probe that begins or ceases to fail is the first sign of a new rule.
    flows: Vec<Flow>,
    silent_services: Vec<bool>,
}

impl Source for FirewallRules {
    const NAME: &'static str = "the firewall's rules";
    const AFTER: &'static [&'static str] = &[
        PeerProbes::NAME,
        ServiceProbes::NAME,
        KubeletMembership::NAME,
        Machine::NAME,
    ];
    type Inputs = Inputs;
    type Reading = Firewall;

    fn inputs(known: &Readings) -> Inputs {
        let snapshot = &known.snapshot;
        let paths = snapshot.paths.seen().into_iter().flat_map(|paths| &paths.probed);
        let services = snapshot.services.seen().into_iter().flat_map(Services::probes);
        Inputs {
            questions: Questions::of(snapshot),
            flows: paths.map(|path| path.flow).collect(),
            silent_services: services.map(|probe| probe.silence().is_some()).collect(),
        }
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline + TOOLS_DEADLINE
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Firewall, NoVerdict> {
        let snapshot = &known.snapshot;
        if snapshot.config.disables(costly_checks::FIREWALL) {
            context.glance(|_| false);
            return skipped("disabled in the config");
        }
        cni::skip_before_join(snapshot)?;
        snapshot.network.need()?;
        if !nix::unistd::Uid::effective().is_root() {
            return skipped("listing the firewall's rules needs root");
        }
        let inputs = Self::inputs(known);
        let questions = &inputs.questions;
        let survey = context.blocking(Self::NAME, |root| Ok(Survey::of(root))).await?;
        if let Some((surveyed, earlier, firewall)) = &self.last
            && (surveyed, earlier) == (&survey, &inputs)
        {
            let shows_every_change = !survey.has_legacy_tables() && firewall.unread.is_empty();
            // A repair reads every source each second.
            let is_recent = |at: Instant| at.elapsed() < *snapshot.config.timing.poll / 2;
            if shows_every_change || self.listed_at.is_some_and(is_recent) {
                return Ok(firewall.clone());
            }
        }
        let began = Instant::now();
        let listing = survey
            .list(&context.root, &questions.families(), !questions.outbound.is_empty())
            .await;
        let mut firewall = judge(&listing.tables, questions);
        if listing.may_lack_nat {
            firewall.unmasqueraded.clear();
        }
        if !firewall.unmasqueraded.is_empty() && context.is_watching() {
            let earlier = self
                .last
                .as_ref()
                .and_then(|(_, _, firewall)| firewall.unmasqueraded_since);
            firewall.unmasqueraded_since = Some(earlier.unwrap_or_else(clock::now));
        }
        firewall.admits_probes &= listing.unread.is_empty();
        firewall.unread = listing.unread;
        self.listed_at = Some(Instant::now());
        let rested_at = Instant::now() + began.elapsed() * REST_AFTER_A_LISTING;
        let generation = survey.generation;
        context.glance(move |root| Instant::now() >= rested_at && firewall::generation(root) != generation);
        self.last = Some((survey, inputs, firewall.clone()));
        Ok(firewall)
    }

    fn store(reading: Result<Firewall, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().firewall = reading.into();
    }
}
