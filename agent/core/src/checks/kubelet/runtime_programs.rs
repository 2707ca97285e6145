//! The programs with which the runtime starts a container.

use crate::checks::{Check, Verdict};
use crate::facts::kubelet::joined;
use crate::facts::prerequisites::programs;
use crate::model::{Severity, Snapshot, skipped};

pub const CHECK: Check = Check {
    id: "kubelet.runtime-programs",
    title: "The runtime answers, but its shim, runc or the kubelet's mount cannot run",
    symptom: "The Node is Ready and running pods go on, but new ones fail with `failed to start shim`, `\"runc\": executable file \
              not found in $PATH` or `error while loading shared libraries`.",
    cause: "The runtime runs these programs afresh for each container, and does not notice when one is removed or damaged. They \
            are looked for as the runtime does, on its own PATH, and followed to their interpreters and libraries. Only those \
            of the default runtime class are judged. The kubelet runs `mount` for each secret and token.",
    fix: "Install the package again. The runtime needs no restart.",
    repair: None,
    explained_by: &[],
    run,
};

fn run(snapshot: &Snapshot) -> Verdict {
    joined(snapshot)?;
    let found = snapshot.prerequisites.need()?;
    let runtime = &snapshot.runtime.need()?.name;
    let names = programs::of_runtime(snapshot);
    if names.is_empty() && found.kubelet_tools.is_empty() {
        return skipped(format!("{runtime} does not say which programs it runs"));
    }
    let tools = programs::KUBELET_TOOLS
        .into_iter()
        .filter_map(|(name, consequence, severity)| {
            let program = found.kubelet_tools.get(name)?;
            let called = format!("the kubelet's {name}");
            Some(programs::finding(snapshot, &called, program, (consequence, severity)))
        });
    let judge = |name: &str| {
        let effect = ("no new container can start", Severity::Critical);
        let program = found.programs.get(name)?;
        Some(programs::finding(
            snapshot,
            &format!("{runtime}'s {name}"),
            program,
            effect,
        ))
    };
    programs::verdict(names.into_iter().filter_map(judge).chain(tools))
}
