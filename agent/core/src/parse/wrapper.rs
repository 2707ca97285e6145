//! A shell script that ends by starting the kubelet. It is read, and never run.

use std::collections::HashMap;

use super::{environment, shell_words, unit};
use crate::model::Sourced;

/// After one of these, the variables and the arguments may be anything.
const BRANCHES: [&str; 10] = [
    ".", "source", "shift", "eval", "if", "case", "for", "while", "until", "read",
];

#[derive(Debug, Clone, PartialEq)]
pub struct Wrapped {
    /// The kubelet and its arguments.
    pub command: Vec<Sourced>,
    /// False if the arguments depend on something that only running the script would show.
    pub exact: bool,
    /// The commands that come before it, and that may write its files.
    pub before: Vec<Sourced>,
}

struct Shell<'a> {
    file: &'a str,
    arguments: &'a [Sourced],
    variables: HashMap<String, Sourced>,
    exact: bool,
}

/// `None` unless the script starts one kubelet, by its full path.
pub fn follow(
    file: &str,
    script: &str,
    arguments: &[Sourced],
    variables: impl IntoIterator<Item = (String, Sourced)>,
) -> Option<Wrapped> {
    let mut shell = Shell {
        file,
        arguments,
        variables: variables.into_iter().collect(),
        exact: true,
    };
    let mut found: Option<Vec<Sourced>> = None;
    let mut before = Vec::new();
    for line in script.replace("\\\n", " ").lines() {
        let Some(words) = shell_words(line) else {
            shell.exact = false;
            continue;
        };
        if words.is_empty() || shell.assign(line, &words) {
            continue;
        }
        let Some(command) = shell.kubelet_command(line, &words) else {
            shell.exact &= !BRANCHES.contains(&words[0].as_str()) && !line.contains("set --") && !line.contains('=');
            if words[0] != "set" {
                before.push(shell.own(line.trim()));
            }
            continue;
        };
        if let Some(earlier) = &found {
            if earlier[0].value != command[0].value {
                return None;
            }
            shell.exact = false;
        }
        found = Some(command);
    }
    Some(Wrapped {
        command: found?,
        exact: shell.exact,
        before,
    })
}

impl Shell<'_> {
    fn own(&self, value: &str) -> Sourced {
        Sourced {
            value: value.into(),
            file: self.file.into(),
        }
    }

    /// Takes in a line that only sets a variable.
    fn assign(&mut self, line: &str, words: &[String]) -> bool {
        let words = words.strip_prefix(&["export".to_owned()]).unwrap_or(words);
        let [word] = words else { return false };
        let Some((name, value)) = word.split_once('=').filter(|(name, _)| environment::valid_name(name)) else {
            return false;
        };
        match self.fill_in(line, value) {
            Some(value) => self.variables.insert(name.into(), self.own(&value)),
            None => self.variables.remove(name),
        };
        true
    }

    fn kubelet_command(&mut self, line: &str, words: &[String]) -> Option<Vec<Sourced>> {
        let words = words.strip_prefix(&["exec".to_owned()]).unwrap_or(words);
        let expanded: Vec<_> = words.iter().map(|word| self.expand(line, word)).collect();
        expanded.first()?.as_ref()?;
        let is_complete = expanded.iter().all(Option::is_some);
        let mut command: Vec<_> = expanded.into_iter().flatten().flatten().collect();
        command.drain(..unit::behind_wrappers(command.iter().map(|word| word.value.as_str())));
        let (_, name) = command.first()?.value.strip_prefix('/')?.rsplit_once('/')?;
        if !name.starts_with("kubelet") {
            return None;
        }
        let has_operator = |word: &String| word.contains(['>', '|', '&', ';']) || word.starts_with('<');
        self.exact &= is_complete && !words.iter().any(has_operator);
        Some(command)
    }

    /// `None` if its value is not known.
    fn expand(&self, line: &str, word: &str) -> Option<Vec<Sourced>> {
        if ["$@", "${@}", "$*"].contains(&word) {
            return Some(self.arguments.to_vec());
        }
        let value = self.fill_in(line, word)?;
        if word.starts_with('$') && !line.contains(&format!("\"{word}\"")) {
            return Some(value.split_whitespace().map(|part| self.own(part)).collect());
        }
        Some(vec![self.own(&value)])
    }

    fn fill_in(&self, line: &str, word: &str) -> Option<String> {
        // The words have lost their quotes, and single ones would keep a `$` as it is.
        if word.contains('`') || (word.contains('$') && line.contains('\'')) {
            return None;
        }
        let mut parts = word.split('$');
        let mut filled = parts.next()?.to_owned();
        for part in parts {
            let ends_name = |c: char| !c.is_ascii_alphanumeric() && c != '_';
            let (name, rest) = match part.strip_prefix('{') {
                Some(braced) => braced.split_once('}')?,
                None => part.split_at(part.find(ends_name).unwrap_or(part.len())),
            };
            filled.push_str(&self.variables.get(name)?.value);
            filled.push_str(rest);
        }
        Some(filled)
    }
}
