//! Which nodes will not survive a restart, a reboot or an upgrade.

mod given;
mod report;
mod survival;
mod upgrade;

use nodetend::model::{Boot, NextStart, Observed, RuntimeStart};
use nodetend::parse::flags::{Flags, sourced};
use nodetend::parse::kubelet_config::{self, Layers};
use nodetend::parse::kubelet_given;
use nodetend::preflight::{Outlook, Preflight, render};
use serde_json::Value;

use crate::fixture::Case;

const API_VERSION: &str = "apiVersion: kubelet.config.k8s.io/v1beta1";
const UNIT: &str = "/etc/default/kubelet";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const DROP_IN: &str = "/etc/kubelet.d/10.conf";

/// The healthy node with this kubelet and API server, on cgroup v2 and containerd 2, and with nothing left unseen.
fn node(minor: u32) -> Case {
    let mut case = Case::healthy();
    case.node().kubelet_version = format!("v1.{minor}.4");
    case.0.api_version = Observed::Seen(format!("v1.{minor}.4"));
    case.kubelet().binaries[0].version = Observed::Seen(format!("v1.{minor}.4"));
    case.host().cgroup_v1 = false;
    case.runtime().version = "v2.1.0".into();
    case.runtime().announces_driver = true;
    case.0.boot = Observed::Seen(Boot::default());
    case.0.runtime_start = Observed::Seen(RuntimeStart {
        name: "containerd".into(),
        unit: "containerd.service".into(),
        config: Observed::Absent("unchanged".into()),
        ..RuntimeStart::default()
    });
    case.given("", "", "")
}

impl Case {
    fn next_start(&mut self) -> &mut NextStart {
        self.kubelet().next.seen_mut().unwrap()
    }

    /// The next start's flags, config and drop-in.
    fn given(mut self, flags: &str, config: &str, drop_in: &str) -> Self {
        let document = |text: &str| {
            let version = if text.contains("apiVersion") { "" } else { API_VERSION };
            kubelet_config::document(&format!("{version}\nkind: KubeletConfiguration\n{text}")).unwrap()
        };
        let flags = Flags::parse(&sourced(flags.split_whitespace(), UNIT));
        let mut layers = Layers::default();
        layers.main_file(CONFIG, document(config));
        layers.drop_in(DROP_IN, document(drop_in));
        layers.flags(&flags);
        let settings = layers.settings("/var/lib/kubelet").unwrap();
        self.next_start().given = kubelet_given::read(&flags, &layers, &settings).into();
        self
    }

    /// As it comes back from the API.
    fn outlook(&self) -> Outlook {
        let outlook = Outlook::of(&self.0, &nodetend::policy::assess(&self.0));
        let stored: Outlook = serde_json::from_str(&serde_json::to_string(&outlook).unwrap()).unwrap();
        assert_eq!(stored, outlook);
        stored
    }

    /// `to` is empty for no upgrade.
    fn preflight(&self, to: &str) -> Answer {
        let to = Some(to).filter(|to| !to.is_empty()).map(|to| to.parse().unwrap());
        let mut preflight = Preflight::new(to, self.0.api_version.seen().map_or("", String::as_str));
        preflight.add("n1", &self.outlook());
        Answer(preflight)
    }
}

struct Answer(Preflight);

impl Answer {
    fn json(&self) -> Value {
        serde_json::to_value(&self.0).unwrap()
    }

    fn code(&self) -> u8 {
        match (self.0.has_problems(), self.0.saw_everything()) {
            (true, _) => 1,
            (false, false) => 2,
            (false, true) => 0,
        }
    }

    #[track_caller]
    fn says(&self, code: u8, effect: &str, words: &str) {
        let json = self.json();
        let is_it = |cause: &Value| cause["effect"] == effect && cause.to_string().contains(words);
        let is_said = json["causes"].as_array().unwrap().iter().any(is_it);
        assert!(
            is_said && self.code() == code,
            "{effect}, {words}:\n{}",
            render(&self.0)
        );
    }

    #[track_caller]
    fn fails(&self, effect: &str, words: &str) {
        self.says(1, effect, words);
    }

    #[track_caller]
    fn doubts(&self, words: &str) {
        self.says(2, "unknown", words);
    }

    #[track_caller]
    fn notes(&self, words: &str) {
        self.says(0, "note", words);
    }

    #[track_caller]
    fn passes(&self) {
        assert_eq!(self.code(), 0, "{}", render(&self.0));
    }
}
