//! The readers of a target and of the names that a kubelet is given.

use nodetend::model::Given;
use nodetend::preflight::Target;
use proptest::prelude::*;

use super::{CONFIG, DROP_IN, UNIT, node};
use crate::fixture::seeded;

#[test]
fn each_name_is_listed_under_the_file_that_gives_it() {
    let config = "maxPods: 9\nsyncFrequency: 0s\ncgroupDriver: systemd\nfeatureGates: {A: true, B: true}";
    let mut case = node(33).given("--max-pods=8 --v 2 --v=3", config, "featureGates: {B: false}\nport: 1");
    let given = case.next_start().given.seen().unwrap();
    let expected = serde_json::json!([
        {
            "file": CONFIG,
            "layer": "config",
            "fields": ["cgroupDriver", "maxPods"],
            "gates": {"A": true, "B": true},
            "values": {"cgroupDriver": "systemd"},
        },
        {"file": DROP_IN, "layer": "drop_in", "fields": ["port"], "gates": {"B": false}},
        {"file": UNIT, "layer": "flags", "flags": ["max-pods", "v"]},
    ]);
    assert_eq!(*given, serde_json::from_value::<Vec<Given>>(expected).unwrap());
}

#[test]
fn a_target_is_read_as_people_write_it() {
    for (text, shown) in [
        ("1.35", "1.35"),
        (" v1.35.2\n", "1.35.2"),
        ("V1.35 ", "1.35"),
        ("v1.33.4+k3s1", "1.33.4"),
    ] {
        assert_eq!(text.parse::<Target>().unwrap().to_string(), shown);
    }
    for text in [
        "",
        "35",
        "1",
        "1.",
        "1.x",
        "2.0",
        "1.35.2.1",
        "1.35-rc",
        "latest",
        "1.99999999999",
    ] {
        assert!(text.parse::<Target>().unwrap_err().contains("like 1.35"), "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_target_that_is_read_is_printed_as_itself(text in "[ vV]{0,2}[12]?(\\.[0-9]{0,11}){0,3}[-+ éa0-9]{0,3}") {
        if let Ok(target) = text.parse::<Target>() {
            prop_assert_eq!(target.to_string().parse(), Ok(target));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: seeded().cases / 4, ..seeded() })]

    #[test]
    fn no_value_of_another_setting_reaches_the_outlook(name in "x[a-z]{1,8}", secret in "Z[A-Za-z0-9]{8,20}") {
        let flags = format!("--{name}={secret} --manifest-url-header {secret} --provider-id -{secret}");
        let config = format!("{name}: {secret}\nstaticPodURLHeader: {{{secret}: [{secret}]}}");
        let stored = serde_json::to_string(&node(33).given(&flags, &config, &config).outlook()).unwrap();
        prop_assert!(stored.contains(&name) && !stored.contains(&secret), "{}", stored);
    }
}
