//! A report as one self-contained page.

use std::path::Path;

use d3pack_base::{Error, IoContext, Result, text};
use d3pack_packager::card::escape;
use d3pack_packager::verify::Report;
use d3pack_registry::Entry;

/// Refuses, before any long work, a page that would land inside the bundle.
pub fn check_destination(page: &Path, bundle: &Path) -> Result<()> {
    if page.starts_with(bundle) {
        return Err(
            Error::input("the report would be an extra file in the bundle").with_hint("write it elsewhere")
        );
    }
    Ok(())
}

/// Writes the page. There is no entry when the bundle's cannot be read.
pub fn write(page: &Path, _entry: Option<&Entry>, report: &Report) -> Result<()> {
    let findings = text::join(report.findings.iter().map(|finding| escape(&finding.to_string())), "<br>");
    std::fs::write(page, format!("<!doctype html><h1>{}</h1>{findings}", escape(&report.name))).writing(page)
}
