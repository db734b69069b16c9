//! The files and variables by which programs in a sandbox find its proxy, its name server and the roots to trust.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use airlock_base::AbsPath;
use airlock_proxy::{Certificate, ProxyAuth, Roots, java_store, write_pem};
use airlock_sandbox::launch::NAME_SERVERS;
use airlock_sandbox::{FsPolicy, open_exact, read_at_most};

type Env = BTreeMap<OsString, OsString>;

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"];
const NOT_PROXIED: &str = "localhost,127.0.0.1,::1";

/// Every root, for programs that take one file in place of the system's.
const ALL_ROOTS: (&str, &[&str]) = (
    "/dev/airlock/roots.pem",
    &[
        "SSL_CERT_FILE",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "REQUESTS_CA_BUNDLE",
        "PIP_CERT",
        "CARGO_HTTP_CAINFO",
        "AWS_CA_BUNDLE",
        "NIX_SSL_CERT_FILE",
        "HTTPLIB2_CA_CERTS",
        "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
        "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    ],
);
/// Those beyond the system's, for programs that add a file to their own.
const ADDED_ROOTS: (&str, &[&str]) = ("/dev/airlock/added-roots.pem", &["NODE_EXTRA_CA_CERTS", "DENO_CERT"]);
const LARGEST_JAVA_STORE: u64 = 2 << 20;

pub fn offer_proxy(env: &mut Env, proxy: SocketAddr, key: Option<&ProxyAuth>) {
    let login = key.map(|key| format!("{}@", key.login())).unwrap_or_default();
    // They would name a proxy that is out of reach.
    env.retain(|name, _| !name.eq_ignore_ascii_case("ALL_PROXY"));
    env.extend(PROXY_VARIABLES.map(|name| (name.into(), format!("http://{login}{proxy}").into())));
    env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), NOT_PROXIED.into())));
}

pub fn offer_names(fs: &mut FsPolicy) -> io::Result<()> {
    fs.provided.push((
        AbsPath::from_root("/etc/resolv.conf"),
        format!("nameserver {}\n", NAME_SERVERS[0]).into_bytes().into(),
    ));
    let hosts = match std::fs::read("/etc/hosts") {
        // Nor can the sandbox read it, then.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            return Ok(());
        }
        read => read?,
    };
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let own = local_hosts(&String::from_utf8_lossy(&hosts), &machine);
    fs.provided.extend(own.map(|text| (AbsPath::from_root("/etc/hosts"), text.into_bytes().into())));
    Ok(())
}

/// `hosts` without the names of other machines, which only the name server can lead to, and with this machine's own.
/// `None` if it is that already.
fn local_hosts(hosts: &str, machine: &str) -> Option<String> {
    let is_elsewhere = |line: &&str| match line.split_whitespace().next().and_then(|word| word.parse().ok()) {
        Some(IpAddr::V4(address)) => !address.is_loopback() && !address.is_unspecified(),
        Some(IpAddr::V6(address)) => address.is_unique_local() || address.segments()[0] >> 13 == 1,
        None => false,
    };
    let (dropped, kept): (Vec<&str>, Vec<&str>) = hosts.lines().partition(is_elsewhere);
    let is_named = kept
        .iter()
        .flat_map(|line| line.split('#').next())
        .flat_map(str::split_whitespace)
        .any(|name| name == machine);
    let own = if is_named { String::new() } else { format!("127.0.0.1 {machine}\n") };
    (!dropped.is_empty() || !is_named).then(|| format!("{}\n{own}", kept.join("\n")))
}

/// Has the sandbox trust `roots` and its own `authority`, unless that is what the system trusts anyway. Without an
/// authority, a variable that the policy sets is left as it is.
pub fn offer_roots(
    fs: &mut FsPolicy,
    env: &mut Env,
    roots: &Roots,
    authority: Option<&Certificate>,
    java_stores: &[AbsPath],
) -> io::Result<()> {
    if authority.is_none() && roots.env_bundles.is_empty() && roots.extra.is_empty() {
        return Ok(());
    }
    let airlock_proxy::LoadedRoots { system, mut added } = roots.load()?;
    added.extend(authority.cloned());
    let all = [system, added.clone()].concat();
    let bundle = write_pem(&all);
    fs.provided.extend(roots.system.iter().map(|path| (AbsPath::from_root(path), bundle.clone().into())));
    for ((path, variables), content) in [(ALL_ROOTS, bundle), (ADDED_ROOTS, write_pem(&added))] {
        fs.provided.push((AbsPath::from_root(path), content.into()));
        for name in variables.iter().map(OsString::from) {
            if authority.is_some() || !env.contains_key(&name) {
                env.insert(name, path.into());
            }
        }
    }
    // Java reads no variable without saying so on its error output.
    for path in java_stores {
        let old = open_exact(path).and_then(|file| read_at_most(file, LARGEST_JAVA_STORE));
        let old = old.map_err(|error| io::Error::other(format!("cannot read {path}: {error}")))?;
        fs.provided.push((path.clone(), java_store(&old, &added, &all).into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_keeps_what_is_local_and_names_the_machine() {
        let local = "127.0.0.1 localhost\n0.0.0.0 ads.test\nff02::1 ip6-allnodes\n";
        let expected = format!("{local}127.0.0.1 box\n");
        assert_eq!(
            local_hosts(&format!("{local}10.0.0.5 box db\nfd00::5 db"), "box"),
            Some(expected.clone())
        );
        assert_eq!(local_hosts(&expected, "box"), None);
    }
}
