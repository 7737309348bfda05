//! The output of `d3pack list`.

use clap::Args;
use d3pack::Listed;
use d3pack_base::{Result, text};
use d3pack_host::terminal;

#[derive(Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl List {
    pub fn run(self) -> Result<()> {
        let members = d3pack::list();
        if self.json {
            return terminal::print_json_line(&members);
        }
        let headings =
            ["SIZE", ">PARAMETERS", "REVISION", ">DOWNLOAD", ">MEMORY", "FITS", ">UPSTREAM'S MINIMUM"];
        terminal::print(&terminal::table(&headings, &members.iter().map(row).collect::<Vec<_>>()))?;
        terminal::print(
            "\nMemory is estimated from the graphs of the default recipe, loaded one at a time.\n`--size demo` is a toy that needs no download.",
        )
    }
}

fn row(member: &Listed) -> Vec<String> {
    let (memory, fits) = member
        .memory
        .map_or(("-".into(), "not supported".into()), |need| (text::size(need.minimum_bytes), need.mac()));
    vec![
        member.size.clone(),
        format!("{:.2}B", member.parameters as f64 / 1e9),
        text::short_hash(&member.revision).into(),
        text::size(member.download_bytes),
        memory,
        fits,
        format!("{} GiB", member.upstream_minimum_bytes >> 30),
    ]
}
