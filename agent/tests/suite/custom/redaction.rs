//! `text::redact`, and the parsers that call it.

use nodetend::parse::error_words::telling;
use nodetend::parse::kernel_faults;
use nodetend::text::redact;
use proptest::prelude::*;

use crate::fixture::seeded;

/// `SECRET` marks the position of the credential.
pub const SECRET_TEMPLATES: &[&str] = &[
    r#"{"url":"/login","password":"SECRET"}"#,
    r#"{"auth":"SECRET"}"#,
    r#"{"token" : "a \" SECRET", "user": "bob"}"#,
    r#"{"credentials":{"user":"a}","value":["b","SECRET"]}}"#,
    r#"{"name":"DB_PASSWORD","value":"SECRET"}"#,
    r#"body="{\"clientSecret\":\"two \\\" SECRET\"}""#,
    r#"err="body: \"{\\\"apiKey\\\":\\\"two SECRET\\\"}\"""#,
    r#"body="user: bob\nauth: SECRET\n""#,
    "{'pass' => 'it''s SECRET'}",
    "{User:bob Password:SECRET}",
    "<password>two SECRET</password>",
    "password: two SECRET",
    "db:\n  password: |\n    one\n    SECRET\n  port: 5432",
    "  client-key-data: SECRET",
    "- name: API_TOKEN\n  value: SECRET",
    "password = SECRET",
    "login\tpassword\t=\tSECRET",
    "\u{1b}[36mauth\u{1b}[0m=SECRET",
    r#"password="two SECRET""#,
    r#"password="unterminated SECRET"#,
    r"PGPASSWORD=two\ SECRET psql",
    "Pwd=SECRET",
    "Server=db;Uid=sa;Pwd=two SECRET;Encrypt=yes",
    "access_key=SECRET",
    "aws_secret_access_key=SECRET",
    "rw,name=admin,key=SECRET,noatime",
    "GET /v1/x?token=SECRET",
    "GET /v1/x?a=1&unlisted=SECRET HTTP/1.1",
    "https://example.com/callback#access_token=SECRET",
    "next=%2Flogin%3Ftoken%3DSECRET",
    "Authorization: Basic SECRET",
    "request failed, Proxy-Authorization: Digest username=a, response=SECRET",
    "map[Accept:[*/*] Authorization:[Basic SECRET]]",
    "curl -H 'X-Api-Key: SECRET' example.com",
    "Cookie: a=b; id=SECRET",
    "sent bearer SECRET",
    "app:SECRET@tcp(db)",
    "HTTPS_PROXY=bob:SECRET@proxy",
    "postgres://app:a/b@SECRET@db/shop",
    "https://SECRET@git.example.com/repository",
    "https://bob:SECRET@reg.example/v2/app@sha256:abc",
    r#"{"url":"https://example.com/","dsn":"app:SECRET@db"}"#,
    "//bob:SECRET@server/share",
    "join --token SECRET --v 2",
    "login --password 'two SECRET'",
    r#"["login","--password","SECRET"]"#,
    "curl -u bob:SECRET example.com",
    "mysql -u root -pSECRET shop",
    "sshpass -p SECRET ssh host",
    "CREATE USER bob IDENTIFIED BY 'SECRET'",
    "login with password 'SECRET' failed",
    "-----BEGIN EC PRIVATE KEY-----\nSECRET\n-----END EC PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY----- SECRET",
    "rejected eyJhbGciOiJub25lIn0.e30.SECRET",
    "rejected ghp_0000000000SECRET",
    "rejected glpat-0000000000SECRET",
];

#[test]
fn redact_removes_each_form_of_credential() {
    let leaks: Vec<_> = SECRET_TEMPLATES
        .iter()
        .map(|template| redact(&template.replace("SECRET", "planted")))
        .filter(|output| output.contains("planted"))
        .collect();
    assert_eq!(leaks, [""; 0]);
}

#[test]
fn redact_removes_unlabelled_tokens() {
    for token in [
        "07401b.f395accd246ae52d",
        "AKIA0123456789ABCDEF",
        "K10abcdef0123456789abcdef::server:planted",
        "q7Zk2Xw9Lm4Tb8Rn1Vc5/Hs3+Jd6",
    ] {
        assert_eq!(redact(&format!("rejected {token} twice")), "rejected [redacted] twice");
    }
}

#[test]
fn redact_keeps_identifiers_and_ordinary_errors() {
    for text in [
        "https://reg.example/v2/app@sha256:abc",
        "pulling reg.example:5000/app:1.2@sha256:6fa7fe37eb361d0b9d1e97b95c984445462588831b92f9d840e51160f274ec91",
        "containerd://6fa7fe37eb361d0b9d1e97b95c984445462588831b92f9d840e51160f274ec91",
        r#"pod="kube-system/token-refresher-5d78c9869d-x2x7q" podUID="b4174355-7912-4c33-8958-1022f9b5334b""#,
        "ghcr.io/external-secrets/external-secrets:v0.9.1",
        r#"MountVolume.SetUp failed for volume "kube-api-access-x2x7q" : secret "db1" not found"#,
        "open /var/lib/kubelet/pki/kubelet.key: permission denied",
        "--token-file=/etc/token --authorization-mode=Webhook secretName=db",
        "--feature-gates=KubeletServiceAccountTokenForCredentialProviders=true",
        "InPlacePodVerticalScalingExclusiveCPUs KUBE-SVC-ERIFXISQEP7F7OF4",
        r#"error syncing claim key="shop/data""#,
        "Failed password for root; the bearer token has expired",
        r#"{"user":"bob@example.com"} getty@tty1.service k8s.io/client-go@v0.33.0/rest/request.go:12"#,
        "10.0.0.1:/exports/data [fd00::1]:6443 02:42:ac:11:00:02",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn redact_keeps_the_text_around_a_credential() {
    for (text, expected) in [
        (
            r#"{"password":"a b","user":"bob"}"#,
            r#"{"password":"[redacted]","user":"bob"}"#,
        ),
        (
            r#"Get "https://bob:pw@api:6443/x?a=1": EOF"#,
            r#"Get "https://[redacted]@api:6443/x?[redacted]": EOF"#,
        ),
        ("HTTPS_PROXY=bob:pw@proxy:3128", "HTTPS_PROXY=[redacted]@proxy:3128"),
        ("token: a\n  b\nport: 1", "token: [redacted]\nport: 1"),
    ] {
        assert_eq!(redact(text), expected);
    }
}

/// A scan that restarts at each repetition would need about 10^10 steps for one of these inputs.
#[test]
fn redact_handles_long_repetitive_input() {
    for unit in [
        "a:@",
        "?",
        "token ",
        "key=a/b ",
        "\\",
        "token:[",
        "-----BEGIN ",
        "eyJ.",
        "\u{1b}[",
    ] {
        let output = redact(&format!("{} password=planted", unit.repeat(100_000)));
        assert!(!output.contains("planted"), "{unit}");
    }
}

#[test]
fn daemon_errors_and_kernel_messages_are_redacted() {
    let line = r#"E0101 10:00:00.0 1 run.go:72] "command failed" err="bad config {\"password\":\"a \\\" planted\"}""#;
    assert_eq!(telling(line), r#"bad config {"password":"[redacted]"}"#);
    let reason = kernel_faults::panic_reason("Kernel panic - not syncing: bad option password=planted\n");
    assert_eq!(reason.unwrap(), "bad option password=[redacted]");
}

fn generate_syntax() -> impl Strategy<Value = String> {
    let fragments = prop::sample::select(vec![
        "password", "key", "--token", "Bearer", "=", ":", "\"", "'", "\\", "@", "://", "?", " ", "\n", "[", "]", "<",
        ">", "%3D", "é", "\u{1b}[",
    ]);
    let fragment = prop_oneof![4 => fragments.prop_map(String::from), 1 => "(?s).{0,6}"];
    prop::collection::vec(fragment, 0..40).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn redact_removes_any_secret_in_any_context_and_is_idempotent(
        template in prop::sample::select(SECRET_TEMPLATES),
        secret in "zq[a-zA-Z0-9]{6,30}",
        prefix in "([a-f0-9]{1,8} ){0,4}",
        suffix in "( [a-f0-9]{1,8}){0,4}",
    ) {
        let output = redact(&format!("{prefix}{}{suffix}", template.replace("SECRET", &secret)));
        prop_assert!(output.starts_with(&prefix) && !output.contains(&secret[..6]), "{output}");
        prop_assert_eq!(redact(&output), output);
    }

    #[test]
    fn redact_removes_a_json_string_at_any_depth_of_escaping(secret in "(?s).{0,12}", depth in 0..4_usize) {
        let mut text = serde_json::json!({"password": format!("{secret}planted"), "user": "kept"}).to_string();
        for _ in 0..depth {
            text = serde_json::to_string(&text).unwrap();
        }
        let output = redact(&text);
        prop_assert!(!output.contains("planted") && output.contains("kept"), "{output}");
    }

    #[test]
    fn redact_keeps_any_digest_uid_and_container_id(
        text in "https://reg\\.example(:5000)?/v2/app@sha256:[0-9a-f]{64} [0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} cri-o://[0-9a-f]{64}",
    ) {
        prop_assert_eq!(redact(&text), text);
    }

    #[test]
    fn redact_only_removes_text(text in generate_syntax()) {
        let mut remaining = text.as_str();
        for kept in redact(&text).split("[redacted]") {
            let offset = remaining.find(kept);
            prop_assert!(offset.is_some(), "{kept}");
            remaining = &remaining[offset.unwrap() + kept.len()..];
        }
    }
}
