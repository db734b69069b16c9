//! A certificate authority for one sandbox. It signs one certificate for each route, and its key is then discarded.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use super::crypto::{ALPN_HTTP_1, ALPN_HTTP_2, provider};
use super::formats::Certificate;
use crate::hosts::{Host, LOOPBACK};
use crate::rules::Route;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Some clients reject a certificate that is valid for much longer than a year.
const DAYS_VALID: u32 = 365;

type Authority = CertifiedIssuer<'static, KeyPair>;

#[derive(Debug, thiserror::Error)]
enum GenerateError {
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Config(#[from] rustls::Error),
}

/// The certificates that the proxy presents to the clients of routes.
#[derive(Default)]
pub struct RouteCertificates {
    /// The authority's certificate, which the sandbox must trust. `None` if no route uses TLS.
    pub root: Option<Certificate>,
    server_configs: BTreeMap<Host, Arc<ServerConfig>>,
}

impl RouteCertificates {
    /// Creates an authority that is valid only for the hosts of `routes`, and a certificate for each of those hosts.
    pub fn generate(routes: &[Route]) -> io::Result<Self> {
        let hosts: Vec<&Host> =
            routes.iter().filter(|route| !route.is_plain_http).map(|route| &route.host).collect();
        if hosts.is_empty() {
            return Ok(Self::default());
        }
        Self::for_hosts(&hosts).map_err(io::Error::other)
    }

    fn for_hosts(hosts: &[&Host]) -> Result<Self, GenerateError> {
        let authority = new_authority(hosts)?;
        let mut server_configs = BTreeMap::new();
        for &host in hosts {
            server_configs.insert(host.clone(), Arc::new(new_server_config(host, &authority)?));
        }
        Ok(Self { root: Some(authority.der().to_vec().into()), server_configs })
    }

    pub(crate) fn server_config(&self, host: &Host) -> Option<Arc<ServerConfig>> {
        self.server_configs.get(host).cloned()
    }
}

fn new_authority(hosts: &[&Host]) -> Result<Authority, rcgen::Error> {
    let mut params = base_params("Airlock, for one sandbox", Vec::new())?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.name_constraints = Some(name_constraints(hosts));
    CertifiedIssuer::self_signed(params, KeyPair::generate()?)
}

fn new_server_config(host: &Host, authority: &Authority) -> Result<ServerConfig, GenerateError> {
    let mut params = base_params("Airlock route", aliases(host).iter().map(Host::to_string).collect())?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let chain = vec![params.signed_by(&key, authority)?.der().clone()];
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    config.alpn_protocols = vec![ALPN_HTTP_2.to_vec(), ALPN_HTTP_1.to_vec()];
    Ok(config)
}

/// The names and validity period of a certificate.
fn base_params(common_name: &str, alt_names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(alt_names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = SystemTime::now();
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * DAYS_VALID).into();
    Ok(params)
}

/// Every name and address by which a client may refer to `host`.
fn aliases(host: &Host) -> Vec<Host> {
    if host.is_localhost() {
        [Host::localhost()].into_iter().chain(LOOPBACK.map(Host::Address)).collect()
    } else {
        vec![host.clone()]
    }
}

/// Restricts the authority to `hosts`.
fn name_constraints(hosts: &[&Host]) -> NameConstraints {
    let permitted_subtrees: Vec<_> = hosts.iter().flat_map(|host| aliases(host)).map(subtree).collect();
    // X.509 does not restrict a type of name that the constraints never mention. So if no IP address is permitted,
    // all IP addresses must be excluded explicitly.
    let permits_address =
        permitted_subtrees.iter().any(|subtree| matches!(subtree, GeneralSubtree::IpAddress(_)));
    let excluded_subtrees = if permits_address {
        Vec::new()
    } else {
        let all_addresses = [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])];
        all_addresses.map(GeneralSubtree::IpAddress).into()
    };
    NameConstraints { permitted_subtrees, excluded_subtrees }
}

fn subtree(host: Host) -> GeneralSubtree {
    match host {
        Host::Name(name) => GeneralSubtree::DnsName(name),
        Host::Address(address) => {
            let prefix_length = if address.is_ipv4() { 32 } else { 128 };
            GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix_length))
        }
    }
}
