//! The arguments of `d3pack verify`, beyond those of `d3run verify`.

use std::path::PathBuf;

use d3pack::study::html;
use d3pack_base::Result;
use d3pack_host::terminal::Terminal;
use d3pack_packager::verify::verify;
use d3pack_registry::Entry;

#[derive(clap::Args)]
pub struct Verify {
    #[command(flatten)]
    shared: d3pack_host::verify::Verify,
    /// Also write the findings and figures as one self-contained page
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

impl Verify {
    pub fn run(self, terminal: &Terminal) -> Result<()> {
        let bundle = &self.shared.bundle;
        self.report.iter().try_for_each(|page| html::check_destination(page, bundle))?;
        let report = verify(bundle, &self.shared.options()?, terminal)?;
        if let Some(page) = &self.report {
            html::write(page, Entry::read(bundle).ok().map(|(entry, _)| entry).as_ref(), &report)?;
        }
        self.shared.conclude(&report, terminal)
    }
}
