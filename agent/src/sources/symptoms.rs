//! What the kubelet and the runtime have logged about a fault. On a healthy node no log is read.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::engine::{Context, Inquiry, Readings, Source};
use super::membership::KubeletMembership;
use super::runtime::ContainerRuntime;
use crate::clock;
use crate::config::Config;
use crate::facts::symptoms::{self, Logs, Wanted};
use crate::host::Root;
use crate::host::journal::Journal;
use crate::model::{NoVerdict, Pod, Symptoms};
use crate::parse::start_error;
use crate::text;

/// Each run of journalctl has its own limit. This one is for all of them together.
const LOGS_DEADLINE: Duration = Duration::from_secs(35);

#[derive(Default)]
pub struct OwnWords {
    inquiry: Inquiry<Rc<Logs>>,
    asked_for: Wanted,
    /// Brings the next reading forward to when a new pod has waited long enough.
    reminder: Inquiry<()>,
    has_seen_pods: bool,
}

impl Source for OwnWords {
    const NAME: &'static str = "the units' logs";
    const AFTER: &'static [&'static str] = &[KubeletMembership::NAME, ContainerRuntime::NAME];
    type Inputs = (Wanted, Option<Arc<Vec<Pod>>>);
    type Reading = Symptoms;

    fn inputs(known: &Readings) -> Self::Inputs {
        let snapshot = &known.snapshot;
        (Wanted::by(snapshot), snapshot.pods.seen().cloned())
    }

    fn deadline(config: &Config) -> Duration {
        *config.timing.source_deadline + LOGS_DEADLINE
    }

    async fn read(&mut self, context: &Context, known: &Readings) -> Result<Symptoms, NoVerdict> {
        let snapshot = &known.snapshot;
        let timing = &known.config().timing;
        let wanted = Wanted::by(snapshot);
        if wanted != self.asked_for {
            self.inquiry = Inquiry::default();
            self.asked_for = wanted.clone();
        }
        if !wanted.sandboxes && symptoms::without_sandbox(snapshot).next().is_some() {
            self.reminder.ask(context, symptoms::USUAL_START, async {}).await;
        }
        let mut logs = None;
        if wanted != Wanted::default() {
            // A pod can wait for its Secret for days, so an old wait is looked into less often.
            let is_news = |pod: &Pod| pod.bound_at.is_some_and(|at| snapshot.age(at) < *timing.grace);
            let is_old_wait = wanted.is_only_about_pods() && !symptoms::without_sandbox(snapshot).any(is_news);
            let rest = if is_old_wait { &timing.poll } else { &timing.retry };
            let unit = known.layout.seen().and_then(|layout| layout.unit.clone());
            let question = read_logs(context.clone(), unit, wanted);
            logs = self.inquiry.ask(context, **rest, question).await;
        }
        let mut reading = symptoms::gather(snapshot, logs.as_deref());
        if !std::mem::replace(&mut self.has_seen_pods, snapshot.pods.seen().is_some()) {
            symptoms::backdate_failures(snapshot, &mut reading);
        }
        Ok(reading)
    }

    fn store(reading: Result<Symptoms, NoVerdict>, known: &mut Readings) {
        let symptoms = &mut known.snapshot_mut().symptoms;
        match reading {
            Ok(reading) => *symptoms = reading,
            Err(why) => symptoms.unreadable_log = Some(why.reason().into()),
        }
    }
}

async fn read_logs(context: Context, kubelet_unit: Option<String>, wanted: Wanted) -> Rc<Logs> {
    let mut logs = Logs {
        read_at: clock::now(),
        ..Logs::default()
    };
    let find = |root: &Root| Ok(Journal::find(root)?);
    let journal = match context.blocking("journalctl", find).await {
        Ok(journal) => journal,
        Err(why) => {
            logs.unreadable = Some(why.reason().into());
            return Rc::new(logs);
        }
    };
    if let Some(unit) = wanted.runtime_unit {
        logs.runtime = journal.tail(unit).await.unwrap_or_default();
    }
    let Some(unit) = kubelet_unit else {
        logs.unreadable = Some("no systemd unit runs the kubelet".into());
        return Rc::new(logs);
    };
    if wanted.sandboxes {
        let minutes = symptoms::LONGEST_PAUSE.as_secs() / 60;
        logs.pods = journal.search(&unit, start_error::LOG_PATTERN, minutes).await;
    }
    if wanted.kubelet_exit || wanted.kubelet_complaint || (wanted.sandboxes && logs.pods.is_empty()) {
        match journal.tail(&unit).await {
            Ok(entries) => logs.kubelet = entries,
            Err(error) => logs.unreadable = Some(text::error_chain(error.as_ref())),
        }
    }
    Rc::new(logs)
}
