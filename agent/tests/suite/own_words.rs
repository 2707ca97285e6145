//! The readers of the journal, of errors, and of proxy variables.

use jiff::Timestamp;
use nodetend::parse::{error_words, journal, proxy, start_error};
use proptest::prelude::*;

use crate::fixture::seeded;

/// `lines` are oldest first, and all of one second.
fn last_failure(lines: &[&str], seconds_later: i64) -> Option<String> {
    let numbered = lines.iter().enumerate();
    let output: Vec<_> = numbered
        .map(|(index, line)| format!("1000.{index:06} n1 {line}"))
        .collect();
    let now = Timestamp::from_second(1000 + seconds_later).unwrap();
    journal::last_failure(&journal::entries(&output.join("\n")), now)
}

const STARTED: &str = "systemd[1]: Started kubelet.service.";
const EXITED: &str = "systemd[1]: kubelet.service: Main process exited, code=exited, status=1/FAILURE";
const FAILED: &str = "systemd[1]: kubelet.service: Failed with result 'exit-code'.";
const CHATTER: &str = r#"kubelet[7]: I1226 09:05:01.5 7 server.go:530] "Kubelet version" kubeletVersion="v1.33.4""#;

#[test]
fn the_last_error_of_a_failed_run_is_found() {
    for (line, words) in [
        (
            r#"kubelet[7]: E1226 09:05:01.5 7 run.go:72] "command failed" err="failed to run Kubelet: open \"/x\": denied""#,
            r#"open "/x": denied"#,
        ),
        (
            "(kubelet)[7]: kubelet.service: Failed at step EXEC spawning /usr/bin/kubelet: Permission denied",
            "kubelet.service: Failed at step EXEC spawning /usr/bin/kubelet: Permission denied",
        ),
        (
            "containerd[7]: containerd: failed to unmarshal TOML at row 13",
            "containerd: failed to unmarshal TOML at row 13",
        ),
        (
            CHATTER,
            "kubelet.service: Main process exited, code=exited, status=1/FAILURE",
        ),
    ] {
        let looping = [STARTED, line, CHATTER, EXITED, FAILED, STARTED, CHATTER];
        assert_eq!(last_failure(&looping, 2).unwrap(), words);
        assert_eq!(last_failure(&looping[..5], 9000).unwrap(), words);
        assert_eq!(last_failure(&looping, 9000), None);
    }
}

#[test]
fn a_panic_is_quoted_and_not_its_trace_and_a_clean_stop_has_no_error() {
    let panicked = [
        STARTED,
        "kubelet[7]: panic: nil map",
        "kubelet[7]: main.go:12",
        EXITED,
        FAILED,
    ];
    assert_eq!(last_failure(&panicked, 1).unwrap(), "panic: nil map");
    let stopped = "systemd[1]: kubelet.service: Deactivated successfully.";
    assert_eq!(last_failure(&[&panicked[..], &[STARTED, stopped]].concat(), 1), None);
}

#[test]
fn what_is_logged_after_the_fatal_line_is_not_quoted() {
    for (fatal, later, words) in [
        (
            r#"kubelet[7]: E1226 09:05:01.5 7 kubelet.go:1643] "Failed to start ContainerManager" err="too much""#,
            r#"kubelet[7]: E1226 09:05:01.6 7 kubelet.go:2460] "Skipping pod synchronization" err="not yet""#,
            "Failed to start ContainerManager: too much",
        ),
        (
            "containerd[7]: runtime/cgo: pthread_create failed",
            "containerd[7]: gs     0x0",
            "runtime/cgo: pthread_create failed",
        ),
    ] {
        assert_eq!(
            last_failure(&[STARTED, fatal, later, EXITED, FAILED], 1).unwrap(),
            words
        );
    }
}

#[test]
fn a_long_error_keeps_both_ends_and_no_password() {
    let words = error_words::telling(&format!("start {} open /etc/hosts", "wrapped: ".repeat(200)));
    assert!(words.len() < 500 && words.starts_with("start") && words.ends_with("open /etc/hosts"));
    for proxy in ["http://me:PLANTED@proxy:3128", "me:PLANTED@proxy:3128"] {
        let words = error_words::telling(&format!("invalid proxy address \"{proxy}\""));
        assert!(words.contains("proxy:3128") && !words.contains("PLANTED"), "{words}");
    }
}

#[test]
fn no_proxy_is_read_as_go_reads_it() {
    for (server, exceptions, caught) in [
        ("https://10.0.0.1:6443", "", true),
        ("https://10.0.0.1:6443", "localhost, 10.0.0.0/8", false),
        ("https://10.0.0.1:6443", "10.0.0.1:443,10.0.0.*,10.0.0.10", true),
        ("https://10.0.0.1", "10.0.0.1:443", false),
        ("https://[fd00::1]:6443", "fd00::1", false),
        ("https://api.example.com", "Example.com", false),
        ("https://example.com", ".example.com", true),
        ("https://api.example.com", "*.example.com", false),
        ("https://myexample.com", "example.com", true),
        ("https://example.com", "*", false),
        ("https://127.0.0.1:6444", "", false),
        ("http://example.com", "", false),
    ] {
        let environment = format!("HTTPS_PROXY=\0https_proxy=proxy:3128\0no_proxy={exceptions}\0");
        assert_eq!(
            proxy::for_server(&environment, server).is_some(),
            caught,
            "{server} {exceptions}"
        );
    }
}

fn log_text() -> impl Strategy<Value = String> {
    let known = prop::sample::select(vec![
        "\n1000.000001 n1 systemd[1]: ",
        "\n1.9999999999 n1 kubelet[7]: E1 a.go:1] ",
        "Failed with result",
        "\"Error syncing pod\" err=\"",
        "Error: MountVolume",
        "rpc error: code = ",
        " desc = ",
        "uid)\": ",
        "\\",
        "\"",
    ]);
    let piece = prop_oneof![known.prop_map(String::from), "(?s).{0,40}"];
    prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_log_gives_short_inert_words(text in log_text()) {
        let entries = journal::entries(&text);
        let mut found = vec![error_words::telling(&text)];
        found.extend(journal::last_failure(&entries, Timestamp::default()));
        found.extend(journal::last_complaint(&entries, Timestamp::default()));
        for entry in &entries {
            if let Some(start_error::Logged::Failed(failure)) = start_error::in_log(entry, "uid") {
                found.push(failure.words);
            }
        }
        for words in found {
            prop_assert!(words.len() < 500 && !words.contains(char::is_control), "{words}");
        }
    }

    #[test]
    fn a_proxys_address_never_has_its_password(password in ".{0,12}", exceptions in "[^\0]{0,30}", scheme in "(http://)?") {
        let environment = format!("HTTPS_PROXY={scheme}me:{}@proxy:3128\0NO_PROXY={exceptions}\0", password.replace('\0', ""));
        if let Some((_, url)) = proxy::for_server(&environment, "https://10.0.0.1") {
            prop_assert_eq!(proxy::address(url), "proxy:3128");
        }
    }
}

#[test]
fn of_a_dump_whose_start_is_cut_off_the_exit_is_quoted_and_no_frame() {
    let frame = "kubelet[7]: k8s.io/kubernetes/pkg/kubelet/prober/prober_manager.go:222 +0x70b";
    assert!(
        last_failure(&[frame, EXITED, FAILED], 1)
            .unwrap()
            .contains("Main process exited")
    );
    let aborted = [STARTED, "kubelet[7]: SIGABRT: abort", frame, EXITED, FAILED];
    assert_eq!(last_failure(&aborted, 1).unwrap(), "SIGABRT: abort");
}
