//! Keeps count of the kernel's reports in bounded memory, however many there are.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Fault, Happening, KernelReport, Ledger, OCCURRENCE_LIFE, Snapshot, Task, age};

pub const MOST_HAPPENINGS: usize = 128;
/// Like reports within this time of the first are one happening, and so one Event.
const ONE_HAPPENING: Duration = Duration::from_mins(5);
/// No check waits for more reports than this.
const DECISIVE: u64 = 10;

impl Ledger {
    /// Counts a report `count` times. Returns whether that is news: in a flood it is once a second.
    pub fn add(&mut self, report: KernelReport, at: Timestamp, count: u64) -> bool {
        match self.totals.get_mut(report.fault.name()) {
            Some(total) => *total += count,
            None => drop(self.totals.insert(report.fault.name().into(), count)),
        }
        let is_like = |known: &&mut Happening| known.report.fault == report.fault && known.report.about == report.about;
        if let Some(known) = self.happenings.iter_mut().rfind(is_like)
            && age(at, known.first_at) < ONE_HAPPENING
        {
            let is_new_second = at.as_second() > known.last_at.as_second();
            known.count += count;
            known.seconds += u64::from(is_new_second);
            known.last_at = known.last_at.max(at);
            return is_new_second || known.count <= DECISIVE;
        }
        if self.happenings.len() >= MOST_HAPPENINGS {
            self.make_room();
        }
        self.happenings.push(Happening {
            report,
            first_at: at,
            last_at: at,
            count,
            seconds: 1,
            owner: None,
        });
        true
    }

    /// The commonest kind gives way, so that a storm of one hides no other.
    fn make_room(&mut self) {
        let of_kind = |name: &'static str| {
            let all = self.happenings.iter().enumerate();
            all.filter(move |(_, known)| known.report.fault.name() == name)
        };
        let commonest = Fault::NAMES.into_iter().max_by_key(|name| of_kind(name).count());
        let stalest = commonest.and_then(|name| of_kind(name).min_by_key(|(_, known)| known.last_at));
        if let Some((position, _)) = stalest {
            self.happenings.remove(position);
        }
    }

    /// The first oops is the one that tells the cause, so later ones add nothing to it.
    pub fn add_to_oops(&mut self, task: Option<Task>, function: Option<&str>) {
        let oops = self
            .happenings
            .iter_mut()
            .rfind(|known| known.report.fault == Fault::Oops);
        if let Some(Happening { report, .. }) = oops.filter(|oops| oops.count == 1) {
            report.task = report.task.take().or(task);
            report.words.extend(function.map(|function| format!(" in {function}")));
        }
    }

    /// An oops stays, since its effect lasts until the next boot.
    pub fn forget_old(&mut self, now: Timestamp, window: Duration) {
        let life = window.max(OCCURRENCE_LIFE);
        self.happenings
            .retain(|known| known.report.fault == Fault::Oops || age(now, known.last_at) < life);
    }

    /// Those that have not been quiet for `timing.kernelQuiet`, oldest first.
    pub fn lately<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Happening> {
        let is_recent = |known: &&Happening| snapshot.age(known.last_at) < *snapshot.config.timing.kernel_quiet;
        self.happenings.iter().filter(is_recent)
    }
}

/// The happenings that one finding is about.
pub struct Run<'a> {
    pub subject: String,
    pub latest: &'a Happening,
    pub count: u64,
    pub seconds: u64,
}

/// Sums up the recent happenings by the subject that `subject_of` gives them, if it gives one.
pub fn runs<'a>(
    snapshot: &'a Snapshot,
    ledger: &'a Ledger,
    subject_of: &dyn Fn(&Happening) -> Option<String>,
) -> Vec<Run<'a>> {
    let mut runs: Vec<Run> = Vec::new();
    for happening in ledger.lately(snapshot) {
        let Some(subject) = subject_of(happening) else { continue };
        match runs.iter_mut().find(|run| run.subject == subject) {
            Some(run) => {
                run.count = run.count.saturating_add(happening.count);
                run.seconds = run.seconds.saturating_add(happening.seconds);
                run.latest = happening;
            }
            None => runs.push(Run {
                subject,
                latest: happening,
                count: happening.count,
                seconds: happening.seconds,
            }),
        }
    }
    runs
}
