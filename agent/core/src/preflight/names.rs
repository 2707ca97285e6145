//! What the target's kubelet says to the flags, feature gates and config fields that a node would give it.

use super::concern::{Concern, Effect};
use super::outlook::Outlook;
use super::table::{self, FIELDS, FLAGS, GATES, KNOWN, NEEDS, Row};
use crate::model::Layer::{self, Config, DropIn, Flags};

/// From 1.32 the kubelet judges its gates again after each of these layers, before the flags override the files.
const STAGES: [&[Layer]; 4] = [
    &[Config, DropIn, Flags],
    &[Flags],
    &[Flags, Config],
    &[Flags, Config, DropIn],
];

pub fn concerns(outlook: &Outlook, to: u32) -> Vec<Concern> {
    if let Err(none) = outlook.given.need() {
        return vec![Concern::unknown("the kubelet's flags and config", none.reason())];
    }
    let judge = Judge {
        outlook,
        from: outlook.kubelet_version().map(|version| version.minor),
        to,
    };
    let mut all = Vec::new();
    for given in outlook.files() {
        let file = &given.file;
        all.extend(given.flags.iter().filter_map(|name| judge.flag(name, file)));
        all.extend(given.gates.iter().filter_map(|(name, on)| judge.gate(name, *on, file)));
        all.extend(given.fields.iter().filter_map(|name| judge.field(name, file)));
    }
    all.extend(judge.dependencies());
    all
}

struct Judge<'a> {
    outlook: &'a Outlook,
    from: Option<u32>,
    to: u32,
}

impl Judge<'_> {
    fn flag(&self, name: &str, file: &str) -> Option<Concern> {
        let what = format!("flag --{name}");
        let row = FLAGS.get(name);
        let Some(concern) = self.absence(&what, row.as_ref(), file) else {
            return self.last_release(&what, &row?, file);
        };
        let is_kubeadms = name == "pod-infra-container-image" && file.ends_with("/kubeadm-flags.env");
        Some(if is_kubeadms {
            concern.advise("`kubeadm upgrade` to 1.35 does that, if it runs before the new kubelet starts")
        } else {
            concern
        })
    }

    fn gate(&self, name: &str, on: bool, file: &str) -> Option<Concern> {
        let what = format!("feature gate {name}");
        let to = self.to;
        let row = GATES.get(name);
        // OpenShift lists the gates of the whole platform, and its kubelet skips those that it lacks.
        if self.outlook.distribution == "openshift" && !row.as_ref().is_some_and(|row| row.is_in(to)) {
            return None;
        }
        if let Some(concern) = self.absence(&what, row.as_ref(), file) {
            return Some(concern);
        }
        let row = row?;
        let concern = match row.locked_to(to) {
            None => return self.last_release(&what, &row, file),
            Some(_) if to < 32 && self.outlook.gate(name) != Some((on, file)) => return None,
            Some(locked) if locked == on => {
                let detail = format!("kubelet 1.{to} accepts it, but it is locked to {on}, and is due to be removed");
                Concern::new(Effect::Note, &what, &detail)
            }
            Some(locked) => {
                let detail = format!("{file} sets it to {on}, and in kubelet 1.{to} it is locked to {locked}");
                Concern::new(Effect::FailsUpgrade, &what, &detail)
            }
        };
        Some(concern.advise(&format!("remove the {what} from {file}")))
    }

    /// A kubelet exits on a flag or a gate that it lacks.
    fn absence(&self, what: &str, row: Option<&Row>, file: &str) -> Option<Concern> {
        let to = self.to;
        let why = match row {
            Some(row) if row.is_in(to) => return None,
            Some(row) if *row.minors.end() < to => format!("it was removed in 1.{}", row.minors.end() + 1),
            _ if !self.describes_node(row) => {
                let detail = format!("{file} sets it, and nodetend does not know whether kubelet 1.{to} has it");
                return Some(Concern::unknown(what, &detail));
            }
            Some(row) => format!("it came with 1.{}", row.minors.start()),
            None => "upstream has none of that name".into(),
        };
        let detail = format!("{file} sets it, and kubelet 1.{to} exits on it: {why}");
        Some(Concern::new(Effect::FailsUpgrade, what, &detail).advise(&format!("remove the {what} from {file}")))
    }

    /// A vendor's build, a late patch release or a newer minor may have a name that the table denies it.
    fn describes_node(&self, row: Option<&Row>) -> bool {
        let is_explained = |from: u32| from < *KNOWN.start() || row.is_some_and(|row| row.is_in(from));
        KNOWN.contains(&self.to) && (!self.outlook.accepted || self.from.is_some_and(is_explained))
    }

    fn last_release(&self, what: &str, row: &Row, file: &str) -> Option<Concern> {
        (*row.minors.end() == self.to).then(|| {
            let detail = format!("kubelet 1.{} is the last that accepts it", self.to);
            Concern::new(Effect::Note, what, &detail).advise(&format!("before the next upgrade, remove it from {file}"))
        })
    }

    /// A kubelet warns of a field that it lacks, and starts.
    fn field(&self, name: &str, file: &str) -> Option<Concern> {
        let row = FIELDS.get(name)?;
        let (what, to) = (format!("config field {name}"), self.to);
        if !row.is_in(to) {
            let detail = format!("{file} sets it, and kubelet 1.{to} ignores it");
            return Some(Concern::new(Effect::Note, &what, &detail));
        }
        if row.is_in(self.from?) {
            return None;
        }
        let detail = format!("{file} sets it; the present kubelet ignores it, and 1.{to} will use it");
        Some(if row.remark == "validated" {
            Concern::unknown(&what, &format!("{detail}, or exit if the value is wrong"))
        } else {
            Concern::new(Effect::Note, &what, &detail)
        })
    }

    /// From 1.35 a kubelet exits if a gate is on while one that it depends on is off.
    fn dependencies(&self) -> Vec<Concern> {
        let to = self.to;
        // AllAlpha=false is the default.
        let switches_many = |group: &&str| {
            self.outlook
                .gate(group)
                .is_some_and(|(on, _)| on || *group == "AllBeta")
        };
        let mut rows = NEEDS.rows().filter(|row| row.is_in(to)).peekable();
        if rows.peek().is_some()
            && let Some(group) = ["AllAlpha", "AllBeta"].into_iter().find(switches_many)
        {
            let detail = format!("it switches many gates, and kubelet 1.{to} exits if one then lacks another");
            return vec![Concern::unknown(&format!("feature gate {group}"), &detail)];
        }
        let mut all = Vec::new();
        for (row, stage) in rows.flat_map(|row| STAGES.map(|stage| (row.clone(), stage))) {
            let (gate, is_on) = table::with_switch(row.name);
            let (needed, is_there) = table::with_switch(row.remark);
            let [of_gate, of_needed] = [gate, needed].map(|name| self.outlook.gate_after(stage, name));
            if !of_gate.map_or(is_on, |(on, _)| on) || of_needed.map_or(is_there, |(on, _)| on) {
                continue;
            }
            let (cause, file) = match (of_needed, of_gate) {
                (Some((_, file)), _) => (needed, file),
                (None, Some((_, file))) => (gate, file),
                (None, None) => continue,
            };
            let advice = format!("in {file}, switch {needed} on, or {gate} off");
            let detail = format!(
                "kubelet 1.{to} exits if {gate} is on while {needed} is off, even if only until it reads a later file"
            );
            all.push(Concern::new(Effect::FailsUpgrade, &format!("feature gate {cause}"), &detail).advise(&advice));
        }
        all
    }
}
