//! The cryptography that str0m needs for a data channel: DTLS 1.3 from dimpl, and SHA-1, HMAC-SHA-1 and SHA-256.
//!
//! str0m's own providers would link a second C library for cryptography, only to generate one certificate.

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
        let mut mac = Hmac::<Sha1>::new_from_slice(key).expect("HMAC accepts any key");
        for part in parts {
            mac.update(part);
        }
        mac.finalize().into_bytes().into()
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

pub fn self_signed_certificate() -> Result<DtlsCert, rcgen::Error> {
    let generated = rcgen::generate_simple_self_signed(["airlock".to_owned()])?;
    Ok(DtlsCert {
        certificate: generated.cert.der().to_vec(),
        private_key: generated.signing_key.serialize_der(),
    })
}

impl DtlsProvider for Provider {
    fn generate_certificate(&self) -> Option<DtlsCert> {
        self_signed_certificate().ok()
    }

    fn new_dtls(
        &self,
        certificate: &DtlsCert,
        now: Instant,
        _: DtlsVersion,
        mtu: Option<usize>,
    ) -> Result<Box<dyn DtlsInstance>, CryptoError> {
        // No DTLS cookie is needed, because ICE has already verified the peer's address.
        let mut builder = Config::builder().use_server_cookie(false);
        if let Some(mtu) = mtu {
            builder = builder.mtu(mtu);
        }
        let config = builder.build().map_err(|error| CryptoError::Other(error.to_string()))?;
        Ok(Box::new(DimplDtls(Dtls::new_13(Arc::new(config), certificate.clone(), now))))
    }
}

#[derive(Debug)]
struct DimplDtls(Dtls);

impl DtlsInstance for DimplDtls {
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

/// str0m sets up SRTP for every connection. These ciphers always fail, so no SRTP packet is sent or accepted.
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

/// Implements one SRTP cipher suite for [`NoMedia`]. The two lists of types are the parameters that the suite's
/// `encrypt` and `decrypt` take before their input and output.
macro_rules! failing_cipher {
    (
        $factory:path, $key_len:literal, $cipher:path,
        ($($encrypt_arg:ty),*), ($($decrypt_arg:ty),*) -> $output:ty
    ) => {
        impl $factory for NoMedia {
            fn create_cipher(&self, _: [u8; $key_len], _: bool) -> Box<dyn $cipher> {
                Box::new(Self)
            }
        }

        impl $cipher for NoMedia {
            fn encrypt(&mut self, $(_: $encrypt_arg,)* _: &[u8], _: &mut [u8]) -> Result<(), CryptoError> {
                Err(CryptoError::Other("no media".to_owned()))
            }

            fn decrypt(
                &mut self,
                $(_: $decrypt_arg,)*
                _: &[u8],
                _: &mut [u8],
            ) -> Result<$output, CryptoError> {
                Err(CryptoError::Other("no media".to_owned()))
            }
        }
    };
}

failing_cipher!(
    SupportedAes128CmSha1_80, 16, Aes128CmSha1_80Cipher,
    (&[u8; 16]), (&[u8; 16]) -> ()
);
failing_cipher!(
    SupportedAeadAes128Gcm, 16, AeadAes128GcmCipher,
    (&[u8; 12], &[u8]), (&[u8; 12], &[&[u8]]) -> usize
);
failing_cipher!(
    SupportedAeadAes256Gcm, 32, AeadAes256GcmCipher,
    (&[u8; 12], &[u8]), (&[u8; 12], &[&[u8]]) -> usize
);
