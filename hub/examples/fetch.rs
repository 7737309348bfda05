//! Fetches files into the Hugging Face cache, and prints each one's SHA-256 and path as `sha256sum` does.

use std::env;
use std::process::ExitCode;

use d3pack_base::{Error, Result, Silent, text};
use d3pack_hub::{Hub, Settings};

fn fetch(arguments: &[String]) -> Result<()> {
    let [repo, revision, paths @ ..] = arguments else {
        return Err(Error::input("too few arguments").with_hint("usage: fetch REPO REVISION FILE..."));
    };
    let snapshot = Hub::new(Settings::from_env()?)?.snapshot(repo, revision)?;
    let listing = snapshot.files().map_or("no listing".into(), |files| text::count(files.len(), "file"));
    eprintln!("{repo} at {} ({listing})", snapshot.commit());
    for path in paths {
        let file = snapshot.file(path)?.ok_or_else(|| Error::input(format!("`{path}` was not found")))?;
        let fetched = snapshot.fetch(&file, None, &Silent)?;
        let how = if fetched.downloaded { "downloaded" } else { "cached" };
        eprintln!("{path}: {}, {how}", text::size(file.bytes));
        println!("{}  {}", fetched.digest.sha256, fetched.path.display());
    }
    Ok(())
}

fn main() -> ExitCode {
    let Err(error) = fetch(&env::args().skip(1).collect::<Vec<_>>()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    if let Some(hint) = error.hint() {
        eprintln!("hint: {hint}");
    }
    ExitCode::from(error.kind().exit_status())
}
