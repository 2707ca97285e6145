//! A provisioner that fails for a reason which nodetend does not know.

use nodetend_lab::{Lab, pod};
use serde_json::json;

use crate::cluster_view::problems;

#[test]
fn an_error_that_names_a_pending_claim_is_quoted() {
    let lab = Lab::with_nodes(1, &[]);
    lab.start_provisioner(false);
    lab.stop("provisioner");
    let claim = lab.get("/api/v1/namespaces/default/persistentvolumeclaims/data");
    let uid = claim["metadata"]["uid"].as_str().unwrap();
    let refusal = format!("mkdir /persistentvolumes/default-data-pvc-{uid}: permission denied");
    let line = format!(
        r#"E0101 10:00:00.000000       1 controller.go:981] error syncing claim "{uid}": failed to provision volume with StorageClass "nfs": {refusal}"#
    );
    let mut provisioner = pod("provisioner", "n1", r#"echo "$LOG" >&2"#);
    let container = &mut provisioner["spec"]["containers"][0];
    container["image"] = json!("lab.test/nfs-client-provisioner:1");
    container["env"] =
        json!([{"name": "PROVISIONER_NAME", "value": "example.test/nfs"}, {"name": "LOG", "value": line}]);
    lab.start(&provisioner);

    let findings = lab.node(1).check();
    let finding = findings.fails("storage.provisioner", &[&refusal]);
    assert!(lab.sh(finding["fix"][0].as_str().unwrap()).contains(&refusal));
    let view = lab.fleet("");
    let affected = &problems(&view, "storage.provisioner")[0]["affected"][0];
    assert_eq!(affected["name"], "default/data");
    assert!(affected["detail"].as_str().unwrap().contains(&refusal), "{view:#}");
    assert_eq!(problems(&view, "fleet.claims"), [] as [&serde_json::Value; 0]);
}
