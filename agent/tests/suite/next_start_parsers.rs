//! Properties of the readers of fstab, sysctl.d, wrapper scripts, databases and the kubelet's own words.

use nodetend::parse::flags::{Flags, sourced};
use nodetend::parse::{
    bolt, certificate, fstab, kubelet_checkpoint, kubelet_output, kubelet_values, system, unit, wrapper,
};
use proptest::prelude::*;

use crate::fixture::seeded;
use crate::next_start::database;

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_text_makes_them_panic(text in r#"((exec|/a/kubelet|UUID=|install|A=|\$A|\$\{A\}|\$@|\[|\\040)|[-\\"'$#{}=/*,.é \n])*"#) {
        for entry in fstab::parse(&text) {
            prop_assert!(entry.path.starts_with('/') && entry.device().is_none_or(|device| device.starts_with('/')));
        }
        if let Some(wrapped) = wrapper::follow("/w", &text, &[], []) {
            prop_assert!(wrapped.command[0].value.contains("kubelet"));
        }
        system::sysctl_at_boot(&["a"], &[&text]);
        system::module_bar(&text, "a");
        unit::load_error(text.as_bytes());
        prop_assert!(certificate::key_fault(text.as_bytes(), b"").is_some());
        prop_assert!(kubelet_checkpoint::is_damaged("allocated_pods_state", text.as_bytes()));
    }

    #[test]
    fn any_changed_bit_spoils_a_databases_header(at in 16..bolt::HEADER_BYTES, bit in 0..8_u8) {
        let mut page = database();
        prop_assert!(bolt::header(&page).is_some());
        page[at] ^= 1 << bit;
        prop_assert_eq!(bolt::header(&page), None);
    }

    #[test]
    fn a_wrapper_passes_its_arguments_on(own in "--[a-z]{1,8}=[a-z0-9/]{0,8}", given in "[ -~]{1,12}") {
        let script = format!("#!/bin/sh\nOWN={own}\nexec nice /bin/kubelet \"${{OWN}}\" \"$@\" # done\n");
        let wrapped = wrapper::follow("/w", &script, &sourced([&given], "/u"), []).unwrap();
        let words: Vec<_> = wrapped.command.iter().map(|word| word.value.as_str()).collect();
        prop_assert_eq!(words, ["/bin/kubelet", &own, &given]);
        prop_assert!(wrapped.exact);
    }

    #[test]
    fn an_unknown_flags_text_is_never_shown(name in "x[a-z]{1,8}", secret in "Z[A-Za-z0-9]{5,20}") {
        let flags = Flags::parse(&sourced([format!("--{name}={secret}")], "/u"));
        prop_assert!(!kubelet_values::changed_flag(&name, &Flags::default(), &flags).to.contains(&secret));
        let output = format!(r#"E0101 run.go:72] "command failed" err="cannot use {secret} here""#);
        let words = kubelet_output::refusal(&output, [secret.as_str()]);
        prop_assert_eq!(words.as_deref(), Some("cannot use [redacted] here"));
    }
}

#[test]
fn a_kubelet_that_only_lacks_roots_rights_has_refused_nothing() {
    let output = r#""command failed" err="open /var/log/k.log: permission denied""#;
    assert_eq!(kubelet_output::refusal(output, []), None);
}
