//! The errors of loading keys and of serving the portal. Each message gives the cause and, where there is one, the next
//! step.

use std::io;
use std::net::SocketAddr;

use airlock_base::AbsPath;

/// Why a stored key or file could not be used, or why the portal could not be served.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] airlock_base::IoError),
    /// The state directory cannot be used.
    #[error(transparent)]
    StateDir(#[from] airlock_base::StateDirError),
    /// A file in the state directory is unreadable, damaged or from a newer release.
    #[error(transparent)]
    StateFile(#[from] airlock_policy::language::PolicyError),
    /// A request to the daemon could not be built or completed.
    #[error(transparent)]
    Control(#[from] airlock_control::Error),
    /// The program was built without the portal's page. The string is the reason that the build script recorded.
    #[error(
        "this build has no portal, because {0}; \
         with Node.js 20 or later and npm, build it again with AIRLOCK_PORTAL=required"
    )]
    NoPortal(&'static str),
    /// A listener could not be bound.
    #[error("cannot listen on {address}: {cause}; pass --listen with another port")]
    Listen {
        /// The address that could not be bound.
        address: SocketAddr,
        /// The operating system's error.
        cause: io::Error,
    },
    /// The local certificate authority cannot be loaded, or cannot issue a valid certificate.
    #[error(
        "the local certificate authority in {folder} is damaged ({cause}); withdraw its trust with \
         `airlock local-cert remove` or, if that fails too, in your browser's settings, \
         and delete that folder"
    )]
    DamagedAuthority {
        /// The authority's folder.
        folder: AbsPath,
        /// What is wrong with the authority.
        cause: AuthorityDamage,
    },
}

/// What is wrong with the local certificate authority.
#[derive(Debug, thiserror::Error)]
pub enum AuthorityDamage {
    /// The certificate exists, but the private key does not.
    #[error("its key is missing")]
    MissingKey,
    /// The certificate is not valid PEM.
    #[error(transparent)]
    Pem(#[from] rustls::pki_types::pem::Error),
    /// The private key cannot be parsed, or signing failed.
    #[error(transparent)]
    Signing(#[from] rcgen::Error),
    /// The certificate cannot be used as a trust anchor.
    #[error(transparent)]
    Verifier(#[from] rustls::client::VerifierBuilderError),
    /// rustls rejected the authority's certificate, or a certificate that the authority issued.
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}
