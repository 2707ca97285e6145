//! Unit names and dropped messages in the journal.

use std::os::unix::fs::symlink;

use nodetend::host::Root;
use nodetend::host::follow::units::resolve_unit;
use nodetend::parse::journal_json;
use serde_json::json;

#[test]
fn a_unit_name_resolves_through_aliases_and_templates() {
    let directory = tempfile::tempdir().unwrap();
    let root = Root::new(directory.path());
    let (vendor_directory, local_directory) = ("/usr/lib/systemd/system", "/etc/systemd/system");
    for path in [vendor_directory, local_directory] {
        std::fs::create_dir_all(root.at(path)).unwrap();
    }
    for name in ["chrony.service", "getty@.service", "fstrim.timer", "org.app.service"] {
        std::fs::write(root.at(&format!("{vendor_directory}/{name}")), "[Unit]\n").unwrap();
    }
    for (alias, target) in [
        ("chronyd.service", "chrony.service"),
        ("autovt@.service", "getty@.service"),
    ] {
        let link = root.at(&format!("{local_directory}/{alias}"));
        symlink(format!("{vendor_directory}/{target}"), link).unwrap();
    }
    for (unit, expected) in [
        ("chronyd", Some("chrony.service")),
        ("chrony.service", Some("chrony.service")),
        ("autovt@tty1", Some("getty@tty1.service")),
        ("fstrim.timer", Some("fstrim.timer")),
        ("org.app", Some("org.app.service")),
        ("chronyy", None),
        ("chron*", None),
    ] {
        assert_eq!(resolve_unit(&root, unit).as_deref(), expected, "{unit}");
    }
}

#[test]
fn only_journald_reports_dropped_messages() {
    for (transport, expected) in [("driver", 42), ("journal", 0)] {
        let line = json!({"__CURSOR": "c", "__REALTIME_TIMESTAMP": "1", "N_DROPPED": "42", "_TRANSPORT": transport});
        let entry = journal_json::entry(line.to_string().as_bytes()).unwrap();
        assert_eq!(entry.dropped_count, expected);
    }
}
