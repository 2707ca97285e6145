//! Looks at what a new pod needs, as the runtime and the kubelet would.

use std::collections::BTreeMap;

use anyhow::Context;
use tokio::net::UnixStream;

use super::programs::Loader;
use super::root::parent;
use super::{Root, places, process};
use crate::facts::prerequisites::places::{Need, User, needs};
use crate::facts::prerequisites::programs::{self, FIREWALL_TOOLS, KUBELET_TOOLS};
use crate::model::{Found, NoVerdict, Place, Prerequisites, Program, Snapshot, unknown};
use crate::parse::mountinfo;

/// For a process whose PATH does not show. k3s overwrites its environment with its title.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What is to be looked at.
#[derive(Debug, Clone, PartialEq)]
pub struct Wanted {
    programs: Vec<String>,
    plugins: Vec<String>,
    plugin_dirs: Vec<String>,
    places: Vec<Need>,
    kubelet_pid: Option<u32>,
    pods_dir: Option<String>,
}

impl Wanted {
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut names = programs::of_runtime(snapshot);
        if programs::firewall_users(snapshot).is_some() {
            names.extend(FIREWALL_TOOLS);
        }
        let kubelet = snapshot.kubelet.seen().and_then(|kubelet| kubelet.process.as_ref());
        Self {
            programs: names.into_iter().map(Into::into).collect(),
            plugins: programs::plugins(snapshot).into_iter().map(Into::into).collect(),
            plugin_dirs: snapshot.cni.seen().map_or_default(|cni| cni.plugin_dirs.clone()),
            places: needs(snapshot),
            kubelet_pid: kubelet.map(|process| process.pid),
            pods_dir: snapshot
                .settings()
                .map(|settings| format!("{}/pods", settings.root_dir)),
        }
    }

    /// Whether a needed file or directory is at or below this mount point.
    pub fn is_on(&self, mount_point: &str) -> bool {
        // Most mount points are those of pods, and longer than any of these paths.
        let mut needs = self.places.iter().filter(|need| need.path.len() >= mount_point.len());
        mount_point == "/" || needs.any(|need| std::path::Path::new(&need.path).starts_with(mount_point))
    }

    pub fn marks(&self, root: &Root) -> Vec<places::Mark> {
        let paths = self.places.iter().map(|need| &need.path);
        paths.filter_map(|path| places::Mark::of(root, path)).collect()
    }
}

/// The process that listens on the runtime's socket. A node may run a second containerd, for Docker.
pub async fn listener(root: &Root, socket: &str) -> anyhow::Result<u32> {
    let stream = UnixStream::connect(root.locate_off_thread(socket).await?).await?;
    let pid = stream.peer_cred()?.pid().and_then(|pid| u32::try_from(pid).ok());
    pid.filter(|pid| *pid > 0)
        .with_context(|| format!("cannot see the process behind {socket}; a pod needs hostPID"))
}

pub fn read(root: &Root, wanted: &Wanted, listener: u32) -> Result<Prerequisites, NoVerdict> {
    const GONE: &str = "the runtime's process is gone";
    let pid = match listener {
        // systemd may listen in the runtime's place.
        1 => {
            process::find(root, None, |name| ["containerd", "crio"].contains(&name))
                .context(GONE)?
                .process
                .pid
        }
        pid => pid,
    };
    let runtime = View::of(root, pid)?;
    let mut found = Prerequisites::default();
    let mut loader = runtime.loader();
    for name in &wanted.programs {
        let mut dirs = runtime.path.clone();
        if name.starts_with("containerd-shim") {
            dirs.extend(runtime.home.clone().filter(|home| !runtime.path.contains(home)));
        }
        let program = runtime.unless_guessed(name, loader.on_path(name, &dirs));
        found.programs.insert(name.clone(), program);
    }
    for name in wanted.plugins.iter().filter(|_| !wanted.plugin_dirs.is_empty()) {
        found
            .plugins
            .insert(name.clone(), loader.first_in(name, &wanted.plugin_dirs));
    }
    found.places = runtime.places(wanted, User::Runtime);
    found
        .places
        .retain(|path, place| place.found != Found::Nothing || !is_unused_socket(root, wanted, path));
    if !runtime.is_alive() {
        return unknown(GONE);
    }

    if let Some(kubelet) = wanted.kubelet_pid.and_then(|pid| View::of(root, pid).ok()) {
        let mut loader = kubelet.loader();
        let mut find = |name| kubelet.unless_guessed(name, loader.on_path(name, &kubelet.path));
        let tools = KUBELET_TOOLS.map(|(name, ..)| (name.to_owned(), find(name)));
        let places = kubelet.places(wanted, User::Kubelet);
        let is_hidden = volumes_are_hidden(root, wanted, &kubelet, pid);
        if kubelet.is_alive() {
            found.volumes_are_hidden = is_hidden == Some(true);
            found.kubelet_tools = tools.into();
            found.places.extend(places);
        }
    }
    Ok(found)
}

fn volumes_are_hidden(root: &Root, wanted: &Wanted, kubelet: &View, runtime_pid: u32) -> Option<bool> {
    let namespace = |pid: u32| process::namespace(root, pid, "mnt");
    if namespace(wanted.kubelet_pid?).is_some_and(|own| Some(own) == namespace(runtime_pid)) {
        return Some(false);
    }
    let table = |pid: u32| root.proc(&format!("{pid}/mountinfo")).ok();
    let dir = kubelet.root.resolve(wanted.pods_dir.as_ref()?).ok()?;
    Some(mountinfo::is_hidden_from(
        &table(wanted.kubelet_pid?)?,
        &table(runtime_pid)?,
        &dir,
    ))
}

/// The runtime may be set to listen elsewhere.
fn is_unused_socket(root: &Root, wanted: &Wanted, path: &str) -> bool {
    let is_socket = |need: &Need| need.path == path && need.must_be == Some(Found::Socket);
    wanted.places.iter().any(is_socket) && !process::is_bound(root, path)
}

/// The node as one process sees it.
struct View {
    root: Root,
    path: Vec<String>,
    path_is_guessed: bool,
    library_dirs: Vec<String>,
    /// The directory of its program.
    home: Option<String>,
}

impl View {
    /// The environment also holds secrets, so only two variables are taken from it.
    fn of(root: &Root, pid: u32) -> anyhow::Result<Self> {
        let environment = root.proc(&format!("{pid}/environ"));
        let environment = environment.with_context(|| format!("cannot read /proc/{pid}/environ"))?;
        let variable = |prefix| environment.split('\0').find_map(|pair| pair.strip_prefix(prefix));
        let exe = process::read(root, pid).and_then(|running| running.process.exe);
        let home = exe.map(|exe| parent(&exe).to_owned());
        let guess = || match &home {
            Some(home) => format!("{home}:{USUAL_PATH}:{home}/aux"),
            None => USUAL_PATH.into(),
        };
        Ok(Self {
            root: root.of_process(pid),
            path: directories(&variable("PATH=").map_or_else(guess, String::from)),
            path_is_guessed: variable("PATH=").is_none(),
            library_dirs: directories(variable("LD_LIBRARY_PATH=").unwrap_or_default()),
            home,
        })
    }

    /// A program that is not in a guessed PATH may be in the real one.
    fn unless_guessed(&self, name: &str, program: Program) -> Program {
        match program {
            Program::NotFound { .. } if self.path_is_guessed => Program::Unreadable {
                why: format!("{name} is in no usual directory, and the process that runs it does not show its PATH"),
            },
            program => program,
        }
    }

    /// A process that has ended has no files, which must not read as if they were missing.
    fn is_alive(&self) -> bool {
        self.root.prefix().exists()
    }

    fn loader(&self) -> Loader<'_> {
        Loader::new(&self.root, self.library_dirs.clone())
    }

    fn places(&self, wanted: &Wanted, user: User) -> BTreeMap<String, Place> {
        let needs = wanted.places.iter().filter(|need| need.user == user);
        needs
            .map(|need| (need.path.clone(), places::look(&self.root, &need.path)))
            .collect()
    }
}

fn directories(list: &str) -> Vec<String> {
    let dirs = list.split(':').filter(|dir| dir.starts_with('/'));
    dirs.map(|dir| dir.trim_end_matches('/').to_owned()).collect()
}
