//! The files of a new bundle that are no part of the model.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use d3pack_base::{IoContext, Result, files, text};
use d3pack_checkpoint::{Outline, names};
use d3pack_packager::{BundleWriter, card};
use d3pack_registry::format::Entry;
use d3pack_registry::layout;
use d3pack_verify::Report;
use d3pack_verify::parity::Reference;

pub struct Attachments<'a> {
    /// The source, which has the licence.
    pub outline: &'a Outline,
    /// The `d3run` for each target triple.
    pub runtimes: &'a BTreeMap<String, PathBuf>,
    pub reference: Option<Reference>,
}

impl Attachments<'_> {
    /// Writes them with the report and the card, and then the entry that lists them.
    pub fn seal(self, entry: &mut Entry, report: &Report, writer: BundleWriter) -> Result<()> {
        let report = &report.for_bundle();
        let mut recorded = self.reference.iter().flat_map(Reference::files);
        recorded.try_for_each(|(path, bytes)| writer.add_bytes(path, &bytes))?;
        let notices = names::NOTICES.into_iter().filter(|name| entry.source.files.contains_key(*name));
        let notices = notices.map(|name| (name.to_owned(), self.outline.folder.join(name)));
        let runtimes = self.runtimes.iter();
        let runtimes = runtimes
            .map(|(triple, path)| (text::join([layout::BINARIES, triple, "d3run"], "/"), path.clone()));
        // A copy of a recorded source need not have its notices.
        for (path, original) in notices.filter(|(_, original)| original.exists()).chain(runtimes) {
            writer.add(std::slice::from_ref(&path), |output| {
                io::copy(&mut files::open(&original)?, output).map(drop).writing(Path::new(&path))
            })?;
        }
        writer.add_bytes(layout::REPORT, &files::json_bytes(report))?;
        entry.files = writer.records();
        let checks = d3pack_verify::report::card::checks(&entry.check, report);
        writer.add_bytes(layout::CARD, card::render(entry, &checks, self.outline.licence()).as_bytes())?;
        writer.seal(entry)
    }
}
