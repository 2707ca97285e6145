//! Disk attribution against `du -x`, on a warm cache.

use nodetend_lab::Lab;

use crate::measure;

pub fn run() {
    let lab = Lab::with_nodes(1, &[("LAB_DISK", "4G"), ("LAB_INODES", "1500000")]);
    let node = lab.node(1);

    for (from, to) in [(1, 1000), (1001, 10_000)] {
        for dir in from..=to {
            let dir = node.file(&format!("/var/tree/{}/{dir}", dir % 100));
            std::fs::create_dir_all(&dir).expect("a directory");
            (0..100).for_each(|file| drop(std::fs::File::create(dir.join(file.to_string())).expect("a file")));
        }
        node.sh("sync -f /var");
        // The kernel's share is most of either and varies widely, so they take turns and the best runs count.
        let commands = [
            "du -xs /var",
            "/lab/agent/nodetend check",
            "/lab/agent/nodetend check --usage",
        ];
        let rounds: Vec<_> = (0..11)
            .map(|_| commands.map(|command| measure(&node, command, 1)))
            .collect();
        let best = |index: usize| rounds.iter().map(|round| round[index].0).fold(f64::MAX, f64::min);
        let peak = |index: usize| rounds.iter().map(|round| round[index].1).fold(0.0, f64::max);
        let du = best(0);
        let time = best(2) - best(1);
        let memory = peak(2) - peak(1);
        println!(
            "{} files: du -x {du:.0} ms; attribution adds {time:.0} ms and {memory:.1} MiB to a check",
            to * 100
        );
    }
}
