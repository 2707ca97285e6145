//! A sample of `make sweep`: one mutation for each stage at which a node shows to be broken, and one that does no harm.

use nodetend_lab::sweep::{self, Rig, Stage, Table};

const SAMPLE: [(&str, Option<Stage>); 5] = [
    ("peer way from every peer loses the tunnel", Some(Stage::AtOnce)),
    ("program /usr/lib/cni/host-local not executable", Some(Stage::NewPod)),
    ("file /etc/containerd/config.toml corrupted", Some(Stage::Restart)),
    ("unit kubelet.service disabled", Some(Stage::Reboot)),
    ("directory /var/log/containers removed", None),
];

#[test]
fn the_verdict_on_a_sample_of_mutations_is_the_measured_truth() {
    let rig = Rig::start();
    let mut mutations = sweep::enumerate(&rig);
    assert!(mutations.len() >= 200, "only {} mutations", mutations.len());
    mutations.retain(|mutation| SAMPLE.iter().any(|(label, _)| mutation.label() == *label));
    let trials = sweep::run(&rig, mutations, 2, |trial| println!("{trial}"));
    for (label, breaks_at) in SAMPLE {
        let trial = trials
            .iter()
            .find(|trial| trial.mutation.label() == label)
            .expect(label);
        assert_eq!(trial.broken.as_ref().map(|(stage, _)| *stage), breaks_at, "{label}");
    }
    let table = Table::of(&trials);
    assert!(table.passes(), "\n{table}");
}
