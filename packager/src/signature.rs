//! `model.sig` in the format of OpenSSF's `model-signing`: an in-toto statement in a DSSE envelope in a Sigstore bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_base::{Error, IoContext, Progress, Result, files, text};
use d3pack_bundle::{Cause, Finding};
use d3pack_bundle::{Contents, Folder, GIT_PATHS, is_compiled, is_finders, is_outside_entry};
use d3pack_registry::format::Entry;
use d3pack_registry::layout;
use serde_json::{Value, json};

use crate::BundleWriter;
use crate::inventory::Inventory;
use crate::keys::{PrivateKey, PublicKey};
use crate::staging::Staging;

const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "https://model_signing/signature/v1.0";
/// What `model-signing` should pass over when it verifies a copy, beside Git's paths.
const UNSIGNED: [&str; 3] = [".DS_Store", ".cache", layout::SIGNATURE];
pub const MAX_BYTES: u64 = 4 << 20;
/// The next step for a compiled model that no signature covers.
pub(crate) const COMPILED_HINT: &str =
    "delete it or move it out; `D3Manager` compiles a package again when it needs to";

/// Writes the signature of the bundle in `folder`, replacing any. The same key and bundle give the same bytes.
pub fn sign(key: &PrivateKey, folder: &Path, inventory: &Inventory) -> Result<()> {
    if let Some(compiled) = Folder::open(folder)?.paths().iter().find(|path| is_compiled(path)) {
        let message = format!(
            "`{}` was not signed, as it holds `{}`, which is no part of the bundle and could be loaded in place of a package",
            folder.display(),
            top_of(compiled)
        );
        return Err(Error::check(message).with_hint(COMPILED_HINT));
    }
    let payload = statement(inventory).to_string();
    let signature = key.sign(&signed_bytes(payload.as_bytes()));
    let bundle = json!({
        "mediaType": MEDIA_TYPE,
        "verificationMaterial": {"publicKey": {"hint": key.public().fingerprint()}, "tlogEntries": []},
        "dsseEnvelope": {
            "payload": BASE64_STANDARD.encode(payload),
            "payloadType": PAYLOAD_TYPE,
            "signatures": [{"sig": BASE64_STANDARD.encode(signature), "keyid": ""}],
        },
    });
    let scratch = Staging::scratch(folder)?;
    let target = folder.join(layout::SIGNATURE);
    BundleWriter::new(&scratch.path()).add_bytes(layout::SIGNATURE, &files::json_bytes(&bundle))?;
    std::fs::rename(scratch.path().join(layout::SIGNATURE), &target).writing(&target)
}

/// No finding, if `key` signed the inventory and any compiled model that lies beside it.
/// The inventory's own files are not read.
pub fn check(
    key: &PublicKey,
    contents: &dyn Contents,
    inventory: &Inventory,
    progress: &dyn Progress,
) -> Result<Vec<Finding>> {
    let fingerprint = key.fingerprint();
    let fingerprint = text::short_hash(&fingerprint);
    let fault = |message: &str| vec![Cause::Signature.finding(layout::SIGNATURE, message)];
    Ok(match read(contents)?.as_deref().map(Envelope::parse) {
        None if inventory.entry.parent.is_some() => {
            fault("missing: a subset has no signature of its own, and `pull --key` checks its parent's")
        }
        None => fault("missing: the bundle is not signed"),
        Some(None) => fault(UNREADABLE),
        Some(Some(envelope)) if !envelope.is_signed_by(key) => {
            fault(&format!("it was not made with the key {fingerprint}, or was altered"))
        }
        Some(Some(envelope)) => match envelope.mismatch(inventory) {
            Some(mismatch) => fault(&mismatch),
            None => envelope.unsigned_compiled(contents, progress)?,
        },
    })
}

fn top_of(path: &str) -> &str {
    path.split('/').next().unwrap_or(path)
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

/// Gives the bundle in `folder` the first signature among `copies` that is of its very files.
pub fn carry_over(copies: &[&dyn Contents], folder: &Path) -> Result<()> {
    let (entry, entry_file) = Entry::read(folder)?;
    let inventory = Inventory::new(entry, entry_file)?;
    let suits =
        |content: &Vec<u8>| Envelope::parse(content).is_some_and(|own| own.mismatch(&inventory).is_none());
    let found = copies.iter().find_map(|copy| copy.read(layout::SIGNATURE, MAX_BYTES).ok().filter(suits));
    found.map_or(Ok(()), |content| crate::BundleWriter::new(folder).add_bytes(layout::SIGNATURE, &content))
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
    let ignored = BTreeSet::from_iter(UNSIGNED.into_iter().chain(GIT_PATHS));
    json!({
        "_type": STATEMENT_TYPE,
        "subject": [{"name": inventory.folder_name(), "digest": {"sha256": sha256_hex(&hashes)}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": {
            "serialization": {"method": "files", "hash_type": "sha256", "allow_symlinks": false, "ignore_paths": ignored},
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
        let envelope = &bundle["dsseEnvelope"];
        let decode = |value: &Value| BASE64_STANDARD.decode(value.as_str()?).ok();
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

    fn is_signed_by(&self, key: &PublicKey) -> bool {
        let message = signed_bytes(&self.payload);
        self.signatures.iter().any(|signature| key.verifies(&message, signature))
    }

    /// A finding for each compiled model whose files are not just those that were signed. `sign` covers none, but
    /// `model-signing` covers all that it finds.
    fn unsigned_compiled(&self, contents: &dyn Contents, progress: &dyn Progress) -> Result<Vec<Finding>> {
        let is_compiled_file = |path: &str| is_compiled(path) && !is_finders(path);
        let paths = contents.paths();
        let present: BTreeSet<_> =
            paths.iter().map(String::as_str).filter(|path| is_compiled_file(path)).collect();
        let signed: BTreeMap<_, _> =
            self.resources.iter().map(|(path, sha256)| (path.as_str(), sha256)).collect();
        let mut findings = Vec::new();
        for folder in BTreeSet::from_iter(present.iter().map(|path| top_of(path))) {
            let is_inside = |path: &&str| top_of(path) == folder && is_compiled_file(path);
            let files: Vec<_> = present.iter().copied().filter(is_inside).collect();
            let mut is_covered = signed.keys().copied().filter(is_inside).eq(files.iter().copied());
            if is_covered {
                for (path, digest) in files.iter().zip(contents.digests(&files, progress)) {
                    is_covered &= digest?.sha256 == *signed[path];
                }
            }
            if !is_covered {
                let message = "the signature does not cover it, and `D3Manager` prefers a compiled model to its package";
                findings.push(Cause::Signature.finding(folder, message).then(COMPILED_HINT));
            }
        }
        Ok(findings)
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
