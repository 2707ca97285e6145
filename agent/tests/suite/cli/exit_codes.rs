//! Invalid settings and missing data must not give exit code 0, and valid settings must not give a warning.

use std::sync::Arc;

use nodetend::config_file::ConfigFile;

use crate::cli::nodetend;
use crate::fixture::{Case, repository};

/// Configs that parse but cannot do what they say, each with a part of the expected message.
const INEFFECTIVE_CONFIGS: [(&str, &str); 6] = [
    ("disk: {keepImages: ['^registry/.*']}", "glob"),
    ("disk: {keepImages: ['registry/.*']}", "glob"),
    ("disk: {keepImages: ['app:v[12]']}", "glob"),
    ("policies: {a: {repair: [storage]}}", "`storage` has no repair"),
    (
        "policies: {a: {repair: [kubelet.next-start]}}",
        "`kubelet.next-start` has no repair",
    ),
    ("policies: {night shift: {repair: [all]}}", "label value"),
];

fn run_check(case: &Case) -> (i32, String) {
    let (code, text, _) = nodetend(&["check", "--from", "-"], &serde_json::to_vec(&case.0).unwrap());
    (code, text)
}

#[test]
fn an_invalid_annotation_is_a_problem() {
    for (key, value) in [
        ("nodetend.io/repair", "netwrok"),
        ("silence.nodetend.io/disk.pressure", "soon"),
    ] {
        let mut case = Case::healthy();
        case.0.single_look = true;
        case.node().annotations.insert(key.into(), value.into());
        let (code, text) = run_check(&case);
        assert!(
            code == 1 && !text.contains("No problem found") && text.contains(key),
            "{text}"
        );
    }
}

#[test]
fn check_without_a_config_does_not_evaluate_names_that_the_config_defines() {
    let mut case = Case::example("rejoined-node");
    case.0.single_look = true;
    case.0.config = Arc::default();
    case.node().labels.insert("nodetend.io/policy".into(), "safe".into());
    case.node()
        .annotations
        .insert("nodetend.io/repair".into(), "custom.raid".into());
    let text = run_check(&case).1;
    assert!(
        !text.contains("! warning  permission") && !text.contains("no policy"),
        "{text}"
    );
    assert!(
        text.contains("withheld: the Node's permission depends on the agents' config"),
        "{text}"
    );

    case.node().annotations.remove("nodetend.io/repair");
    case.0.config = nodetend::checks::parse_config(b"policies: {save: {}}").unwrap().into();
    assert!(run_check(&case).1.contains("no policy `safe`"));
    case.0.config = Arc::default();
    case.0.single_look = false;
    assert!(
        run_check(&case).1.contains("no policy `safe`"),
        "an agent knows its config"
    );
}

#[test]
fn validate_rejects_a_config_that_has_no_effect() {
    for (config, expected) in INEFFECTIVE_CONFIGS
        .into_iter()
        .chain([("", "is empty"), (" \n", "is empty")])
    {
        let (code, text, _) = nodetend(&["validate", "-"], config.as_bytes());
        assert!(code == 1 && text.contains(expected), "{config}: {text}");
    }
    let valid = "disk: {keepImages: ['registry.example.com/base/*', 'app:1.*', 'gcr.*/app', 'a@sha256:0?']}\n\
                 policies: {a: {repair: [all, kubelet, disk.pressure], taint: [storage]}}";
    for config in [valid, "{}", "# defaults"] {
        assert_eq!(nodetend(&["validate", "-"], config.as_bytes()).0, 0, "{config}");
    }
}

#[test]
fn an_agent_starts_with_such_a_config_and_reports_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (config, expected) in INEFFECTIVE_CONFIGS {
        std::fs::write(&file, config).unwrap();
        let (opened, parsed) = ConfigFile::open(Some(file.path().into())).unwrap();
        assert!(opened.error.is_some_and(|error| error.contains(expected)), "{config}");
        assert_eq!(
            parsed.disk.keep_images.contains(&"*".into()),
            expected == "glob",
            "{config}"
        );
        let mut case = Case::healthy();
        case.0.config = parsed.into();
        assert_eq!(run_check(&case).0, 0, "a snapshot with {config} opens");
    }
}

#[test]
fn the_chart_accepts_every_flag_and_variable_of_run() {
    let template = std::fs::read_to_string(repository("manifests/templates/_validation.tpl")).unwrap();
    let accepted: Vec<_> = template.split([' ', '"', '\n']).collect();
    let help = nodetend(&["run", "--help"], b"").1;
    let words = help.split(|c: char| c.is_whitespace() || "[]=,".contains(c));
    let names: Vec<_> = words
        .filter(|word| word.starts_with("--") || word.starts_with("NODETEND_"))
        .collect();
    assert!(
        names.contains(&"--dry-run") && names.contains(&"NODETEND_DRY_RUN"),
        "{help}"
    );
    for name in names.into_iter().filter(|name| *name != "--help") {
        assert!(accepted.contains(&name.trim_start_matches('-')), "{name}");
    }
}

#[tokio::test]
async fn fleet_exits_with_2_when_no_node_has_an_agent() {
    use axum::http::Uri;
    use serde_json::json;

    let respond = async |uri: Uri| {
        let node = json!({"metadata": {"name": "n1"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let body = match uri.path() {
            "/version" => json!({"gitVersion": "v1.34.0"}),
            "/api/v1/nodes" => json!({"items": [node]}),
            _ => json!({"items": []}),
        };
        body.to_string()
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let content = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}]});
    std::fs::write(&kubeconfig, content.to_string()).unwrap();
    tokio::spawn(nodetend::agent::http::serve(
        listener,
        axum::Router::new().fallback(respond),
    ));
    let run_fleet = move || {
        nodetend(
            &[
                "fleet",
                "--only",
                "disk",
                "--kubeconfig",
                kubeconfig.path().to_str().unwrap(),
            ],
            b"",
        )
    };
    let (code, text, error) = tokio::task::spawn_blocking(run_fleet).await.unwrap();
    assert!(code == 2 && error.contains("no node was checked"), "{text}{error}");
}
