//! Read access to the node's files, whether its root is `/` or mounted into a pod.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::blocking::BlockingCalls;
use crate::sync::lock;
use crate::text;

/// No config file that nodetend reads has a reason to be larger.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A mount table of this size has about 30,000 entries.
const MAX_PROC_FILE_BYTES: u64 = 8 << 20;
const MAX_LINKS: usize = 40;

#[derive(Debug)]
pub struct Root {
    prefix: PathBuf,
    /// Mount points that have not answered. Touching one could block for ever.
    avoided: Arc<Mutex<Vec<String>>>,
    lookups: BlockingCalls,
    /// What has been seen to be a directory and no link, if that is remembered.
    known_dirs: Option<Arc<Mutex<HashSet<String>>>>,
}

/// A copy may be kept, so it remembers no directory.
impl Clone for Root {
    fn clone(&self) -> Self {
        Self {
            prefix: self.prefix.clone(),
            avoided: self.avoided.clone(),
            lookups: self.lookups.clone(),
            known_dirs: None,
        }
    }
}

impl Root {
    pub fn new(prefix: &Path) -> Self {
        Self {
            prefix: prefix.to_owned(),
            avoided: Arc::default(),
            lookups: BlockingCalls::default(),
            known_dirs: None,
        }
    }

    /// For the value of `--host-root`.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let prefix = fs::canonicalize(path).with_context(|| format!("--host-root {}", path.display()))?;
        ensure!(prefix.is_dir(), "--host-root {} is not a directory", prefix.display());
        Ok(Self::new(&prefix))
    }

    /// The files as one process sees them, with its own mounts. Mounts that do not answer are still avoided.
    #[must_use]
    pub fn of_process(&self, pid: u32) -> Self {
        Self {
            prefix: self.at(&format!("/proc/{pid}/root")),
            known_dirs: self.known_dirs.as_ref().map(|_| Arc::default()),
            ..self.clone()
        }
    }

    /// It looks only once at each directory that paths lead through, which saves most system calls of a reading.
    ///
    /// So it is not to be kept, and not for changing anything.
    #[must_use]
    pub fn for_one_reading(&self) -> Self {
        Self {
            known_dirs: Some(Arc::default()),
            ..self.clone()
        }
    }

    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    pub fn avoid(&self, mount_points: Vec<String>) {
        *lock(&self.avoided) = mount_points;
    }

    /// Where this process finds a path that has no links in it.
    pub fn at(&self, real: &str) -> PathBuf {
        self.prefix.join(real.trim_start_matches('/'))
    }

    /// Follows links as the node would, so that an absolute one stays inside the root.
    pub fn resolve(&self, path: &str) -> io::Result<String> {
        self.resolve_in("/", path)
    }

    /// Like `resolve`, and shows `visit` each directory, link and file on the way.
    pub fn walk(&self, path: &str, visit: impl FnMut(&str, &Metadata) -> io::Result<()>) -> io::Result<String> {
        self.walk_from("/", path, None, visit)
    }

    /// Like `resolve`, from a directory that is already resolved.
    pub fn resolve_in(&self, real_dir: &str, path: &str) -> io::Result<String> {
        self.walk_from(real_dir, path, self.known_dirs.as_deref(), |_, _| Ok(()))
    }

    fn walk_from(
        &self,
        real_dir: &str,
        path: &str,
        known_dirs: Option<&Mutex<HashSet<String>>>,
        mut visit: impl FnMut(&str, &Metadata) -> io::Result<()>,
    ) -> io::Result<String> {
        let mut pending: VecDeque<String> = path.split('/').map(Into::into).collect();
        let mut real = real_dir.trim_end_matches('/').to_owned();
        let mut links = 0;
        while let Some(part) = pending.pop_front() {
            match part.as_str() {
                "" | "." => continue,
                ".." => {
                    real.truncate(real.rfind('/').unwrap_or(0));
                    continue;
                }
                _ => {}
            }
            let next = format!("{real}/{part}");
            if lock(&self.avoided).contains(&next) {
                return Err(io::Error::other(format!("the mount at {next} does not answer")));
            }
            let known_dirs = known_dirs.filter(|_| !pending.is_empty());
            if known_dirs.is_some_and(|known| lock(known).contains(&next)) {
                real = next;
                continue;
            }
            let metadata = fs::symlink_metadata(self.at(&next))?;
            visit(&next, &metadata)?;
            if let Some(known) = known_dirs.filter(|_| metadata.is_dir()) {
                lock(known).insert(next.clone());
            }
            if !metadata.is_symlink() {
                real = next;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(nix::Error::ELOOP.into());
            }
            let target = fs::read_link(self.at(&next))?.to_string_lossy().into_owned();
            if target.starts_with('/') {
                real.clear();
            }
            for part in target.rsplit('/') {
                pending.push_front(part.into());
            }
        }
        Ok(if real.is_empty() { "/".into() } else { real })
    }

    pub fn locate(&self, path: &str) -> io::Result<PathBuf> {
        Ok(self.at(&self.resolve(path)?))
    }

    /// `locate` for async code, such as a connection to a socket. The caller sets the deadline.
    pub async fn locate_off_thread(&self, path: &str) -> anyhow::Result<PathBuf> {
        let root = self.clone();
        let wanted = path.to_owned();
        Ok(self.lookups.run_in_turn(path, move || root.locate(&wanted)).await??)
    }

    /// True also when it may exist, but this user cannot tell.
    pub fn exists(&self, path: &str) -> bool {
        !self.resolve(path).is_err_and(|error| missing(&error))
    }

    pub fn metadata(&self, path: &str) -> io::Result<Metadata> {
        fs::metadata(self.locate(path)?)
    }

    pub fn bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        read_file(&self.locate(path)?)
    }

    pub fn text(&self, path: &str) -> io::Result<String> {
        Ok(text::decode(&self.bytes(path)?))
    }

    /// The names in a directory, sorted; none if it does not exist.
    pub fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let entries = match self.locate(dir).and_then(fs::read_dir) {
            Err(error) if missing(&error) => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut names: Vec<_> = entries
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The paths in a directory; none if it cannot be read.
    pub fn children(&self, dir: &str) -> impl Iterator<Item = String> + use<> {
        let dir = dir.trim_end_matches('/').to_owned();
        self.list(&dir)
            .unwrap_or_default()
            .into_iter()
            .map(move |name| format!("{dir}/{name}"))
    }

    /// When the file, or a link on the way to it, last changed. For a missing one, when its directory did.
    pub fn changed_at(&self, path: &str) -> Timestamp {
        let mut newest_link = Timestamp::default();
        let mut last_reached = Timestamp::default();
        let _missing = self.walk(path, |_, metadata| {
            let nanoseconds = i32::try_from(metadata.ctime_nsec()).unwrap_or(0);
            last_reached = Timestamp::new(metadata.ctime(), nanoseconds).unwrap_or_default();
            if metadata.is_symlink() {
                newest_link = newest_link.max(last_reached);
            }
            Ok(())
        });
        newest_link.max(last_reached)
    }

    /// A file under /proc, whose links must not be followed by name. One above `MAX_PROC_FILE_BYTES` is an error.
    pub fn proc(&self, path: &str) -> io::Result<String> {
        let file = fs::File::open(self.at(&format!("/proc/{path}")))?;
        let mut content = Vec::new();
        if file.take(MAX_PROC_FILE_BYTES + 1).read_to_end(&mut content)? as u64 > MAX_PROC_FILE_BYTES {
            let limit = text::bytes(MAX_PROC_FILE_BYTES);
            return Err(io::Error::other(format!("/proc/{path} exceeds the limit of {limit}")));
        }
        Ok(String::from_utf8_lossy_owned(content))
    }

    /// Streams a file under /proc that has a line for each socket, route or mapping, and so can have any size.
    pub fn visit_proc_lines(&self, path: &str, visit_line: impl FnMut(&str)) -> io::Result<()> {
        visit_lines(&self.at(&format!("/proc/{path}")), visit_line)
    }
}

/// Calls `visit_line` with each line of the file at `path`, holding one line at a time.
pub fn visit_lines(path: &Path, mut visit_line: impl FnMut(&str)) -> io::Result<()> {
    for line in BufReader::new(fs::File::open(path)?).split(b'\n') {
        visit_line(&String::from_utf8_lossy(&line?));
    }
    Ok(())
}

/// Reads a regular file of bounded size. A FIFO in its place is an error, not a hang.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    read_file_up_to(path, MAX_FILE_BYTES)
}

pub fn read_file_up_to(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = fs::File::options()
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK)
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    // With room for one byte more, a single read gets it all.
    let expected = usize::try_from(metadata.len().min(limit)).unwrap_or_default();
    let mut content = Vec::with_capacity(expected + 1);
    if file.take(limit + 1).read_to_end(&mut content)? as u64 > limit {
        return Err(io::Error::other(format!("larger than {}", text::bytes(limit))));
    }
    Ok(content)
}

pub fn missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

pub fn modified_at(metadata: &Metadata) -> Timestamp {
    match metadata.modified() {
        Ok(time) => time.try_into().unwrap_or_default(),
        Err(_) => Timestamp::default(),
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        None | Some(("", _)) => "/",
        Some((dir, _)) => dir,
    }
}
