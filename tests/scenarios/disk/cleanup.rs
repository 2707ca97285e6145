//! What a safe clean-up takes, and what it spares.

use nodetend_lab::{Deployment, Lab, Node, QUICK, deployment, pod, until};
use serde_json::json;

use super::{NO_IMAGE_GC, empty_dir};

#[test]
fn a_clean_up_spares_all_that_is_protected_and_comes_before_an_eviction() {
    // Only containerd 2 can query a registry that has a hosts.toml, as the lab's has.
    let lab = Lab::with_nodes(1, &[("LAB_KUBELET_CONFIG", NO_IMAGE_GC), ("LAB_WORLD", "containerd2")]);
    let node = lab.node(1);
    let config = format!(
        "{QUICK}  orphanAge: 1s\ndisk: {{margin: 30%, minImageAge: 40s, keepImages: ['lab.test/kept*'], hostLogs: [/var/log]}}"
    );
    lab.deploy(&config, Deployment::WithDrain);
    let using = |image: &str| {
        lab.run(&["push", image, "2"]);
        let mut pod = pod(image, "n1", "");
        pod["spec"]["containers"][0]["image"] = json!(format!("lab.test/{image}:1"));
        pod
    };
    let pull = |image: &str| {
        lab.start(&using(image));
        lab.stop(image);
    };
    // It comes first, so that its age cannot be what protects it.
    lab.sh(&format!("{0}/tests/lab/lab archive imported 2 | {0}/tests/lab/lab exec 1 ctr -n k8s.io images import --digests --base-name lab.test/imported -", nodetend_lab::repository().display()));
    // As k3s labels its air-gap imports.
    node.sh(
        "ctr -n k8s.io images ls | awk '/^lab.test.imported/ {print $3}' | sort -u \
             | xargs -I@ ctr -n k8s.io content label @ containerd.io/distribution.source.lab.test=imported",
    );
    ["older", "newer", "kept", "pinned", "awaited", "retagged"]
        .into_iter()
        .for_each(pull);
    node.sh("ctr -n k8s.io images label lab.test/pinned:1 io.cri-containerd.pinned=pinned; ctr -n k8s.io images tag lab.test/retagged:1 example.test/only-here:1");
    let mut exited = using("exited");
    exited["spec"]["restartPolicy"] = json!("Never");
    exited["spec"]["containers"][0]["command"] = json!(["sh", "-c", "exit"]);
    lab.create(&exited);
    // Its container does not exist yet, so only the pod's spec refers to the image.
    let mut awaited = using("awaited");
    awaited["metadata"]["name"] = json!("awaited");
    awaited["spec"]["initContainers"] = json!([{"name": "forever", "image": "lab.test/app:1"}]);
    awaited["spec"]["containers"][0]["image"] = node.sh("ctr -n k8s.io images ls -q | grep awaited@").into();
    lab.create(&awaited);
    write_host_logs(&node);
    node.fill("/var/lib/unknown-data", 25);
    // Until then the plan changes, as their logs come into it and go.
    until("the kubelet has cleared up after the stopped pods", || {
        node.sh("ls /var/log/pods").lines().count() == ["awaited", "exited", "flannel", "nodetend"].len()
    });
    until("both plain images are old enough", || {
        node.check().first("disk.pressure")["repair"]["steps"]
            .to_string()
            .contains("lab.test/older:1, lab.test/newer:1")
    });
    assert_images_are_kept_while_the_registry_is_down(&lab, &node);
    lab.run(&["push", "fresh", "2"]);
    node.sh("ctr -n k8s.io images pull --plain-http 192.168.77.1:5000/fresh:1");
    // The report on the Node may still name an earlier plan.
    let plan = node.check().first("disk.pressure")["repair"]["plan"].clone();
    until("the agent offers the same plan", || {
        node.withheld("does not allow disk repairs")["plan"] == plan
    });
    let approval = json!({"nodetend.io/approve": plan});
    node.set("annotations", &approval);

    assert!(
        node.repair(1, "insufficient")["notes"]
            .to_string()
            .contains("more must be freed on /var")
    );
    let images = node.sh("ctr -n k8s.io images ls -q");
    for spared in [
        "pause:1",
        "app:1",
        "nodetend:1",
        "kept:1",
        "pinned:1",
        "awaited:1",
        "retagged:1",
        "imported:1",
        "exited:1",
        "fresh:1",
    ] {
        assert!(images.contains(spared), "{spared} is gone: {images}");
    }
    assert!(!images.contains("older") && !images.contains("newer"), "{images}");
    node.sh(&format!(
        "cd /var/log; test ! -e syslog.2.gz; ls {KEPT_HOST_LOGS} /var/lib/unknown-data"
    ));
    node.check().fails(
        "disk.pressure",
        &["beyond_safe_cleanup", "the largest use is /var/lib/unknown-data"],
    );
    node.sh("rm /var/lib/unknown-data");
    thousands_of_orphans_go_in_place_of_a_pod(&lab, &node);
}

/// Queries of the registry must also leave containerd's content and leases as they were.
fn assert_images_are_kept_while_the_registry_is_down(lab: &Lab, node: &Node) {
    let list_store = || node.sh("ctr -n k8s.io content ls -q; ctr -n k8s.io leases ls -q; ctr -n k8s.io images ls -q");
    let store_before = list_store();
    lab.run(&["stop", "registry"]);
    let findings = node.check();
    let finding = findings.fails(
        "disk.pressure",
        &["lab.test/older:1", "(the request to its registry failed)"],
    );
    assert!(
        !finding["repair"].to_string().contains("remove unused images"),
        "{finding:#}"
    );
    lab.run(&["start", "registry"]);
    until("the registry serves the images again", || {
        node.check().first("disk.pressure")["repair"]
            .to_string()
            .contains("lab.test/older:1")
    });
    assert_eq!(list_store(), store_before);
}

const KEPT_HOST_LOGS: &str =
    "syslog syslog.3 syslog.4 syslog.5 access-20260101 app.log-20261225 db-dump-20261201.gz app/unlisted.log.1";

/// Of these only `syslog.2.gz` may go. Three that look the same are open, mapped or mounted, in other mount namespaces.
fn write_host_logs(node: &Node) {
    node.sh(&format!(
        "cd /var/log; mkdir app; echo old | tee syslog.2.gz {KEPT_HOST_LOGS}; ln -s app.log-20261225 app.log
         cp $(ldd /bin/sleep | awk '/libc.so/ {{print $3}}') syslog.4; touch /run/bound"
    ));
    let uses = [
        "StandardOutput=append:/var/log/app.log",
        "StandardInput=file:/var/log/syslog.3",
        "Environment=LD_PRELOAD=/var/log/syslog.4",
        "BindPaths=/var/log/syslog.5:/run/bound",
    ];
    for property in uses {
        node.sh(&format!(
            "systemd-run -q -p Type=exec -p PrivateMounts=yes -p {property} sleep 1d"
        ));
    }
}

/// About 24 MiB are needed, 3,000 orphan log directories hold 94 MiB, and evicting a pod would do as well.
fn thousands_of_orphans_go_in_place_of_a_pod(lab: &Lab, node: &Node) {
    let fat = lab.start(&deployment(&pod("fat", "n1", ""), 1));
    node.fill(&format!("{}/cache", empty_dir(&fat)), 52);
    // The kubelet would clear them up itself.
    node.sh("systemctl stop kubelet; cd /var/log/pods
             seq -f 'default_gone_00000000-0000-0000-0000-%012g/app' 3000 >/run/orphans; xargs mkdir -p </run/orphans
             sed 's,$,/0.log,' /run/orphans | xargs -n 500 sh -c 'head -c 24k /dev/zero | tee \"$@\" >/dev/null' tee");
    until("all of them are counted", || {
        let findings = node.check();
        let safe = findings.first("disk.pressure")["evidence"]["safe_to_free"]
            .as_str()
            .unwrap();
        safe.strip_suffix(" MiB")
            .is_some_and(|mib| mib.parse::<f64>().unwrap() > 93.0)
    });
    let pod_listings = || {
        let audit = std::fs::read_to_string(lab.file("audit.log")).unwrap();
        audit
            .lines()
            .filter(|line| line.contains(r#""verb":"list""#) && line.contains("/api/v1/pods"))
            .count()
    };
    let listings_before = pod_listings();
    node.allow("disk", true);
    let record = node.repair(2, "repaired");
    assert!(
        record["notes"][0].as_str().unwrap().starts_with("removed 3000 paths"),
        "{record:#}"
    );
    assert!((1..10).contains(&(pod_listings() - listings_before)));
    assert_eq!(lab.running("fat")[0]["metadata"]["uid"], fat["metadata"]["uid"]);
    assert_eq!(node.history().len(), 2);
}
