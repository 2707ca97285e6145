//! A source whose subject nothing announces is read when a glance sees a change, and not before.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use nodetend::host::Root;
use nodetend::host::places::Mark;
use nodetend::model::NoVerdict;
use nodetend::sources::engine::beat::Beat;
use nodetend::sources::engine::{Context, Readings, Source, schedule};
use tokio::task::LocalSet;
use tokio::time::Instant;

use crate::scheduling::observer_of;

/// Stores a file's text as the snapshot's `api_version`.
struct Setting;

fn setting(root: &Root) -> String {
    root.text("/setting").unwrap()
}

impl Source for Setting {
    const NAME: &'static str = "a setting";
    const AFTER: &'static [&'static str] = &[];
    type Inputs = ();
    type Reading = String;

    fn inputs(_: &Readings) {}

    async fn read(&mut self, context: &Context, _: &Readings) -> Result<String, NoVerdict> {
        let value = context.blocking(Self::NAME, |root| Ok(setting(root))).await?;
        let seen = value.clone();
        context.glance(move |root| setting(root) != seen);
        Ok(value)
    }

    fn store(reading: Result<String, NoVerdict>, known: &mut Readings) {
        known.snapshot_mut().api_version = reading.into();
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_is_read_at_the_next_glance_and_no_change_at_the_next_poll() {
    let dir = tempfile::tempdir().unwrap();
    let set = |value| std::fs::write(dir.path().join("setting"), value).unwrap();
    set("1");
    let observer = observer_of(dir.path(), vec![schedule(Setting)]).unwrap();
    let test = async {
        let began = Instant::now();
        observer.start_watching(None).await;
        observer.observe_changes().await;
        set("0");
        observer.changed().await;
        assert!(began.elapsed() <= Duration::from_secs(15), "{:?}", began.elapsed());
        assert_eq!(observer.observe_changes().await.api_version.seen().unwrap(), "0");
        observer.changed().await;
        assert_eq!(began.elapsed(), Duration::from_mins(1));
    };
    LocalSet::new().run_until(test).await;
}

#[test]
fn a_mark_notices_what_would_keep_a_pod_from_starting_and_no_ordinary_write() {
    let changes = |change: &dyn Fn(&std::path::Path) -> std::io::Result<()>| {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("hosts");
        std::fs::write(&file, "127.0.0.1 localhost").unwrap();
        let mark = Mark::of(&Root::new(dir.path()), "/hosts").unwrap();
        change(&file).unwrap();
        mark.has_changed()
    };
    assert!(!changes(&|file| std::fs::write(file, "::1 localhost")));
    assert!(changes(&|file| std::fs::write(file, "")));
    assert!(changes(&|file| std::fs::remove_file(file)));
    assert!(changes(&|file| std::fs::set_permissions(
        file,
        PermissionsExt::from_mode(0o000)
    )));
}

#[tokio::test(start_paused = true)]
async fn work_that_repeats_wakes_together_however_long_each_part_took() {
    let seconds = Duration::from_secs;
    let beat = Beat::default();
    tokio::time::sleep(beat.until_next(seconds(10))).await;
    let next = Instant::now() + seconds(10);
    let is_at_next = |pause: Duration| (next - Instant::now()).abs_diff(pause) <= Duration::from_millis(1);
    for _ in 0..4 {
        assert!(is_at_next(beat.until_next(seconds(10))));
        tokio::time::sleep(seconds(1)).await;
    }
    tokio::time::sleep(seconds(2)).await;
    assert!(is_at_next(beat.until_next(seconds(5))));
    assert!(beat.until_next(seconds(10)) > seconds(13), "a long round gets its rest");
    assert_eq!(beat.until_next(Duration::ZERO), Duration::ZERO);
}
