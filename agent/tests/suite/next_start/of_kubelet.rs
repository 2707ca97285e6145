//! The kubelet's next start, and advice to restart it.

use super::*;

#[test]
fn the_kubelets_own_files_have_to_be_usable() {
    let pem = |tag: &str| format!("-----BEGIN {tag}-----\nMAA=\n-----END {tag}-----\n");
    let machine = Machine::new();
    let [certificate, key] = ["crt", "key"].map(|suffix| format!("/var/lib/kubelet/pki/kubelet.{suffix}"));
    machine
        .age()
        .write(&certificate, pem("CERTIFICATE"))
        .stops_kubelet("kubelet.key: it does not exist");
    machine
        .write(&key, "garbage")
        .stops_kubelet("kubelet.key: it holds no private key");
    assert_eq!(machine.write(&key, pem("EC PRIVATE KEY")).next().bad_files, []);
    machine
        .write(&certificate, "")
        .stops_kubelet("kubelet.crt: a certificate in it is missing");

    let machine = Machine::new();
    let kubeconfig = "/etc/kubernetes/kubelet.conf";
    machine.age().write(
        KUBELET_UNIT,
        format!("[Service]\nExecStart=/usr/bin/kubelet --kubeconfig={kubeconfig}"),
    );
    machine
        .write(kubeconfig, "garbage")
        .stops_kubelet("not a valid kubeconfig");
    machine.write(kubeconfig, "").stops_kubelet("no current context");
    let named = "current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\n\
                 clusters: [{name: c, cluster: {server: 'https://api.test', certificate-authority: ca.crt}}]";
    machine
        .write(kubeconfig, named)
        .write("/etc/kubernetes/ca.crt", "")
        .stops_kubelet("ca.crt: a certificate");
    assert_eq!(
        machine
            .write("/etc/kubernetes/ca.crt", pem("CERTIFICATE"))
            .next()
            .bad_files,
        []
    );

    let checkpoint = r#"{"data":"{\"entries\":{\"a6e61104-96e3-468f-9b40-b61683fb1ea0\":{\"ContainerResources\":{\"kube-flannel\":{}}}}}","checksum":1028520866}"#;
    let path = "/var/lib/kubelet/allocated_pods_state";
    assert_eq!(machine.write(path, checkpoint).next().bad_files, []);
    machine
        .write(path, checkpoint.replace("a6e", "a6f"))
        .stops_kubelet("checkpoint is damaged");
}

#[test]
fn a_kubelet_whose_unit_or_kubeconfig_flag_has_gone_will_not_come_back() {
    let machine = Machine::new();
    machine.age().write("/proc/70/cmdline", "kubelet\0--kubeconfig=/k");
    let mut case = Case::healthy();
    case.kubelet().next = Observed::Seen(machine.next());
    assert!(
        case.finds(CHECK, "has no --kubeconfig")
            .summary
            .contains("10-kubeadm.conf")
    );

    machine.write(
        &format!("{KUBELET_UNIT}.d/a.conf"),
        "[Service]\nExecStart=/usr/bin/kubelet",
    );
    let damaged = machine.write(KUBELET_UNIT, "garbage").next().damaged_unit;
    assert_eq!(damaged.as_deref(), Some(KUBELET_UNIT));

    machine.write("/proc/70/cgroup", "0::/system.slice/kubelet.service");
    machine
        .remove(KUBELET_UNIT)
        .stops_kubelet("kubelet.service: its unit file is gone");
}

#[test]
fn a_wrapper_is_followed_to_its_kubelet_and_flags() {
    let machine = Machine::new();
    machine.program("/bin/sh", smallest_program());
    machine.write(KUBELET_UNIT, "[Service]\nExecStart=/opt/run --max-pods=7");
    machine.program(
        "/opt/run",
        "#!/bin/sh\nARGS=\"--root-dir=/data --v=2\"\nexec /usr/bin/kubelet $ARGS \\\n \"$@\"\n",
    );
    let next = machine.next();
    let settings = next.settings.unwrap();
    assert_eq!(
        (&*next.program, settings.max_pods, &*settings.root_dir),
        ("/usr/bin/kubelet", 7, "/data")
    );

    // What only a run could show is taken from the process, for as long as the script is the one that started it.
    machine.program("/opt/run", "#!/bin/sh\n. /etc/flags\nexec /usr/bin/kubelet $FLAGS\n");
    assert_eq!(machine.next().program, "/usr/bin/kubelet");
    assert_eq!(machine.age().next().program, "/opt/run");
    assert_eq!(
        machine.kubelet(None).kubelet.exec_starts[0].kubelet(),
        "/usr/bin/kubelet"
    );
}

#[test]
fn a_changed_setting_is_shown_old_and_new_and_a_secret_is_not() {
    let machine = Machine::new();
    let config = |settings: &str| machine.write(KUBELET_CONFIG, format!("kind: KubeletConfiguration\n{settings}"));
    let baseline = config("maxPods: 200\nstaticPodURLHeader: {a: [PLANTED1]}")
        .kubelet(None)
        .baseline;
    assert!(!serde_json::to_string(&baseline).unwrap().contains("PLANTED"));
    let pending = |settings: &str| {
        let read = config(settings).age().kubelet(baseline.clone()).kubelet;
        let mut case = Case::healthy();
        case.kubelet().binaries[0].version = Observed::Seen("v1.33.4".into());
        (case.kubelet().settings, case.kubelet().next) = (read.settings, read.next);
        assert!(!serde_json::to_string(&case.0).unwrap().contains("PLANTED"));
        case.finds("kubelet.restart-pending", "")
    };
    let grade = |finding: Finding| finding.plan.unwrap().grade;
    let kept = "staticPodURLHeader: {a: [PLANTED1]}";
    assert_eq!(grade(pending(&format!("maxPods: 250\n{kept}"))), Grade::Safe);
    for settings in [format!("maxPods: 110\n{kept}"), kept.into()] {
        let finding = pending(&settings);
        assert!(finding.summary.contains("(maxPods 200 to 110)"), "{}", finding.summary);
        assert_eq!(grade(finding), Grade::Disruptive);
    }
    let command = format!("/usr/bin/kubelet --config={KUBELET_CONFIG} --v=4 --manifest-url=PLANTED2");
    machine.write(KUBELET_UNIT, format!("[Service]\nExecStart={command}"));
    let summary =
        pending("maxPods: 200\nstaticPodURLHeader: {a: [PLANTED3]}\nevictionHard: {memory.available: 1Gi}").summary;
    assert!(
        summary.contains("evictionHard.memory.available 100Mi to 1Gi") && summary.contains("--v unset to 4"),
        "{summary}"
    );
}

#[test]
fn no_check_advises_a_restart_that_would_fail() {
    let mut case = Case::healthy();
    case.kubelet().process = None;
    case.0.unit.seen_mut().unwrap().active_state = "failed".into();
    let restart = "systemctl restart kubelet.service".to_owned();
    assert!(case.finds("kubelet.service", "").fix.contains(&restart));
    case.kubelet().next.seen_mut().unwrap().bad_files = vec![BadFile::new("/k", "it is empty", "")];
    let fix = case.finds("kubelet.service", "").fix;
    assert!(
        !fix.contains(&restart) && fix.concat().contains("do not restart the kubelet yet"),
        "{fix:?}"
    );

    let mismatch = |machine: &Machine| {
        let mut case = machine.case();
        case.runtime().announces_driver = false;
        case.runtime().cgroup_driver = Some("systemd".into());
        case.finds("kubelet.runtime", "cgroup driver").fix.concat()
    };
    assert!(!mismatch(&Machine::new()).contains("do not"));
    assert!(mismatch(Machine::new().write(UNIT, "")).starts_with("# do not restart the runtime yet"));
}
