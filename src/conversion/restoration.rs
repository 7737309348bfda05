//! Making a whole bundle of rebuilt model files.

use std::collections::BTreeMap;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Error, Progress, Result, files};
use d3pack_bundle::parent::PARENT_CONFIG;
use d3pack_bundle::{Bundle, Contents, FileCheck};
use d3pack_checkpoint::Checkpoint;
use d3pack_packager::staging::Staging;
use d3pack_packager::{BundleWriter, signature};
use d3pack_registry::format::{CheckLevel, CheckRecord, Entry, FileRecord, Role};
use d3pack_registry::layout;
use d3pack_terminal::installed::installed_d3run;
use d3pack_verify::parity::Original;
use d3pack_verify::{Options, check_new};

use super::attachments::Attachments;

/// The content that `record` lists, from the first of `copies` that has it.
fn surviving(path: &str, record: &FileRecord, copies: &[&dyn Contents]) -> Option<Vec<u8>> {
    let is_it = |content: &Vec<u8>| FileDigest::of_bytes(content).sha256 == record.sha256;
    let mut found =
        copies.iter().filter(|_| files::is_contained(path)).map(|copy| copy.read(path, record.bytes));
    found.find_map(|content| content.ok().filter(is_it))
}

/// A tuned bundle's own rows.
pub fn readouts(record: &FileRecord, copies: &[&dyn Contents]) -> Result<Vec<u8>> {
    surviving(layout::TUNED, record, copies).ok_or_else(|| {
        Error::input(format!(
            "its tuned readouts cannot be rebuilt, and no copy has a sound {}",
            layout::TUNED
        ))
        .with_hint("put that file beside the entry; or reproduce its base, and tune that again")
    })
}

/// `writer` has the entry's model files, in `staging`. If `copies` have all the others, the result is the very bundle.
/// Otherwise it is checked under `options`, and gets the card, the records and the `d3run` of a new conversion.
pub fn complete(
    entry: &Entry,
    (staging, writer): (&Staging, BundleWriter),
    source: &Checkpoint,
    copies: &[&dyn Contents],
    options: &Options,
    progress: &dyn Progress,
) -> Result<()> {
    let mut entry = entry.clone();
    let others = entry.files.iter().filter(|(_, record)| record.role == Role::Attachment);
    let kept = others.map(|(path, record)| Some((path.clone(), surviving(path, record, copies)?)));
    if let Some(kept) = kept.collect::<Option<Vec<_>>>() {
        kept.iter().try_for_each(|(path, content)| writer.add_bytes(path, content))?;
        writer.seal(&mut entry)?;
        return signature::carry_over(copies, &staging.path());
    }
    let bundle = Bundle::open(&staging.path(), FileCheck::Off)?;
    let check = |options: &Options| check_new(&bundle, &entry, &mut Original::new(source), options, progress);
    let (mut report, mut reference) = check(options)?;
    if !report.passed {
        // The entry does not have the tolerance or the cases that its conversion was given.
        progress.caution(
            "it fails the default checks, and so is kept unchecked; `d3pack verify --checkpoint` says why",
        );
        (report, reference) = check(&Options::new(CheckLevel::None))?;
    }
    entry.check = CheckRecord { level: report.level, passed: entry.check.passed && report.passed };
    // A subset with no tower needs files of its parent's to show that it is one.
    entry.parent.take_if(|_| entry.files.contains_key(PARENT_CONFIG));
    let runtimes = &BTreeMap::from([(crate::TARGET.into(), installed_d3run()?)]);
    progress.caution(&format!(
        "the bundle's card, checks and d3run are new, so its {} differs and any signature must be made again",
        layout::ENTRY
    ));
    Attachments { outline: source.outline(), runtimes, reference }.seal(&mut entry, &report, writer)
}
