//! A drain starts only if every pod may be evicted and has a healthy destination.

use super::*;

/// Returns why the drain of n1 is withheld, or `None` if it has evicted a pod.
async fn try_drain(arrange: impl FnOnce(&Shared)) -> Option<String> {
    let mut withheld = None;
    with_api(async |server| {
        arrange(server);
        let node = start_upgradable_node(server).await;
        allow_drain(&node).await;
        if list_evicted(server).is_empty() {
            assert!(node.history().is_empty() && !is_cordoned(&node));
            withheld = Some(node.withheld());
        }
    })
    .await;
    withheld
}

fn request_cpu(cpu: &str) -> Value {
    json!({"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]})
}

fn require_term(kind: &str, app: &str, key: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn report_finding(check: &str, severity: &str) -> Value {
    let report = json!({"findings": [{"check": check, "severity": severity}]});
    json!({"metadata": {"annotations": {keys::REPORT: report.to_string()}}})
}

/// `web-1` runs on n1 with `spec`. It has no destination if n2 is changed by `unfit`, and has one if by `fit`.
async fn assert_depends_on_node(spec: Value, unfit: Value, fit: Value, reason: &str) {
    let drain_to = async |node: &Value| {
        try_drain(|server| {
            add_node(server, "n2", node);
            add_pod(server, "web-1", "n1", &json!({"spec": spec}));
        })
        .await
    };
    assert_eq!(
        drain_to(&unfit).await,
        Some(format!("shop/web-1 has no destination: n2 {reason}"))
    );
    assert_eq!(drain_to(&fit).await, None, "{reason}");
}

#[tokio::test(start_paused = true)]
async fn an_unavailable_or_unhealthy_node_is_no_destination() {
    let with_conditions = |conditions: Value| json!({"status": {"conditions": conditions}});
    let pressure = json!([{"type": "Ready", "status": "True"}, {"type": "MemoryPressure", "status": "True"}]);
    for (unfit, reason) in [
        (json!({"spec": {"unschedulable": true}}), "is cordoned"),
        (
            with_conditions(json!([{"type": "Ready", "status": "Unknown"}])),
            "is not Ready",
        ),
        (with_conditions(pressure), "has the condition MemoryPressure"),
        (
            report_finding("disk.pressure", "warning"),
            "has a warning disk.pressure finding",
        ),
    ] {
        // Every node of a fleet can have this finding, and it does not affect pods.
        assert_depends_on_node(
            json!({}),
            unfit,
            report_finding("kubelet.exec-start", "warning"),
            reason,
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn selectors_taints_and_resources_restrict_the_destination() {
    let with_label = |value: &str| json!({"metadata": {"labels": {"cores": value}}});
    let selector = json!({"nodeSelector": {"cores": "8"}});
    assert_depends_on_node(
        selector,
        with_label("4"),
        with_label("8"),
        "does not match the nodeSelector cores=8",
    )
    .await;

    let terms =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["4"]}]}]});
    let affinity = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
    assert_depends_on_node(
        affinity,
        with_label("4"),
        with_label("16"),
        "does not match the required node affinity",
    )
    .await;

    let with_taint =
        |value: &str| json!({"spec": {"taints": [{"key": "team", "value": value, "effect": "NoSchedule"}]}});
    let toleration = json!({"tolerations": [{"key": "team", "value": "web"}]});
    assert_depends_on_node(
        toleration,
        with_taint("db"),
        with_taint("web"),
        "has the untolerated taint team:NoSchedule",
    )
    .await;

    let with_cpu = |cpu: &str| json!({"status": {"allocatable": {"cpu": cpu}}});
    let mut with_init = request_cpu("1");
    with_init["initContainers"] = json!([
        {"restartPolicy": "Always", "resources": {"requests": {"cpu": "500m"}}},
        {"resources": {"requests": {"cpu": "2"}}},
    ]);
    let reason = "has insufficient cpu (2500m requested, 2499m available)";
    assert_depends_on_node(with_init, with_cpu("2499m"), with_cpu("2.5"), reason).await;
}

#[tokio::test(start_paused = true)]
async fn an_image_that_cannot_be_pulled_has_to_be_on_every_feasible_node() {
    const UNSERVED: &str = "down.example/app:1";
    for (image, policy, cached, reason) in [
        (
            "app:1",
            "Never",
            "docker.io/library/app:2",
            Some("lacks the image app:1"),
        ),
        ("app:1", "Never", "docker.io/library/app:1", None),
        (
            UNSERVED,
            "IfNotPresent",
            "other",
            Some("its registry does not serve it"),
        ),
        (UNSERVED, "IfNotPresent", UNSERVED, None),
        (UNSERVED, "Always", UNSERVED, Some("its registry does not serve it")),
        ("app:1", "Always", "other", None),
    ] {
        let withheld = try_drain(|server| {
            add_node(server, "n2", &json!({"status": {"images": [{"names": [image]}]}}));
            add_node(server, "n3", &json!({"status": {"images": [{"names": [cached]}]}}));
            let container = json!({"image": image, "imagePullPolicy": policy});
            add_pod(server, "web-1", "n1", &json!({"spec": {"containers": [container]}}));
        });
        let withheld = withheld.await;
        assert_eq!(withheld.is_some(), reason.is_some(), "{image} {policy} {cached}");
        assert_has(&withheld.unwrap_or_default(), reason.unwrap_or_default());
    }
}

#[tokio::test(start_paused = true)]
async fn other_pods_restrict_the_destination() {
    let host_port = json!({"containers": [{"ports": [{"hostPort": 80, "protocol": "TCP"}]}]});
    let constraint = json!({
        "maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}},
    });
    for (spec, other, other_spec, reason) in [
        (host_port.clone(), "db-1", host_port, "has host port 80 in use"),
        (request_cpu("1"), "db-1", request_cpu("1500m"), "has insufficient cpu"),
        (
            require_term("podAntiAffinity", "db", HOSTNAME),
            "db-1",
            json!({}),
            "violates the pod anti-affinity with shop/db-1",
        ),
        (
            json!({}),
            "db-1",
            require_term("podAntiAffinity", "web", HOSTNAME),
            "whose pod anti-affinity excludes it",
        ),
        (
            json!({"topologySpreadConstraints": [constraint]}),
            "web-2",
            json!({}),
            "violates the topology spread constraint",
        ),
    ] {
        for has_third_node in [false, true] {
            let withheld = try_drain(|server| {
                add_node(server, "n2", &json!({}));
                if has_third_node {
                    add_node(server, "n3", &json!({}));
                }
                add_pod(server, "web-1", "n1", &json!({"spec": spec}));
                add_pod(server, other, "n2", &json!({"spec": other_spec}));
            });
            let withheld = withheld.await;
            assert_eq!(withheld.is_none(), has_third_node, "{reason}: {withheld:?}");
            assert!(
                withheld.as_ref().is_none_or(|text| text.contains(reason)),
                "{withheld:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_with_affinity_needs_a_node_in_the_zone_of_its_partner() {
    for (zone, has_destination) in [("b", false), ("a", true)] {
        let withheld = try_drain(|server| {
            add_node(server, "n2", &json!({"metadata": {"labels": {"zone": zone}}}));
            add_node(server, "n3", &json!({"spec": {"unschedulable": true}}));
            add_pod(server, "db-1", "n3", &json!({}));
            add_pod(
                server,
                "web-1",
                "n1",
                &json!({"spec": require_term("podAffinity", "db", "zone")}),
            );
        });
        assert_eq!(withheld.await.is_none(), has_destination, "zone {zone}");
    }
}

#[tokio::test(start_paused = true)]
async fn pods_that_each_fit_alone_do_not_share_the_same_free_cpu() {
    let withheld = try_drain(|server| {
        add_node(server, "n2", &json!({}));
        add_pod(server, "web-1", "n1", &json!({"spec": request_cpu("1500m")}));
        add_pod(server, "web-2", "n1", &json!({"spec": request_cpu("1")}));
    });
    let expected = "shop/web-2 has no destination: n2 has insufficient cpu (1000m requested, 500m available)";
    assert_eq!(withheld.await.unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_tied_to_its_node_has_no_destination() {
    let on_node = |name: &str| {
        let terms = json!([{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [name]}]}]);
        json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}})
    };
    for (volume, reason) in [
        (
            on_node("n1"),
            Some("n2 cannot attach the volume of PersistentVolumeClaim data"),
        ),
        (
            json!({"hostPath": {"path": "/data"}}),
            Some("its PersistentVolumeClaim data is a hostPath"),
        ),
        (json!({"csi": {}}), None),
    ] {
        let withheld = try_drain(|server| {
            add_node(server, "n2", &json!({}));
            let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
            add_pod(server, "db-1", "n1", &json!({"spec": {"volumes": [claim]}}));
            lock(server).responses.extend([
                (
                    "/api/v1/namespaces/shop/persistentvolumeclaims/data".into(),
                    json!({"spec": {"volumeName": "pv"}}),
                ),
                ("/api/v1/persistentvolumes/pv".into(), json!({"spec": volume})),
            ]);
        });
        let withheld = withheld.await;
        assert_eq!(withheld.is_some(), reason.is_some(), "{volume}");
        assert_has(&withheld.unwrap_or_default(), reason.unwrap_or_default());
    }

    for is_read_only in [false, true] {
        let withheld = try_drain(|server| {
            add_node(server, "n2", &json!({}));
            let spec = json!({
                "volumes": [{"name": "data", "hostPath": {"path": "/srv/db"}}],
                "containers": [{"volumeMounts": [{"name": "data", "readOnly": is_read_only}]}],
            });
            add_pod(server, "db-1", "n1", &json!({"spec": spec}));
        });
        let expected = "shop/db-1 has no destination: it writes to the hostPath /srv/db";
        assert_eq!(withheld.await.as_deref(), (!is_read_only).then_some(expected));
    }

    let withheld = try_drain(|server| {
        add_node(server, "n2", &json!({}));
        add_replica_set(
            server,
            "db",
            &json!({"spec": {"template": {"spec": {"nodeName": "n1"}}}}),
        );
        add_pod(server, "db-1", "n1", &json!({}));
    });
    assert_has(&withheld.await.unwrap(), "its pod template sets nodeName");
}

#[tokio::test(start_paused = true)]
async fn a_broken_node_that_the_scheduler_may_choose_blocks_the_drain_until_it_is_cordoned() {
    for is_cordoned in [false, true] {
        let withheld = try_drain(|server| {
            let mut broken = report_finding("network.bridge-address", "critical");
            broken["spec"] = json!({"unschedulable": is_cordoned});
            add_node(server, "n2", &json!({}));
            add_node(server, "n3", &broken);
            add_pod(server, "web-1", "n1", &json!({}));
        });
        let withheld = withheld.await;
        assert_eq!(withheld.is_none(), is_cordoned);
        assert!(withheld.is_none_or(|text| text.contains("the scheduler may choose n3")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_forbids_eviction_or_would_not_be_replaced_blocks_the_drain() {
    const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
    let owned_by =
        |api_version: &str, kind: &str| json!([{"apiVersion": api_version, "kind": kind, "controller": true}]);
    for (metadata, reason) in [
        (json!({"annotations": {SAFE_TO_EVICT: "false"}}), Some(SAFE_TO_EVICT)),
        (
            json!({"annotations": {"karpenter.sh/do-not-disrupt": "true", SAFE_TO_EVICT: "true"}}),
            Some("karpenter.sh/do-not-disrupt"),
        ),
        (
            json!({"ownerReferences": owned_by("batch/v1", "Job")}),
            Some("belongs to a Job"),
        ),
        (
            json!({"ownerReferences": owned_by("apps.kruise.io/v1beta1", "StatefulSet")}),
            Some("may not replace it"),
        ),
        (
            json!({"ownerReferences": [], "annotations": {SAFE_TO_EVICT: "true"}}),
            Some("has no controller"),
        ),
        (
            json!({"ownerReferences": owned_by("batch/v1", "Job"), "annotations": {SAFE_TO_EVICT: "true"}}),
            None,
        ),
        (json!({"annotations": {"karpenter.sh/do-not-disrupt": "false"}}), None),
    ] {
        let withheld = try_drain(|server| {
            add_node(server, "n2", &json!({}));
            add_pod(server, "web-1", "n1", &json!({"metadata": metadata}));
        });
        let withheld = withheld.await;
        assert_eq!(withheld.is_some(), reason.is_some(), "{metadata}");
        assert_has(&withheld.unwrap_or_default(), reason.unwrap_or_default());
    }
}

#[tokio::test(start_paused = true)]
async fn a_ready_replica_stays_while_another_fails_to_start() {
    for (reason, is_blocked) in [("CreateContainerConfigError", true), ("ContainerCreating", false)] {
        let withheld = try_drain(|server| {
            add_node(server, "n2", &json!({}));
            add_replica_set(server, "web", &json!({"status": {"readyReplicas": 2}}));
            add_pod(server, "web-1", "n1", &json!({}));
            add_pod(server, "web-3", "n2", &json!({}));
            add_starting_pod(server, "web-2", reason);
        });
        let expected =
            format!("shop/web-1 has no destination: shop/web-2, of the same controller, fails on n2 with {reason}");
        assert_eq!(withheld.await, is_blocked.then_some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_ready_pod_of_a_workload_is_evicted_only_if_its_owner_allows_that() {
    let safe_to_evict = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"});
    for (annotations, has_budget, has_sibling, is_blocked) in [
        (json!({}), false, false, true),
        (safe_to_evict, false, false, false),
        (json!({}), true, false, false),
        (json!({}), false, true, false),
    ] {
        let withheld = try_drain(|server| {
            add_node(server, "n2", &json!({}));
            add_replica_set(
                server,
                "api",
                &json!({"spec": {"replicas": 1}, "status": {"readyReplicas": 1}}),
            );
            add_pod(
                server,
                "api-1",
                "n1",
                &json!({"metadata": {"annotations": annotations}}),
            );
            if has_budget {
                add_budget(server, "api", 1, 0);
            }
            if has_sibling {
                add_pod(server, "api-2", "n2", &json!({}));
            }
        });
        assert_eq!(
            withheld.await.as_deref(),
            is_blocked.then_some("shop/api-1 is the only ready pod of ReplicaSet api")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_pool_is_found_in_a_large_cluster_without_listing_all_nodes() {
    with_api(async |server| {
        for index in 0..1000 {
            let pool = if index == 999 { "gpu" } else { "general" };
            add_node(
                server,
                &format!("worker-{index:04}"),
                &json!({"metadata": {"labels": {"pool": pool}}}),
            );
        }
        add_pod(
            server,
            "web-1",
            "n1",
            &json!({"spec": {"nodeSelector": {"pool": "gpu"}}}),
        );
        allow_drain(&start_upgradable_node(server).await).await;
        assert_eq!(list_evicted(server), ["web-1"]);
        let calls = lock(server).calls.clone();
        let node_lists = calls
            .iter()
            .filter(|call| call.path.starts_with("/api/v1/nodes?labelSelector"));
        let page_sizes: Vec<_> = node_lists
            .map(|call| fake_api::parameter(&call.path, "limit"))
            .collect();
        // Two assessments, each with a list of any Nodes and one page of the pool.
        assert_eq!(page_sizes, [25; 10]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn only_an_approval_that_accepts_downtime_evicts_pods_without_a_destination() {
    with_api(async |server| {
        add_pod(server, "web-1", "n1", &json!({}));
        add_pod(server, "web-2", "n1", &json!({}));
        let node = start_upgradable_node(server).await;
        let plan = node.offers().remove(0).plan;
        node.annotate(keys::APPROVE, &plan);
        seconds(30).await;
        assert_has(
            &node.withheld(),
            "shop/web-2 has no destination: there is no other node",
        );
        assert_has(&node.offers()[0].allow[0], &format!("{plan},accept-downtime"));

        // Each pod passes a dry run alone, and the second eviction would then block.
        add_budget(server, "web", 2, 1);
        node.annotate(keys::APPROVE, &format!("{plan},accept-downtime"));
        minutes(3).await;
        assert_has(
            &node.withheld(),
            "PodDisruptionBudget web (2 healthy, 1 required) allows 1 disruption",
        );
        assert_eq!(node.history(), [] as [nodetend::model::Record; 0]);

        add_budget(server, "web", 2, 0);
        minutes(3).await;
        assert_eq!(list_evicted(server), ["web-1", "web-2"]);
        assert!(!node.history()[0].notes.concat().contains("could not drain"));
    })
    .await;
}

/// A node whose kubelet repair is safe, and so has no drain.
fn build_patch_upgrade_case() -> Case {
    let mut case = Case::example("stale-kubelet-unit");
    let mut binaries = case.kubelet().binaries.iter_mut();
    let newer = binaries
        .find(|binary| binary.paths[0] == "/usr/local/bin/kubelet")
        .unwrap();
    newer.version = nodetend::model::Observed::Seen("v1.33.5".into());
    case
}

#[tokio::test(start_paused = true)]
async fn a_restart_without_a_drain_keeps_a_ready_replica_and_takes_the_disruptive_slot() {
    for (probe, replica_node, is_blocked) in [
        ("readinessProbe", "n1", true),
        ("startupProbe", "n1", true),
        ("readinessProbe", "n2", false),
        ("livenessProbe", "n1", false),
    ] {
        with_api(async |server| {
            let patch = json!({"spec": {"containers": [{probe: {"tcpSocket": {"port": 80}}}]}});
            add_pod(server, "web-1", "n1", &patch);
            add_pod(server, "web-2", replica_node, &patch);
            let node = TestNode::started(server, "n1", build_patch_upgrade_case());
            node.annotate(keys::REPAIR, "kubelet");
            seconds(10).await;
            assert_eq!(node.history().is_empty(), is_blocked, "{probe} {replica_node}");
            if is_blocked {
                assert_has(&node.withheld(), "shop/web-1 is not ready for a while");
            } else {
                let was_claimed = ["disruptive-0", "safe-0"].map(|name| lock(server).get(Kind::Lease, name).is_some());
                assert_eq!(was_claimed, [true, false]);
            }
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_without_a_drain_is_withheld_while_the_pods_request_more_than_the_node_has() {
    for (allocatable, is_blocked) in [("2", false), ("1", true)] {
        with_api(async |server| {
            let case = build_patch_upgrade_case();
            let spec = json!({"containers": [{"resources": {"requests": {"example.com/license": "1"}}}]});
            for name in ["web-1", "web-2"] {
                add_pod(server, name, "n1", &json!({"spec": spec}));
            }
            let node = TestNode::started(server, "n1", case);
            node.patch(&json!({"status": {"allocatable": {"example.com/license": allocatable}}}));
            node.annotate(keys::REPAIR, "kubelet");
            seconds(10).await;
            assert_eq!(node.history().is_empty(), is_blocked);
            if is_blocked {
                assert_has(
                    &node.withheld(),
                    "the pods request 2 of example.com/license, and the Node has 1",
                );
            }
        })
        .await;
    }
}
