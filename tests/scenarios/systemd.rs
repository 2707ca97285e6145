//! The next start's command line, as nodetend works it out, against what systemd really runs.

use nodetend::host::Root;
use nodetend::host::unit_files;
use nodetend_lab::Lab;

const UNITS: usize = 150;
const DIRS: [&str; 3] = ["/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system"];
const WORDS: [&str; 18] = [
    "$A",
    "$B",
    "$C",
    "${A}",
    "x${B}y",
    "\"${C} z\"",
    "'$A'",
    "$$A",
    "$UNSET",
    "${UNSET}",
    "--flag=$A",
    "'two words'",
    "a\"b c\"d",
    "100%%",
    "\\\n  continued",
    "tab\\there",
    "\"q\\\"uote\"",
    "\\x41",
];
const ASSIGNMENTS: [&str; 8] = [
    "A=1",
    "\"A=one two\"",
    "'B=--x --y=\"a b\"'",
    "B=",
    "C=\"c d\"",
    "A=x B=y",
    "\"C='e f' g\"",
    "",
];
const FILE_LINES: [&str; 14] = [
    "A=file",
    "A=\"quoted value\"",
    "B='single $A'",
    "B=plain with spaces  ",
    "# A=comment",
    "; B=comment",
    "C=--k=\"v w\"",
    "C=\"a\" b",
    "export A=no",
    "  B = spaced",
    "C=one \\\n two",
    "A=\"multi\nline\"",
    "B=crlf\r",
    "C=\"e\\\"sc\\$\"",
];

fn pick<'a>(random: &mut fastrand::Rng, from: &[&'a str], most: usize) -> Vec<&'a str> {
    (0..random.usize(1..=most))
        .map(|_| from[random.usize(..from.len())])
        .collect()
}

/// The files of one random unit.
fn generate(random: &mut fastrand::Rng, index: usize) -> Vec<(String, String)> {
    let mut files = Vec::new();
    let names = ["", "10-a.conf", "10-a.conf", "20-b.conf", "Z.conf", "ignored.txt"];
    for (position, name) in names.into_iter().enumerate() {
        let mut text = "[Service]\nType=oneshot\n# ExecStart=/bin/false\n".to_owned();
        text.extend(
            pick(random, &ASSIGNMENTS, 2)
                .iter()
                .map(|assignment| format!("Environment={assignment}\n")),
        );
        if random.bool() {
            let path = format!("/etc/generated/{index}-{position}.env");
            text.extend(["EnvironmentFile=-/etc/generated/missing\nEnvironmentFile=", &path, "\n"]);
            files.push((path, pick(random, &FILE_LINES, 4).join("\n")));
        }
        if name.is_empty() || random.u8(..3) == 0 {
            let prefix = ["", "", "-", ":"][random.usize(..4)];
            text.extend([
                "ExecStart=\n",
                &format!(
                    "ExecStart = {prefix}/opt/bin/record {index} {}\n",
                    pick(random, &WORDS, 5).join(" ")
                ),
            ]);
        }
        let dir = DIRS[random.usize(..3)];
        let unit = if random.u8(..4) == 0 {
            format!("g{index}-.service")
        } else {
            format!("g{index}-x.service")
        };
        files.push((
            if name.is_empty() {
                format!("{dir}/g{index}-x.service")
            } else {
                format!("{dir}/{unit}.d/{name}")
            },
            text,
        ));
    }
    files
}

#[test]
fn generated_units_get_the_command_line_that_systemd_gives_them() {
    let lab = Lab::bare(&[]);
    let node = lab.boot(1, &[]);
    node.write(
        "/opt/bin/record",
        "#!/bin/sh\nprintf '%s\\0' \"$@\" >/run/recorded-$1\n",
    );
    let mut random = fastrand::Rng::with_seed(7);
    let units: Vec<_> = (0..UNITS).map(|index| generate(&mut random, index)).collect();
    for (path, text) in units.iter().flatten() {
        std::fs::create_dir_all(node.file(path).parent().unwrap()).unwrap();
        std::fs::write(node.file(path), text).unwrap();
    }
    node.sh(&format!(
        "chmod +x /opt/bin/record; systemctl daemon-reload; systemctl start g{{0..{}}}-x",
        UNITS - 1
    ));
    let root = Root::new(&node.file("/"));
    for (index, files) in units.iter().enumerate() {
        let real = std::fs::read_to_string(node.file(&format!("/run/recorded-{index}"))).unwrap();
        let predicted = unit_files::read(&root, &format!("g{index}-x.service"))
            .unwrap()
            .unwrap()
            .command;
        let predicted: Vec<_> = predicted[1..].iter().map(|word| word.value.as_str()).collect();
        assert_eq!(predicted, real.split_terminator('\0').collect::<Vec<_>>(), "{files:#?}");
    }
}
