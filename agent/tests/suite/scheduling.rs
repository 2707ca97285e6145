//! When sources are read, with a paused clock and sources that the test controls.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nodetend::agent::confirm;
use nodetend::cluster::{Api, Credentials};
use nodetend::config::Config;
use nodetend::host::Root;
use nodetend::host::blocking::BlockingCalls;
use nodetend::model::{NoVerdict, Observed, Snapshot};
use nodetend::policy;
use nodetend::sources::engine::{Context, Readings, Scheduled, Source, Trigger, schedule};
use nodetend::sources::{self, Observer, Request};
use tokio::task::LocalSet;
use tokio::time::{Instant, advance, sleep, timeout};

const POLL: Duration = Duration::from_mins(1);
const DEADLINE: Duration = Duration::from_secs(3);

/// The names of the sources, in the order in which their readings ended.
type Log = Rc<RefCell<Vec<&'static str>>>;

#[derive(Default)]
struct Controls {
    value: RefCell<String>,
    takes: Cell<Duration>,
    trigger: OnceCell<Trigger>,
}

impl Controls {
    fn fire(&self) {
        self.trigger.get().unwrap().notify_one();
    }
}

/// Stores its value as the snapshot's `api_version`.
const BASE: usize = 0;
/// Has that value as its input.
const DEPENDENT: usize = 1;
/// Depends on nothing, and has a period of five polls.
const SEPARATE: usize = 2;

struct Fake<const ROLE: usize> {
    controls: Rc<Controls>,
    log: Log,
}

impl<const ROLE: usize> Source for Fake<ROLE> {
    const NAME: &'static str = ["base", "dependent", "separate"][ROLE];
    const AFTER: &'static [&'static str] = if ROLE == DEPENDENT { &["base"] } else { &[] };
    type Inputs = Option<Observed<String>>;
    type Reading = String;

    fn inputs(known: &Readings) -> Self::Inputs {
        match ROLE {
            DEPENDENT => Some(known.snapshot.api_version.clone()),
            _ => None,
        }
    }

    fn period(config: &Config) -> Duration {
        *config.timing.poll * if ROLE == SEPARATE { 5 } else { 1 }
    }

    fn watch(&mut self, context: &Context) {
        self.controls.trigger.set(context.trigger.clone()).unwrap();
    }

    async fn read(&mut self, _: &Context, _: &Readings) -> Result<String, NoVerdict> {
        let value = self.controls.value.borrow().clone();
        sleep(self.controls.takes.get()).await;
        self.log.borrow_mut().push(Self::NAME);
        Ok(value)
    }

    fn store(reading: Result<String, NoVerdict>, known: &mut Readings) {
        if ROLE == BASE {
            known.snapshot_mut().api_version = reading.into();
        }
    }
}

fn fake<const ROLE: usize>(controls: &Rc<Controls>, log: &Log) -> Box<dyn Scheduled> {
    schedule(Fake::<ROLE> {
        controls: controls.clone(),
        log: log.clone(),
    })
}

pub fn observer_of(root: &Path, sources: Vec<Box<dyn Scheduled>>) -> anyhow::Result<Observer> {
    let root = Root::new(root);
    let api = Arc::new(Api::new(Credentials::Kubelet(Box::new(root.clone()))));
    Observer::new(root, api, "n1".into(), Config::default(), sources)
}

struct Bench {
    observer: Observer,
    base: Rc<Controls>,
    separate: Rc<Controls>,
    log: Log,
    _root: tempfile::TempDir,
}

impl Bench {
    /// The names of the sources that were read since the last call.
    fn read(&self) -> Vec<&'static str> {
        let mut names = self.log.take();
        names.sort_unstable();
        names
    }

    async fn next_round(&self) -> Snapshot {
        self.observer.changed().await;
        self.observer.observe_changes().await
    }
}

/// Runs a test after a first round, in which everything is read.
async fn with_bench(test: impl AsyncFnOnce(&Bench)) {
    let root = tempfile::tempdir().unwrap();
    let log = Log::default();
    let base = Rc::default();
    let separate = Rc::default();
    let sources = vec![
        fake::<BASE>(&base, &log),
        fake::<DEPENDENT>(&Rc::default(), &log),
        fake::<SEPARATE>(&separate, &log),
    ];
    let bench = Bench {
        observer: observer_of(root.path(), sources).unwrap(),
        base,
        separate,
        log,
        _root: root,
    };
    let run = async {
        bench.observer.start_watching(None).await;
        bench.next_round().await;
        assert_eq!(bench.read(), ["base", "dependent", "separate"]);
        test(&bench).await;
    };
    LocalSet::new().run_until(run).await;
}

#[tokio::test(start_paused = true)]
async fn a_trigger_reads_its_source_and_a_dependent_only_if_the_value_changed() {
    with_bench(async |bench| {
        let began = Instant::now();
        bench.base.fire();
        bench.next_round().await;
        assert_eq!(bench.read(), ["base"]);

        bench.base.value.replace("new".into());
        bench.base.fire();
        bench.next_round().await;
        assert_eq!(bench.read(), ["base", "dependent"]);

        bench.separate.fire();
        let snapshot = bench.next_round().await;
        assert_eq!(bench.read(), ["separate"]);
        assert_eq!(snapshot.api_version, Observed::Seen("new".into()));
        assert!(began.elapsed() < Duration::from_secs(1));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn at_rest_each_source_is_read_once_in_its_period() {
    with_bench(async |bench| {
        let began = Instant::now();
        for minute in 1..=10 {
            bench.next_round().await;
            assert_eq!(began.elapsed().as_secs(), POLL.as_secs() * minute);
            if minute % 5 == 0 {
                assert_eq!(bench.read(), ["base", "dependent", "separate"]);
            } else {
                assert_eq!(bench.read(), ["base", "dependent"]);
            }
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_busy_trigger_does_not_put_off_the_periods_of_others() {
    with_bench(async |bench| {
        for _ in 0..6 {
            sleep(POLL / 6).await;
            bench.separate.fire();
            bench.next_round().await;
        }
        assert_eq!(bench.read().iter().filter(|name| **name == "base").count(), 1);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_stuck_source_is_unknown_at_its_deadline_and_holds_no_other_up() {
    with_bench(async |bench| {
        bench.base.takes.set(Duration::from_hours(1));
        let began = Instant::now();
        let (snapshot, ()) = tokio::join!(bench.observer.observe(Request::default()), async {
            sleep(Duration::from_millis(10)).await;
            assert_eq!(bench.read(), ["separate"]);
        });
        assert_eq!(began.elapsed().as_secs(), DEADLINE.as_secs());
        assert_eq!(
            snapshot.api_version,
            Observed::Failed("base gave no answer within 3 s".into())
        );
        assert_eq!(bench.read(), ["dependent"]);

        let began = Instant::now();
        bench.separate.fire();
        bench.next_round().await;
        assert_eq!(bench.read(), ["separate"]);
        assert_eq!(began.elapsed().as_secs(), 0);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_source_waits_for_those_that_it_comes_after() {
    with_bench(async |bench| {
        bench.base.takes.set(Duration::from_secs(1));
        bench.observer.observe(Request::default()).await;
        assert_eq!(bench.log.take(), ["separate", "base", "dependent"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_change_during_a_reading_is_read_in_the_next_round() {
    with_bench(async |bench| {
        bench.base.takes.set(Duration::from_secs(1));
        bench.base.fire();
        let (during, ()) = tokio::join!(bench.next_round(), async {
            sleep(Duration::from_millis(500)).await;
            bench.base.value.replace("new".into());
            bench.base.fire();
        });
        assert_eq!(during.api_version, Observed::Seen(String::new()));
        let after = timeout(DEADLINE, bench.next_round()).await.unwrap();
        assert_eq!(after.api_version, Observed::Seen("new".into()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_reading_for_a_repair_hides_no_trigger_and_may_be_given_up() {
    with_bench(async |bench| {
        bench.separate.fire();
        bench.base.takes.set(Duration::from_secs(2));
        let for_repair = bench.observer.observe(Request::default());
        assert!(timeout(Duration::from_secs(1), for_repair).await.is_err());
        bench.read();
        timeout(DEADLINE, bench.next_round()).await.unwrap();
        assert_eq!(bench.read(), ["base", "separate"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_wake_and_a_new_config_read_everything() {
    with_bench(async |bench| {
        bench.observer.wake.notify_one();
        bench.next_round().await;
        assert_eq!(bench.read(), ["base", "dependent", "separate"]);
        bench.observer.set_config(Config::default());
        bench.next_round().await;
        assert_eq!(bench.read(), ["base", "dependent", "separate"]);
    })
    .await;
}

#[test]
fn the_real_sources_are_listed_in_order_and_a_wrong_order_is_refused() {
    let root = tempfile::tempdir().unwrap();
    observer_of(root.path(), sources::all()).unwrap();
    let mut reversed = sources::all();
    reversed.reverse();
    let error = observer_of(root.path(), reversed).err().unwrap();
    assert!(error.to_string().contains("has to be listed below"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_stuck_call_keeps_one_thread_however_often_it_is_tried() {
    let calls = BlockingCalls::default();
    let (release, stuck) = mpsc::channel::<()>();
    let mut first = Box::pin(calls.run("a dead disk", move || stuck.recv().is_ok()));
    assert!(futures::FutureExt::now_or_never(&mut first).is_none());

    let started = Arc::new(AtomicUsize::new(0));
    for _ in 0..3 {
        let started = started.clone();
        let again = calls.run("a dead disk", move || started.fetch_add(1, Ordering::SeqCst));
        // The paused clock does not move by itself while a thread is busy.
        let (refused, ()) = tokio::join!(biased; again, advance(Duration::from_secs(1)));
        assert_eq!(
            refused.unwrap_err().to_string(),
            "an earlier read of a dead disk is still stuck"
        );
    }
    assert_eq!(started.load(Ordering::SeqCst), 0);
    assert_eq!(calls.run("another disk", || 7).await.unwrap(), 7);

    release.send(()).unwrap();
    assert!(first.await.unwrap());
    assert_eq!(calls.run("a dead disk", || 8).await.unwrap(), 8);
}

pub fn example(name: &str) -> Snapshot {
    let path = format!("{}/../examples/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Whether a problem is reported, and after how many further readings.
async fn confirmed(before: &str, first: &str, afterwards: &str) -> (bool, usize) {
    let readings = Cell::new(0);
    let read_everything = async || {
        readings.set(readings.get() + 1);
        example(afterwards)
    };
    let before = policy::assess(&example(before));
    let (_, report) = confirm::assess(example(first), Some(&before), read_everything).await;
    (report.has_problems(), readings.get())
}

#[tokio::test(start_paused = true)]
async fn a_problem_comes_or_goes_only_after_everything_was_read_again() {
    const WELL: &str = "healthy";
    const FAULTY: &str = "rejoined-node";
    assert_eq!(confirmed(WELL, WELL, WELL).await, (false, 0));
    assert_eq!(confirmed(WELL, FAULTY, WELL).await, (false, 1));
    assert_eq!(confirmed(WELL, FAULTY, FAULTY).await, (true, 1));
    assert_eq!(confirmed(FAULTY, FAULTY, FAULTY).await, (true, 0));
    assert_eq!(confirmed(FAULTY, WELL, FAULTY).await, (true, 1));
    assert_eq!(confirmed(FAULTY, WELL, WELL).await, (false, 1));
}

/// Lists a directory of the node, and has it watched.
struct Listing;

impl Source for Listing {
    const NAME: &'static str = "a directory";
    const AFTER: &'static [&'static str] = &[];
    type Inputs = ();
    type Reading = String;

    fn inputs(_: &Readings) {}

    fn period(_: &Config) -> Duration {
        Duration::from_hours(1)
    }

    async fn read(&mut self, context: &Context, _: &Readings) -> Result<String, NoVerdict> {
        context.watch_directories(["/watched".to_owned()]);
        let list = |root: &Root| Ok(root.list("/watched").unwrap().join(" "));
        context.blocking(Self::NAME, list).await
    }

    fn store(reading: Result<String, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().api_version = reading.into();
    }
}

#[tokio::test]
async fn every_change_in_a_watched_directory_fires_the_trigger() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("watched");
    std::fs::create_dir(&dir).unwrap();
    let observer = observer_of(root.path(), vec![schedule(Listing)]).unwrap();
    let test = async {
        observer.start_watching(None).await;
        observer.observe_changes().await;
        for (file, listing) in [("a", "a"), ("b", "a b"), ("c", "a b c")] {
            std::fs::write(dir.join(file), "").unwrap();
            loop {
                observer.changed().await;
                if observer.observe_changes().await.api_version == Observed::Seen(listing.into()) {
                    break;
                }
            }
        }
    };
    let outcome = timeout(POLL, LocalSet::new().run_until(test)).await;
    outcome.expect("the trigger did not fire");
}

#[tokio::test]
async fn calls_that_hang_keep_no_other_from_a_thread() {
    let calls = nodetend::host::blocking::BlockingCalls::default();
    let all_running = Arc::new(std::sync::Barrier::new(8));
    let hang = async |number: u8| {
        let all_running = all_running.clone();
        calls.run(&number.to_string(), move || all_running.wait()).await
    };
    futures::future::try_join_all((0..8).map(hang)).await.unwrap();
}

#[test]
fn a_root_for_one_reading_follows_links_and_sees_what_has_gone() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(dir.path().join("var/lib/kubelet")).unwrap();
    std::os::unix::fs::symlink("/var/lib", dir.path().join("data")).unwrap();
    let root = Root::new(dir.path()).for_one_reading();
    for _ in 0..2 {
        assert_eq!(root.resolve("/data/kubelet").unwrap(), "/var/lib/kubelet");
    }
    root.avoid(vec!["/var/lib".into()]);
    assert!(root.resolve("/data/kubelet").is_err());
    root.avoid(Vec::new());
    std::fs::remove_dir_all(dir.path().join("var/lib")).unwrap();
    assert!(!root.exists("/var/lib/kubelet") && !root.exists("/var/lib"));
}
