//! Whether a program would start, judged as the kernel and the loader would. None is run.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use nix::sys::statvfs::{FsFlags, fstatvfs};
use object::ReadCache;

use super::Root;
use super::elf::{self, Elf};
use super::root::{file_name, missing, modified_at, parent};
use crate::model::{Flaw, FlawKind, Program};
use crate::text;

/// The kernel follows no longer chain of scripts.
const MOST_INTERPRETERS: usize = 5;
/// The kernel reads no more of a script's first line.
const FIRST_BYTES: u64 = 256;
/// Where the loaders of glibc and musl look last.
const LIBRARY_DIRS: [&str; 5] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"];

/// With Debian's directory for this processor.
pub fn usual_library_dirs() -> impl Iterator<Item = String> {
    let of_debian = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    LIBRARY_DIRS.into_iter().map(String::from).chain([of_debian])
}

enum Trouble {
    Flaw(Flaw),
    Unreadable(String),
}

impl Trouble {
    fn of(file: &str, kind: FlawKind) -> Self {
        Self::Flaw(Flaw {
            file: file.into(),
            kind,
            modified_at: None,
        })
    }

    fn reading(file: &str, error: &io::Error) -> Self {
        if missing(error) || error.raw_os_error() == Some(nix::libc::ELOOP) {
            return Self::of(file, FlawKind::Missing);
        }
        Self::Unreadable(format!("cannot read {file}: {}", text::error_chain(error)))
    }
}

enum Content {
    Script { interpreter: String },
    Elf(Elf),
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Run,
    Load,
}

/// Judges programs that are started with one environment, and reads each library once.
pub struct Loader<'a> {
    root: &'a Root,
    /// From `LD_LIBRARY_PATH`.
    library_dirs: Vec<String>,
    /// The content of ld.so.cache, once it was needed.
    cache: Option<Vec<u8>>,
    loaded: HashSet<String>,
}

impl<'a> Loader<'a> {
    pub fn new(root: &'a Root, library_dirs: Vec<String>) -> Self {
        Self {
            root,
            library_dirs,
            cache: None,
            loaded: HashSet::new(),
        }
    }

    /// Searches as for a command: a file that is not executable counts only if no later directory has one that is.
    pub fn on_path(&mut self, name: &str, dirs: &[String]) -> Program {
        let is_executable = |path: &String| {
            let metadata = self.root.metadata(path);
            metadata.is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        match dirs.iter().map(|dir| format!("{dir}/{name}")).find(is_executable) {
            Some(path) if !name.starts_with('/') => self.at(&path),
            _ => self.first_in(name, dirs),
        }
    }

    /// Searches as for a CNI plugin: the first file of that name counts.
    pub fn first_in(&mut self, name: &str, dirs: &[String]) -> Program {
        if name.starts_with('/') {
            return self.at(name);
        }
        let mut paths = dirs.iter().map(|dir| format!("{dir}/{name}"));
        match paths.find(|path| self.root.exists(path)) {
            Some(path) => self.at(&path),
            None => Program::NotFound { dirs: dirs.to_vec() },
        }
    }

    pub fn at(&mut self, path: &str) -> Program {
        let outcome = self.run(path);
        let path = path.to_owned();
        match outcome {
            Ok(()) => Program::Runnable { path },
            Err(Trouble::Unreadable(why)) => Program::Unreadable { why },
            Err(Trouble::Flaw(flaw)) => {
                // Some of what was noted as loaded may depend on the flawed file.
                self.loaded.clear();
                Program::Broken { path, flaw }
            }
        }
    }

    fn run(&mut self, program: &str) -> Result<(), Trouble> {
        let mut path = program.to_owned();
        for _ in 0..MOST_INTERPRETERS {
            match self.open(&path, Use::Run)? {
                Content::Script { interpreter } => path = interpreter,
                Content::Elf(elf) => return self.link(&path, &elf),
            }
        }
        Err(Trouble::of(program, FlawKind::NotAProgram))
    }

    fn link(&mut self, path: &str, program: &Elf) -> Result<(), Trouble> {
        let Some(interpreter) = &program.interpreter else {
            return Ok(());
        };
        if let Content::Script { .. } = self.open(interpreter, Use::Run)? {
            return Err(Trouble::of(interpreter, FlawKind::NotAProgram));
        }
        // The loader answers for its own name, and under musl for the C library's.
        self.loaded.insert(file_name(interpreter).into());
        let home = self.root.resolve(interpreter).unwrap_or_default();
        self.load_libraries(path, program, &[], parent(&home))
    }

    fn load_libraries(&mut self, path: &str, elf: &Elf, inherited: &[String], home: &str) -> Result<(), Trouble> {
        let real = self.root.resolve(path).unwrap_or_default();
        let origin = parent(&real);
        let own = elf.library_dirs.iter();
        let own = own.map(|dir| dir.replace("${ORIGIN}", origin).replace("$ORIGIN", origin));
        let dirs: Vec<_> = own.chain(inherited.iter().cloned()).collect();
        for name in &elf.libraries {
            if !name.starts_with("libc.musl-") && self.loaded.insert(name.clone()) {
                let (path, library) = self.find_library(name, elf, &dirs, home)?;
                self.load_libraries(&path, &library, &dirs, home)?;
            }
        }
        Ok(())
    }

    fn find_library(&mut self, name: &str, user: &Elf, dirs: &[String], home: &str) -> Result<(String, Elf), Trouble> {
        let mut paths: Vec<_> = dirs
            .iter()
            .chain(&self.library_dirs)
            .map(|dir| format!("{dir}/{name}"))
            .collect();
        if name.starts_with('/') {
            paths = vec![name.into()];
        }
        paths.extend(self.cached(name));
        let expected = paths.last().cloned().unwrap_or_else(|| name.into());
        paths.extend(
            [home]
                .into_iter()
                .chain(LIBRARY_DIRS)
                .map(|dir| format!("{dir}/{name}")),
        );
        for path in paths {
            match self.open(&path, Use::Load) {
                Ok(Content::Elf(library)) if library.is_64_bit == user.is_64_bit => return Ok((path, library)),
                Ok(Content::Script { .. }) => return Err(Trouble::of(&path, FlawKind::NotAProgram)),
                // The loader passes over these, and stops at any other flaw.
                Ok(Content::Elf(_))
                | Err(Trouble::Flaw(Flaw {
                    kind: FlawKind::Missing | FlawKind::OtherProcessor,
                    ..
                })) => {}
                Err(trouble) => return Err(trouble),
            }
        }
        Err(Trouble::of(&expected, FlawKind::Missing))
    }

    /// Every format of the cache ends in a table of strings, which has the path of each library.
    fn cached(&mut self, name: &str) -> Vec<String> {
        let root = self.root;
        let cache = self
            .cache
            .get_or_insert_with(|| root.bytes("/etc/ld.so.cache").unwrap_or_default());
        let ending = format!("/{name}");
        let strings = cache.split(|byte| *byte == 0);
        let paths = strings.filter(|string| string.starts_with(b"/") && string.ends_with(ending.as_bytes()));
        paths.map(|path| String::from_utf8_lossy(path).into_owned()).collect()
    }

    fn open(&self, path: &str, purpose: Use) -> Result<Content, Trouble> {
        let unreadable = |error: io::Error| Trouble::reading(path, &error);
        let place = self.root.locate(path).map_err(unreadable)?;
        let metadata = std::fs::metadata(&place).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(Trouble::of(path, FlawKind::NotAFile));
        }
        let flawed = |kind| {
            Trouble::Flaw(Flaw {
                file: path.into(),
                kind,
                modified_at: Some(modified_at(&metadata)),
            })
        };
        if metadata.len() == 0 {
            return Err(flawed(FlawKind::Empty));
        }
        if purpose == Use::Run && metadata.permissions().mode() & 0o111 == 0 {
            return Err(flawed(FlawKind::NotExecutable));
        }
        let opened = File::options()
            .read(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(place);
        let file = opened.map_err(unreadable)?;
        if fstatvfs(&file).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOEXEC)) {
            return Err(Trouble::of(path, FlawKind::Noexec));
        }
        let mut start = Vec::new();
        (&file).take(FIRST_BYTES).read_to_end(&mut start).map_err(unreadable)?;
        if let Some(line) = start.strip_prefix(b"#!") {
            let interpreter = interpreter_of(line).ok_or_else(|| flawed(FlawKind::NotAProgram))?;
            return Ok(Content::Script { interpreter });
        }
        elf::parse(&ReadCache::new(file)).map(Content::Elf).map_err(flawed)
    }
}

/// To the kernel a carriage return is a part of the name.
fn interpreter_of(after_mark: &[u8]) -> Option<String> {
    let line = after_mark.split(|byte| *byte == b'\n').next()?;
    let word = line
        .split(|byte| b" \t\0".contains(byte))
        .find(|word| !word.is_empty())?;
    Some(String::from_utf8_lossy(word).into_owned())
}
