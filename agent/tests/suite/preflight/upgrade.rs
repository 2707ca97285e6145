//! What a target's kubelet drops or demands.

use nodetend::model::{Observed, RuntimeFault, RuntimeFaultKind};
use nodetend::preflight::table::{self, FIELDS, FLAGS, GATES, KNOWN, NEEDS};

use super::{CONFIG, DROP_IN, UNIT, node};

const FAILS: &str = "fails_upgrade";

#[test]
fn a_flag_stops_the_release_that_removed_it_and_no_earlier_one() {
    let case = node(34).given("--pod_infra_container_image=pause --max-pods 9", "", "");
    case.preflight("1.35").fails(FAILS, "removed in 1.35");
    case.preflight("1.35").fails(
        FAILS,
        &format!("remove the flag --pod-infra-container-image from {UNIT}"),
    );
    case.preflight("1.34").notes("1.34 is the last");
    case.preflight("").passes();
    node(34)
        .given("--max-pods 9 -v2 --oom-score-adj -999", "", "")
        .preflight("1.35")
        .passes();
}

#[test]
fn a_gate_stops_a_release_that_lacks_it_or_locks_it_to_the_other_value() {
    let with = |gates: &str| node(32).given("", "", &format!("featureGates: {{{gates}}}"));
    with("AppArmor: true").preflight("1.33").fails(FAILS, DROP_IN);
    with("SidecarContainers: false")
        .preflight("1.33")
        .fails(FAILS, "locked to true");
    with("SidecarContainers: false").preflight("1.32").passes();
    with("SidecarContainers: true")
        .preflight("1.33")
        .notes("due to be removed");
    with("MemoryQoS: true").preflight("1.33").passes();
}

#[test]
fn from_1_32_a_gate_counts_although_a_later_layer_overrides_it() {
    let (off, on) = ("featureGates: {CPUManager: false}", "featureGates: {CPUManager: true}");
    let flag = "--feature-gates=CPUManager=true";
    for (flags, config, drop_in, file) in [("", off, on, CONFIG), (flag, off, "", CONFIG), (flag, on, off, DROP_IN)] {
        let case = node(31).given(flags, config, drop_in);
        case.preflight("1.31").passes();
        case.preflight("1.32").fails(FAILS, file);
    }
    let with = |flags| node(31).given(flags, on, on).preflight("1.31");
    with("--feature-gates=CPUManager=true --feature-gates=CPUManager=false").fails(FAILS, UNIT);
    with("--feature-gates=CPUManager=false --feature-gates=CPUManager=true").passes();
}

#[test]
fn a_gate_in_a_flag_cannot_wait_for_the_config_to_switch_on_what_it_needs() {
    let with = |flag: &str, field: &str| {
        let (flag, field) = (
            format!("--feature-gates={flag}=true"),
            format!("featureGates: {{{field}: true}}"),
        );
        node(34).given(&flag, &field, "").preflight("1.35")
    };
    with("ClusterTrustBundleProjection", "ClusterTrustBundle").fails(FAILS, UNIT);
    with("ClusterTrustBundle", "ClusterTrustBundleProjection").passes();
}

#[test]
fn from_1_35_a_gate_needs_those_that_it_depends_on() {
    let with = |gates: &str| node(34).given(&format!("--feature-gates={gates}"), "", "");
    with("GracefulNodeShutdown=false").preflight("1.34").passes();
    with("GracefulNodeShutdown=false")
        .preflight("1.35")
        .fails(FAILS, "GracefulNodeShutdownBasedOnPodPriority is on");
    with("GracefulNodeShutdown=false,GracefulNodeShutdownBasedOnPodPriority=false,WindowsGracefulNodeShutdown=false")
        .preflight("1.35")
        .passes();
    with("ClusterTrustBundleProjection=true")
        .preflight("1.35")
        .fails(FAILS, "ClusterTrustBundle is off");
    with("ClusterTrustBundleProjection=true,ClusterTrustBundle=true")
        .preflight("1.35")
        .passes();
    with("AllBeta=false").preflight("1.35").doubts("AllBeta");
    with("AllAlpha=false").preflight("1.35").passes();
}

#[test]
fn a_name_that_only_the_nodes_own_kubelet_has_is_a_doubt() {
    let mut case = node(33).given("--feature-gates=VendorGate=true", "", "");
    case.preflight("1.34").doubts("VendorGate");
    case.host().distribution = "openshift".into();
    case.preflight("1.34").passes();
    node(33)
        .given("--vendor-flag", "", "")
        .preflight("1.34")
        .doubts("--vendor-flag");
    node(23)
        .given("--network-plugin=cni", "", "")
        .preflight("1.24")
        .fails(FAILS, "--network-plugin");
}

#[test]
fn a_field_never_stops_a_release_that_lacks_it_but_may_stop_the_first_that_reads_it() {
    let with = |config| node(32).given("", config, "");
    with("noSuchField: 1").preflight("1.33").passes();
    with("mergeDefaultEvictionSettings: true")
        .preflight("1.32")
        .notes("ignores it");
    with("mergeDefaultEvictionSettings: true")
        .preflight("1.33")
        .notes("will use it");
    with("userNamespaces: {idsPerPod: 1}")
        .preflight("1.33")
        .doubts("userNamespaces");
    with("userNamespaces: {}").preflight("1.33").passes();
    with("imageMaximumGCAge: 9h").preflight("1.33").passes();
}

#[test]
fn cgroup_v1_stops_1_35_unless_the_config_allows_it() {
    let on_v1 = |minor, flags, config| {
        let mut case = node(minor).given(flags, config, "");
        case.host().cgroup_v1 = true;
        case
    };
    on_v1(34, "", "").preflight("1.35").fails(FAILS, "true by default");
    on_v1(34, "", "").preflight("1.34").notes("cgroup v1");
    on_v1(34, "", "failCgroupV1: false")
        .preflight("1.35")
        .notes("cgroup v1");
    on_v1(34, "--fail-cgroupv1=0", "failCgroupV1: true")
        .preflight("1.35")
        .passes();
    on_v1(30, "", "failCgroupV1: true")
        .preflight("1.31")
        .fails(FAILS, CONFIG);
    on_v1(30, "", "failCgroupV1: true").preflight("1.30").passes();
    node(34).given("", "failCgroupV1: true", "").preflight("1.35").passes();
}

#[test]
fn some_values_stop_a_later_release() {
    let cloud = |minor, flags| node(minor).given(flags, "", "").preflight(&format!("1.{}", minor + 1));
    cloud(25, "--cloud-provider=aws").passes();
    cloud(26, "--cloud-provider=aws").fails(FAILS, "provider aws");
    cloud(28, "--cloud-provider=gce").fails(FAILS, "provider gce");
    cloud(28, "--cloud-provider=gce --feature-gates=DisableCloudProviders=false").passes();
    cloud(33, "--cloud-provider=external").passes();
    cloud(33, "--cloud-provider=aws --cloud-provider=").passes();

    let with = |minor, config| node(minor).given("", config, "").preflight(&format!("1.{}", minor + 1));
    with(29, "memorySwap: {swapBehavior: UnlimitedSwap}").fails(FAILS, "UnlimitedSwap");
    with(28, "memorySwap: {swapBehavior: UnlimitedSwap}").passes();
    with(29, "memorySwap: {swapBehavior: LimitedSwap}").passes();
    with(30, "enforceNodeAllocatable: [pods, pods]").fails(FAILS, "pods twice");
    with(30, "enforceNodeAllocatable: [pods, kube-reserved]").passes();
    with(33, "cloudProvider: aws").passes();
}

#[test]
fn from_1_30_limited_swap_needs_cgroup_v2() {
    let mut case = node(29).given("", "memorySwap: {swapBehavior: LimitedSwap}", "");
    case.host().cgroup_v1 = true;
    case.preflight("1.30").fails(FAILS, "LimitedSwap on cgroup v1");
    case.preflight("1.29").passes();
}

#[test]
fn from_1_32_a_drop_in_needs_its_api_version() {
    let case = node(31).given("--feature-gates=MemoryQoS=true", "", "apiVersion: null");
    case.preflight("1.32")
        .fails(FAILS, &format!("without its apiVersion: {DROP_IN}\""));
    case.preflight("1.31").passes();
}

#[test]
fn an_old_runtime_is_fatal_only_without_cri_v1() {
    let mut case = node(25);
    case.0.runtime = Observed::Failed("no CRI v1".into());
    case.0.runtime_fault = Some(RuntimeFault {
        socket: "/run/containerd/containerd.sock".into(),
        kind: RuntimeFaultKind::NoCri { disabled_in: None },
        since: None,
    });
    case.preflight("1.26").fails(FAILS, "containerd needs 1.6");
    case.preflight("1.25").doubts("CRI v1");

    let mut case = node(36);
    case.runtime().announces_driver = false;
    case.preflight("1.36").notes("starts all the same");
    case.preflight("1.37").doubts("may insist");

    let mut case = node(33);
    case.runtime().name = "cri-o".into();
    case.runtime().version = "1.33.2".into();
    case.preflight("1.34").notes("upgrade CRI-O to 1.34");
}

#[test]
fn skew_is_judged_with_the_control_plane_going_first() {
    let with = |kubelet, api: &str, to| {
        let mut case = node(kubelet);
        case.0.api_version = Observed::Seen(api.into());
        case.preflight(to)
    };
    assert_eq!(with(33, "v1.34.3", "1.34").json()["causes"], serde_json::json!([]));
    with(34, "v1.34.3-eks-1", "1.35").notes("control plane first");
    with(34, "v1.34.3", "1.36").fails("unsupported", "one minor version at a time");
    with(31, "v1.34.3", "1.35").fails("unsupported", "upgrade this kubelet before");
    with(32, "v1.34.3", "1.35").notes("skip a minor");
    with(29, "v1.34.3", "1.30").fails("unsupported", "may trail");
    with(30, "v1.34.3", "1.31").passes();
    with(33, "", "1.34").doubts("API server's version");
}

#[test]
fn a_downgrade_is_a_problem_across_a_minor_version() {
    node(34).preflight("1.33").fails("unsupported", "downgrade");
    node(34).preflight("1.34.1").notes("downgrade");
    assert_eq!(node(34).preflight("1.34").json()["causes"], serde_json::json!([]));
    node(31)
        .given("--fail-cgroupv1=false", "", "")
        .preflight("1.30")
        .fails(FAILS, "came with 1.31");
}

#[test]
fn a_version_beyond_the_table_gets_no_all_clear_and_still_its_known_faults() {
    let (last, next) = (*KNOWN.end(), format!("1.{}", KNOWN.end() + 1));
    node(last).preflight(&next).doubts("knows the kubelets 1.24 to");
    node(23).preflight("1.23").doubts("knows the kubelets 1.24 to");
    node(last)
        .given("--logtostderr", "", "")
        .preflight(&next)
        .fails(FAILS, "removed in 1.26");
    node(last)
        .given("--newer-flag", "", "")
        .preflight(&next)
        .doubts("--newer-flag");
    let basis = |to| node(34).preflight(to).json()["table"].clone();
    assert_eq!(
        [basis("1.34"), basis("1.35"), basis(&next)],
        ["real_kubelet", "source", "unknown"]
    );
}

#[test]
fn flags_that_were_not_seen_give_no_all_clear() {
    let mut case = node(33);
    case.next_start().is_script = true;
    case.preflight("1.34").doubts("other arguments");
    case.preflight("").passes();

    let many: Vec<_> = (0..400).map(|number| format!("--flag{number}")).collect();
    node(33)
        .given(&many.join(" "), "", "")
        .preflight("1.34")
        .doubts("more than 300");
}

#[test]
fn the_tables_are_well_formed() {
    for table in [&FLAGS, &GATES, &FIELDS] {
        for row in table.rows() {
            assert_eq!(table.get(row.name).as_ref(), Some(&row), "listed twice");
            assert!(KNOWN.clone().any(|minor| row.is_in(minor)), "{row:?}");
        }
    }
    for row in GATES.rows().filter(|row| !row.remark.is_empty()) {
        assert!(row.locked_to(*row.minors.end()).is_some(), "{row:?}");
    }
    for row in NEEDS.rows() {
        let [(gate, is_on), (needed, is_there)] = [row.name, row.remark].map(table::with_switch);
        assert!(is_there || !is_on, "the defaults contradict each other: {row:?}");
        for name in [gate, needed] {
            assert!(row.minors.clone().all(|minor| GATES.get(name).unwrap().is_in(minor)));
        }
    }
}
