//! The user's own trust stores. They are read and changed through `certutil` on Linux and `security` on macOS.
//! System-wide stores are never changed.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Output};

use airlock_base::folder::create_private;
use airlock_base::{AbsPath, Context, IoError};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};

use super::authority::RootCertificate;
use crate::channel::fingerprint;

/// Chromium's NSS databases, relative to the home folder. Chromium prefers the first whenever it exists, so creating
/// the first would hide the others. It is therefore created only if none exists.
const CHROMIUM_DATABASES: [&str; 4] = [
    ".pki/nssdb",
    ".local/share/pki/nssdb",
    "snap/chromium/current/.pki/nssdb",
    "snap/chromium/current/.local/share/pki/nssdb",
];

/// The folders that contain Firefox's profiles, relative to the home folder. Each profile has its own NSS database.
const FIREFOX_PROFILE_ROOTS: [&str; 3] =
    [".mozilla/firefox", ".config/mozilla/firefox", "snap/firefox/common/.mozilla/firefox"];

const NSS_DATABASE_FILE: &str = "cert9.db";

/// The folders that `certutil` and `security` may be run from. They run outside any sandbox, and `PATH` could include a
/// folder that an agent can write.
const SYSTEM_FOLDERS: [&str; 3] = ["/usr", "/bin", "/nix/store"];

/// Why a trust store could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum TrustStoreError {
    /// A system call failed.
    #[error(transparent)]
    Io(#[from] IoError),
    /// The program with this name is not installed in a system folder on `PATH`.
    #[error("{0} is missing; install libnss3-tools (Debian, Ubuntu) or nss-tools (Fedora)")]
    MissingProgram(&'static str),
    /// The store's program exited with a failure.
    #[error("cannot use the trust store {store}: {stderr}")]
    ProgramFailed {
        /// The store's path.
        store: AbsPath,
        /// What the program wrote to standard error.
        stderr: String,
    },
}

/// A store of trusted certificates that belongs to the user.
pub enum TrustStore {
    /// The folder of an NSS database, which Chromium and Firefox use on Linux.
    Nss(AbsPath),
    /// A macOS keychain.
    Keychain(AbsPath),
}

impl TrustStore {
    /// Returns the stores of the user whose home folder is `home`. Chromium's store may not exist yet.
    pub fn all(home: &AbsPath) -> Vec<Self> {
        if cfg!(target_os = "macos") {
            return vec![Self::Keychain(home.join("Library/Keychains/login.keychain-db"))];
        }
        let mut folders: Vec<AbsPath> =
            CHROMIUM_DATABASES.iter().map(|folder| home.join(folder)).filter(has_nss_database).collect();
        if folders.is_empty() {
            folders.push(home.join(CHROMIUM_DATABASES[0]));
        }
        for profile_root in FIREFOX_PROFILE_ROOTS {
            let Ok(entries) = home.join(profile_root).read_dir() else { continue };
            let profiles = entries.flatten().map(|entry| AbsPath::from_root(entry.path()));
            folders.extend(profiles.filter(has_nss_database));
        }
        folders.into_iter().map(Self::Nss).collect()
    }

    /// The database's folder, or the keychain's file.
    pub fn path(&self) -> &AbsPath {
        let (Self::Nss(path) | Self::Keychain(path)) = self;
        path
    }

    /// Whether the store's program verifies exactly this certificate as an authority for web servers.
    pub fn trusts(&self, root: &RootCertificate) -> Result<bool, TrustStoreError> {
        let output = match self {
            Self::Nss(_) if !self.nss_contains(root)? => return Ok(false),
            Self::Nss(_) => self.run(&["-V", "-u", "L", "-n", &nickname(root)], &[])?,
            Self::Keychain(_) => {
                self.run(&["verify-cert", "-l", "-L", "-p", "basic", "-c"], &[&root.path])?
            }
        };
        Ok(output.status.success())
    }

    /// Adds the certificate as an authority for web servers. An NSS database is created if it does not exist.
    pub(super) fn add(&self, root: &RootCertificate) -> Result<(), TrustStoreError> {
        match self {
            Self::Nss(folder) => {
                if !has_nss_database(folder) {
                    self.create_nss_database()?;
                }
                self.run_checked(&["-A", "-n", &nickname(root), "-t", "C,,", "-a", "-i"], &[&root.path])
            }
            Self::Keychain(keychain) => self.run_checked(
                &["add-trusted-cert", "-r", "trustRoot", "-p", "ssl", "-p", "basic", "-k"],
                &[keychain, &root.path],
            ),
        }
    }

    /// Removes the certificate. Returns whether the store contained it.
    pub fn remove(&self, root: &RootCertificate) -> Result<bool, TrustStoreError> {
        match self {
            Self::Nss(_) if self.nss_contains(root)? => {
                self.run_checked(&["-D", "-n", &nickname(root)], &[])?
            }
            Self::Keychain(keychain) if self.trusts(root)? => {
                let digest = hex::encode_upper(Sha256::digest(&root.der));
                self.run_checked(&["delete-certificate", "-t", "-Z", &digest], &[keychain])?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn create_nss_database(&self) -> Result<(), TrustStoreError> {
        // Run `certutil`'s help first, so that no empty folder is left behind if the program cannot be run.
        self.run(&["-H"], &[])?;
        let folder = self.path();
        create_private(folder).context(format_args!("create {folder}"))?;
        self.run_checked(&["-N", "--empty-password"], &[])
    }

    fn nss_contains(&self, root: &RootCertificate) -> Result<bool, TrustStoreError> {
        if !has_nss_database(self.path()) {
            return Ok(false);
        }
        let listing = self.run(&["-L", "-a", "-n", &nickname(root)], &[])?;
        // `certutil` fails in the same way for an absent nickname and for a database that it cannot open. Listing the
        // whole database fails only in the second case.
        if !listing.status.success() {
            self.run_checked(&["-L"], &[])?;
        }
        Ok(CertificateDer::pem_slice_iter(&listing.stdout)
            .flatten()
            .any(|certificate| certificate == root.der))
    }

    /// Runs the store's program with `args` followed by `paths`. The caller checks the exit status.
    fn run(&self, args: &[&str], paths: &[&AbsPath]) -> Result<Output, TrustStoreError> {
        let name = match self {
            Self::Nss(_) => "certutil",
            Self::Keychain(_) => "security",
        };
        let program = find_system_program(name).ok_or(TrustStoreError::MissingProgram(name))?;
        let mut command = Command::new(program);
        if let Self::Nss(folder) = self {
            let mut database = OsString::from("sql:");
            database.push(folder.as_os_str());
            command.arg("-d").arg(database);
        }
        command.args(args).args(paths.iter().map(|path| path.as_os_str())).current_dir("/");
        Ok(command.output().context(format_args!("run {name}"))?)
    }

    /// Like [`Self::run`], but fails unless the program succeeds.
    fn run_checked(&self, args: &[&str], paths: &[&AbsPath]) -> Result<(), TrustStoreError> {
        let output = self.run(args, paths)?;
        if output.status.success() {
            return Ok(());
        }
        let stderr = String::from_utf8_lossy(&output.stderr).trim().to_owned();
        Err(TrustStoreError::ProgramFailed { store: self.path().clone(), stderr })
    }
}

fn has_nss_database(folder: &AbsPath) -> bool {
    folder.join(NSS_DATABASE_FILE).exists()
}

/// Searches `PATH` for a program whose real path is in a system folder. The real path must also end in `name`, because
/// a symlink called `name` could otherwise select any program of the system.
fn find_system_program(name: &str) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path)
        .filter_map(|folder| folder.join(name).canonicalize().ok())
        .find(|path| path.ends_with(name) && SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)))
}

/// The certificate's name in an NSS database. It includes part of the fingerprint, because each state directory has its
/// own authority, and one database may contain several.
fn nickname(root: &RootCertificate) -> String {
    format!("Airlock local portal {}", &fingerprint(&root.der)[..9])
}
