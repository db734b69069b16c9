//! The authority in `local-tls`. The server's own key is made at each start, and is never stored.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, SystemTime};

use airlock_base::state_dir::write_private;
use airlock_base::{AbsPath, Context, StateDir};
use airlock_proxy::LOOPBACK;
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PKCS_ECDSA_P256_SHA256,
};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime};
use rustls::{RootCertStore, ServerConfig};

use crate::Error;
use crate::fingerprint::fingerprint;

const FOLDER: &str = "local-tls";
const CERTIFICATE: &str = "ca.pem";
const KEY: &str = "ca.key";
const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_DAYS: u32 = 3650;
/// Some clients refuse a certificate that lasts much over a year.
const SERVER_DAYS: u32 = 365;

type Failure = Box<dyn std::error::Error>;

/// The authority's certificate: all that a trust store gets.
pub struct Root {
    pub path: AbsPath,
    pub der: CertificateDer<'static>,
}

pub struct Authority {
    pub root: Root,
    folder: AbsPath,
    key: KeyPair,
}

fn read(path: &AbsPath) -> Result<Option<String>, Error> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => Ok(text.map(Some).context(format_args!("read {path}"))?),
    }
}

fn damaged(folder: &AbsPath, cause: impl ToString) -> Error {
    Error::DamagedAuthority { folder: folder.clone(), cause: cause.to_string() }
}

impl Root {
    /// `None` if none has been made.
    pub fn read(state: &StateDir) -> Result<Option<Self>, Error> {
        let folder = state.path.join(FOLDER);
        let path = folder.join(CERTIFICATE);
        let der = read(&path)?.map(|pem| CertificateDer::from_pem_slice(pem.as_bytes())).transpose();
        Ok(der.map_err(|error| damaged(&folder, error))?.map(|der| Self { path, der }))
    }
}

impl Authority {
    /// Makes it, if there is none.
    pub fn ensure(state: &StateDir) -> Result<Self, Error> {
        let (_turn, folder) = (state.lock_config()?, state.path.join(FOLDER));
        let unusable = |error| damaged(&folder, error);
        // The certificate is written last, so a key without one has never been used.
        if Root::read(state)?.is_none() {
            let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(unusable)?;
            let certificate =
                description(&key).and_then(|params| params.self_signed(&key)).map_err(unusable)?;
            write_private(&folder.join(KEY), key.serialize_pem().as_bytes())?;
            write_private(&folder.join(CERTIFICATE), certificate.pem().as_bytes())?;
        }
        let (root, key) = Root::read(state)?
            .zip(read(&folder.join(KEY))?)
            .ok_or_else(|| damaged(&folder, "its key is missing"))?;
        Ok(Self { root, key: KeyPair::from_pem(&key).map_err(unusable)?, folder })
    }

    /// For `localhost`, its two addresses, and `also`.
    pub fn server(&self, also: Option<IpAddr>) -> Result<ServerConfig, Error> {
        self.sign(also).map_err(|error| damaged(&self.folder, error))
    }

    fn sign(&self, also: Option<IpAddr>) -> Result<ServerConfig, Failure> {
        let addresses = LOOPBACK.into_iter().chain(also.filter(|also| !LOOPBACK.contains(also)));
        let names = ["localhost".to_owned()].into_iter().chain(addresses.map(|address| address.to_string()));
        let mut params = dated("localhost", names.collect(), SERVER_DAYS)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &Issuer::new(description(&self.key)?, &self.key))?;

        // Here rather than in the browser is where a key that does not fit the certificate should show.
        let (provider, mut roots) = (airlock_proxy::tls_provider(), RootCertStore::empty());
        roots.add(self.root.der.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        verifier.verify_server_cert(
            certificate.der(),
            &[],
            &"localhost".try_into()?,
            &[],
            UnixTime::now(),
        )?;
        Ok(ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?)
    }
}

/// The name is part of the stored format: a server's certificate must give the one that the stored certificate has.
fn description(key: &KeyPair) -> Result<CertificateParams, rcgen::Error> {
    let name = format!("Airlock local portal {}", &fingerprint(key.public_key_raw())[..9]);
    let mut params = dated(&name, Vec::new(), AUTHORITY_DAYS)?;
    let block =
        |address: IpAddr, prefix| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix));
    let permitted_subtrees = vec![
        GeneralSubtree::DnsName("localhost".to_owned()),
        block(Ipv4Addr::new(127, 0, 0, 0).into(), 8),
        block(Ipv6Addr::LOCALHOST.into(), 128),
    ];
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    Ok(params)
}

fn dated(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let (mut params, now) = (CertificateParams::new(hosts)?, SystemTime::now());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + DAY * days).into());
    Ok(params)
}
