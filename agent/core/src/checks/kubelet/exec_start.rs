use crate::checks::{Check, Verdict};
use crate::distribution::Style;
use crate::facts::kubelet::{api_version, joined};
use crate::model::{Binary, ExecStart, Finding, Kubelet, Severity, Snapshot, Version, skipped, unknown};
use crate::parse::unit::is_plain_path;
use crate::plans::{kubelet_restart, newer_kubelet};
use crate::text::shell;

pub const CHECK: Check = Check {
    id: "kubelet.exec-start",
    title: "The kubelet's unit still starts an older binary",
    symptom: "An upgrade reported success, but `kubectl get nodes` shows the old version.",
    cause: "A drop-in overrides the unit's ExecStart. kubespray installs `/usr/local/bin/kubelet`, while a `10-kubeadm.conf` left \
            by a package keeps starting `/usr/bin/kubelet`. A wrapper script is read, and followed to its kubelet. A newer kubelet that no file of the unit names is reported as \
            information only, since it may be staged on purpose.",
    fix: "Point ExecStart at the new binary, reload systemd and restart the kubelet. Across a minor version, drain first.",
    repair: Some(
        "Writes the drop-in `zz-nodetend.conf` with the same arguments and the newer binary, reloads, restarts, and verifies that \
         the process stays up and the Node is Ready with the new version. Safe within a minor version; across one it drains and \
         is disruptive. It never downgrades, skips a minor or passes the API server, needs proof that the new binary will \
         come up, and is not offered where a provider manages the unit or `/etc` is read-only. When a package upgrade later \
         makes this drop-in the stale one, the repair removes it.",
    ),
    explained_by: &[],
    run,
};

/// A kubelet that is newer than the one that the unit starts.
struct Newer<'a> {
    path: &'a str,
    version: Version,
    /// The overridden ExecStart that names it, and so shows that it was meant to run.
    named_by: Option<&'a ExecStart>,
}

fn run(snapshot: &Snapshot) -> Verdict {
    let kubelet = joined(snapshot)?;
    let distribution = snapshot.host.need()?.distribution();
    if distribution.style != Style::Unit {
        return skipped(format!(
            "under {} the kubelet has no unit of its own",
            distribution.name
        ));
    }
    let unit = snapshot.unit.need()?;
    let Some(line) = kubelet.exec_starts.last().filter(|line| line.program == unit.program) else {
        return unknown(format!(
            "the files of {} differ from what systemd has loaded",
            unit.name
        ));
    };
    let Some(current) = kubelet.binary(line.kubelet()) else {
        return unknown(format!(
            "{} starts {}, which is not a kubelet that can be compared",
            unit.name, unit.program
        ));
    };
    if line.is_ours() && !line.same_arguments {
        return Ok(vec![outdated_drop_in(line)]);
    }
    if kubelet.binaries.len() == 1 {
        return Ok(Vec::new());
    }
    let Some(old) = Version::parse(current.version.need()?) else {
        return unknown(format!("{} names no version", line.kubelet()));
    };
    if let Some(newer) = newest(kubelet, old) {
        return Ok(vec![stale_binary(snapshot, kubelet, line, old, &newer)]);
    }
    // A binary that the unit's files name and whose version is not known may be a newer one.
    for binary in &kubelet.binaries {
        if naming_line(kubelet, binary).is_some() {
            binary.version.need()?;
        }
    }
    Ok(Vec::new())
}

fn naming_line<'a>(kubelet: &'a Kubelet, binary: &Binary) -> Option<&'a ExecStart> {
    kubelet
        .exec_starts
        .iter()
        .rfind(|line| binary.paths.iter().any(|path| path == line.kubelet()))
}

/// One that the unit's files name comes before one that is merely installed.
fn newest(kubelet: &Kubelet, old: Version) -> Option<Newer<'_>> {
    let mut candidates = Vec::new();
    for binary in &kubelet.binaries {
        if let Some(version) = binary.parsed_version()
            && version > old
        {
            let named_by = naming_line(kubelet, binary);
            let path = named_by.map_or(binary.real_path(), ExecStart::kubelet);
            candidates.push(Newer {
                path,
                version,
                named_by,
            });
        }
    }
    candidates
        .into_iter()
        .max_by_key(|newer| (newer.named_by.is_some(), newer.version))
}

/// The hidden arguments have not been tried, so no restart is advised until they are in force.
fn outdated_drop_in(line: &ExecStart) -> Finding {
    let summary = format!("{} hides arguments that have changed since it was written", line.file);
    Finding::new(Severity::Warning, &line.file, summary)
        .fix(format!("rm {}", shell(&line.file)))
        .fix(format!("# make sure that ExecStart then names {}", line.program))
        .fix("systemctl daemon-reload  # kubelet.restart-pending then says whether a restart would work")
}

fn stale_binary(snapshot: &Snapshot, kubelet: &Kubelet, line: &ExecStart, old: Version, newer: &Newer) -> Finding {
    let Newer {
        path,
        version,
        named_by,
    } = *newer;
    let too_new = api_version(snapshot).is_some_and(|api| version.minors_ahead(api) > 0);
    let should_run = named_by.is_some() && !too_new;
    let severity = if should_run { Severity::Warning } else { Severity::Info };
    let (starter, file) = match line.wraps {
        Some(_) => (format!("{}, through {},", line.file, line.program), &line.program),
        None => (line.file.clone(), &line.file),
    };
    let summary = format!("{starter} starts {} ({old}), but {path} is {version}", line.kubelet());
    let finding = Finding::new(severity, &line.file, summary)
        .with("overrides", named_by.map(|line| &line.file))
        .with(
            "running",
            kubelet.process.as_ref().and_then(|process| process.exe.as_ref()),
        )
        .with("node_reports", snapshot.node.seen().map(|node| &node.kubelet_version))
        .with("api_server", snapshot.api_version.seen());
    let plan = should_run.then(|| newer_kubelet::plan(snapshot, path, old)).flatten();
    let mut commands = kubelet_restart::by_hand(snapshot, path);
    let is_editable = line.wraps.is_none() && is_plain_path(line.kubelet()) && is_plain_path(path);
    let restart = commands.iter_mut().find(|command| command.starts_with("systemctl "));
    // An edit without the restart would take effect, untried, at the next boot. So both run, or neither.
    match restart.filter(|_| plan.is_some() && is_editable) {
        Some(restart) => *restart = format!("{} && {restart}", build_edit_command(line, path)),
        None => commands.insert(0, format!("# in {file}, replace {} with {path}", line.kubelet())),
    }
    finding.fixes(commands).plan(plan)
}

/// Replaces the binary of `line` with `new_path`. `-z` lets the match span a line continuation.
fn build_edit_command(line: &ExecStart, new_path: &str) -> String {
    let old_pattern = line.kubelet().replace('.', "[.]").replace('+', "[+]");
    format!(
        r"sed -i --follow-symlinks -Ez 's|(ExecStart\s*=\W*){old_pattern}|\1{new_path}|g' {}",
        shell(&line.file)
    )
}
