//! Finding the `d3run` that was installed with the running program.

use std::path::PathBuf;
use std::sync::OnceLock;

use d3pack_base::{Error, Result};

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

/// Says where the programs are, for a process whose own executable is an interpreter. The first call counts.
pub fn set_folder(folder: PathBuf) {
    FOLDER.get_or_init(|| folder);
}

/// The `d3run` that was installed with the running program, which may be the running program.
pub fn installed_d3run() -> Result<PathBuf> {
    let beside_own = || Some(std::env::current_exe().ok()?.canonicalize().ok()?.with_file_name("d3run"));
    let path = FOLDER.get().map(|folder| folder.join("d3run")).or_else(beside_own);
    path.filter(|path| path.is_file()).ok_or_else(|| {
        Error::environment("there is no d3run beside this program")
            .with_hint("install d3pack again or build both programs, and keep them in one folder")
    })
}
