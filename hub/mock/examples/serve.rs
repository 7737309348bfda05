//! Serves a folder as one commit of a repository: prints the endpoint, then runs until killed.

use std::path::Path;
use std::process::ExitCode;
use std::{env, thread};

use d3pack_mock_hub::MockHub;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [repo, commit, folder] = arguments.as_slice() else {
        eprintln!("usage: serve REPO COMMIT FOLDER");
        return ExitCode::from(2);
    };
    if !Path::new(folder).is_dir() {
        eprintln!("error: `{folder}` is not a folder");
        return ExitCode::from(2);
    }
    let hub = MockHub::start();
    hub.add_folder(repo, commit, Path::new(folder));
    println!("{}", hub.endpoint());
    loop {
        thread::park();
    }
}
