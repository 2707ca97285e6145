//! Resolves the `unit` of a journal check. `journalctl --unit` follows no alias, and accepts any name.

use crate::host::root::file_name;
use crate::host::{Root, unit_files};

const UNIT_TYPES: [&str; 11] = [
    "automount",
    "device",
    "mount",
    "path",
    "scope",
    "service",
    "slice",
    "socket",
    "swap",
    "target",
    "timer",
];

/// Returns the name under which the journal records `unit`, or `None` if the node has no unit file for it.
pub fn resolve_unit(root: &Root, unit: &str) -> Option<String> {
    let typed_name = unit.rsplit_once('.').filter(|(_, suffix)| UNIT_TYPES.contains(suffix));
    let (stem, unit_type) = typed_name.unwrap_or((unit, "service"));
    let name = format!("{stem}.{unit_type}");
    let (template, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let find_file = |name: &str| unit_files::paths(root, name).into_iter().next();
    let template_name = (!instance.is_empty()).then(|| format!("{template}@.{unit_type}"));
    let path = find_file(&name).or_else(|| find_file(&template_name?))?;
    let target = root.resolve(&path).ok()?;
    // A masked unit links to /dev/null.
    let is_unit_file = target.ends_with(&format!(".{unit_type}"));
    Some(if is_unit_file {
        file_name(&target).replace("@.", &format!("@{instance}."))
    } else {
        name
    })
}
