//! A member's session on a shared wing. It runs as the host user, so the sandbox is all that keeps the two apart: it shows
//! the system, the workspace and a home folder of the member's own, and carries none of the host user's authority.

use std::collections::BTreeMap;
use std::ffi::OsString;

use airlock_base::state_dir::digest_name;
use airlock_base::{AbsPath, Context};
use airlock_policy::blueprint::{builtin, egress};
use airlock_policy::language::{EnvRule, Network, Policy, Sourced};
use airlock_policy::profile::Profiles;
use airlock_policy::setting::{Confinement, Setting};
use airlock_sandbox::{Access, Layer, PathRule, Source};

use super::shared::Granted;
use crate::Error;

/// What programs need to run. `/etc` holds keys too, so it is not shown whole.
#[rustfmt::skip]
const SYSTEM: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/nix/store", "/System/Library", "/Library/Developer",
    "/etc/alternatives", "/etc/bash.bashrc", "/etc/ca-certificates", "/etc/crypto-policies", "/etc/fonts", "/etc/group",
    "/etc/hosts", "/etc/inputrc", "/etc/ld.so.cache", "/etc/localtime", "/etc/mime.types", "/etc/nsswitch.conf",
    "/etc/os-release", "/etc/passwd", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/profile", "/etc/protocols",
    "/etc/resolv.conf", "/etc/services", "/etc/ssl/cert.pem", "/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/terminfo",
];
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const KEPT_VARIABLES: [&str; 2] = ["LANG", "TZ"];
const GIT_VARIABLES: [&str; 4] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"];
const PLACE: &str = "shared wing";

/// The member's own setting, in the same folder as `host`.
pub fn setting(host: &Setting, member: &str) -> Result<Setting, Error> {
    let home = host.state.members_dir().join(&digest_name(member)[..32]);
    let kept = KEPT_VARIABLES.iter().chain(egress::VARIABLES.as_flattened());
    let mut env: BTreeMap<OsString, OsString> =
        kept.filter_map(|name| Some((name.into(), host.variable(name)?.to_owned()))).collect();
    env.extend([("HOME".into(), home.as_os_str().to_owned()), ("PATH".into(), PATH.into())]);
    let own = Setting::new(home, host.cwd.clone(), env, host.state.clone())?;
    Ok(Setting { workspace: host.workspace.clone(), ..own })
}

/// What the session gets in place of the host user's setting and policy. `root` is the member's path that holds the workspace.
pub fn confine(
    (host, profiles, policy): (&Setting, &Profiles, Policy),
    member: &str,
    root: &AbsPath,
    granted: &Granted<'_>,
) -> Result<(Setting, Policy), Error> {
    let mut own = setting(host, member)?;
    airlock_base::folder::create_private(&own.home).context("create the member's home folder")?;
    let system = || SYSTEM.iter().map(AbsPath::from_root);
    let shared = || granted.0.iter().map(|(_, root)| root.clone());
    own.confinement = Some(Confinement {
        open: system().chain([root.clone(), own.home.clone()]).collect(),
        shared: shared().collect(),
    });
    let rule = |layer, access| move |path| PathRule { path, access, source: Source::new(layer, PLACE) };
    let secret_files =
        Vec::from_iter(policy.secrets.values().filter_map(|secret| secret.value.file().cloned()));
    let mut confined = restrictions_of(policy);
    // The host user's variables can have put their credentials in a shared path, or in a system folder.
    confined.fs.extend(secret_files.into_iter().map(rule(Layer::Fixed, Access::Deny)));
    let hidden = [builtin::hidden(host), profiles.state_folders(host)].concat();
    confined.fs.extend(hidden.into_iter().filter(|path| path != root).map(rule(Layer::Flag, Access::Deny)));
    confined.fs.extend(system().chain([own.home.clone()]).map(rule(Layer::BuiltIn, Access::Reveal)));
    confined.fs.extend([AbsPath::from_root("/"), host.home.clone()].map(rule(Layer::Flag, Access::Deny)));
    // Any other path may lie beneath a system folder, and one that is closed may lie beneath this one.
    let is_apart = |other: &AbsPath| !other.is_within(root) || granted.root_for(other, member).is_none();
    confined.fs.extend(shared().filter(is_apart).map(rule(Layer::Flag, Access::Deny)));
    // A link in the place of one would stop the wing.
    confined
        .fs
        .extend(shared().filter(|other| other.is_beneath(root)).map(rule(Layer::Flag, Access::DenyRename)));
    let signature = GIT_VARIABLES.map(|name| EnvRule::Set(name.to_owned(), member.into()));
    confined.env =
        signature.map(|value| Sourced { value, source: Source::new(Layer::BuiltIn, PLACE) }).into();
    Ok((own, confined))
}

/// The hosts and the limits of a policy, without its secrets, tools, variables, local ports and grants of files.
fn restrictions_of(policy: Policy) -> Policy {
    let Policy { fs, network, limits, audit, skip_permissions, is_unapproved, .. } = policy;
    let Network { domains, pinned, ports, mode, without_agent_domains, upstream_proxy, extra_ca, .. } =
        network;
    let restrict = |rule: PathRule| match rule.access {
        Access::ReadOnly => Some(PathRule { access: Access::DenyWrite, ..rule }),
        access => (!access.grants()).then_some(rule),
    };
    Policy {
        fs: fs.into_iter().filter_map(restrict).collect(),
        network: Network {
            domains,
            pinned,
            ports,
            mode,
            without_agent_domains,
            upstream_proxy,
            extra_ca,
            ..Network::default()
        },
        limits,
        audit,
        skip_permissions,
        is_unapproved,
        ..Policy::default()
    }
}
