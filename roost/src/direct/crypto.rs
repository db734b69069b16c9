//! What str0m needs for a data channel: DTLS 1.3 from dimpl, and three hashes.
//!
//! Its own providers would bring a second C library for cryptography, to make one certificate.

use std::sync::Arc;
use std::time::Instant;

use dimpl::{Config, Dtls};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use str0m::crypto::dtls::{
    DtlsCert, DtlsImplError, DtlsInstance, DtlsOutput, DtlsProvider, DtlsVersion, ProtocolVersion,
};
use str0m::crypto::{
    AeadAes128GcmCipher, AeadAes256GcmCipher, Aes128CmSha1_80Cipher, CryptoError, CryptoProvider,
    Sha1HmacProvider, Sha1Provider, Sha256Provider, SrtpProvider, SupportedAeadAes128Gcm,
    SupportedAeadAes256Gcm, SupportedAes128CmSha1_80,
};

pub const PROVIDER: CryptoProvider = CryptoProvider {
    srtp_provider: &NoMedia,
    sha1_hmac_provider: &Provider,
    sha1_provider: &Provider,
    sha256_provider: &Provider,
    dtls_provider: &Provider,
};

#[derive(Debug)]
struct Provider;

impl Sha1HmacProvider for Provider {
    fn sha1_hmac(&self, key: &[u8], parts: &[&[u8]]) -> [u8; 20] {
        #[expect(clippy::expect_used, reason = "HMAC takes a key of any length")]
        let mac = Hmac::<Sha1>::new_from_slice(key).expect("a key");
        parts.iter().fold(mac, Mac::chain_update).finalize().into_bytes().into()
    }
}

impl Sha1Provider for Provider {
    fn sha1(&self, data: &[u8]) -> [u8; 20] {
        Sha1::digest(data).into()
    }
}

impl Sha256Provider for Provider {
    fn sha256(&self, data: &[u8]) -> [u8; 32] {
        Sha256::digest(data).into()
    }
}

pub fn certificate() -> Result<DtlsCert, rcgen::Error> {
    let made = rcgen::generate_simple_self_signed(["airlock".to_owned()])?;
    Ok(DtlsCert { certificate: made.cert.der().to_vec(), private_key: made.signing_key.serialize_der() })
}

impl DtlsProvider for Provider {
    fn generate_certificate(&self) -> Option<DtlsCert> {
        certificate().ok()
    }

    fn new_dtls(
        &self,
        own: &DtlsCert,
        now: Instant,
        _: DtlsVersion,
        mtu: Option<usize>,
    ) -> Result<Box<dyn DtlsInstance>, CryptoError> {
        // ICE has already shown that the peer is at its address.
        let config = mtu
            .into_iter()
            .fold(Config::builder().use_server_cookie(false), |config, mtu| config.mtu(mtu))
            .build();
        let config = config.map_err(|error| CryptoError::Other(error.to_string()))?;
        Ok(Box::new(Instance(Dtls::new_13(Arc::new(config), own.clone(), now))))
    }
}

#[derive(Debug)]
struct Instance(Dtls);

impl DtlsInstance for Instance {
    fn set_active(&mut self, active: bool) {
        self.0.set_active(active);
    }

    fn handle_packet(&mut self, packet: &[u8]) -> Result<(), DtlsImplError> {
        self.0.handle_packet(packet)
    }

    fn poll_output<'a>(&mut self, buffer: &'a mut [u8]) -> DtlsOutput<'a> {
        self.0.poll_output(buffer)
    }

    fn handle_timeout(&mut self, now: Instant) -> Result<(), DtlsImplError> {
        self.0.handle_timeout(now)
    }

    fn send_application_data(&mut self, data: &[u8]) -> Result<usize, DtlsImplError> {
        self.0.send_application_data(data)
    }

    fn is_active(&self) -> bool {
        self.0.is_active()
    }

    fn protocol_version(&self) -> Option<ProtocolVersion> {
        self.0.protocol_version()
    }

    fn is_closing(&self) -> bool {
        self.0.is_closing()
    }

    fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    fn close(&mut self) -> Result<(), DtlsImplError> {
        self.0.close()
    }
}

/// str0m sets up SRTP for every connection. With these ciphers no packet of it is sent or accepted.
#[derive(Debug)]
struct NoMedia;

impl SrtpProvider for NoMedia {
    fn aes_128_cm_sha1_80(&self) -> &'static dyn SupportedAes128CmSha1_80 {
        &Self
    }

    fn aead_aes_128_gcm(&self) -> &'static dyn SupportedAeadAes128Gcm {
        &Self
    }

    fn aead_aes_256_gcm(&self) -> &'static dyn SupportedAeadAes256Gcm {
        &Self
    }

    fn srtp_aes_128_ecb_round(&self, _: &[u8], _: &[u8], _: &mut [u8]) {}

    fn srtp_aes_256_ecb_round(&self, _: &[u8], _: &[u8], _: &mut [u8]) {}
}

macro_rules! refuse {
    ($maker:path, $key:literal, $cipher:path, ($($sealed:ty),*), ($($opened:ty),*) -> $size:ty) => {
        impl $maker for NoMedia {
            fn create_cipher(&self, _: [u8; $key], _: bool) -> Box<dyn $cipher> {
                Box::new(Self)
            }
        }

        impl $cipher for NoMedia {
            fn encrypt(&mut self, $(_: $sealed,)* _: &[u8], _: &mut [u8]) -> Result<(), CryptoError> {
                Err(CryptoError::Other("no media".to_owned()))
            }

            fn decrypt(&mut self, $(_: $opened,)* _: &[u8], _: &mut [u8]) -> Result<$size, CryptoError> {
                Err(CryptoError::Other("no media".to_owned()))
            }
        }
    };
}

refuse!(SupportedAes128CmSha1_80, 16, Aes128CmSha1_80Cipher, (&[u8; 16]), (&[u8; 16]) -> ());
refuse!(SupportedAeadAes128Gcm, 16, AeadAes128GcmCipher, (&[u8; 12], &[u8]), (&[u8; 12], &[&[u8]]) -> usize);
refuse!(SupportedAeadAes256Gcm, 32, AeadAes256GcmCipher, (&[u8; 12], &[u8]), (&[u8; 12], &[&[u8]]) -> usize);
