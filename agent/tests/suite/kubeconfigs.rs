//! `fleet` with kubeconfigs that kubectl can use. Each names a server on loopback that the test has started.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use nodetend::cluster::{Api, Credentials};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli::nodetend;

const GOOD_TOKEN: &str = "good-token";

/// What `openssl x509 -req` made before OpenSSL 3.2, when it was given no extensions.
const VERSION_1_CERTIFICATE: &str = "\
-----BEGIN CERTIFICATE-----
MIIBHTCBwwIURTbb+FFxRYubB3rR3suqQLI2glswCgYIKoZIzj0EAwIwEDEOMAwG
A1UEAwwFYWRtaW4wIBcNMjYxMjI1MjAzMDQ0WhgPMjEyNjEyMDEyMDMwNDRaMBAx
DjAMBgNVBAMMBWFkbWluMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAEIcQsyqQU
caAVfboFbE0/8mv3F9woLOp8a0meaM+F1sQxcra5rhusBq3ySH2bRyUB1dFlEMwL
u//Y1Zv74TvbOTAKBggqhkjOPQQDAgNJADBGAiEAtI4t8Jp3EvyzmXAB/6E2+PS9
7+ii2SuRZtrolJ2aeeACIQDW8tZvyEzfhPgwc+9/2LR/GNi0nj3KdC0J/NAZwdCG
Nw==
-----END CERTIFICATE-----
";

/// An empty cluster that refuses every token but one. Without a token it answers, as `kubectl proxy` does.
struct Cluster {
    address: String,
    dir: TempDir,
}

impl Cluster {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                answer(&stream.unwrap());
            }
        });
        Self {
            address,
            dir: TempDir::new().unwrap(),
        }
    }

    fn plain(&self) -> Value {
        json!({"server": format!("http://{}", self.address)})
    }

    fn kubeconfig(&self, cluster: &Value, user: &Value) -> PathBuf {
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
        });
        let path = self.dir.path().join("kubeconfig");
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        path
    }

    /// The error of a `fleet` that has to fail, and has to name the way around.
    fn fleet_error(&self, cluster: &Value, user: &Value) -> String {
        let path = self.kubeconfig(cluster, user);
        let (code, _, error) = nodetend(&["fleet", "--kubeconfig", path.to_str().unwrap()], b"");
        assert_eq!(code, 2, "{error}");
        assert!(error.contains("`kubectl proxy`"), "{error}");
        assert!(!error.contains("PLANTED"), "{error}");
        error
    }
}

fn answer(mut stream: &std::net::TcpStream) {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let is_refused = head
        .iter()
        .any(|line| line.contains("Bearer") && !line.ends_with(GOOD_TOKEN));
    let (code, body) = if is_refused {
        (401, json!({"kind": "Status", "code": 401, "message": "Unauthorized"}))
    } else {
        (200, json!({"gitVersion": "v1.34.0", "metadata": {}, "items": []}))
    };
    write!(stream, "HTTP/1.1 {code} \r\nconnection: close\r\n\r\n{body}").unwrap();
}

/// Its exit code would also depend on the version of this machine's kubectl.
fn assert_fleet_works(kubeconfig: &Path) {
    let (_, json, error) = nodetend(
        &["fleet", "-o", "json", "--kubeconfig", kubeconfig.to_str().unwrap()],
        b"",
    );
    let report: Value = serde_json::from_str(&json).expect(&error);
    assert_eq!(report["api_version"], "v1.34.0");
}

fn oidc_user(token: &str) -> Value {
    json!({"auth-provider": {"name": "oidc", "config": {"id-token": token, "refresh-token": "PLANTED"}}})
}

/// An Ed25519 key in PKCS #8 whose bytes are all zero.
fn worthless_key() -> String {
    let body = format!("MC4CAQAwBQYDK2VwBCIEI{}", "A".repeat(43));
    format!("-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----\n")
}

#[test]
fn a_version_1_client_certificate_is_named() {
    let cluster = Cluster::start();
    let certificate = BASE64_STANDARD.encode(VERSION_1_CERTIFICATE);
    let server = json!({"server": format!("https://{}", cluster.address), "certificate-authority-data": certificate});
    let user =
        json!({"client-certificate-data": certificate, "client-key-data": BASE64_STANDARD.encode(worthless_key())});
    let error = cluster.fleet_error(&server, &user);
    assert!(error.contains("X.509 version 1"), "{error}");
}

#[test]
fn a_key_that_is_not_valid_pem_is_never_quoted() {
    let cluster = Cluster::start();
    let certificate = BASE64_STANDARD.encode(VERSION_1_CERTIFICATE);
    let server = json!({"server": format!("https://{}", cluster.address), "certificate-authority-data": certificate});
    // As it looks when it is pasted from JSON.
    let on_one_line = worthless_key().replace('\n', "\\n");
    let user = json!({"client-certificate-data": certificate, "client-key-data": BASE64_STANDARD.encode(on_one_line)});
    let error = cluster.fleet_error(&server, &user);
    assert!(error.contains("is not valid PEM"), "{error}");
    assert!(!error.contains("45, 45") && !error.contains("BEGIN"), "{error}");
}

#[test]
fn a_socks_proxy_is_named_without_its_password() {
    let cluster = Cluster::start();
    let mut server = cluster.plain();
    server["proxy-url"] = format!("socks5://me:PLANTED@{}", cluster.address).into();
    let error = cluster.fleet_error(&server, &json!({}));
    assert!(error.contains("SOCKS"), "{error}");
}

#[test]
fn an_oidc_token_works_until_it_expires_and_is_then_named() {
    let cluster = Cluster::start();
    let path = cluster.kubeconfig(&cluster.plain(), &oidc_user(GOOD_TOKEN));
    assert_fleet_works(&path);

    let error = cluster.fleet_error(&cluster.plain(), &oidc_user("PLANTED"));
    assert!(error.contains("OIDC token"), "{error}");
    let error = cluster.fleet_error(&cluster.plain(), &json!({"token": "PLANTED"}));
    assert!(error.contains("Unauthorized") && !error.contains("OIDC"), "{error}");
}

#[test]
fn the_documented_kubeconfig_for_kubectl_proxy_works() {
    let cluster = Cluster::start();
    let page = std::fs::read_to_string(crate::fixture::repository("docs/commands.md")).unwrap();
    let (_, rest) = page.split_once("kubectl proxy &\necho '").unwrap();
    let (kubeconfig, _) = rest.split_once('\'').unwrap();
    assert!(kubeconfig.contains("127.0.0.1:8001"));
    let path = cluster.dir.path().join("proxy.yaml");
    std::fs::write(&path, kubeconfig.replace("127.0.0.1:8001", &cluster.address)).unwrap();
    assert_fleet_works(&path);
}

#[tokio::test]
async fn a_credential_plugin_may_wait_for_a_login() {
    let cluster = Cluster::start();
    let logged_in = cluster.dir.path().join("logged-in");
    let credential = json!({"kind": "ExecCredential", "status": {"token": GOOD_TOKEN}});
    let script = r#"until [ -e "$0" ]; do sleep 0.05; done; echo "$1""#;
    let plugin = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", script, logged_in, credential.to_string()],
        "interactiveMode": "Never",
    });
    let api = Api::new(Credentials::User {
        path: Some(cluster.kubeconfig(&cluster.plain(), &json!({"exec": plugin}))),
        context: None,
    });
    let api = api.into();
    let log_in_late = async {
        tokio::time::pause();
        tokio::time::advance(Duration::from_mins(5)).await;
        tokio::task::yield_now().await;
        tokio::time::resume();
        std::fs::write(&logged_in, "").unwrap();
    };
    let (report, ()) = tokio::join!(biased; crate::fake_api::diagnose(&api), log_in_late);
    assert_eq!(report.unwrap().api_version, "v1.34.0");
}
