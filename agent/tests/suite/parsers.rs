use std::collections::HashMap;

use nodetend::model::{Amount, Backend, Range, Version};
use nodetend::parse::flags::{Flags, sourced};
use nodetend::parse::{
    certificate, cni, environment, iptables, kubelet_config, kubelet_output, mountinfo, nft, provisioner, quantity,
    resolv_conf, system, unit,
};
use nodetend::{checks, text};
use proptest::prelude::*;

use crate::fixture::seeded;

const SAMPLES: [&str; 12] = [
    r#"{"name": "n", "plugins": [{"type": "bridge", "isGateway": true, "mtu": 1450, "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.0.0.0/24", "rangeStart": "10.0.0.9"}, {"subnet": "::/0"}]]}}]}"#,
    "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=\"10.244.1.1/24\"\nFLANNEL_MTU=1450\n",
    "[Service]\nEnvironment=\"A=b c\" D=\\x41\nExecStart=\nExecStart=-@/usr/bin/env x /usr/bin/kubelet $A ${D} $$ \\\n --v=2\n",
    "kind: KubeletConfiguration\nmaxPods: 110\nevictionHard: {nodefs.available: 1.5Gi}\nfeatureGates: {A: true}\nevictionPressureTransitionPeriod: 5m0s\n",
    "Policies:\n  a: {repair: [all], cool_down: 1h, windows: [{days: [mon-fri], from: '01:00', to: '02:00', zone: UTC}]}\ndisk: {margin: 3%}\n",
    "36 35 98:0 /a /b\\040c rw shared:1 - overlay overlay rw,upperdir=/x,lowerdir=/y:/z\n",
    "2026-01-01T00:00:00Z stderr F x is forbidden: User \"system:serviceaccount:a:b\" cannot get resource \"pods\" in API group \"\" in the namespace \"a\"\n",
    "*filter\n:FORWARD DROP [0:0]\n:A - [0:0]\n-A FORWARD ! -s 10.0.0.0/8 -i cni+ -p udp -m multiport --dports 1:9,53 -m comment --comment \"a b\" -g A\nCOMMIT\n",
    r#"{"nftables": [{"chain": {"family": "inet", "table": "t", "name": "c", "hook": "input", "policy": "drop"}}, {"rule": {"chain": "c", "handle": 1, "expr": [{"match": {"op": "==", "left": {"payload": {"protocol": "udp", "field": "dport"}}, "right": {"set": [1, {"range": [2, 9]}]}}}, {"jump": {"target": "c"}}]}}]}"#,
    "nameserver 127.0.0.53 # stub\nsearch a.example b.example.\noptions ndots:5\n",
    "-----BEGIN CERTIFICATE-----\nMIIBAjCBqqADAgECAgEBMAoGCCqGSM49BAMC\n-----END CERTIFICATE-----\n",
    r#"E0101 10:00:00.0 1 run.go:72] "command failed" err="failed to validate kubelet configuration, error: [invalid configuration: healthzPort (--healthz-port) 99999 must be between 1 and 65535, inclusive, invalid configuration: low 80 must be less than high 70], path: &TypeMeta{Kind:,APIVersion:,}""#,
];

/// A real sample with a few cuts and insertions, which reaches deeper than random bytes do.
fn damaged() -> impl Strategy<Value = String> {
    let edit = (
        any::<prop::sample::Index>(),
        0..6_usize,
        "[-\\\\\"'$%{}\\[\\]:=/#,.&*! \n\r\t0-9a-zé€\u{feff}]{0,4}",
    );
    (prop::sample::select(&SAMPLES[..]), prop::collection::vec(edit, 0..5)).prop_map(|(sample, edits)| {
        let mut text: Vec<_> = sample.chars().collect();
        for (at, cut, insert) in edits {
            let at = at.index(text.len());
            text.splice(at..(at + cut).min(text.len() - 1).max(at), insert.chars());
        }
        text.into_iter().collect()
    })
}

fn errors_of_every_parser(input: &str) -> Vec<String> {
    let mut errors = vec![text::clean(&text::redact(input)), text::shorten(&text::clean(input), 9)];
    errors.extend(checks::parse_config(input.as_bytes()).err());
    errors.extend(cni::subnet_env("f", input).err());
    errors.extend(cni::flannel_networks(input).err());
    errors.extend(certificate::parse(input.as_bytes()).err().map(String::from));
    errors.extend(nft::native_tables(input).err());
    errors.extend(nft::table(input, "inet", "t").err());
    cni::cached_pod_side(input);
    match cni::config(input) {
        Ok(config) => {
            for range in &config.ranges {
                let tiny = range.subnet.prefix_len() > 30;
                assert!(tiny || range.usable() > 0 || !range.offers(range.subnet.broadcast()));
            }
        }
        Err(error) => errors.push(error),
    }
    match kubelet_config::document(input) {
        Ok(document) => {
            let mut layers = kubelet_config::Layers::default();
            layers.main_file("f", document);
            errors.extend(layers.settings("/").err());
        }
        Err(fault) => errors.push(fault.to_string()),
    }
    errors
}

fn read_as_a_unit(input: &str) {
    let mut service = unit::Service::default();
    service.read("f", input);
    let variables: HashMap<_, _> = service.environment.iter().cloned().collect();
    for line in &service.exec_starts {
        let command = unit::expand(line, &variables);
        assert_eq!(command[0].value, unit::program(&line.value));
        for (name, _) in Flags::parse(&command).0 {
            assert!(!name.contains(['=', '_']), "{name}");
        }
    }
}

fn read_as_a_kubelets_output(input: &str) {
    let said = kubelet_output::without_chatter(input);
    for problem in kubelet_output::objections(&said, &[]).unwrap_or_default() {
        assert!(!problem.contains('\n') && problem.len() <= 300, "{problem}");
    }
    kubelet_output::mistake(&said);
}

/// These only have to survive. What they return is tested on input whose meaning is known.
fn read_as_a_system_file(input: &str) {
    mountinfo::parse(input);
    provisioner::faults(input);
    system::sysctls(input).for_each(drop);
    system::fstab_swap(input);
    environment::parse(input);
    iptables::tables(input, Backend::IptablesNft, false);
    resolv_conf::read("f", input);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_parser_panics_and_every_error_is_one_inert_line(input in prop_oneof![4 => damaged(), 1 => any::<String>()]) {
        for error in errors_of_every_parser(&input) {
            prop_assert!(!error.contains(char::is_control), "{:?}", error);
        }
        read_as_a_unit(&input);
        read_as_a_kubelets_output(&input);
        read_as_a_system_file(&input);
    }

    #[test]
    fn a_quoted_value_comes_back_as_it_was(value in "[^\0\r]{0,20}") {
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"");
        prop_assert_eq!(environment::parse(&format!("# A=no\n A = \"{escaped}\" \nB=1")), [("A".into(), value.clone()), ("B".into(), "1".into())]);
        prop_assert_eq!(unit::words(&format!("x \"{escaped}\" y"), false), ["x", &value, "y"]);
    }

    #[test]
    fn flags_come_back_in_any_spelling(given in prop::collection::vec(("[a-z]{1,4}(-[a-z]{1,4})?", "[a-z0-9/][a-z0-9=,<_-]{0,8}", 0..3_u8), 0..6)) {
        let mut words = Vec::new();
        for (name, value, spelling) in &given {
            match spelling {
                0 => words.push(format!("--{name}={value}")),
                1 => words.push(format!("--{}={value}", name.replace('-', "_"))),
                _ => words.extend([format!("--{name}"), value.clone()]),
            }
        }
        words.extend(["--".into(), "--no-flag=1".into()]);
        let parsed: Vec<_> = Flags::parse(&sourced(words, "f")).0.into_iter().map(|(name, flag)| (name, flag.value)).collect();
        let wanted: Vec<_> = given.into_iter().map(|(name, value, _)| (name, value)).collect();
        prop_assert_eq!(parsed, wanted);
    }

    #[test]
    fn a_unit_splits_a_bare_variable_and_keeps_a_braced_one_whole(words in prop::collection::vec("[a-z=/-]{1,6}", 0..4)) {
        let value = words.join(" ");
        let mut service = unit::Service::default();
        service.read("f", &format!("[Service]\nEnvironment=\"A={value}\"\nExecStart=-/bin/k $A \\\n ${{A}} $UNSET"));
        let variables: HashMap<_, _> = service.environment.iter().cloned().collect();
        let command: Vec<_> = unit::expand(&service.exec_starts[0], &variables).into_iter().map(|word| word.value).collect();
        prop_assert_eq!(command, [vec!["/bin/k".to_owned()], words, vec![value]].concat());
    }

    #[test]
    fn system_files_give_back_what_was_written(name in "[a-z]{1,8}", number in 0..999_u32, gap in "[ \t]{1,3}") {
        let fstab = format!("#/{name}0 none swap sw\n/{name}1{gap}none{gap}swap{gap}sw\n/{name}2 none swap sw,noauto\n/{name}3 / ext4 rw");
        prop_assert_eq!(system::fstab_swap(&fstab), [format!("/{name}1")]);
        let file = format!("; net.{name} = 1\n{gap}-net/{name}{gap}={gap}{number}\n");
        let value = number.to_string();
        prop_assert_eq!(system::sysctls(&file).collect::<Vec<_>>(), [(format!("net.{name}"), value.as_str())]);
        let mounts = mountinfo::parse(&format!("1 0 8:{number} / /{name}\\040x ro shared:1 - ext4 /dev/a rw\n"));
        prop_assert_eq!(&mounts[0].path, &format!("/{name} x"));
        prop_assert!(mounts[0].read_only);
    }

    #[test]
    fn a_shell_reads_a_quoted_word_as_text(word in "[ -~\n]{0,12}") {
        let output = std::process::Command::new("sh").args(["-c", &format!("printf %s {}", text::shell(&word))]).output().unwrap();
        prop_assert_eq!(String::from_utf8(output.stdout).unwrap(), word);
    }

    #[test]
    fn a_range_counts_as_host_local_does(address in any::<u32>(), prefix in 16..=30_u8) {
        let subnet = ipnet::IpNet::new(std::net::Ipv4Addr::from(address).into(), prefix).unwrap();
        prop_assert_eq!(Range::from(subnet).usable(), (1 << (32 - prefix)) - 3);
    }

    #[test]
    fn versions_and_quantities_keep_their_numbers(minor in 0..99_u32, n in 0..4096_u32, suffix in "([-+][a-z0-9.+-]{1,9})?") {
        prop_assert_eq!(Version::parse(&format!("v1.{minor}.{n}{suffix}")), Some(Version { major: 1, minor, patch: n }));
        for (unit, factor) in [("", 1), ("k", 1000), ("e3", 1000), ("Mi", 1 << 20), ("G", 1_000_000_000)] {
            prop_assert_eq!(quantity::amount(&format!("{n}{unit}")), Some(Amount::Count(u64::from(n) * factor)));
        }
    }
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let saved = |sample: &str| text::decode(format!("\u{feff}{}", sample.replace('\n', " \r\n")).as_bytes());
    assert_eq!(
        cni::config(&saved(&SAMPLES[0].replace("isGateway", "ISGATEWAY"))),
        cni::config(SAMPLES[0])
    );
    assert_eq!(
        cni::subnet_env("f", &saved(SAMPLES[1])),
        cni::subnet_env("f", SAMPLES[1])
    );
    assert_eq!(
        kubelet_config::document(&saved(SAMPLES[3])).unwrap(),
        kubelet_config::document(SAMPLES[3]).unwrap()
    );
}

#[test]
fn flags_compare_by_whole_name_and_value_in_any_spelling() {
    let flags = |line: &str| Flags::parse(&sourced(line.split(' '), "f"));
    assert_eq!(
        flags("--max_pods 5 --a -v=2").changes(&flags("--v 2 --a=true --max-pods=5")),
        [] as [nodetend::model::Sourced; 0]
    );
    assert_eq!(flags("--container-runtime-endpoint=x").value("container-runtime"), None);
}

#[test]
fn credentials_are_taken_out_of_free_text() {
    let lines = [
        "GET https://u:SECRET@h/p?sig=SECRET failed",
        "--etcd-password=SECRET",
        "--token SECRET x",
        "Authorization: Bearer SECRET",
        "api_key: SECRET",
    ];
    assert!(lines.into_iter().all(|line| !text::redact(line).contains("SECRET")));
    let harmless = "cannot read /var/run/secrets/token: Permission denied";
    assert_eq!(text::redact(harmless), harmless);
}

#[test]
fn of_a_kubelets_output_only_its_objections_are_kept() {
    let objections = |output: &str| kubelet_output::objections(output, &["99999"]);
    assert_eq!(objections(SAMPLES[11]).unwrap(), ["low 80 must be less than high 70"]);
    let quoting = "err=<\n\tfailed to decode: Object 'apiVersion' is missing in 'token: SECRET\n\t'\n >";
    assert_eq!(objections(quoting).unwrap(), ["Object 'apiVersion' is missing"]);
    assert_eq!(objections("panic: something new"), None);

    let openshift = "W0101 10:00:00.0 1 feature_gate.go:328] unrecognized feature gate: GCPLabelsTags\n".repeat(100);
    let said = kubelet_output::without_chatter(&format!("{openshift}E0101 unrecognized feature gate: Old"));
    assert_eq!(
        ["GCPLabelsTags", "Old", "O"].map(|gate| kubelet_output::refused_gate(&said, gate).is_some()),
        [false, true, false]
    );
}

#[test]
fn each_mistake_in_a_command_line_is_told_apart() {
    use kubelet_output::Mistake::{InvalidValue, Malformed, MissingValue, StrayWord, UnknownFlag};
    let cases = [
        (
            "failed to parse kubelet flag: unknown flag: --old_one",
            UnknownFlag("old-one".into()),
        ),
        (
            "failed to parse kubelet flag: flag needs an argument: --node-ip",
            MissingValue("node-ip".into()),
        ),
        (
            "failed to parse kubelet flag: flag needs an argument: 'v' in -v",
            MissingValue("v".into()),
        ),
        (
            r#"failed to parse kubelet flag: invalid argument \"A\" for \"--max-pods\" flag: no number"#,
            InvalidValue("max-pods".into()),
        ),
        ("failed to parse kubelet flag: bad flag syntax: ---a", Malformed),
        ("unknown command #", StrayWord("#".into())),
    ];
    for (error, mistake) in cases {
        let output = format!("E0101 10:00:00.0 1 run.go:72] \"command failed\" err=\"{error}\"");
        assert_eq!(kubelet_output::mistake(&output), Some(mistake));
    }
    assert_eq!(kubelet_output::mistake("Kubernetes v1.33.4"), None);
}

#[test]
fn aliases_that_multiply_are_refused_and_ordinary_ones_are_read() {
    use nodetend::parse::yaml::YamlFault;
    let mut nested = vec!["kind: KubeletConfiguration\na0: &a0 [x, x, x]".to_owned()];
    for level in 1..=12 {
        let aliases = vec![format!("*a{}", level - 1); 9].join(", ");
        nested.push(format!("a{level}: &a{level} [{aliases}]"));
    }
    let long = format!(
        "kind: KubeletConfiguration\na: &a {}\nb: [{}]",
        "x".repeat(100_000),
        ["*a"; 90].join(", ")
    );
    for text in [nested.join("\n"), long] {
        assert_eq!(kubelet_config::document(&text).err(), Some(YamlFault::TooComplex));
    }
    let ordinary = "kind: KubeletConfiguration\nkubeReserved: &r {cpu: 1}\nsystemReserved: *r\n";
    assert_eq!(kubelet_config::document(ordinary).unwrap()["systemReserved"]["cpu"], 1);
}

#[test]
fn like_the_kubelet_only_the_first_document_is_read() {
    let document = kubelet_config::document("kind: KubeletConfiguration\nmaxPods: 7\n---\nmaxPods: [1\n");
    assert_eq!(document.unwrap()["maxPods"], 7);
}

#[test]
fn default_thresholds_are_merged_in_only_from_1_33() {
    let config =
        "kind: KubeletConfiguration\nmergeDefaultEvictionSettings: true\nevictionHard: {memory.available: 1Gi}";
    let mut layers = kubelet_config::Layers::default();
    layers.main_file("f", kubelet_config::document(config).unwrap());
    let on_and_off = |version| {
        let mut settings = layers.settings("/").unwrap();
        kubelet_config::unmerge_for(Version::parse(version).unwrap(), layers.merged_signals(), &mut settings);
        (settings.eviction_hard.len(), settings.eviction_dropped.len())
    };
    assert_eq!(on_and_off("v1.33.0"), (5, 0));
    assert_eq!(on_and_off("v1.32.9"), (1, 4));
}
