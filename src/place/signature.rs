//! A bundle's signature, as a check.

use d3pack_base::{Progress, Result, text};
use d3pack_bundle::Contents;
use d3pack_packager::inventory::Inventory;
use d3pack_packager::keys::PublicKey;
use d3pack_packager::signature;
use d3pack_registry::format::CheckLevel;
use d3pack_verify::Report;

/// A report whose one step is whether `key` signed the inventory.
pub fn signature_report(
    key: &PublicKey,
    contents: &dyn Contents,
    inventory: &Inventory,
    progress: &dyn Progress,
) -> Result<Report> {
    let findings = signature::check(key, contents, inventory, progress)?;
    let mut report = Report::new(&inventory.entry.name, &inventory.entry.bundle_digest, CheckLevel::None);
    report.step("signature", format!("key {}", text::short_hash(&key.fingerprint())), findings, progress);
    Ok(report)
}
