//! `nodetend install` applies what the kustomization does.

use std::collections::BTreeSet;

use nodetend::workstation::install::{Component, Manifests, Object};

use crate::fixture::repository;

fn everything(namespace: &str) -> Vec<Object> {
    let manifests = Manifests(namespace);
    let mut objects = manifests.base().unwrap();
    objects.extend(
        Component::ALL
            .into_iter()
            .flat_map(|component| manifests.component(component).unwrap()),
    );
    objects.extend([manifests.namespace().unwrap(), manifests.daemon_set().unwrap()]);
    objects
}

#[test]
fn no_object_of_the_base_or_of_a_components_rights_is_left_out() {
    let embedded: BTreeSet<_> = everything("nodetend")
        .iter()
        .map(|object| object.0.to_string())
        .collect();
    let base = std::fs::read_dir(repository("manifests/base"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let components = std::fs::read_dir(repository("manifests/components"))
        .unwrap()
        .map(|entry| entry.unwrap().path().join("rbac.yaml"));
    let mut on_disk = BTreeSet::new();
    for file in base.chain(components).filter(|file| file.exists()) {
        let objects: Vec<serde_json::Value> =
            serde_saphyr::from_multiple(&std::fs::read_to_string(file).unwrap()).unwrap();
        on_disk.extend(
            objects
                .iter()
                .filter(|object| object["metadata"].is_object())
                .map(ToString::to_string),
        );
    }
    assert_eq!(embedded, on_disk);
}

#[test]
fn another_namespace_takes_the_place_of_ours_everywhere() {
    // A name that YAML would read as a number.
    for object in everything("123") {
        let text = object.0.to_string();
        assert!(
            !text.contains(r#""namespace":"nodetend""#) && !text.contains("serviceaccount:nodetend:"),
            "{text}"
        );
        assert!(!text.contains(r#""namespace":123"#), "{text}");
    }
}
