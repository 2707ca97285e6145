//! Where CRI-O's settings come from.

use nodetend::host::{Root, crio};
use nodetend::model::CrioConfig;

use super::Node;

const UNIT: &str = "/usr/lib/systemd/system/crio.service";

fn from_files(node: &Node) -> CrioConfig {
    crio::config::of(&Root::new(node.0.path()), None)
}

fn network_dir(dir: &str) -> String {
    format!("[crio.network]\nnetwork_dir = \"{dir}\"\n")
}

#[test]
fn each_place_overrides_those_before_it() {
    let node = Node::new();
    let in_force = || node.snapshot().cni.need().unwrap().dir.clone();
    assert_eq!(in_force(), "/etc/cni/net.d");
    node.write("/etc/crio/crio.conf", &network_dir("/main"));
    assert_eq!(in_force(), "/main");
    node.write("/etc/crio/crio.conf.d/10-any-name.bak", &network_dir("/drop-in"));
    assert_eq!(in_force(), "/drop-in");
    node.write("/etc/crio/crio.conf.d/20-more/net.conf", &network_dir("/deeper"));
    assert_eq!(in_force(), "/deeper");

    node.write(
        UNIT,
        "[Service]\nEnvironmentFile=-/etc/default/crio\nExecStart=/usr/bin/crio $OPTIONS\n",
    );
    node.write("/etc/default/crio", "CONTAINER_CNI_CONFIG_DIR=/variable\n");
    assert_eq!(in_force(), "/variable");
    node.write(
        "/etc/default/crio",
        "CONTAINER_CNI_CONFIG_DIR=/variable\nOPTIONS=--cni-config-dir /flag\n",
    );
    assert_eq!(in_force(), "/flag");

    node.start_crio(&network_dir("/as-it-was-started"));
    assert_eq!(in_force(), "/as-it-was-started");
}

#[test]
fn the_unit_can_name_other_files_and_several_plugin_directories() {
    let node = Node::new();
    node.write("/etc/crio/crio.conf.d/10.conf", &network_dir("/unused"));
    node.write("/other.conf", &network_dir("/other"));
    let flags = "-c /other.conf --config-dir= --cni-plugin-dir=/a,/b --cni-plugin-dir /c";
    node.write(UNIT, &format!("[Service]\nExecStart=/usr/bin/crio {flags}\n"));
    let config = from_files(&node);
    assert_eq!(config.network_dir.as_deref(), Some("/other"));
    assert_eq!(config.plugin_dirs, ["/a", "/b", "/c"]);
}

#[test]
fn the_store_is_that_of_storage_conf_unless_crio_names_its_own() {
    let node = Node::new();
    let image_dir = || from_files(&node).image_dir();
    assert_eq!(image_dir(), "/var/lib/containers/storage/overlay-images");
    node.write(
        "/usr/share/containers/storage.conf",
        "[storage]\ngraphroot = \"/packaged\"\ndriver = \"vfs\"",
    );
    assert_eq!(image_dir(), "/packaged/vfs-images");
    node.write("/etc/containers/storage.conf", "[storage]\ngraphroot = \"/data\"");
    assert_eq!(image_dir(), "/data/overlay-images");
    node.write("/etc/crio/crio.conf", "[crio]\nroot = \"\"");
    assert_eq!(image_dir(), "/data/overlay-images");
    node.write("/etc/crio/crio.conf", "[crio]\nroot = \"/own\"");
    assert_eq!(image_dir(), "/own/overlay-images");
    node.write("/etc/crio/crio.conf.d/10.conf", "[crio]\nimagestore = \"/images/\"");
    assert_eq!(image_dir(), "/images/overlay-images");
}

#[test]
fn nothing_else_of_the_config_reaches_a_snapshot() {
    let node = Node::new();
    node.start_crio("[crio.runtime]\ndefault_env = [\"PROXY=PLANTED\"]");
    let snapshot = node.snapshot();
    assert!(snapshot.runtime.need().unwrap().crio.is_some());
    assert!(!serde_json::to_string(&snapshot).unwrap().contains("PLANTED"));
}

#[test]
fn an_answer_that_is_no_config_leaves_the_files_to_decide() {
    let node = Node::new();
    node.write("/etc/crio/crio.conf", &network_dir("/main"));
    node.start_crio("<html>");
    let snapshot = node.snapshot();
    assert_eq!(snapshot.runtime.need().unwrap().crio, None);
    assert_eq!(snapshot.cni.need().unwrap().dir, "/main");
}
