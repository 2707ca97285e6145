//! The kubelet's name and credentials, and whether they get it to the API server.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::engine::{Context, Inquiry, Readings, Source};
use super::kubelet::KubeletFiles;
use crate::clock;
use crate::cluster::{Api, Credentials, contact};
use crate::config::Config;
use crate::facts;
use crate::host::root::parent;
use crate::host::{Root, membership};
use crate::model::{Contact, ContactFailureKind, JoinFlags, Membership, NoVerdict, Process, Snapshot, skipped};

/// Longer than the client waits for a connection, so that its own error says what was late.
const SHORTEST_LIMIT: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct KubeletMembership {
    inquiry: Inquiry<Contact>,
    /// An answer from before the API server came or went says nothing about now.
    node_was_seen: bool,
    failing_since: Option<Timestamp>,
}

#[derive(PartialEq)]
pub struct Inputs {
    flags: Option<JoinFlags>,
    pid: Option<u32>,
    has_certificates: bool,
    node_is_ready: Option<bool>,
}

impl Source for KubeletMembership {
    const NAME: &'static str = "the kubelet's credentials";
    const AFTER: &'static [&'static str] = &[KubeletFiles::NAME, Cluster::NAME];
    type Inputs = Inputs;
    type Reading = Membership;

    fn inputs(known: &Readings) -> Inputs {
        let kubelet = known.snapshot.kubelet.seen();
        Inputs {
            flags: kubelet.and_then(|kubelet| kubelet.join_flags.clone()),
            pid: process(&known.snapshot).map(|process| process.pid),
            has_certificates: kubelet.is_some_and(|kubelet| kubelet.certificates.seen().is_some()),
            node_is_ready: known.snapshot.node.seen().map(|node| node.is("Ready")),
        }
    }

    /// Room for the files, and for a request with and one without the proxy.
    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline + request_limit(config) * 3
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Membership, NoVerdict> {
        let snapshot = &known.snapshot;
        let kubelet = snapshot.kubelet.need()?;
        let Some(flags) = kubelet.join_flags.clone() else {
            return skipped("the kubelet's command line is not known");
        };
        context.watch_directories([parent(&flags.kubeconfig).to_owned()]);
        let layout = known.layout.need()?.clone();
        let process = kubelet.process.clone();
        let settle = *known.config().timing.settle;
        let read = move |root: &Root| membership::read(root, &layout, &flags, process.as_ref(), settle);
        let reading = context.blocking(Self::NAME, read).await?;

        let node = snapshot.node.seen();
        let in_doubt = !context.is_watching() || !node.is_some_and(|node| node.is("Ready"));
        let has_credentials = reading.membership.unusable.is_none() || reading.membership.bootstrapping;
        let can_try = has_credentials && (!reading.needs_plugin || context.api.borrows_from_kubelet());
        let worth_trying = in_doubt && can_try && kubelet.process.is_some();
        if !worth_trying || self.node_was_seen != node.is_some() {
            *self = Self::default();
            self.node_was_seen = node.is_some();
        }
        let mut contact = None;
        if worth_trying {
            let question = try_contact(context, &reading, request_limit(known.config()));
            contact = self.inquiry.ask(context, *known.config().timing.retry, question).await;
        }
        match contact.as_mut().and_then(|contact| contact.failure.as_mut()) {
            Some(failure) if context.is_watching() => {
                failure.since = Some(*self.failing_since.get_or_insert_with(clock::now));
            }
            _ => self.failing_since = None,
        }
        Ok(Membership {
            contact,
            ..reading.membership
        })
    }

    fn store(reading: Result<Membership, NoVerdict>, known: &mut Readings) {
        let snapshot = known.snapshot_mut();
        let contact = reading.as_ref().ok().and_then(|membership| membership.contact.as_ref());
        if facts::membership::has_come_back(facts::membership::contact(snapshot), contact) {
            snapshot.api_back_at = Some(clock::now());
        }
        snapshot.membership = Some(reading.into());
    }
}

fn process(snapshot: &Snapshot) -> Option<&Process> {
    snapshot.kubelet.seen()?.process.as_ref()
}

fn request_limit(config: &Config) -> Duration {
    SHORTEST_LIMIT.max(*config.timing.source_deadline)
}

/// Takes the kubelet's route. If that leads through a proxy and fails, it tries without, to see whose fault it is.
fn try_contact(
    context: &Context,
    reading: &membership::Reading,
    limit: Duration,
) -> impl Future<Output = Contact> + use<> {
    let client = |proxy: Option<String>| {
        let files = Box::new(context.root.clone());
        let api = Api::new(Credentials::KubeletsRoute { files, proxy });
        api.use_kubelet_config(&reading.membership.kubeconfig);
        Arc::new(api)
    };
    let usual = client(reading.proxy_url.clone());
    let direct = reading.proxy_url.is_some().then(|| client(None));
    let bootstrapping = reading.membership.bootstrapping;
    let node = context.node_name.clone();
    async move {
        let ask = async |api: &Api| {
            if bootstrapping {
                contact::as_newcomer(api, &node, limit).await
            } else {
                contact::as_node(api, &node, limit).await
            }
        };
        let first = ask(&usual).await;
        let (Some(direct), Some(mut failure)) = (direct, first.failure.clone()) else {
            return first;
        };
        let mut second = ask(&direct).await;
        if second.failure.is_some() {
            return first;
        }
        // Our client lacks some ways of speaking to a proxy. A Lease that is renewed shows that the kubelet has one.
        if failure.kind != ContactFailureKind::Unclear || failure.error.contains("tunnel") {
            failure.kind = ContactFailureKind::Proxy;
            second.failure = Some(failure);
        }
        second
    }
}
