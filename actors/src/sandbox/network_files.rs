//! The files and variables through which programs in a sandbox find the proxy, the name server and the root
//! certificates.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use airlock_base::AbsPath;
use airlock_proxy::{Certificate, ProxyAuth, Roots, java_store, write_pem};
use airlock_sandbox::launch::NAME_SERVERS;
use airlock_sandbox::{FsPolicy, open_regular_no_symlinks, read_at_most};

type Env = BTreeMap<OsString, OsString>;

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"];
const NO_PROXY_HOSTS: &str = "localhost,127.0.0.1,::1,0.0.0.0";

/// The file with every root certificate, and the variables of the programs that use such a file instead of the
/// system's.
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
/// The file with only the additional root certificates, and the variables of the programs that add such a file to their
/// own roots.
const ADDED_ROOTS: (&str, &[&str]) = ("/dev/airlock/added-roots.pem", &["NODE_EXTRA_CA_CERTS", "DENO_CERT"]);
const MAX_JAVA_STORE_SIZE: u64 = 2 << 20;

pub fn set_proxy_variables(env: &mut Env, proxy: SocketAddr, auth: Option<&ProxyAuth>) {
    let login = auth.map(|auth| format!("{}@", auth.login())).unwrap_or_default();
    // `ALL_PROXY` would name a proxy that the sandbox cannot reach.
    env.retain(|name, _| !name.eq_ignore_ascii_case("ALL_PROXY"));
    env.extend(PROXY_VARIABLES.map(|name| (name.into(), format!("http://{login}{proxy}").into())));
    env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), NO_PROXY_HOSTS.into())));
}

/// Generates the sandbox's `/etc/resolv.conf`, and its `/etc/hosts` if the host's file is not suitable.
pub fn provide_name_service(fs: &mut FsPolicy) -> io::Result<()> {
    fs.generated_files.push((
        AbsPath::from_root("/etc/resolv.conf"),
        format!("nameserver {}\n", NAME_SERVERS[0]).into_bytes().into(),
    ));
    let hosts = match std::fs::read("/etc/hosts") {
        // If the daemon cannot read the host's file, the sandbox cannot read it either.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            return Ok(());
        }
        read => read?,
    };
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if let Some(text) = local_hosts(&String::from_utf8_lossy(&hosts), &hostname) {
        fs.generated_files.push((AbsPath::from_root("/etc/hosts"), text.into_bytes().into()));
    }
    Ok(())
}

/// Returns `hosts` with an entry for this machine, and without other machines, which a sandbox can reach only through
/// its name server. Returns `None` if no change is needed.
fn local_hosts(hosts: &str, hostname: &str) -> Option<String> {
    let is_remote = |line: &&str| match line.split_whitespace().next().and_then(|field| field.parse().ok()) {
        Some(IpAddr::V4(address)) => !address.is_loopback() && !address.is_unspecified(),
        Some(IpAddr::V6(address)) => {
            // Global unicast addresses are in 2000::/3.
            let is_global = address.segments()[0] >> 13 == 1;
            address.is_unique_local() || is_global
        }
        None => false,
    };
    let (dropped, kept): (Vec<&str>, Vec<&str>) = hosts.lines().partition(is_remote);
    let has_hostname = kept
        .iter()
        .flat_map(|line| line.split('#').next())
        .flat_map(str::split_whitespace)
        .any(|name| name == hostname);
    if dropped.is_empty() && has_hostname {
        return None;
    }
    let hostname_entry = if has_hostname { String::new() } else { format!("127.0.0.1 {hostname}\n") };
    Some(format!("{}\n{hostname_entry}", kept.join("\n")))
}

/// Makes the sandbox trust `roots` and the certificate `authority` of its routes, unless the system's roots suffice.
/// Without an authority, a variable that the policy sets is left unchanged.
pub fn provide_root_certificates(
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
    fs.generated_files
        .extend(roots.system.iter().map(|path| (AbsPath::from_root(path), bundle.clone().into())));
    for ((path, variables), content) in [(ALL_ROOTS, bundle), (ADDED_ROOTS, write_pem(&added))] {
        fs.generated_files.push((AbsPath::from_root(path), content.into()));
        for name in variables.iter().map(OsString::from) {
            if authority.is_some() || !env.contains_key(&name) {
                env.insert(name, path.into());
            }
        }
    }
    // Java prints a notice when it reads options from a variable, so its trust stores are replaced instead.
    for path in java_stores {
        let old = open_regular_no_symlinks(path).and_then(|file| read_at_most(file, MAX_JAVA_STORE_SIZE));
        let old = old.map_err(|error| io::Error::other(format!("cannot read {path}: {error}")))?;
        fs.generated_files.push((path.clone(), java_store(&old, &added, &all).into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_file_keeps_local_entries_and_gains_the_hostname() {
        let local = "127.0.0.1 localhost\n0.0.0.0 ads.test\nff02::1 ip6-allnodes\n";
        let expected = format!("{local}127.0.0.1 box\n");
        assert_eq!(
            local_hosts(&format!("{local}10.0.0.5 box db\nfd00::5 db"), "box"),
            Some(expected.clone())
        );
        assert_eq!(local_hosts(&expected, "box"), None);
    }
}
