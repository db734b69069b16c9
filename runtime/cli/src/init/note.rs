//! What `init` tells the user besides the policy. Notes can name personal files, so they are never written into it.

use airlock_policy::credentials::SettingsError;
use airlock_policy::language::{PolicyError, ServiceUrl};
use airlock_policy::project_env::Withheld;
use airlock_proxy::Host;

#[derive(Debug, thiserror::Error)]
pub enum Note {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("{origin} names the address {host}; add it to the policy yourself if you need it")]
    Address { origin: String, host: Host },
    #[error(
        "{0} has a URL that cannot be a route; if a session is refused its host, the exit report names it"
    )]
    UnusableUrl(String),
    #[error("{origin} has a URL whose path may hold a token, so the policy has only {url}")]
    TokenInPath { origin: String, url: ServiceUrl },
    #[error("the project needs more than {0} routes or local ports; the others are left out")]
    TooMany(usize),
    #[error("found no credential for {url}; if it needs one, {advice}")]
    NoCredential { url: ServiceUrl, advice: String },
    #[error("the credential in {origin} is not used, because a session can write that file; {advice}")]
    CredentialInProject { origin: String, advice: String },
    #[error("{0} has a private address and no TLS; to allow it, give it that address under network.hosts")]
    PrivateWithoutTls(ServiceUrl),
    #[error("cannot read the git remotes: {0}; check the repository with `git remote -v`")]
    Remotes(std::io::Error),
    #[error("the remote {0} is left out, because ssh does not know its host; add the host to ~/.ssh/config")]
    UnknownSshHost(String),
    #[error("ssh reaches {0} through a jump host or a proxy command; add that host to network.domains")]
    SshProxy(Host),
    #[error("sessions do not get {name}, which {cause}")]
    Variable { name: String, cause: Withheld },
    #[error(
        "sessions do not get {0}, as the project's folders disagree on it; start with `--allow-read '.env*'`"
    )]
    ConflictingVariable(String),
    #[error("{0} uses a Unix socket, which sessions cannot reach; set the database's host to localhost")]
    DatabaseSocket(String),
    #[error("port 8080 is not published, because Airlock's portal uses it; start with `--publish 8081:8080`")]
    PortalPort,
    #[error("imported {0}")]
    Imported(String),
    #[error("not carried over from {file}: {setting}: {reason}")]
    NotImported { file: String, setting: String, reason: Omission },
    #[error(transparent)]
    UnreadableImport(PolicyError),
    #[error("{0} gets no route, because the imported settings deny its host")]
    DeniedRoute(ServiceUrl),
    #[error("the imported settings hide your home folder, so `base: strict` hides your tools' settings too")]
    Strict,
    #[error("you have several nono profiles; import one with `airlock init --from FILE`")]
    SeveralNonoProfiles,
}

/// Why a setting of another sandbox is not in the policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Omission {
    #[error("Airlock has no such setting")]
    Unknown,
    #[error("the value is not in a form that Airlock reads")]
    Invalid,
    #[error("what it builds on is not read; pass each file with --from")]
    Inherited,
    #[error("Airlock cannot limit one host to a port or a path; list the host yourself")]
    PartOfHost,
    #[error("it covers a denied host, and Airlock has no list of denied hosts")]
    CoversDenied,
    #[error(
        "Airlock has no list of denied hosts; this policy does not allow it, but your own or the agent's may"
    )]
    DeniedHost,
    #[error(
        "the agent needs its own hosts; remove the routes and hosts that you do not want from the policy"
    )]
    NoNetwork,
    #[error("sessions can write the whole project; add `ro:` rules for what they must not change")]
    PartOfProject,
    #[error("list single ports under network.local_ports instead")]
    WholeLoopback,
    #[error("the path has a variable or a wildcard that Airlock lacks")]
    PathSyntax,
    #[error("it would open your home folder, or credentials in it")]
    Exposes,
    #[error("sessions already have that folder, and write to it through a private layer")]
    PrivateLayer,
}
