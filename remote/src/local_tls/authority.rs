//! The certificate authority in the state directory's `local-tls` folder.
//!
//! Only the authority's key is stored. A server's key and certificate are generated each time the server starts.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, SystemTime};

use airlock_base::state_dir::write_private;
use airlock_base::{AbsPath, Context, IoError, StateDir};
use airlock_proxy::{LOOPBACK, tls_provider};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PKCS_ECDSA_P256_SHA256,
};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::{RootCertStore, ServerConfig};

use crate::channel::fingerprint;
use crate::{AuthorityDamage, Error};

const FOLDER: &str = "local-tls";
const CERTIFICATE_FILE: &str = "ca.pem";
const KEY_FILE: &str = "ca.key";

const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_VALIDITY_DAYS: u32 = 3650;
/// Some clients reject a server certificate that is valid for much longer than a year.
const SERVER_VALIDITY_DAYS: u32 = 365;

/// The authority's certificate. Trust stores get only this, and never the key.
pub struct RootCertificate {
    /// The certificate's PEM file.
    pub path: AbsPath,
    pub(super) der: CertificateDer<'static>,
}

impl RootCertificate {
    /// Reads the certificate. Returns `None` if the authority has not been created.
    pub fn read(state: &StateDir) -> Result<Option<Self>, Error> {
        let folder = state.path.join(FOLDER);
        let path = folder.join(CERTIFICATE_FILE);
        let Some(pem) = read_if_exists(&path)? else { return Ok(None) };
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).map_err(|error| damaged(&folder, error))?;
        Ok(Some(Self { path, der }))
    }
}

/// The authority's certificate and private key.
pub struct Authority {
    pub root: RootCertificate,
    folder: AbsPath,
    key: KeyPair,
}

impl Authority {
    pub fn load_or_create(state: &StateDir) -> Result<Self, Error> {
        let _lock = state.lock_config()?;
        let folder = state.path.join(FOLDER);
        // The certificate is written last, so a key without a certificate has never been used and can be replaced.
        if RootCertificate::read(state)?.is_none() {
            create_authority(&folder)?;
        }
        let root = RootCertificate::read(state)?;
        let key_pem = read_if_exists(&folder.join(KEY_FILE))?;
        let (Some(root), Some(key_pem)) = (root, key_pem) else {
            return Err(damaged(&folder, AuthorityDamage::MissingKey));
        };
        let key = KeyPair::from_pem(&key_pem).map_err(|error| damaged(&folder, error))?;
        Ok(Self { root, folder, key })
    }

    /// Issues a certificate for `localhost`, its two addresses and `extra_ip`, and returns a config that serves it.
    pub fn server_config(&self, extra_ip: Option<IpAddr>) -> Result<ServerConfig, Error> {
        self.build_server_config(extra_ip).map_err(|cause| damaged(&self.folder, cause))
    }

    fn build_server_config(&self, extra_ip: Option<IpAddr>) -> Result<ServerConfig, AuthorityDamage> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let issuer = Issuer::new(authority_params(&self.key)?, &self.key);
        let certificate = server_params(extra_ip)?.signed_by(&key, &issuer)?;
        self.verify(certificate.der())?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        Ok(ServerConfig::builder_with_provider(tls_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?)
    }

    /// Verifies a server certificate against the stored root. If the stored key does not match the root, the user then
    /// gets an error at startup instead of a warning in the browser.
    fn verify(&self, certificate: &CertificateDer<'_>) -> Result<(), AuthorityDamage> {
        let mut roots = RootCertStore::empty();
        roots.add(self.root.der.clone())?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), tls_provider()).build()?;
        let name = ServerName::try_from("localhost").map_err(|_| rustls::Error::UnsupportedNameType)?;
        verifier.verify_server_cert(certificate, &[], &name, &[], UnixTime::now())?;
        Ok(())
    }
}

fn create_authority(folder: &AbsPath) -> Result<(), Error> {
    let signing_error = |error: rcgen::Error| damaged(folder, error);
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(signing_error)?;
    let params = authority_params(&key).map_err(signing_error)?;
    let certificate = params.self_signed(&key).map_err(signing_error)?;
    write_private(&folder.join(KEY_FILE), key.serialize_pem().as_bytes())?;
    write_private(&folder.join(CERTIFICATE_FILE), certificate.pem().as_bytes())?;
    Ok(())
}

/// The parameters of the authority's certificate.
///
/// The common name is part of the stored format. It is computed again as the issuer of each server certificate, and
/// must then equal the subject of the stored certificate.
fn authority_params(key: &KeyPair) -> Result<CertificateParams, rcgen::Error> {
    let common_name = format!("Airlock local portal {}", &fingerprint(key.public_key_raw())[..9]);
    let mut params = base_params(&common_name, Vec::new(), AUTHORITY_VALIDITY_DAYS)?;
    let subnet =
        |address: IpAddr, prefix| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, prefix));
    let permitted_subtrees = vec![
        GeneralSubtree::DnsName("localhost".to_owned()),
        subnet(Ipv4Addr::new(127, 0, 0, 0).into(), 8),
        subnet(Ipv6Addr::LOCALHOST.into(), 128),
    ];
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    Ok(params)
}

fn server_params(extra_ip: Option<IpAddr>) -> Result<CertificateParams, rcgen::Error> {
    let mut alt_names = vec!["localhost".to_owned()];
    alt_names.extend(LOOPBACK.iter().map(IpAddr::to_string));
    if let Some(ip) = extra_ip
        && !LOOPBACK.contains(&ip)
    {
        alt_names.push(ip.to_string());
    }
    let mut params = base_params("localhost", alt_names, SERVER_VALIDITY_DAYS)?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// The names and the validity period of a certificate. The period starts a day ago, to allow for clock changes.
fn base_params(
    common_name: &str,
    alt_names: Vec<String>,
    validity_days: u32,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(alt_names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = SystemTime::now();
    params.not_before = (now - DAY).into();
    params.not_after = (now + DAY * validity_days).into();
    Ok(params)
}

fn read_if_exists(path: &AbsPath) -> Result<Option<String>, IoError> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).context(format_args!("read {path}")),
    }
}

fn damaged(folder: &AbsPath, cause: impl Into<AuthorityDamage>) -> Error {
    Error::DamagedAuthority { folder: folder.clone(), cause: cause.into() }
}
