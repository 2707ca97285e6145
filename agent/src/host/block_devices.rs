//! What lies on a block device, from /sys.

use super::Root;
use crate::facts::kernel::devices::Stack;

/// Enough for a disk with a volume for each pod.
const MOST_DEVICES: usize = 512;

/// For a name as the kernel logs it, such as `sda` or `dm-3`. A device that is gone has only its path.
pub fn stack(root: &Root, name: &str) -> Stack {
    let mut stack = Stack::default();
    let mut names = vec![name.to_owned()];
    let mut next = 0;
    while let Some(name) = names.get(next).cloned().filter(|_| next < MOST_DEVICES) {
        next += 1;
        let dir = format!("/sys/class/block/{name}");
        let value = |file: &str| Some(root.text(&format!("{dir}/{file}")).ok()?.trim().to_owned());
        stack
            .paths
            .extend(value("dm/name").map(|name| format!("/dev/mapper/{name}")));
        stack.paths.push(format!("/dev/{name}"));
        stack.numbers.extend(value("dev"));
        let entries = root.list(&dir).unwrap_or_default();
        let partitions = entries.into_iter().filter(|entry| entry.starts_with(&name));
        for above in partitions.chain(root.list(&format!("{dir}/holders")).unwrap_or_default()) {
            if !names.contains(&above) {
                names.push(above);
            }
        }
    }
    stack
}

/// The device that a kernel thread works for: `jbd2/sdb-8`, `xfsaild/sdb` or `kworker/u4:2+flush-8:16`.
pub fn of_kernel_thread(root: &Root, thread: &str) -> Option<String> {
    if let Some((_, number)) = thread.split_once("+flush-") {
        let dir = root.resolve(&format!("/sys/dev/block/{number}")).ok()?;
        return dir.rsplit('/').next().map(Into::into);
    }
    let name = thread.rsplit_once('/')?.1;
    let name = if thread.starts_with("jbd2/") {
        name.strip_suffix("-8")?
    } else {
        name
    };
    root.resolve(&format!("/sys/class/block/{name}/dev"))
        .ok()
        .map(|_| name.into())
}
