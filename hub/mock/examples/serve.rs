//! Starts a mock Hub, empty or with a folder as one commit: prints the endpoint, then runs until killed.
//!
//! Uploads take any token. They are stored in a folder under `TMPDIR`, which a killed process leaves behind.

use std::path::Path;
use std::process::ExitCode;
use std::{env, thread};

use d3pack_mock_hub::MockHub;

fn main() -> ExitCode {
    let hub = MockHub::start();
    match env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => {}
        [repo, commit, folder] if Path::new(folder).is_dir() => {
            hub.add_folder(repo, commit, Path::new(folder))
        }
        [_, _, folder] => {
            eprintln!("error: `{folder}` is not a folder");
            return ExitCode::from(2);
        }
        _ => {
            eprintln!("usage: serve [REPO COMMIT FOLDER]");
            return ExitCode::from(2);
        }
    }
    println!("{}", hub.endpoint());
    loop {
        thread::park();
    }
}
