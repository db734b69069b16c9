//! The user's own trust stores, changed through the programs that keep them. No store of the system is touched.

use std::ffi::{OsStr, OsString};
use std::process::{Command, Output};

use airlock_base::AbsPath;
use airlock_base::folder::create_private;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};

use super::Root;
use crate::fingerprint::fingerprint;

/// Beneath the home folder. Chromium takes the first if it exists, so that one is made only where there is no other.
const CHROMIUM: [&str; 4] = [
    ".pki/nssdb",
    ".local/share/pki/nssdb",
    "snap/chromium/current/.pki/nssdb",
    "snap/chromium/current/.local/share/pki/nssdb",
];
/// Each holds a folder for each profile.
const FIREFOX: [&str; 3] =
    [".mozilla/firefox", ".config/mozilla/firefox", "snap/firefox/common/.mozilla/firefox"];
const DATABASE: &str = "cert9.db";
/// `PATH` may also lead into a workspace, and a store's program runs outside any sandbox.
const SYSTEM_FOLDERS: [&str; 3] = ["/usr", "/bin", "/nix/store"];

pub enum TrustStore {
    Nss(AbsPath),
    Keychain(AbsPath),
}

impl TrustStore {
    pub fn all(home: &AbsPath) -> Vec<Self> {
        if cfg!(target_os = "macos") {
            return vec![Self::Keychain(home.join("Library/Keychains/login.keychain-db"))];
        }
        let exists = |folder: &AbsPath| folder.join(DATABASE).exists();
        let mut folders: Vec<AbsPath> =
            CHROMIUM.iter().map(|folder| home.join(folder)).filter(exists).collect();
        if folders.is_empty() {
            folders.push(home.join(CHROMIUM[0]));
        }
        let profiles = FIREFOX.iter().flat_map(|folder| home.join(folder).read_dir()).flatten().flatten();
        folders
            .into_iter()
            .chain(profiles.map(|profile| AbsPath::from_root(profile.path())).filter(exists))
            .map(Self::Nss)
            .collect()
    }

    pub fn path(&self) -> &AbsPath {
        let (Self::Nss(path) | Self::Keychain(path)) = self;
        path
    }

    /// Whether the store's own program takes this very certificate for an authority over web servers.
    pub fn trusts(&self, root: &Root) -> Result<bool, String> {
        let verified = match self {
            Self::Nss(_) if !self.holds(root)? => return Ok(false),
            Self::Nss(_) => run(self.tool(&["-V", "-u", "L", "-n", &nickname(root)]))?,
            Self::Keychain(_) => {
                run(self.tool(&["verify-cert", "-l", "-L", "-p", "basic", "-c"]).with(&root.path))?
            }
        };
        Ok(verified.status.success())
    }

    pub fn add(&self, root: &Root) -> Result<(), String> {
        let Self::Nss(folder) = self else {
            return self.succeed(
                self.tool(&["add-trusted-cert", "-r", "trustRoot", "-p", "ssl", "-p", "basic", "-k"])
                    .with(self.path())
                    .with(&root.path),
            );
        };
        if !folder.join(DATABASE).exists() {
            // So that no folder is left behind if there is no `certutil`.
            run(self.tool(&["-H"]))?;
            create_private(folder).map_err(|error| format!("cannot create {folder}: {error}"))?;
            self.succeed(self.tool(&["-N", "--empty-password"]))?;
        }
        self.succeed(self.tool(&["-A", "-n", &nickname(root), "-t", "C,,", "-a", "-i"]).with(&root.path))
    }

    /// Says whether the store had it.
    pub fn remove(&self, root: &Root) -> Result<bool, String> {
        let removal = match self {
            Self::Nss(_) if self.holds(root)? => self.tool(&["-D", "-n", &nickname(root)]),
            Self::Keychain(_) if self.trusts(root)? => {
                let digest = hex::encode_upper(Sha256::digest(&root.der));
                self.tool(&["delete-certificate", "-t", "-Z", &digest]).with(self.path())
            }
            _ => return Ok(false),
        };
        self.succeed(removal).map(|()| true)
    }

    fn holds(&self, root: &Root) -> Result<bool, String> {
        if !self.path().join(DATABASE).exists() {
            return Ok(false);
        }
        let listed = run(self.tool(&["-L", "-a", "-n", &nickname(root)]))?;
        // It fails in the same way for a name that is absent and for a store that it cannot open.
        if !listed.status.success() {
            self.succeed(self.tool(&["-L"]))?;
        }
        Ok(CertificateDer::pem_slice_iter(&listed.stdout).flatten().any(|held| held == root.der))
    }

    fn tool(&self, words: &[&str]) -> Tool {
        let start = match self {
            Self::Nss(folder) => vec![
                "certutil".into(),
                "-d".into(),
                [OsStr::new("sql"), folder.as_os_str()].join(OsStr::new(":")),
            ],
            Self::Keychain(_) => vec!["security".into()],
        };
        Tool(start.into_iter().chain(words.iter().map(OsString::from)).collect())
    }

    fn succeed(&self, tool: Tool) -> Result<(), String> {
        let ran = run(tool)?;
        let failure = || {
            format!(
                "cannot use the trust store {}: {}",
                self.path(),
                String::from_utf8_lossy(&ran.stderr).trim()
            )
        };
        ran.status.success().then_some(()).ok_or_else(failure)
    }
}

/// A program and its arguments.
struct Tool(Vec<OsString>);

impl Tool {
    fn with(mut self, path: &AbsPath) -> Self {
        self.0.push(path.as_os_str().into());
        self
    }
}

fn run(Tool(words): Tool) -> Result<Output, String> {
    let (name, search) = (words[0].display(), std::env::var_os("PATH").unwrap_or_default());
    // By its real name too, or a link could make any program of the system stand in.
    let program = std::env::split_paths(&search)
        .filter_map(|folder| folder.join(&words[0]).canonicalize().ok())
        .find(|path| {
            path.ends_with(&words[0]) && SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system))
        })
        .ok_or_else(|| {
            format!("{name} is missing; install libnss3-tools (Debian, Ubuntu) or nss-tools (Fedora)")
        })?;
    let ran = Command::new(program).args(&words[1..]).current_dir("/").output();
    ran.map_err(|error| format!("cannot run {name}: {error}"))
}

/// Each state directory has an authority of its own, and a store may hold several.
fn nickname(root: &Root) -> String {
    format!("Airlock local portal {}", &fingerprint(&root.der)[..9])
}
