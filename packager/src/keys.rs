//! The keys that `model-signing` takes: ECDSA on P-256, P-384 or P-521, with SHA-256, SHA-384 or SHA-512.

use std::path::Path;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Result, files};
use p256::ecdsa::signature::{Signer, Verifier};
use p256::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePublicKey, LineEnding};

const MAX_BYTES: u64 = 4 << 20;
const CURVES: &str = "P-256, P-384 or P-521";

/// A key that signs.
pub enum PrivateKey {
    P256(p256::ecdsa::SigningKey),
    P384(p384::ecdsa::SigningKey),
    P521(p521::ecdsa::SigningKey),
}

/// A key that checks signatures.
pub enum PublicKey {
    P256(p256::ecdsa::VerifyingKey),
    P384(p384::ecdsa::VerifyingKey),
    P521(p521::ecdsa::VerifyingKey),
}

/// The block with this label, or nothing. `openssl ecparam` puts the curve's parameters before the key.
fn pem_block<'a>(file: &'a str, label: &str) -> &'a str {
    let end = format!("-----END {label}-----");
    let from_start = file.find(&format!("-----BEGIN {label}-----")).map_or("", |start| &file[start..]);
    from_start.find(&end).map_or("", |at| &from_start[..at + end.len()])
}

fn read_pem(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&files::read(path, MAX_BYTES)?).into_owned())
}

impl PrivateKey {
    /// Reads a PKCS#8 or SEC1 PEM file.
    pub fn read(path: &Path) -> Result<Self> {
        let file = read_pem(path)?;
        let pkcs8 = pem_block(&file, "PRIVATE KEY");
        let sec1 = pem_block(&file, "EC PRIVATE KEY");
        macro_rules! on {
            ($curve:ident) => {
                $curve::SecretKey::from_pkcs8_pem(pkcs8).or_else(|_| $curve::SecretKey::from_sec1_pem(sec1))
            };
        }
        let key = on!(p256)
            .map(|key| Self::P256(key.into()))
            .or_else(|_| on!(p384).map(|key| Self::P384(key.into())))
            .or_else(|_| on!(p521).map(|key| Self::P521(key.into())));
        key.map_err(|_| {
            Error::input(format!(
                "`{}` is not an unencrypted {CURVES} private key in PEM form",
                path.display()
            ))
            .with_hint("make one with `openssl ecparam -name prime256v1 -genkey -noout -out private.pem`")
        })
    }

    /// The signature in DER form, which is the same every time.
    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::P256(key) => {
                Signer::<p256::ecdsa::Signature>::sign(key, message).to_der().as_bytes().into()
            }
            Self::P384(key) => {
                Signer::<p384::ecdsa::Signature>::sign(key, message).to_der().as_bytes().into()
            }
            Self::P521(key) => {
                Signer::<p521::ecdsa::Signature>::sign(key, message).to_der().as_bytes().into()
            }
        }
    }

    /// The key that checks this one's signatures.
    pub fn public(&self) -> PublicKey {
        match self {
            Self::P256(key) => PublicKey::P256(*key.verifying_key()),
            Self::P384(key) => PublicKey::P384(*key.verifying_key()),
            Self::P521(key) => PublicKey::P521(*key.verifying_key()),
        }
    }
}

impl PublicKey {
    /// Reads a PEM file.
    pub fn read(path: &Path) -> Result<Self> {
        let file = read_pem(path)?;
        let pem = pem_block(&file, "PUBLIC KEY");
        let key = DecodePublicKey::from_public_key_pem(pem)
            .map(Self::P256)
            .or_else(|_| DecodePublicKey::from_public_key_pem(pem).map(Self::P384))
            .or_else(|_| DecodePublicKey::from_public_key_pem(pem).map(Self::P521));
        key.map_err(|_| {
            Error::input(format!("`{}` is not a {CURVES} public key in PEM form", path.display()))
                .with_hint("derive it with `openssl ec -in private.pem -pubout -out public.pem`")
        })
    }

    /// The SHA-256 of the key's PEM form, by which a signature names it.
    pub fn fingerprint(&self) -> String {
        let pem = match self {
            Self::P256(key) => key.to_public_key_pem(LineEnding::LF),
            Self::P384(key) => key.to_public_key_pem(LineEnding::LF),
            Self::P521(key) => key.to_public_key_pem(LineEnding::LF),
        };
        sha256_hex(pem.expect("a valid key can be encoded").as_bytes())
    }

    /// Whether `der` is this key's signature of `message`.
    pub(crate) fn verifies(&self, message: &[u8], der: &[u8]) -> bool {
        match self {
            Self::P256(key) => p256::ecdsa::Signature::from_der(der).and_then(|it| key.verify(message, &it)),
            Self::P384(key) => p384::ecdsa::Signature::from_der(der).and_then(|it| key.verify(message, &it)),
            Self::P521(key) => p521::ecdsa::Signature::from_der(der).and_then(|it| key.verify(message, &it)),
        }
        .is_ok()
    }
}
