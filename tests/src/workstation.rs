//! An operator's laptop: the plugin, kubectl and a kubeconfig, and no way onto a node.

use crate::{Lab, cache};

pub struct Workstation<'a> {
    pub lab: &'a Lab,
    kubeconfig: String,
}

/// What came of a command.
#[derive(Debug)]
pub struct Typed {
    pub code: i32,
    pub output: String,
    pub errors: String,
}

impl Lab {
    /// That of the cluster's admin.
    pub fn workstation(&self) -> Workstation<'_> {
        let run = format!("{}/run", cache().display());
        self.sh(&format!(
            "mkdir -p {run}/plugins; ln -sf {}/agent/nodetend {run}/plugins/kubectl-nodetend",
            cache().display()
        ));
        Workstation {
            lab: self,
            kubeconfig: format!("{run}/admin.conf"),
        }
    }

    /// That of the service account `default/NAME`, which has only these cluster roles.
    pub fn workstation_of(&self, name: &str, roles: &[&str]) -> Workstation<'_> {
        let mut workstation = self.workstation();
        workstation.kubeconfig = format!("{}/run/{name}.conf", cache().display());
        let file = &workstation.kubeconfig;
        self.sh(&format!(
            "kubectl create serviceaccount {name}; cp $KUBECONFIG {file}
             kubectl --kubeconfig {file} config set-credentials user --token $(kubectl create token {name})"
        ));
        for role in roles {
            self.sh(&format!(
                "kubectl create clusterrolebinding {name}-{role} --clusterrole {role} --serviceaccount default:{name}"
            ));
        }
        workstation
    }
}

impl Workstation<'_> {
    /// Runs a shell's line. A test that fails shows all that was typed and answered.
    pub fn shell(&self, line: &str) -> Typed {
        let script = format!(
            "export KUBECONFIG={} PATH=$PATH:{}/run/plugins\n{line}",
            self.kubeconfig,
            cache().display()
        );
        let output = self.lab.output(&["hub", "bash", "-c", &script], b"");
        let typed = Typed {
            code: output.status.code().unwrap_or(-1),
            output: String::from_utf8_lossy(&output.stdout).into(),
            errors: String::from_utf8_lossy(&output.stderr).into(),
        };
        println!("$ {line}\n{}{}[exit {}]\n", typed.output, typed.errors, typed.code);
        typed
    }

    pub fn nodetend(&self, arguments: &str) -> Typed {
        self.shell(&format!("kubectl nodetend {arguments}"))
    }

    /// With `--output json`, and without a trace in the test's output.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        let line = format!(
            "KUBECONFIG={} {}/agent/nodetend {arguments} --output json || true",
            self.kubeconfig,
            cache().display()
        );
        serde_json::from_str(&self.lab.sh(&line)).unwrap_or_default()
    }
}

impl Typed {
    /// Whether it printed this, wherever its lines were wrapped.
    pub fn says(&self, part: &str) -> bool {
        let words: Vec<_> = self
            .output
            .split_whitespace()
            .chain(self.errors.split_whitespace())
            .collect();
        words.join(" ").contains(part)
    }

    /// Asserts the exit code, and that it printed each of `parts`.
    #[track_caller]
    pub fn expect(&self, code: i32, parts: &[&str]) {
        assert_eq!(self.code, code, "the exit code of the last command");
        for part in parts {
            assert!(self.says(part), "the last command did not say `{part}`");
        }
    }

    /// The command behind a label such as "Next".
    #[track_caller]
    pub fn suggested(&self, label: &str) -> &str {
        let mut lines = self.output.lines();
        let command = lines.find_map(|line| line.strip_prefix(label)?.strip_prefix(": "));
        command.unwrap_or_else(|| panic!("the last command has no line `{label}: …`"))
    }
}
