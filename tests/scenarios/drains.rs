//! A drain against the real scheduler, controllers and Eviction API.

use nodetend_lab::faults::{NEW, OLD};
use nodetend_lab::{Deployment, Lab, QUICK, deployment, pod, until};
use serde_json::{Value, json};

use crate::upgrade::assert_runs;

fn list_uids(lab: &Lab, app: &str) -> Vec<Value> {
    lab.running(app)
        .iter()
        .map(|pod| pod["metadata"]["uid"].clone())
        .collect()
}

#[test]
#[ignore = "long suite"]
fn a_drain_needs_a_healthy_destination_and_stops_when_a_replacement_does_not_run() {
    let lab = Lab::with_nodes(2, &[]);
    let [source, destination] = [1, 2].map(|number| lab.node(number));
    lab.deploy(QUICK, Deployment::WithDrain);
    lab.sh("kubectl cordon n2");
    let mut movable = pod("web", "", "");
    movable["spec"]["nodeSelector"] = json!({});
    lab.run(&["push", "mover"]);
    movable["spec"]["containers"][0]["image"] = json!("lab.test/mover:1");
    lab.start(&deployment(&movable, 2));
    lab.sh("kubectl create pdb web --selector app=web --min-available 1");
    let original = list_uids(&lab, "web");
    source.install_like_kubespray();
    source.allow("kubelet", true);
    source.withheld("PodDisruptionBudget web (2 healthy, 1 required) allows 1 disruption");

    lab.sh("kubectl delete pdb web");
    source.withheld("has no destination: n2 is cordoned");
    destination.fill("/var/ballast", 12);
    destination.wait_status("disk.pressure", "fail");
    until("n2 has published its finding", || {
        destination
            .reported()
            .iter()
            .any(|finding| finding["check"] == "disk.pressure")
    });
    lab.sh("kubectl uncordon n2");
    source.withheld("disk.pressure finding");
    assert_eq!(list_uids(&lab, "web"), original);

    // The pods' image is on n1 only.
    lab.run(&["stop", "registry"]);
    destination.sh("rm /var/ballast");
    source.withheld("its registry does not serve it");

    // A quota refuses the replacement, which nothing about the Nodes shows.
    lab.sh("kubectl create quota frozen --hard pods=0");
    lab.run(&["start", "registry"]);
    let record = source.repair(1, "rolled_back");
    assert!(
        record["notes"].to_string().contains("has not replaced default/web-"),
        "{record:#}"
    );
    source.withheld("this plan failed here before");
    assert_eq!(lab.running("web").len(), 1);
    assert_runs(&source, OLD);

    lab.sh("kubectl delete quota frozen; kubectl scale deployment web --replicas 3");
    until("three pods run", || lab.running("web").len() == 3);
    lab.sh("kubectl create pdb web --selector app=web --min-available 2");
    lab.workstation().nodetend("resume kubelet.exec-start").expect(0, &[]);
    source.set("annotations", &json!({"nodetend.io/approve": record["plan"]}));
    source.repair(2, "repaired");
    assert_runs(&source, NEW);
    assert!(lab.running("web").iter().all(|pod| pod["spec"]["nodeName"] == "n2"));
}
