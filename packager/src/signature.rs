//! `model.sig` in the format of OpenSSF's `model-signing`: an in-toto statement in a DSSE envelope in a Sigstore bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, IoContext, Progress, Result, files, text};
use d3pack_registry::format::CheckLevel;
use d3pack_registry::layout;
use d3pack_verify::files::{Contents, is_outside_entry};
use d3pack_verify::{Cause, Finding, Report};
use p256::ecdsa::signature::{Signer, Verifier};
use p256::ecdsa::{Signature, SigningKey, VerifyingKey};
use p256::pkcs8::{DecodePrivateKey, DecodePublicKey, EncodePublicKey, LineEnding};
use serde_json::{Value, json};

use crate::install;
use crate::inventory::Inventory;
use crate::staging::Staging;

const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "https://model_signing/signature/v1.0";
/// What `model-signing` should pass over when it verifies a copy.
const UNSIGNED: [&str; 5] = [".DS_Store", ".cache", ".git", ".gitattributes", layout::SIGNATURE];
const MAX_BYTES: u64 = 4 << 20;

/// A P-256 key that signs.
pub struct PrivateKey(SigningKey);

/// A P-256 key that checks signatures.
pub struct PublicKey(VerifyingKey);

/// The block with this label. `openssl ecparam` puts the curve's parameters before the key.
fn pem_block(file: &[u8], label: &str) -> Option<String> {
    let (text, end) = (str::from_utf8(file).ok()?, format!("-----END {label}-----"));
    let block = &text[text.find(&format!("-----BEGIN {label}-----"))?..];
    Some(block[..block.find(&end)? + end.len()].into())
}

impl PrivateKey {
    /// Reads a PKCS#8 or SEC1 PEM file.
    pub fn read(path: &Path) -> Result<Self> {
        let file = files::read(path, MAX_BYTES)?;
        let pkcs8 =
            pem_block(&file, "PRIVATE KEY").and_then(|pem| p256::SecretKey::from_pkcs8_pem(&pem).ok());
        let key = pkcs8.or_else(|| p256::SecretKey::from_sec1_pem(&pem_block(&file, "EC PRIVATE KEY")?).ok());
        key.map(|key| Self(key.into())).ok_or_else(|| {
            Error::input(format!("`{}` is not an unencrypted P-256 private key in PEM form", path.display()))
                .with_hint("make one with `openssl ecparam -name prime256v1 -genkey -noout -out private.pem`")
        })
    }

    /// Writes the signature of the bundle in `folder`, replacing any. The same key and bundle give the same bytes.
    pub fn sign(&self, folder: &Path, inventory: &Inventory) -> Result<()> {
        let payload = statement(inventory).to_string();
        let signature: Signature = self.0.sign(&signed_bytes(payload.as_bytes()));
        let bundle = json!({
            "mediaType": MEDIA_TYPE,
            "verificationMaterial": {"publicKey": {"hint": self.public().fingerprint()}, "tlogEntries": []},
            "dsseEnvelope": {
                "payload": BASE64_STANDARD.encode(payload),
                "payloadType": PAYLOAD_TYPE,
                "signatures": [{"sig": BASE64_STANDARD.encode(signature.to_der().as_bytes()), "keyid": ""}],
            },
        });
        let (scratch, target) = (Staging::scratch(folder)?, folder.join(layout::SIGNATURE));
        install::write(&scratch.path(), layout::SIGNATURE, &files::json_bytes(&bundle))?;
        std::fs::rename(scratch.path().join(layout::SIGNATURE), &target).writing(&target)
    }

    /// The key that checks this one's signatures.
    pub fn public(&self) -> PublicKey {
        PublicKey(*self.0.verifying_key())
    }
}

impl PublicKey {
    /// Reads a PEM file.
    pub fn read(path: &Path) -> Result<Self> {
        let pem = pem_block(&files::read(path, MAX_BYTES)?, "PUBLIC KEY");
        pem.and_then(|pem| VerifyingKey::from_public_key_pem(&pem).ok()).map(Self).ok_or_else(|| {
            Error::input(format!("`{}` is not a P-256 public key in PEM form", path.display()))
                .with_hint("derive it with `openssl ec -in private.pem -pubout -out public.pem`")
        })
    }

    /// The SHA-256 of the key's PEM form, by which a signature names it.
    pub fn fingerprint(&self) -> String {
        sha256_hex(self.0.to_public_key_pem(LineEnding::LF).expect("a valid key can be encoded").as_bytes())
    }

    /// A report whose one step is the signature.
    pub fn report(
        &self,
        contents: &dyn Contents,
        inventory: &Inventory,
        progress: &dyn Progress,
    ) -> Result<Report> {
        let mut report = Report::new(&inventory.entry.name, &inventory.entry.bundle_digest, CheckLevel::None);
        let finding = self.check(read(contents)?.as_deref(), inventory);
        let detail = format!("key {}", text::short_hash(&self.fingerprint()));
        report.step("signature", detail, finding.into_iter().collect(), progress);
        Ok(report)
    }

    /// Why `signature` is not this key's over the inventory, if it is not. The files themselves are not read.
    pub fn check(&self, signature: Option<&[u8]>, inventory: &Inventory) -> Option<Finding> {
        let fault = match signature.map(Envelope::parse) {
            None if inventory.entry.parent.is_some() => {
                "missing: a subset has no signature of its own, and `pull --key` checks its parent's".into()
            }
            None => "missing: the bundle is not signed".into(),
            Some(None) => UNREADABLE.into(),
            Some(Some(envelope)) if !envelope.is_signed_by(&self.0) => {
                format!(
                    "it was not made with the key {}, or was altered",
                    text::short_hash(&self.fingerprint())
                )
            }
            Some(Some(envelope)) => envelope.mismatch(inventory)?,
        };
        Some(Cause::Signature.finding(layout::SIGNATURE, fault))
    }
}

const UNREADABLE: &str = "it is not a `model-signing` signature over whole files with SHA-256";

/// The bundle's signature file, if it has one.
pub fn read(contents: &dyn Contents) -> Result<Option<Vec<u8>>> {
    contents
        .paths()
        .contains(layout::SIGNATURE)
        .then(|| contents.read(layout::SIGNATURE, MAX_BYTES))
        .transpose()
}

/// The inventory's files and any signature. One that is stale, whoever made it, is refused rather than passed on.
pub fn with_signature(
    contents: &dyn Contents,
    inventory: &Inventory,
) -> Result<BTreeMap<String, FileDigest>> {
    let mut files = inventory.files.clone();
    if let Some(content) = read(contents)? {
        if let Some(fault) =
            Envelope::parse(&content).map_or(Some(UNREADABLE.into()), |envelope| envelope.mismatch(inventory))
        {
            return Err(Error::check(format!("{} in `{}`: {fault}", layout::SIGNATURE, contents.location()))
                .with_hint("run `d3pack sign` again, or delete the signature"));
        }
        files.insert(layout::SIGNATURE.into(), FileDigest::of_bytes(&content));
    }
    Ok(files)
}

fn statement(inventory: &Inventory) -> Value {
    let hashes = inventory.files.values().flat_map(|digest| digest.sha256.as_bytes().chunks(2));
    let hashes: Vec<u8> =
        hashes.filter_map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect();
    let resource = |(path, digest): (_, &FileDigest)| json!({"name": path, "algorithm": "sha256", "digest": digest.sha256});
    json!({
        "_type": STATEMENT_TYPE,
        "subject": [{"name": inventory.folder_name(), "digest": {"sha256": sha256_hex(&hashes)}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "serialization": {"method": "files", "hash_type": "sha256", "allow_symlinks": false, "ignore_paths": UNSIGNED},
            "resources": inventory.files.iter().map(resource).collect::<Vec<_>>(),
        },
    })
}

/// DSSE's pre-authentication encoding.
fn signed_bytes(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}

struct Envelope {
    payload: Vec<u8>,
    signatures: Vec<Vec<u8>>,
    /// Each signed path with its SHA-256.
    resources: BTreeSet<(String, String)>,
}

impl Envelope {
    fn parse(file: &[u8]) -> Option<Self> {
        let bundle: Value = serde_json::from_slice(file).ok()?;
        let (envelope, decode) =
            (&bundle["dsseEnvelope"], |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok());
        let payload = decode(&envelope["payload"])?;
        let statement: Value = serde_json::from_slice(&payload).ok()?;
        let predicate = &statement["predicate"];
        let is_known = bundle["mediaType"] == MEDIA_TYPE
            && envelope["payloadType"] == PAYLOAD_TYPE
            && statement["_type"] == STATEMENT_TYPE
            && statement["predicateType"] == PREDICATE_TYPE
            && predicate["serialization"]["method"] == "files"
            && predicate["serialization"]["hash_type"] == "sha256";
        let resource = |item: &Value| Some((item["name"].as_str()?.into(), item["digest"].as_str()?.into()));
        let resources = predicate["resources"].as_array()?.iter().map(resource).collect::<Option<_>>()?;
        let signatures =
            envelope["signatures"].as_array()?.iter().filter_map(|item| decode(&item["sig"])).collect();
        is_known.then_some(Self { payload, signatures, resources })
    }

    fn is_signed_by(&self, key: &VerifyingKey) -> bool {
        let message = signed_bytes(&self.payload);
        let mut signatures = self.signatures.iter().filter_map(|der| Signature::from_der(der).ok());
        signatures.any(|signature| key.verify(&message, &signature).is_ok())
    }

    /// `model-signing` also signs litter such as `.DS_Store`, which no copy need have.
    fn mismatch(&self, inventory: &Inventory) -> Option<String> {
        let listed =
            inventory.files.iter().map(|(path, digest)| (path.clone(), digest.sha256.clone())).collect();
        let differing = self.resources.symmetric_difference(&listed).map(|(path, _)| path);
        let differing: BTreeSet<_> =
            differing.filter(|path| inventory.files.contains_key(*path) || !is_outside_entry(path)).collect();
        (!differing.is_empty())
            .then(|| format!("stale: it was made for other content of {}", text::join(differing, ", ")))
    }
}
