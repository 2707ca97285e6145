//! Many nodes in one answer, and the command.

use nodetend::preflight::{Outlook, Preflight, render};
use serde_json::json;

use super::{Answer, node};
use crate::cli::nodetend;

fn plain(preflight: &Preflight) -> String {
    anstream::adapter::strip_str(&render(preflight)).to_string()
}

#[test]
fn nodes_are_grouped_by_cause_with_problems_first() {
    let mut preflight = Preflight::new("1.34".parse().ok(), "v1.34.3");
    let old = node(33).given("--cloud-config=/c", "", "").outlook();
    preflight.add_unseen("gone", "it has no agent");
    preflight.add("fine", &node(33).outlook());
    preflight.add("a", &old);
    preflight.add("b", &old);
    let expected = "\
✗ critical  Kubelet 1.34 will not start: flag --cloud-config
  a, b
    /etc/default/kubelet sets it, and kubelet 1.34 exits on it: it was removed in 1.34
    By hand:
      # remove the flag --cloud-config from /etc/default/kubelet

? unknown  Not known: the node was not seen
  gone
    it has no agent

Not ready for a restart, a reboot and kubelet 1.34: 2 of 4 nodes. Not known: 1 more.
";
    assert_eq!(plain(&preflight), expected);
    assert_eq!(preflight.first_failing_node(), Some("a"));
    assert!(!preflight.saw_everything());
    let json = Answer(preflight).json();
    assert_eq!((&json["schema"], &json["to"]), (&json!(1), &json!("1.34")));
    assert_eq!(json["nodes"][1], json!({"name": "fine", "status": "pass"}));
}

#[test]
fn what_another_release_has_stored_is_read_or_is_not_known() {
    let read = |stored| {
        let mut preflight = Preflight::new(None, "v1.34.3");
        preflight.add("n1", &serde_json::from_value::<Outlook>(stored).unwrap());
        Answer(preflight)
    };
    read(json!({})).doubts("too old");
    read(json!({"schema": 2})).doubts("newer");
    read(json!({"schema": 1, "concerns": [{"effect": "melts", "detail": "too hot"}]})).doubts("too hot");
    read(json!({"schema": 1, "later": true})).passes();
}

#[test]
fn no_node_is_no_all_clear() {
    assert_eq!(Answer(Preflight::new(None, "v1.34.3")).code(), 2);
}

#[test]
fn text_from_a_node_stays_text() {
    let evil = "\u{1b}]0;x\u{7}\nReady";
    let concerns = ["fails_restart", "unknown"]
        .map(|effect| json!({"effect": effect, "cause": evil, "detail": evil, "fix": [evil]}));
    let outlook = serde_json::from_value(json!({"schema": 1, "concerns": concerns})).unwrap();
    let mut preflight = Preflight::new(None, evil);
    preflight.add(evil, &outlook);
    let text = render(&preflight);
    assert!(
        !text.contains("\u{1b}]") && !text.contains('\u{7}') && !text.contains("\nReady"),
        "{text:?}"
    );
}

#[test]
fn the_text_of_a_large_cluster_says_what_it_leaves_out() {
    let mut preflight = Preflight::new(None, "v1.34.3");
    for number in 0..1000 {
        preflight.add_unseen(&format!("n{number}"), &format!("reason {}", number % 25));
    }
    let text = plain(&preflight);
    assert!(text.contains("10 more") && text.contains("15 further cases"), "{text}");
}

#[test]
fn the_command_exits_as_check_does() {
    let snapshot = serde_json::to_vec(&node(33).given("--cloud-config=/c", "", "").0).unwrap();
    let run = |more: &[&str]| nodetend(&[&["preflight", "--from", "-"], more].concat(), &snapshot);
    let (code, text, _) = run(&[]);
    assert_eq!(
        (code, text.as_str()),
        (0, "Ready for a restart and a reboot: 1 node.\n")
    );
    let (code, text, _) = run(&["--to", "v1.34", "--output", "json"]);
    let json: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!((code, &json["causes"][0]["cause"]), (1, &json!("flag --cloud-config")));
    let (code, _, error) = run(&["--to", "next"]);
    assert!(code == 2 && error.contains("like 1.35"), "{error}");
    let old = "agent/tests/data/0.1.0/snapshots/healthy.json";
    assert_eq!(nodetend(&["preflight", "--from", old], b"").0, 2);
}
