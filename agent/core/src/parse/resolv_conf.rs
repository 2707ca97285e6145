//! resolv.conf, as the kubelet reads it. Unlike the C library, it knows no `domain` and no `;` comment.

use crate::model::ResolvConf;
use crate::text::shorten;

/// Far beyond what the kubelet hands on.
const MAX_ENTRIES: usize = 100;

pub fn read(path: &str, text: &str) -> ResolvConf {
    let mut file = ResolvConf {
        path: path.into(),
        ..ResolvConf::default()
    };
    for line in text.lines() {
        let mut words = line.split_whitespace().map(|word| shorten(word, 255));
        match words.next().as_deref() {
            Some("nameserver") if file.servers.len() < MAX_ENTRIES => file.servers.extend(words.next()),
            Some("search") => file.search = words.filter(|domain| domain != ".").take(MAX_ENTRIES).collect(),
            _ => {}
        }
    }
    file
}
