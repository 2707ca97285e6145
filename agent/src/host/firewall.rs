//! The firewall's rules, through the node's own tools. They know the kernel's formats, and print a rule as people know it.

use std::ffi::CString;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use nix::libc::{NETLINK_NETFILTER, NLMSG_ERROR};
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd;
use rtnetlink::sys::Socket;
use tokio::io::AsyncReadExt;

use super::{Root, unprivileged};
use crate::model::{Backend, Table};
use crate::parse::{iptables, nft};
use crate::text;

const DIRECTORIES: [&str; 5] = [
    "/usr/sbin",
    "/sbin",
    "/usr/bin",
    "/run/current-system/sw/bin",
    "/var/lib/rancher/k3s/data/current/bin/aux",
];
const TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_OUTPUT: u64 = 4 << 20;
/// A tool runs within the agent's own memory limit, and has to fail before that is reached.
const MAX_MEMORY: u64 = 48 << 20;
const MAX_NATIVE_TABLES: usize = 16;

/// What there is to read, and the tools for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Survey {
    /// Rises with each change in nftables. `None` if that has never had a rule.
    pub generation: Option<u32>,
    /// The legacy tables of IPv4 and of IPv6. Nothing tells when they change.
    legacy: [Vec<String>; 2],
    legacy_tool: Option<String>,
    iptables_nft: Option<String>,
    nft: Option<String>,
}

#[derive(Default)]
pub struct Listing {
    pub tables: Vec<Table>,
    /// Why rules that filter are missing from `tables`.
    pub unread: Vec<String>,
    /// Whether rules that masquerade may be missing.
    pub may_lack_nat: bool,
}

impl Survey {
    /// It can block.
    pub fn of(root: &Root) -> Self {
        let legacy = ["ip", "ip6"].map(|family| {
            let names = root.proc(&format!("net/{family}_tables_names")).unwrap_or_default();
            names.lines().map(String::from).collect()
        });
        Self {
            generation: generation(root),
            legacy,
            legacy_tool: find(root, "xtables-legacy-multi").or_else(|| find(root, "xtables-multi")),
            iptables_nft: find(root, "xtables-nft-multi"),
            nft: find(root, "nft"),
        }
    }

    pub fn has_legacy_tables(&self) -> bool {
        self.legacy.iter().any(|names| !names.is_empty())
    }

    /// `families` holds `true` for IPv6. The table nat can be very large, so it is read only on demand.
    pub async fn list(&self, root: &Root, families: &[bool], with_nat: bool) -> Listing {
        let mut listing = Listing::default();
        for &ipv6 in families {
            for name in ["filter", "nat"]
                .into_iter()
                .filter(|name| with_nat || *name == "filter")
            {
                if self.legacy[usize::from(ipv6)].iter().any(|table| table == name) {
                    let tool = self.legacy_tool.as_deref();
                    listing.add(name, save(root, tool, Backend::IptablesLegacy, ipv6, name).await);
                }
                if self.generation.is_some() && (self.iptables_nft.is_some() || self.nft.is_none()) {
                    let tool = self.iptables_nft.as_deref();
                    listing.add(name, save(root, tool, Backend::IptablesNft, ipv6, name).await);
                }
            }
        }
        if self.generation.is_some() {
            match &self.nft {
                Some(tool) => listing.add("filter", native(root, tool).await),
                // Whoever keeps a firewall with nft has that program. Only pods bring their own, and those may masquerade.
                None => listing.may_lack_nat = true,
            }
            listing.may_lack_nat |= self.iptables_nft.is_none();
        }
        listing
    }
}

impl Listing {
    fn add(&mut self, table: &str, result: anyhow::Result<Vec<Table>>) {
        match result {
            Ok(tables) => self.tables.extend(tables),
            Err(error) => {
                self.may_lack_nat = true;
                self.unread
                    .extend((table == "filter").then(|| text::error_chain(error.as_ref())));
            }
        }
    }
}

fn find(root: &Root, name: &str) -> Option<String> {
    let mut paths = DIRECTORIES.iter().map(|dir| format!("{dir}/{name}"));
    paths.find(|path| unprivileged::identify(root, path).is_ok())
}

/// It can block.
pub fn generation(root: &Root) -> Option<u32> {
    /// The netlink header of NFT_MSG_GETGEN, and an empty `nfgenmsg`.
    const GET_GENERATION: u16 = (10 << 8) | 16;
    /// After the two headers, and that of the first attribute.
    const ID: std::ops::Range<usize> = 24..28;

    if would_load_nftables(root) {
        return None;
    }
    let mut request = [0; 20];
    request[..4].copy_from_slice(&20_u32.to_ne_bytes());
    request[4..6].copy_from_slice(&GET_GENERATION.to_ne_bytes());
    request[6..8].copy_from_slice(&rtnetlink::packet_core::NLM_F_REQUEST.to_ne_bytes());
    let socket = Socket::new(NETLINK_NETFILTER).ok()?;
    socket.send(&request, 0).ok()?;
    let (answer, _) = socket.recv_from_full().ok()?;
    let is_error = i32::from(u16::from_ne_bytes(answer.get(4..6)?.try_into().ok()?)) == NLMSG_ERROR;
    let id = u32::from_be_bytes(answer.get(ID)?.try_into().ok()?);
    (!is_error && id > 1).then_some(id)
}

/// Any question to nftables has the kernel load its module.
fn would_load_nftables(root: &Root) -> bool {
    if root.exists("/sys/module/nf_tables") {
        return false;
    }
    let release = root.proc("sys/kernel/osrelease").unwrap_or_default();
    let mut modules = root.children(&format!("/lib/modules/{}/kernel/net/netfilter", release.trim()));
    modules.any(|path| path.contains("/nf_tables.ko"))
}

async fn save(
    root: &Root,
    tool: Option<&str>,
    backend: Backend,
    ipv6: bool,
    table: &str,
) -> anyhow::Result<Vec<Table>> {
    let name = backend.tool(ipv6);
    let tool = tool.with_context(|| format!("this node has rules, but no {name} to list them"))?;
    let command = if ipv6 { "ip6tables-save" } else { "iptables-save" };
    let output = run(root, &[tool, command, "-t", table]).await;
    Ok(iptables::tables(
        &output.with_context(|| format!("cannot list the rules of {name}"))?,
        backend,
        ipv6,
    ))
}

async fn native(root: &Root, tool: &str) -> anyhow::Result<Vec<Table>> {
    let list = async |what: &[&str]| {
        let output = run(root, &[&[tool, "--json", "--terse", "list"], what].concat()).await;
        output.context("cannot list the rules of nft")
    };
    let names = nft::native_tables(&list(&["chains"]).await?).map_err(anyhow::Error::msg)?;
    ensure!(
        names.len() <= MAX_NATIVE_TABLES,
        "nft has more than {MAX_NATIVE_TABLES} tables that filter"
    );
    let mut tables = Vec::new();
    for (family, name) in names {
        ensure!(
            nft::is_plain(&name) && !name.starts_with('-'),
            "a table of nft has a name that is not a plain word"
        );
        let output = list(&["table", &family, &name]).await?;
        tables.push(nft::table(&output, &family, &name).map_err(anyhow::Error::msg)?);
    }
    Ok(tables)
}

async fn run(root: &Root, command: &[&str]) -> anyhow::Result<String> {
    let mut child = tokio::process::Command::new("/proc/self/exe")
        .args(["list-rules", "--host-root"])
        .arg(root.prefix())
        .arg("--")
        .args(command)
        .env_clear()
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let mut output = Vec::new();
    let mut reader = child.stdout.take().context("no pipe")?.take(MAX_OUTPUT);
    let finish = async {
        reader.read_to_end(&mut output).await?;
        ensure!(reader.limit() > 0, "they take more than {}", text::bytes(MAX_OUTPUT));
        let status = child.wait().await?;
        let memory = text::bytes(MAX_MEMORY);
        ensure!(
            status.success(),
            "{} ended with {status}, as it does if the rules need more than its {memory} of memory",
            command[0]
        );
        Ok(())
    };
    let late = |_| anyhow!("{} did not answer within {}", command[0], text::duration(TIME_LIMIT));
    tokio::time::timeout(TIME_LIMIT, finish).await.map_err(late)??;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

/// The child's side. Listing rules takes root's rights in the node's network, so unlike a kubelet the tool keeps them.
pub fn become_tool(root: &Path, command: &[String]) -> anyhow::Result<!> {
    if root != Path::new("/") {
        unistd::chroot(root).context("entering the host's root")?;
    }
    unistd::chdir("/")?;
    let words: Vec<_> = command
        .iter()
        .map(|word| CString::new(word.as_str()))
        .collect::<Result<_, _>>()?;
    let program = words.first().context("no program")?;
    setrlimit(Resource::RLIMIT_DATA, MAX_MEMORY, MAX_MEMORY)?;
    // An older nft crashes on the sets of a newer one.
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    unistd::execve(program, &words, &[c"LC_ALL=C"])?
}
