//! The upstream proxy and the root certificates for outgoing connections, from the policy and the launcher's
//! variables.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use airlock_base::output::print_notice;
use airlock_base::{AbsPath, IoError};
use airlock_proxy::{Certificate, Egress, Roots, RootsError, Rules, UpstreamProxy};
use airlock_sandbox::{Layer, Source, open_regular, read_at_most};

use super::resolved_policy::ResolvedPolicy;
use crate::Error;
use crate::context::LaunchContext;
use crate::language::{Layers, Network, PolicyError, Sourced};
use crate::profile::Profiles;

const PROXY_VARIABLES: [&str; 2] = ["HTTPS_PROXY", "https_proxy"];
const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
const CA_BUNDLE_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];
/// The launcher's variables that set the upstream proxy and the root certificates.
pub const EGRESS_VARIABLES: [[&str; 2]; 3] = [PROXY_VARIABLES, NO_PROXY_VARIABLES, CA_BUNDLE_VARIABLES];

/// Where Debian, Red Hat, SUSE and other systems keep their root certificates.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const SYSTEM_JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
const MAX_EXTRA_CA_BYTES: u64 = 1 << 20;

/// Why the certificate bundle that a variable names is not used.
#[derive(Debug, thiserror::Error)]
enum BundleError {
    #[error("it cannot be read; correct the variable")]
    Unreadable,
    #[error("a sandbox can write it; to trust it anyway, list it in network.extra_ca")]
    WritableBySession,
    #[error("it is not valid PEM; repair the file, or correct the variable")]
    InvalidPem,
}

/// Why a file of `extra_ca` cannot be used.
#[derive(Debug, thiserror::Error)]
enum ExtraCaError {
    #[error("it is not a readable file")]
    Unreadable,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Roots(#[from] RootsError),
}

/// The upstream proxy and root certificates for Airlock's own connections. No project's policy affects them.
pub fn own_egress(context: &LaunchContext) -> Result<Egress, Error> {
    // There is no workspace here. The state directory is used instead, because no sandbox can write it.
    let context = LaunchContext { workspace: context.state.path.clone(), ..context.clone() };
    let policy = Layers::read_user_policy(&context)?.policy;
    let profiles = Profiles::read(&context)?;
    ResolvedPolicy::without_agent(&policy, &context, &profiles).egress(None)
}

/// The launcher's variables that hold a proxy's URL with a password.
pub fn proxy_variables_with_password(context: &LaunchContext) -> Vec<&'static str> {
    let has_password =
        |url: &OsStr| UpstreamProxy::parse(&url.to_string_lossy()).is_ok_and(|proxy| proxy.has_login());
    let names = PROXY_VARIABLES.into_iter().chain(["HTTP_PROXY", "http_proxy"]);
    names.filter(|name| context.variable(name).is_some_and(has_password)).collect()
}

impl ResolvedPolicy<'_> {
    /// The egress of the agent, or of the tool with `tool_network`, which adds to the agent's section.
    pub(super) fn egress(&self, tool_network: Option<&Network>) -> Result<Egress, Error> {
        let mut extra = Vec::new();
        for network in [&self.policy.network].into_iter().chain(tool_network) {
            for Sourced { value: path, source } in &network.extra_ca {
                extra.extend(read_extra_ca(path).map_err(|error| {
                    let message = format!("cannot trust {path}: {error}; name a file of root certificates");
                    PolicyError::at(source, message)
                })?);
            }
        }
        let system = SYSTEM_BUNDLES.into_iter().map(PathBuf::from).find(|path| path.is_file());
        let (env_bundles, warnings) = self.env_bundles(system.as_deref())?;
        // Each tool would repeat the agent's warnings.
        if tool_network.is_none() {
            warnings.iter().for_each(print_notice);
        }
        let upstream = self.upstream_proxy(tool_network)?.map(|proxy| proxy.value);
        Ok(Egress { upstream, roots: Roots { env_bundles, system, extra } })
    }

    /// The proxy that the tool's section sets, or else the agent's section, or else the launcher's variables.
    pub(crate) fn upstream_proxy(
        &self,
        tool_network: Option<&Network>,
    ) -> Result<Option<Sourced<UpstreamProxy>>, PolicyError> {
        let first_set = |names: [&'static str; 2]| {
            names.into_iter().find_map(|name| Some((name, self.context.variable(name)?.to_string_lossy())))
        };
        let from_tool = tool_network.and_then(|network| network.upstream_proxy.as_ref());
        let from_policy = from_tool.or(self.policy.network.upstream_proxy.as_ref());
        let (proxy, source) = match (from_policy, first_set(PROXY_VARIABLES)) {
            (Some(Sourced { value: Some(proxy), source }), _) => (proxy.clone(), source.clone()),
            (None, Some((name, url))) => {
                let source = Source::new(Layer::BuiltIn, format!("${name}"));
                let proxy = UpstreamProxy::parse(&url).map_err(|error| {
                    PolicyError::at(&source, format_args!("{error}; or set network.upstream_proxy to none"))
                })?;
                (proxy, source)
            }
            _ => return Ok(None),
        };
        let (_, no_proxy) = first_set(NO_PROXY_VARIABLES).unwrap_or_default();
        Ok(Some(Sourced { value: proxy.bypassing(&no_proxy), source }))
    }

    /// The bundles that the launcher's variables name, and a warning for each that is skipped. An unusable bundle is
    /// not an error: other programs continue without it too, and skipping it can only reduce what is trusted.
    fn env_bundles(&self, system_bundle: Option<&Path>) -> Result<(Vec<PathBuf>, Vec<String>), IoError> {
        let mut bundles = BTreeSet::new();
        let mut warnings = Vec::new();
        for name in CA_BUNDLE_VARIABLES {
            let Some(value) = self.context.variable(name) else { continue };
            let path = self.context.cwd.join(value);
            let result = match path.canonicalize().ok().filter(|target| open_regular(target).is_some()) {
                None => Err(BundleError::Unreadable),
                Some(target) if system_bundle.is_some_and(|system| resolves_to(system, &target)) => continue,
                Some(target) => validate_bundle(&path, target, &self.session_writable_folders()?),
            };
            match result {
                Ok(bundle) => {
                    bundles.insert(bundle);
                }
                Err(error) => {
                    warnings.push(format!("the roots in {path} (${name}) are not used, as {error}"))
                }
            }
        }
        Ok((bundles.into_iter().collect(), warnings))
    }

    /// The Java trust stores that need the sandbox's additional roots: the distribution's, and that of the Java
    /// that the launcher would run. The list is empty if the system's roots are enough.
    pub(super) fn java_stores(&self, egress: &Egress, rules: &Rules) -> Vec<AbsPath> {
        if egress.roots.env_bundles.is_empty() && egress.roots.extra.is_empty() && rules.routes.is_empty() {
            return Vec::new();
        }
        let java =
            self.context.search_path().iter().find_map(|folder| folder.join("java").canonicalize().ok());
        let home_of_java = java.and_then(|program| AbsPath::new(program.parent()?.parent()?));
        let mut candidates = Vec::from(SYSTEM_JAVA_STORES.map(AbsPath::from_root));
        for java_home in [home_of_java, self.context.path_from_variable("JAVA_HOME")].iter().flatten() {
            candidates.extend(["lib", "jre/lib"].map(|lib| java_home.join(lib).join("security/cacerts")));
        }
        let stores: BTreeSet<AbsPath> =
            candidates.iter().filter_map(|store| AbsPath::new(store.canonicalize().ok()?)).collect();
        stores.into_iter().filter(|store| open_regular(store).is_some()).collect()
    }
}

fn resolves_to(path: &Path, target: &Path) -> bool {
    path.canonicalize().is_ok_and(|resolved| resolved == target)
}

/// Returns `target`, which is `path` with its symlinks resolved, if the bundle can be trusted.
fn validate_bundle(
    path: &AbsPath,
    target: PathBuf,
    session_writable: &[AbsPath],
) -> Result<PathBuf, BundleError> {
    if session_writable.iter().any(|folder| target.starts_with(folder) || path.starts_with(folder)) {
        return Err(BundleError::WritableBySession);
    }
    let roots = Roots { env_bundles: vec![target.clone()], ..Roots::default() };
    roots.load().map_err(|_| BundleError::InvalidPem)?;
    Ok(target)
}

fn read_extra_ca(path: &AbsPath) -> Result<Vec<Certificate>, ExtraCaError> {
    // `open_regular` gives no cause, so a missing file is detected first.
    path.metadata()?;
    let file = open_regular(path).ok_or(ExtraCaError::Unreadable)?;
    Ok(Roots::parse(&read_at_most(file, MAX_EXTRA_CA_BYTES)?)?)
}
