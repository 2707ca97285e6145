//! Which proxy a Go program takes for a URL, by the variables of its environment.

use std::net::IpAddr;

use ipnet::IpNet;

/// The variable that catches requests to `server`, and its value, which can hold a password.
///
/// `environment` is as /proc shows it: `NAME=value`, each ended by a NUL.
pub fn for_server<'a>(environment: &'a str, server: &str) -> Option<(&'static str, &'a str)> {
    let first_set = |names: [&'static str; 2]| {
        names.into_iter().find_map(|name| {
            let mut pairs = environment.split('\0');
            let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
            (!value.is_empty()).then_some((name, value))
        })
    };
    let (names, default_port) = if server.starts_with("http://") {
        (["HTTP_PROXY", "http_proxy"], "80")
    } else {
        (["HTTPS_PROXY", "https_proxy"], "443")
    };
    let proxy = first_set(names)?;
    let address = address(server).to_lowercase();
    let (host, port) = host_and_port(&address);
    let port = port.unwrap_or(default_port);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let exceptions = first_set(["NO_PROXY", "no_proxy"]).map_or("", |(_, value)| value);
    let mut exceptions = exceptions.split(',').map(|entry| entry.trim().to_lowercase());
    (!is_local && !exceptions.any(|entry| covers(&entry, host, port))).then_some(proxy)
}

/// The host and port of a URL, without its user, password and path.
pub fn address(url: &str) -> &str {
    let rest = match url.rsplit_once('@') {
        Some((_, rest)) => rest,
        None => url.split_once("://").map_or(url, |(_, rest)| rest),
    };
    rest.split(['/', '?', '#']).next().unwrap_or_default()
}

pub fn host_and_port(address: &str) -> (&str, Option<&str>) {
    if let Some((host, rest)) = address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        return (host, rest.strip_prefix(':'));
    }
    match address.split_once(':') {
        Some((host, port)) if !port.contains(':') => (host, Some(port)),
        _ => (address, None),
    }
}

/// Whether one entry of `NO_PROXY` covers the host.
fn covers(entry: &str, host: &str, port: &str) -> bool {
    if entry == "*" {
        return true;
    }
    let ip = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return ip.is_some_and(|ip| network.contains(&ip));
    }
    let (name, only_port) = host_and_port(entry);
    if name.is_empty() || only_port.is_some_and(|only| only != port) {
        return false;
    }
    if ip.is_some() {
        return name.parse().ok() == ip;
    }
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => host == name || host.ends_with(&format!(".{name}")),
    }
}
