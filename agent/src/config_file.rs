//! The config file on disk, read again when it changes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::checks;
use crate::config::{self, Config};

#[derive(Clone)]
pub struct ConfigFile {
    path: Option<PathBuf>,
    content: Option<Vec<u8>>,
    /// Why the current file cannot be used, or which of its settings has no effect.
    pub error: Option<String>,
}

impl ConfigFile {
    /// At the start a broken file is an error, since there is no last good one.
    pub fn open(path: Option<PathBuf>) -> anyhow::Result<(Self, Config)> {
        let mut file = Self {
            path,
            content: None,
            error: None,
        };
        let config = file.reload();
        if let (None, Some(error)) = (&config, &file.error) {
            anyhow::bail!("{error}");
        }
        Ok((file, config.unwrap_or_default()))
    }

    /// A ConfigMap is updated by swapping a link in this directory.
    pub fn dir(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    /// The new config, if the file has changed and is good.
    pub fn reload(&mut self) -> Option<Config> {
        let path = self.path.as_ref()?;
        let parsed = match File::open(path).and_then(content) {
            Ok(content) if self.content.as_ref() == Some(&content) => return None,
            Ok(content) => checks::parse_config(self.content.insert(content)),
            Err(error) => {
                self.content = None;
                Err(error.to_string())
            }
        };
        let validation = parsed.as_ref().map_err(String::clone).and_then(checks::lint_config);
        self.error = validation
            .err()
            .map(|problem| format!("config {}: {problem}", path.display()));
        parsed.ok()
    }
}

/// One byte more than a config may have, so that the parser can tell that it is too large.
pub fn content(file: impl Read) -> std::io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.take(config::MAX_BYTES as u64 + 1).read_to_end(&mut content)?;
    Ok(content)
}
