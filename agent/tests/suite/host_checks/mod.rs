//! The area `host`, and a kubelet or a runtime that hangs or keeps dying.

mod clock_and_names;
mod crashes;
mod files_of_proc;
mod hangs;
mod limits;
mod memory;

use nodetend::model::{
    Census, FILE_MAX, Holder, INOTIFY_INSTANCES, INOTIFY_WATCHES, MemoryUse, Observed, PID_MAX, Resources, THREADS_MAX,
};

use crate::fixture::Case;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A node with 16 GiB and the kernel's defaults, and little in use.
fn stock() -> Case {
    let limits = [
        (PID_MAX, 32_768),
        (THREADS_MAX, 127_000),
        (FILE_MAX, i64::MAX.unsigned_abs()),
        (INOTIFY_INSTANCES, 128),
        (INOTIFY_WATCHES, 8192),
    ];
    let mut case = Case::healthy();
    case.0.resources = Observed::Seen(Resources {
        memory: MemoryUse {
            total: 16 * GIB,
            available: 8 * GIB,
            ..MemoryUse::default()
        },
        tasks: 900,
        handles: 4000,
        limits: limits.map(|(key, limit)| (key.to_owned(), limit)).into(),
        census: Observed::Seen(Census {
            inotify_watches: Some(Vec::new()),
            ..Census::default()
        }),
    });
    case
}

fn resources(case: &mut Case) -> &mut Resources {
    case.0.resources.seen_mut().unwrap()
}

fn census(case: &mut Case) -> &mut Census {
    resources(case).census.seen_mut().unwrap()
}

/// The pod default/web-….
fn web(case: &Case, amount: u64) -> Holder {
    Holder {
        pod_uid: Some(case.0.known_pods()[0].id.uid.clone()),
        unit: None,
        amount,
        process: "java".into(),
        pid: 4711,
    }
}

fn set_condition(case: &mut Case, kind: &str, status: &str) {
    let mut conditions = case.node().conditions.iter_mut();
    conditions.find(|condition| condition.kind == kind).unwrap().status = status.into();
}
