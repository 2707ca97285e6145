//! The search for removable files and the clean-up itself, on a temporary tree that real processes hold open.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jiff::{SignedDuration, Timestamp};
use nodetend::change::cleanup;
use nodetend::cluster::ApiError;
use nodetend::host::Root;
use nodetend::host::disk::Scope;
use nodetend::host::disk::removable::{self, Search};
use nodetend::model::{Observed, RemovableKind, Resource, SpaceGoal};
use nodetend::parse::{mountinfo, rotated};
use proptest::prelude::*;
use serde_json::json;

use crate::cleanup_peers::Peers;
use crate::fixture::{Case, seeded};

const EMPTY_DIR: &str = "volumes/kubernetes.io~empty-dir/scratch";

fn uid(number: usize) -> String {
    format!("00000000-0000-0000-0000-{number:012}")
}

fn pod_logs(number: usize) -> String {
    format!("/var/log/pods/default_gone_{}", uid(number))
}

/// A node whose files are all an hour old. Its /proc shows a stand-in for PID 1, and the processes that a test starts.
struct Node {
    dir: tempfile::TempDir,
    case: Case,
    processes: Vec<Child>,
}

impl Drop for Node {
    fn drop(&mut self) {
        for process in &mut self.processes {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

impl Node {
    fn new() -> Self {
        let mut case = Case::healthy();
        case.0.taken_at = Timestamp::now() + SignedDuration::from_hours(1);
        let config = json!({"disk": {"hostLogs": ["/var/log", "/var/log/journal"]}});
        case.0.config = Arc::new(serde_json::from_value(config).unwrap());
        let node = Self {
            dir: tempfile::tempdir().unwrap(),
            case,
            processes: Vec::new(),
        };
        node.stand_in_process(1, "/ /", "");
        node
    }

    fn at(&self, path: &str) -> PathBuf {
        self.dir.path().join(path.trim_start_matches('/'))
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.at(path).parent().unwrap()).unwrap();
        fs::write(self.at(path), content).unwrap();
    }

    fn files(&self, paths: &[&str]) {
        for path in paths {
            self.write(path, "a line\n");
        }
    }

    fn link(&self, link: &str, target: &str) {
        fs::create_dir_all(self.at(link).parent().unwrap()).unwrap();
        symlink(target, self.at(link)).unwrap();
    }

    fn written_in(&self, path: &str, seconds: u64) {
        let time = SystemTime::now() + Duration::from_secs(seconds);
        File::open(self.at(path)).unwrap().set_modified(time).unwrap();
    }

    fn device(&self) -> (u32, u32) {
        let device = self.dir.path().metadata().unwrap().dev();
        (rustix::fs::major(device), rustix::fs::minor(device))
    }

    /// A process in a mount namespace of its own, which takes root to make for real. `mount` is "SOURCE TARGET".
    fn stand_in_process(&self, pid: u32, mount: &str, maps: &str) {
        let (major, minor) = self.device();
        let table = format!("1 1 {major}:{minor} {mount} rw - ext4 /dev/sda rw\n");
        self.write(&format!("/proc/{pid}/mountinfo"), &table);
        self.write(&format!("/proc/{pid}/maps"), maps);
        self.link(&format!("/proc/{pid}/cwd"), "/");
        self.link(&format!("/proc/{pid}/root"), "/");
        self.link(&format!("/proc/{pid}/ns/mnt"), &format!("mnt:[{pid}]"));
        fs::create_dir(self.at(&format!("/proc/{pid}/fd"))).unwrap();
    }

    fn start(&mut self, working_dir: &Path, input: Stdio) {
        let mut command = Command::new("sh");
        command.args(["-c", "echo; exec sleep 600"]).current_dir(working_dir);
        let mut process = command.stdin(input).stdout(Stdio::piped()).spawn().unwrap();
        process.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let dir = format!("/proc/{}", process.id());
        self.link(&dir, &dir);
        self.processes.push(process);
    }

    fn hold_open(&mut self, path: &str) {
        self.start(Path::new("/"), File::open(self.at(path)).unwrap().into());
    }

    fn search_within(&self, limit: Duration) -> Search {
        let root = Root::new(self.dir.path());
        let scope = Scope {
            root: &root,
            table: &mountinfo::parse(&root.proc("1/mountinfo").unwrap()),
            mount_point: "/",
        };
        removable::find(&scope, &self.case.0, Instant::now() + limit)
    }

    fn search(&self) -> Search {
        self.search_within(Duration::from_hours(1))
    }

    #[track_caller]
    fn removable(&self) -> Vec<String> {
        let search = self.search();
        assert_eq!(search.incomplete, None);
        search.found.into_iter().map(|item| item.path).collect()
    }

    fn peers(&mut self) -> Peers {
        Peers::start(&self.at(&self.case.0.runtime.seen().unwrap().socket))
    }

    /// Carries out what `search` found, with a goal that it never reaches.
    async fn clean(&self, peers: &Peers, search: &Search) -> anyhow::Result<String> {
        let paths: Vec<_> = search
            .found
            .iter()
            .map(|item| (item.kind.clone(), item.path.clone()))
            .collect();
        let goal = SpaceGoal {
            mount_point: "/".into(),
            resource: Resource::Bytes,
            available: u64::MAX,
        };
        let root = Root::new(self.dir.path());
        Box::pin(cleanup::files(&root, &peers.api, &self.case.0, &paths, &goal)).await
    }

    fn orphans(&self, count: usize) {
        for number in 0..count {
            self.write(&format!("{}/app/0.log", pod_logs(number)), "");
        }
    }

    fn pods_left(&self) -> usize {
        fs::read_dir(self.at("/var/log/pods")).unwrap().count()
    }
}

#[test]
fn only_a_provably_rotated_host_log_is_removable() {
    let node = Node::new();
    let journal = format!("/var/log/journal/id/system@{:032}-{:016}-{:016}.journal", 1, 2, 3);
    let rotated = [
        "/var/log/app.log.1",
        &journal,
        "/var/log/messages-20261201",
        "/var/log/nginx.log-20261201.gz",
        "/var/log/syslog.2.gz",
    ];
    node.files(&rotated);
    let others = "app.log messages nginx.log syslog db-dump db-dump-20261201.gz backup.tar.gz data data.1 10.0.0.12 \
                  dated.log-20261201 alone.log.1 own.log own.log-20261201 counting.log counting.log.7 \
                  journal/id/system.journal journal/id/me@home.journal unlisted/app.log.1 unlisted/app.log";
    for name in others.split_whitespace() {
        node.write(&format!("/var/log/{name}"), "data");
    }
    node.written_in("/var/log/counting.log.7", 60);
    let state =
        "logrotate state -- version 2\n\"/var/log/nginx.log\" 2026-12-1-0:0:0\n\"/var/log/db-dump\" 2026-12-1-0:0:0\n";
    node.write("/var/lib/logrotate/status", state);
    assert_eq!(node.removable(), rotated);
}

#[test]
fn the_dated_log_that_a_link_names_and_a_quiet_process_holds_stays() {
    let mut node = Node::new();
    node.files(&["/var/log/app.log-20261225", "/var/log/db-dump-20261201.gz"]);
    node.link("/var/log/app.log", "app.log-20261225");
    node.hold_open("/var/log/app.log-20261225");
    assert_eq!(node.removable(), [""; 0]);
}

/// Ways to use a file, each with the reason that the clean-up gives.
type Use = (&'static str, fn(&mut Node, &str));
const USES: [Use; 7] = [
    ("a process is using it", Node::hold_open),
    ("a process is using it", |node, path| {
        let (major, minor) = node.device();
        let inode = node.at(path).metadata().unwrap().ino();
        let maps = format!("10-20 r--s 00000000 {major:02x}:{minor:02x} {inode}   /SYSV\n");
        node.stand_in_process(2, "/ /", &maps);
    }),
    ("a symbolic link names it", |node, path| {
        node.link("/var/log/current", path)
    }),
    ("a symbolic link names it", |node, path| {
        node.link("/opt/app/logs/current", &format!("../../..{path}"))
    }),
    ("it has another hard link", |node, path| {
        fs::hard_link(node.at(path), node.at("/var/kept")).unwrap()
    }),
    ("it is mounted elsewhere", |node, path| {
        node.stand_in_process(2, &format!("{path} /data"), "")
    }),
    ("a mount is in the way", |node, path| {
        let table = fs::read_to_string(node.at("/proc/1/mountinfo")).unwrap();
        node.write(
            "/proc/1/mountinfo",
            &format!("{table}2 1 0:99 / {path} rw - tmpfs tmpfs rw\n"),
        );
    }),
];

#[tokio::test]
async fn whatever_is_in_use_is_not_planned_and_stays_if_it_was_planned_before() {
    let files = [
        "/var/log/syslog.1".to_owned(),
        "/var/log/pods/default_web_1/app/0.log.20260101-120000.gz".to_owned(),
        format!("{}/app/0.log", pod_logs(1)),
        format!("/var/lib/kubelet/pods/{}/{EMPTY_DIR}/deep/down/data", uid(1)),
    ];
    for file in &files {
        for (reason, begin_use) in USES {
            let mut node = Node::new();
            let peers = node.peers();
            node.files(&[file, "/var/log/syslog", "/var/log/syslog.9"]);
            let planned = node.search();
            assert_eq!(planned.found.len(), 2, "{planned:?}");

            begin_use(&mut node, file);
            assert_eq!(node.removable(), ["/var/log/syslog.9"], "{file}: {reason}");
            let outcome = node.clean(&peers, &planned).await.unwrap();
            assert!(outcome.starts_with("removed 1 path,"), "{file}: {outcome}");
            assert!(
                outcome.contains(reason) || outcome.contains("it has changed"),
                "{file}: {outcome}"
            );
            assert!(node.at(file).exists() && !node.at("/var/log/syslog.9").exists());
        }
    }
}

#[test]
fn remains_stay_while_they_may_belong_to_something_alive() {
    let mut node = Node::new();
    node.orphans(5);
    node.start(&node.at(&format!("{}/app", pod_logs(1))), Stdio::null());
    node.written_in(&format!("{}/app/0.log", pod_logs(2)), 3590);
    node.case.pods()[0].id.uid = uid(3);
    node.case.runtime().sandboxes[0].pod.uid = uid(4);
    node.write(
        &format!("/var/log/pods/kube-system_etcd-n1_{:032}/etcd/0.log", 7),
        "a static pod",
    );
    node.write(
        &format!("/var/lib/kubelet/pods/{}/volumes/kubernetes.io~csi/data/x", uid(0)),
        "a claim",
    );
    // Neither the kubelet's own link nor links within the remains are a use.
    let log = format!("{}/app/0.log", pod_logs(0));
    node.link("/var/log/containers/gone_default_app-1.log", &log);
    node.link(&format!("{}/latest", pod_logs(0)), &log);
    fs::hard_link(node.at(&log), node.at(&format!("{log}.copy"))).unwrap();
    assert_eq!(node.removable(), [pod_logs(0)]);
    assert_eq!(node.search().soon.inodes, 3);

    node.case.0.pods = Observed::Failed("away".into());
    assert_eq!(
        node.search(),
        Search::failed("the API or the runtime did not say which pods exist")
    );
}

#[tokio::test]
async fn nothing_goes_while_a_process_cannot_be_read() {
    let mut node = Node::new();
    let peers = node.peers();
    node.orphans(1);
    let planned = node.search();
    node.stand_in_process(2, "/ /", "");
    fs::remove_file(node.at("/proc/2/maps")).unwrap();
    fs::create_dir(node.at("/proc/2/maps")).unwrap();

    let search = node.search();
    assert!(search.found.is_empty() && search.incomplete.unwrap().starts_with("cannot read /proc/2"));
    let outcome = node.clean(&peers, &planned).await.unwrap();
    assert!(
        outcome.starts_with("removed 0 paths") && outcome.contains("cannot read /proc/2"),
        "{outcome}"
    );
    assert_eq!(node.pods_left(), 1);
}

#[tokio::test]
async fn thousands_of_orphans_are_all_counted_and_go_in_one_small_plan() {
    const COUNT: usize = 5000;
    let mut node = Node::new();
    let peers = node.peers();
    node.orphans(COUNT);
    let search = node.search();
    assert_eq!(search.incomplete, None);
    assert!(search.found.len() < 10);
    assert_eq!(
        search.found.iter().map(|item| item.size.inodes).sum::<u64>(),
        3 * COUNT as u64
    );

    node.hold_open(&format!("{}/app/0.log", pod_logs(7)));
    peers.set_pods(json!([{"metadata": {"name": "back", "namespace": "default", "uid": uid(8)}, "spec": {}}]));
    let began = Instant::now();
    let outcome = node.clean(&peers, &search).await.unwrap();
    assert!(outcome.starts_with("removed 4998 paths"), "{outcome}");
    assert!(node.at(&pod_logs(7)).exists() && node.at(&pod_logs(8)).exists());
    let allowed_listings = 1 + began.elapsed().as_secs() / 10;
    assert!((1..=allowed_listings).contains(&peers.pod_listings()));
}

#[tokio::test]
async fn a_search_that_runs_out_of_time_says_so_and_its_plan_still_frees_everything() {
    let mut node = Node::new();
    let peers = node.peers();
    node.orphans(3);
    let search = node.search_within(Duration::ZERO);
    assert_eq!(search.incomplete.as_deref(), Some("the search ran out of time"));
    node.clean(&peers, &search).await.unwrap();
    assert_eq!(node.pods_left(), 0);
}

#[tokio::test]
async fn an_api_outage_stays_recognisable_and_deletes_nothing() {
    let mut node = Node::new();
    let peers = node.peers();
    node.orphans(1);
    peers.fail_api();
    let error = node.clean(&peers, &node.search()).await.unwrap_err();
    assert_eq!(error.downcast_ref::<ApiError>().and_then(ApiError::code), Some(500));
    assert_eq!(node.pods_left(), 1);
}

#[tokio::test]
async fn a_planned_path_that_no_search_would_find_stays() {
    let mut node = Node::new();
    let peers = node.peers();
    node.orphans(1);
    node.files(&["/var/data/syslog.1", "/var/data/syslog"]);
    let mut search = node.search();
    search.found[0].path = "/var/data".into();
    search.found.push(search.found[0].clone());
    search.found[1].kind = RemovableKind::RotatedHostLog;
    search.found[1].path = "/var/data/syslog.1".into();
    node.clean(&peers, &search).await.unwrap();
    assert!(node.at("/var/data/syslog.1").exists());
}

#[test]
fn only_the_kubelets_finished_rotations_count_as_rotated_container_logs() {
    for name in ["0.log.20260101-120000", "3.log.20260101-120000.gz"] {
        assert!(rotated::container_log(name), "{name}");
    }
    for name in [
        "0.log",
        "0.log.20260101-120000.tmp",
        "0.log.bak",
        "db.log.20260101-120000",
    ] {
        assert!(!rotated::container_log(name), "{name}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_rotated_name_gives_back_its_live_log(
        stem in "[a-zé0-9.@-]{1,12}",
        suffix in r"(\.[0-9]{1,3}|-20[0-9]{6})(\.gz|\.zst)?",
    ) {
        let live = format!("{stem}.log");
        let name = format!("{live}{suffix}");
        prop_assert_eq!(rotated::host_log(&name).map(|name| name.live), Some(live.as_str()));
        prop_assert_eq!(rotated::host_log(&live), None);
        let dump = format!("{stem}.sql{suffix}");
        prop_assert_eq!(rotated::host_log(&dump), None);
        prop_assert!(!rotated::archived_journal(&name) && !rotated::container_log(&name));
    }
}
