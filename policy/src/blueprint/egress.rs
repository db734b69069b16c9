//! The way out of a company's network, from the policy and from the launcher's variables.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;

use airlock_base::AbsPath;
use airlock_base::output::print_notice;
use airlock_proxy::{Certificate, Egress, Roots, Rules, UpstreamProxy};
use airlock_sandbox::{Layer, Source, open_regular, read_at_most};

use super::Blueprint;
use crate::Error;
use crate::language::{Layers, Network, PolicyError, Sourced};
use crate::profile::Profiles;
use crate::setting::Setting;

const PROXY_VARIABLES: [&str; 2] = ["HTTPS_PROXY", "https_proxy"];
const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
const ROOT_VARIABLES: [&str; 2] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"];
/// The launcher's variables that are read here.
pub const VARIABLES: [[&str; 2]; 3] = [PROXY_VARIABLES, NO_PROXY_VARIABLES, ROOT_VARIABLES];

/// Where Debian, Red Hat, SUSE and the rest keep the system's roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const SYSTEM_JAVA_STORES: [&str; 2] = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];
const LARGEST_EXTRA_CA: u64 = 1 << 20;

/// The way out for Airlock's own connections. No project has a say in it.
pub fn own_egress(setting: &Setting) -> Result<Egress, Error> {
    // The current directory is no workspace here, and the state directory is one that no sandbox can write.
    let setting = Setting { workspace: setting.state.path.clone(), ..setting.clone() };
    let (policy, profiles) = (Layers::read_users(&setting)?.policy, Profiles::read(&setting)?);
    Ok(Blueprint::for_files(&policy, &setting, &profiles).egress(None, &Rules::default())?.0)
}

impl Blueprint<'_> {
    /// The way out for `network`: the agent's, or a tool's, which adds to the agent's. With it, the files that Java
    /// would need changed.
    pub fn egress(&self, tool: Option<&Network>, rules: &Rules) -> Result<(Egress, Vec<AbsPath>), Error> {
        let networks = [&self.policy.network].into_iter().chain(tool);
        let extra =
            networks.flat_map(|network| &network.extra_ca).map(extra_roots).collect::<Result<Vec<_>, _>>()?;
        let system = SYSTEM_BUNDLES.into_iter().map(PathBuf::from).find(|path| path.is_file());
        let roots = Roots {
            env_bundles: self.named_roots(system.as_ref(), tool.is_none())?,
            system,
            extra: extra.concat(),
        };
        let is_usual = roots.env_bundles.is_empty() && roots.extra.is_empty() && rules.routes.is_empty();
        let java_stores = if is_usual { Vec::new() } else { self.java_stores() };
        Ok((Egress { upstream: self.upstream_proxy(tool)?.map(|proxy| proxy.value), roots }, java_stores))
    }

    pub fn upstream_proxy(
        &self,
        tool: Option<&Network>,
    ) -> Result<Option<Sourced<UpstreamProxy>>, PolicyError> {
        let first_set = |names: [&'static str; 2]| {
            names.into_iter().find_map(|name| Some((name, self.setting.variable(name)?.to_string_lossy())))
        };
        let chosen = tool.and_then(|network| network.upstream_proxy.as_ref()).or(self
            .policy
            .network
            .upstream_proxy
            .as_ref());
        let (proxy, source) = match (chosen, first_set(PROXY_VARIABLES)) {
            (Some(Sourced { value: Some(proxy), source }), _) => (proxy.clone(), source.clone()),
            (None, Some((name, text))) => {
                let source = Source::new(Layer::BuiltIn, format!("${name}"));
                let advise = |problem| {
                    PolicyError::at(&source, format_args!("{problem}; or set network.upstream_proxy to none"))
                };
                (UpstreamProxy::parse(&text).map_err(advise)?, source)
            }
            _ => return Ok(None),
        };
        Ok(Some(Sourced {
            value: proxy.bypassing(&first_set(NO_PROXY_VARIABLES).unwrap_or_default().1),
            source,
        }))
    }

    /// The launcher's variables that hold a proxy's password.
    pub(super) fn proxy_logins(&self) -> impl Iterator<Item = &'static str> {
        let has_login =
            |text: &OsStr| UpstreamProxy::parse(&text.to_string_lossy()).is_ok_and(|proxy| proxy.has_login());
        PROXY_VARIABLES
            .into_iter()
            .chain(["HTTP_PROXY", "http_proxy"])
            .filter(move |name| self.setting.variable(name).is_some_and(has_login))
    }

    /// Other programs go on without such a file too, and so is less trusted, not more.
    fn named_roots(&self, system: Option<&PathBuf>, may_warn: bool) -> Result<Vec<PathBuf>, Error> {
        let mut named = BTreeSet::new();
        for (name, path) in ROOT_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, self.setting.cwd.join(self.setting.variable(name)?))))
        {
            let problem = match path
                .canonicalize()
                .ok()
                .filter(|real| open_regular(&AbsPath::from_root(real)).is_some())
            {
                Some(real)
                    if system
                        .is_some_and(|system| system.canonicalize().is_ok_and(|system| system == real)) =>
                {
                    continue;
                }
                Some(real)
                    if self
                        .plantable()?
                        .iter()
                        .all(|folder| !real.starts_with(folder) && !path.starts_with(folder)) =>
                {
                    if (Roots { env_bundles: vec![real.clone()], ..Roots::default() }).load().is_ok() {
                        named.insert(real);
                        continue;
                    }
                    "it is not valid PEM; repair the file, or correct the variable"
                }
                Some(_) => "a sandbox can write it; name it in network.extra_ca if you mean it",
                None => "it cannot be read; correct the variable",
            };
            if may_warn {
                print_notice(format_args!("the roots in {path} (${name}) are not used, as {problem}"));
            }
        }
        Ok(named.into_iter().collect())
    }

    /// The distribution's, and that of the Java which the launcher would run.
    fn java_stores(&self) -> Vec<AbsPath> {
        let on_path =
            self.setting.search_path().into_iter().find_map(|folder| folder.join("java").canonicalize().ok());
        let homes = on_path
            .iter()
            .filter_map(|program| AbsPath::new(program.parent()?.parent()?))
            .chain(self.setting.folder_in("JAVA_HOME"));
        let stores = homes
            .flat_map(|home| ["lib", "jre/lib"].map(|lib| home.join(lib).join("security/cacerts")))
            .chain(SYSTEM_JAVA_STORES.map(AbsPath::from_root));
        let real = stores
            .filter_map(|store| AbsPath::new(store.canonicalize().ok()?))
            .filter(|store| open_regular(store).is_some());
        BTreeSet::from_iter(real).into_iter().collect()
    }
}

fn extra_roots(Sourced { value: path, source }: &Sourced<AbsPath>) -> Result<Vec<Certificate>, PolicyError> {
    let file = path
        .metadata()
        .and_then(|_| open_regular(path).ok_or_else(|| io::Error::other("it is no file that can be read")));
    let roots = file
        .and_then(|file| read_at_most(file, LARGEST_EXTRA_CA))
        .and_then(|content| Ok(Roots::parse(&content)?));
    roots.map_err(|error| {
        PolicyError::at(
            source,
            format_args!("cannot trust {path}: {error}; name a file of root certificates"),
        )
    })
}
