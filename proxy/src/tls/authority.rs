//! A sandbox's own certificate authority. It signs one certificate for each route, and its key is then gone.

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

use super::{Certificate, HTTP_1, HTTP_2, provider};
use crate::{Host, LOOPBACK, Route};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Some clients refuse a certificate that lasts much over a year.
const DAYS_VALID: u32 = 365;

/// What the proxy shows as each route's host.
#[derive(Default)]
pub struct Identities {
    /// The authority's certificate, if there is a route with TLS.
    pub root: Option<Certificate>,
    servers: BTreeMap<Host, Arc<ServerConfig>>,
}

impl Identities {
    /// Makes an authority that is good for the hosts of `routes` alone, and their certificates.
    pub fn mint(routes: &[Route]) -> io::Result<Self> {
        let hosts: Vec<&Host> =
            routes.iter().filter(|route| !route.is_plain).map(|route| &route.host).collect();
        if hosts.is_empty() {
            return Ok(Self::default());
        }
        Self::sign(&hosts).map_err(io::Error::other)
    }

    fn sign(hosts: &[&Host]) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut params = dated("Airlock, for one sandbox", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        params.name_constraints = Some(constraints(hosts));
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        let mut servers = BTreeMap::new();
        for host in hosts {
            let mut params = dated("Airlock route", spellings(host).iter().map(Host::to_string).collect())?;
            params.is_ca = IsCa::ExplicitNoCa;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            params.use_authority_key_identifier_extension = true;
            let key = KeyPair::generate()?;
            let chain = vec![params.signed_by(&key, &authority)?.der().clone()];
            let mut config = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
            config.alpn_protocols = vec![HTTP_2.to_vec(), HTTP_1.to_vec()];
            servers.insert((*host).clone(), Arc::new(config));
        }
        Ok(Self { root: Some(authority.der().to_vec().into()), servers })
    }

    pub(crate) fn server(&self, host: &Host) -> Option<Arc<ServerConfig>> {
        self.servers.get(host).cloned()
    }
}

fn dated(name: &str, hosts: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let (mut params, now) = (CertificateParams::new(hosts)?, SystemTime::now());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * DAYS_VALID).into());
    Ok(params)
}

fn spellings(host: &Host) -> Vec<Host> {
    if host.is_localhost() {
        [Host::Name("localhost".to_owned())].into_iter().chain(LOOPBACK.map(Host::Address)).collect()
    } else {
        vec![host.clone()]
    }
}

/// A kind of name that the constraints do not mention is unconstrained, so addresses are always mentioned.
fn constraints(hosts: &[&Host]) -> NameConstraints {
    let subtree = |host| match host {
        Host::Name(name) => GeneralSubtree::DnsName(name),
        Host::Address(address) => GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(
            address,
            if address.is_ipv4() { 32 } else { 128 },
        )),
    };
    let permitted_subtrees: Vec<_> = hosts.iter().flat_map(|host| spellings(host)).map(subtree).collect();
    let has_address =
        permitted_subtrees.iter().any(|subtree| matches!(subtree, GeneralSubtree::IpAddress(_)));
    let everywhere =
        [CidrSubnet::V4([0; 4], [0; 4]), CidrSubnet::V6([0; 16], [0; 16])].map(GeneralSubtree::IpAddress);
    NameConstraints {
        permitted_subtrees,
        excluded_subtrees: if has_address { Vec::new() } else { everywhere.into() },
    }
}
