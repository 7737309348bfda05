//! Writes a d3 checkpoint with seeded weights.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use d3pack_base::{Error, Result, files, text};
use d3pack_testkit::Recipe;
use serde_json::Value;

fn run(arguments: &[OsString]) -> Result<()> {
    let named = |name: &OsString| Recipe::names().find(|known| name == known).map(Recipe::named);
    let (recipe, out) = match arguments {
        [flag, config, out] if flag == "--config" => {
            (Recipe::from_config(files::read_json(Path::new(config))?, Value::Null), out)
        }
        [name, out] => (named(name).ok_or_else(|| usage(format!("there is no recipe {name:?}")))?, out),
        _ => return Err(usage("expected a recipe and an output folder")),
    };
    if fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::input(format!("`{}` is not empty", out.display())).with_hint("name a new folder"));
    }
    recipe.write(Path::new(out))
}

fn usage(problem: impl Into<String>) -> Error {
    let names = text::join(Recipe::names(), ", ");
    Error::input(problem).with_hint(format!(
        "run `seeded-checkpoint (NAME | --config CONFIG.json) OUT`; the names are {names}"
    ))
}

fn main() -> ExitCode {
    let Err(error) = run(&env::args_os().skip(1).collect::<Vec<_>>()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    if let Some(hint) = error.hint() {
        eprintln!("hint: {hint}");
    }
    ExitCode::from(error.kind().exit_status())
}
