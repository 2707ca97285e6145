//! The scripts of `.github/release`, called as the workflow calls them. `make test-release` builds what the ignored tests need.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use nodetend::parse::yaml::first_document;
use nodetend_lab::{Lab, cache, repository, until};
use serde_json::{Value, json};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LAB_REGISTRY: &str = "192.168.77.1:5000";
const HOME: &str = "https://forge.test/Some-Owner/tend";

fn amd64() -> PathBuf {
    cache().join("agent/nodetend")
}

fn arm64() -> PathBuf {
    cache().join("agent-arm64/nodetend")
}

fn qemu() -> PathBuf {
    cache().join("qemu-user/usr/bin/qemu-aarch64-static")
}

/// A working directory, and the environment of a workflow that the right tag has started.
struct Job(TempDir);

impl Job {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn output(&self, script: &str) -> Output {
        let steps = repository().join(".github/release");
        Command::new("bash")
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(self.0.path())
            .env_clear()
            .env(
                "PATH",
                format!("{}:{}", steps.display(), std::env::var("PATH").unwrap()),
            )
            .env("HOME", self.0.path())
            .env("GITHUB_REF_NAME", format!("v{VERSION}"))
            .env("GITHUB_SERVER_URL", "https://forge.test")
            .env("GITHUB_REPOSITORY", "Some-Owner/tend")
            .env("REGISTRY", format!("{LAB_REGISTRY}/team"))
            .env("REPO", repository())
            .env("CACHE", cache())
            .envs([("AMD64", amd64()), ("ARM64", arm64()), ("QEMU", qemu())])
            .output()
            .unwrap()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = self.output(script);
        let text = String::from_utf8(output.stdout).unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script} failed:\n{text}{errors}");
        text.trim_end().to_owned()
    }

    #[track_caller]
    fn refuses(&self, script: &str, reason: &str) {
        let output = self.output(script);
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && errors.contains(reason),
            "{script}: wanted {reason:?} in {errors:?}"
        );
    }

    #[track_caller]
    fn document(&self, script: &str) -> Value {
        first_document(&self.sh(script)).unwrap().unwrap()
    }
}

#[test]
fn a_tag_has_to_be_the_version_of_the_code_and_the_chart() {
    let job = Job::new();
    job.sh("check-tag");
    for tag in [VERSION, "v1.2", "v01.2.3", &format!("v{VERSION}-rc.1")] {
        job.refuses(&format!("GITHUB_REF_NAME={tag} check-tag"), "not of the form vX.Y.Z");
    }
    job.sh("cp -r $REPO/{.github,Cargo.toml,manifests} .");
    let next = "GITHUB_REF_NAME=v99.0.0 .github/release/check-tag";
    for (key, file) in [
        ("version", "Cargo.toml"),
        ("version", "manifests/Chart.yaml"),
        ("appVersion", "manifests/Chart.yaml"),
    ] {
        job.refuses(next, &format!("{key} in {file} is {VERSION}"));
        job.sh(&format!("sed -i '/^{key}/s/{VERSION}/99.0.0/' {file}"));
    }
    job.sh(next);
}

#[test]
fn the_packed_chart_runs_the_released_image_unless_told_otherwise() {
    let job = Job::new();
    job.sh("REGISTRY= pack-chart");
    let released = "ghcr.io/some-owner/nodetend";
    for (flags, image) in [
        ("", format!("{released}:{VERSION}")),
        ("--set image.tag=7", format!("{released}:7")),
        ("--set image.repository=mirror", format!("mirror:{VERSION}")),
        ("--set image=mine:1", "mine:1".into()),
    ] {
        let daemonset = job.document(&format!(
            "helm template nodetend dist/nodetend-{VERSION}.tgz --show-only templates/daemonset.yaml {flags}"
        ));
        assert_eq!(daemonset["spec"]["template"]["spec"]["containers"][0]["image"], image);
    }
}

#[test]
fn a_step_refuses_what_would_make_a_broken_release() {
    let job = Job::new();
    job.refuses(
        "GITHUB_REF_NAME=v99.0.0 pack-plugin linux amd64 $AMD64",
        &format!("the binary is nodetend {VERSION}"),
    );
    job.sh("pack-plugin linux amd64 $AMD64");
    job.refuses("write-krew-manifest", "kubectl-nodetend-linux-arm64.tar.gz is missing");
    assert_eq!(job.sh("ls dist"), "kubectl-nodetend-linux-amd64.tar.gz");
    job.refuses(
        "REGISTRY=127.0.0.1:1 GITHUB_ACTOR=someone GH_TOKEN=for-github-only log-in",
        "needs the secrets REGISTRY_USER and REGISTRY_PASSWORD",
    );
}

#[test]
#[ignore = "needs `lab build-arm64`"]
fn arm64_gives_the_verdicts_of_amd64() {
    let check = |mut program: Command, example: &Path, format: &str| {
        let arguments = program.args(["check", "--output", format, "--from"]).arg(example);
        let output = arguments.output().expect("run `make test-release`");
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let mut codes = std::collections::BTreeSet::new();
    for example in std::fs::read_dir(repository().join("examples")).unwrap() {
        let example = example.unwrap().path();
        for format in ["text", "json"] {
            let mut emulated = Command::new(qemu());
            emulated.arg(arm64());
            let native = check(Command::new(amd64()), &example, format);
            assert_eq!(check(emulated, &example, format), native, "{}", example.display());
            codes.insert(native.0);
        }
    }
    assert_eq!(codes, [Some(0), Some(1)].into(), "healthy and faulty nodes were seen");
}

/// Fills `dist/` as the workflow's jobs do. skopeo writes what `docker save` would.
/// No macOS binary can be linked here, so those two archives hold the Linux one, each with an ending of its own.
fn pack(job: &Job) {
    job.sh("
        check-tag
        pack-node amd64 $AMD64
        pack-plugin linux amd64 $AMD64
        EMULATOR=$QEMU pack-node arm64 $ARM64
        EMULATOR=$QEMU pack-plugin linux arm64 $ARM64
        for pair in amd64:agent arm64:agent-arm64; do
          arch=${pair%:*}
          skopeo copy --quiet oci:$CACHE/${pair#*:}/image docker-archive:dist/nodetend-image-$arch.tar:nodetend:${GITHUB_REF_NAME#v}
          gzip dist/nodetend-image-$arch.tar
          cat $AMD64 - <<<$arch >stand-in
          pack-plugin darwin $arch stand-in
        done
        pack-chart
        write-krew-manifest
        write-checksums");
}

fn assert_every_file_has_its_checksum(job: &Job) {
    let mut files = vec!["nodetend.yaml".to_owned(), format!("nodetend-{VERSION}.tgz")];
    for arch in ["amd64", "arm64"] {
        let kinds = [
            "kubectl-nodetend-darwin",
            "kubectl-nodetend-linux",
            "nodetend-image",
            "nodetend-linux",
        ];
        files.extend(kinds.map(|kind| format!("{kind}-{arch}.tar.gz")));
        assert_eq!(
            job.sh(&format!("tar -tf dist/nodetend-linux-{arch}.tar.gz | xargs")),
            "LICENSE nodetend nodetend.1 nodetend.bash nodetend.fish nodetend.service nodetend.zsh"
        );
    }
    files.sort();
    assert_eq!(
        job.sh("cd dist; sha256sum --check --strict SHA256SUMS | sed 's/: OK$//'"),
        files.join("\n")
    );
}

/// Does what krew does: picks the platform, compares the hash, unpacks, and links the binary. Returns the link's directory.
fn install_as_krew_does(job: &Job, os: &str, arch: &str) -> PathBuf {
    let manifest = job.document("cat dist/nodetend.yaml");
    assert_eq!(manifest["apiVersion"], "krew.googlecontainertools.github.com/v1alpha2");
    assert_eq!(manifest["kind"], "Plugin");
    assert_eq!(manifest["metadata"]["name"], "nodetend");
    let spec = &manifest["spec"];
    assert_eq!(spec["version"], format!("v{VERSION}"));
    assert_eq!(spec["homepage"], HOME);
    assert_eq!(spec["shortDescription"].as_str().unwrap().lines().count(), 1);

    let selector = json!({"matchLabels": {"os": os, "arch": arch}});
    let mut platforms = spec["platforms"].as_array().unwrap().iter();
    let platform = platforms.find(|one| one["selector"] == selector).unwrap();
    let file = format!("kubectl-nodetend-{os}-{arch}.tar.gz");
    assert_eq!(platform["uri"], format!("{HOME}/releases/download/v{VERSION}/{file}"));
    assert_eq!(
        platform["sha256"],
        job.sh(&format!("sha256sum dist/{file} | cut -c-64"))
    );
    let (root, bin) = (format!("krew/{os}-{arch}"), platform["bin"].as_str().unwrap());
    job.sh(&format!(
        "mkdir -p {root}/{{store,bin}}; tar -C {root}/store -xzf dist/{file}
         cd {root}; test -s store/LICENSE; test -x store/{bin}; ln -s ../store/{bin} bin/kubectl-nodetend"
    ));
    job.0.path().join(root).join("bin")
}

fn assert_the_image_holds_each_binary(job: &Job, image: &str) {
    let index = job.document(&format!("skopeo inspect --raw --tls-verify=false docker://{image}"));
    assert_eq!(index["manifests"].as_array().unwrap().len(), 2, "{index:#}");
    for (arch, binary) in [("amd64", "$AMD64"), ("arm64", "$ARM64")] {
        job.sh(&format!(
            "skopeo --override-arch {arch} copy --quiet --src-tls-verify=false docker://{image} dir:{arch}"
        ));
        let manifest = job.document(&format!("cat {arch}/manifest.json"));
        let layer = manifest["layers"][0]["digest"].as_str().unwrap().replace("sha256:", "");
        job.sh(&format!("tar -xzOf {arch}/{layer} nodetend | cmp - {binary}"));
    }
}

#[test]
#[ignore = "needs `lab build-arm64`"]
fn what_a_tag_publishes_installs_and_reports() {
    // From here on, this thread and the programs that it starts reach only the lab.
    let lab = Lab::with_nodes(1, &[]);
    let node = lab.node(1);
    let job = Job::new();
    pack(&job);
    assert_every_file_has_its_checksum(&job);

    job.refuses(
        "mkdir -p mixed/dist; cd mixed
         for arch in amd64 arm64; do cp ../dist/nodetend-image-amd64.tar.gz dist/nodetend-image-$arch.tar.gz; done
         push-image --tls-verify=false",
        "nodetend-image-arm64.tar.gz holds an image for linux/amd64",
    );
    job.sh("push-image --tls-verify=false; push-chart --plain-http");
    let image = format!("{LAB_REGISTRY}/team/nodetend:{VERSION}");
    assert_the_image_holds_each_binary(&job, &image);

    node.sh(&format!("cd /etc/containerd/certs.d; cp -r lab.test {LAB_REGISTRY}"));
    lab.sh(&format!(
        "export HOME={}/run
         kubectl create namespace nodetend
         kubectl label namespace nodetend pod-security.kubernetes.io/enforce=privileged
         helm install nodetend oci://{LAB_REGISTRY}/team/charts/nodetend --version {VERSION} -n nodetend --plain-http",
        cache().display()
    ));
    until("the agent reports", || {
        node.condition("NodetendDiskProblem")["status"] == "False"
    });
    let pods = lab.list("/api/v1/namespaces/nodetend/pods");
    assert_eq!(pods[0]["spec"]["containers"][0]["image"], image);

    let [native, emulated, ..] = [
        ("linux", "amd64"),
        ("linux", "arm64"),
        ("darwin", "amd64"),
        ("darwin", "arm64"),
    ]
    .map(|(os, arch)| install_as_krew_does(&job, os, arch));
    for plugin in [
        format!("PATH={}:$PATH kubectl nodetend", native.display()),
        format!("{} {}/kubectl-nodetend", qemu().display(), emulated.display()),
    ] {
        until(&format!("`{plugin}` sees the agent"), || {
            let fleet = lab.sh(&format!("{plugin} --output json || [ $? = 1 ]"));
            serde_json::from_str::<Value>(&fleet).unwrap()["agents"] == 1
        });
    }
}
