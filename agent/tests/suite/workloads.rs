//! Capacity and storage.

use nodetend::model::{Mount, MountState, Observed, Severity};
use nodetend::parse::{mountinfo, provisioner};

use crate::fixture::Case;

#[test]
fn finished_pods_take_no_slot_and_terminating_ones_do() {
    let mut case = Case::example("full-node");
    case.pods()[0].terminating = true;
    case.finds("capacity.pods", "8 of 8 pod slots are taken, 1 by DaemonSets");
    case.pods()[0].phase = "Succeeded".into();
    case.assert_quiet();
}

#[test]
fn the_limit_that_binds_is_named_and_eks_is_not_told_to_raise_max_pods() {
    let mut case = Case::example("full-node");
    case.settings().max_pods = 110;
    case.settings().pods_per_core = 4;
    case.finds("capacity.pods", "the limit is podsPerCore");
    case.cni().files[0].config = nodetend::parse::cni::config(r#"{"type": "aws-cni"}"#);
    assert!(case.finds("capacity.pods", "").fix[0].contains("prefix delegation"));
}

#[test]
fn a_small_range_binds_before_the_slots_do() {
    let mut case = Case::healthy();
    case.node().pod_cidrs = vec!["10.244.0.0/29".parse().unwrap()];
    let finding = case.finds(
        "capacity.addresses",
        "3 of 5 pod addresses are free, but the scheduler sees 5 free slots",
    );
    assert_eq!(finding.severity, Severity::Info);
}

#[test]
fn the_self_link_gate_is_advised_only_where_it_still_works() {
    let advice = |api: &str| {
        let mut case = Case::example("broken-provisioner");
        case.0.taken_at = case.ago(86_400);
        case.0.api_version = Observed::Seen(api.into());
        case.finds("storage.provisioner", "needs selfLink").fix.concat()
    };
    assert!(advice("v1.23.17").contains("RemoveSelfLink=false") && !advice("v1.24.0").contains("RemoveSelfLink"));
}

#[test]
fn the_nfs_package_is_that_of_the_distribution() {
    let mut case = Case::healthy();
    case.host().os = vec!["rocky".into(), "rhel".into()];
    let pod = &mut case.pods()[0];
    pod.inline_nfs = true;
    pod.phase = "Pending".into();
    assert_eq!(
        case.finds("storage.nfs-client", "mount.nfs is not installed").fix,
        ["yum install nfs-utils"]
    );
    case.host().nfs_helper = true;
    case.assert_quiet();
}

#[test]
fn a_mount_that_the_kernel_turned_read_only_differs_from_one_mounted_so() {
    let table = mountinfo::parse(
        "1 0 8:16 / /mnt/my\\040data rw,relatime shared:1 - ext4 /dev/sdb ro,errors=remount-ro\n\
         2 0 8:32 / /mnt/b rw - ext4 /dev/sdc rw,emergency_ro\n\
         3 0 8:48 / /mnt/c ro - ext4 /dev/sdd ro\n\
         4 0 8:64 / /mnt/d rw - ext4 /dev/sde rw,errors=remount-ro\n\
         5 0 7:0 / /snap rw - squashfs /dev/loop0 ro",
    );
    assert_eq!(
        table
            .iter()
            .map(mountinfo::MountEntry::turned_read_only)
            .collect::<Vec<_>>(),
        [true, true, false, false, false]
    );
    let mut case = Case::healthy();
    case.0.mounts = Observed::Seen(vec![Mount {
        source: "/dev/sdb".into(),
        fs_type: "ext4".into(),
        paths: vec![table[0].path.clone()],
        state: MountState::ReadOnly,
    }]);
    case.finds("storage.mounts", "at /mnt/my data has turned read-only");
}

#[test]
fn a_fuse_volume_may_wait_for_its_sidecar_but_not_for_ever() {
    let severity = |phase: &str, seconds| {
        let mut case = Case::healthy();
        let pod = &mut case.pods()[0];
        pod.phase = phase.into();
        let paths = vec![format!(
            "/var/lib/kubelet/pods/{}/volumes/kubernetes.io~csi/data/mount",
            pod.id.uid
        )];
        let state = MountState::Hung {
            since: case.ago(seconds),
        };
        case.0.mounts = Observed::Seen(vec![Mount {
            source: "bucket".into(),
            fs_type: "fuse".into(),
            paths,
            state,
        }]);
        case.finds("storage.mounts", "has not answered").severity
    };
    assert_eq!(
        [
            severity("Pending", 20),
            severity("Pending", 600),
            severity("Running", 20)
        ],
        [Severity::Info, Severity::Critical, Severity::Critical]
    );
}

#[test]
fn a_refusal_counts_only_if_it_keeps_coming() {
    let faults = |times: &[&str]| {
        let refusal =
            r#"leases is forbidden: User "system:serviceaccount:a:b" cannot get resource "leases" in API group "x""#;
        provisioner::faults(
            &times
                .iter()
                .map(|time| format!("2026-01-01T{time}Z stderr F {refusal}"))
                .collect::<Vec<_>>()
                .join("\n"),
        )
        .len()
    };
    assert_eq!(faults(&["10:00:00", "10:00:20", "10:00:40"]), 1);
    // An API server restarts, and hours later another does.
    assert_eq!(faults(&["07:00:00", "07:00:02", "10:00:00", "10:00:01", "10:00:02"]), 0);
}
