//! `reproduce`, the index, `outdated`, `cache`, `doctor` and `convert --runtime`, through the binary.

mod index;
mod machine;
mod outdated;
mod rebuilding;
mod restoring;
mod runtimes;
mod streaming;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use d3pack_base::files;
use d3pack_mock_hub::MockHub;
use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::demo_dir;
use serde_json::Value;
use walkdir::WalkDir;

const SMALL: &str = "--buckets 64 --patches none --check none";
const REPO: &str = "acme/model";
const WEIGHTS: &str = "d3_E64.mlpackage/Data/com.apple.CoreML/weights/weight.bin";

/// A mock Hub that serves the scratch folder's checkpoint, and a bundle that was converted from there.
struct World {
    hub: MockHub,
    scratch: Scratch,
}

impl World {
    fn with_demo() -> Self {
        let scratch = Scratch::empty();
        copy_demo(&scratch.checkpoint());
        Self::new(scratch)
    }

    fn new(scratch: Scratch) -> Self {
        let world = Self { hub: MockHub::start(), scratch };
        world.hub.add_folder(REPO, &commit(1), &world.scratch.checkpoint());
        world.d3pack(&format!("convert --repo {REPO} --out bundle --registry index.json {SMALL}")).succeeds();
        world.forget();
        world
    }

    /// Empties the Hub's cache and its log.
    fn forget(&self) {
        fs::remove_dir_all(self.scratch.join("hf")).ok();
        self.hub.clear_requests();
    }

    fn d3pack(&self, arguments: &str) -> Command {
        let mut command = inside(&self.scratch, arguments);
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", self.hub.endpoint());
        command
    }
}

/// Offline, in the scratch folder, and with its own `HF_HOME`.
fn inside(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = d3pack();
    command.current_dir(scratch.join("")).args(arguments.split_whitespace());
    command.env("HF_HOME", scratch.join("hf")).env("HF_ENDPOINT", "http://127.0.0.1:9");
    command
}

fn commit(number: u8) -> String {
    format!("{number:02x}").repeat(20)
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Weight files are read-only, and may be links.
    fs::remove_file(path).ok();
    fs::write(path, content).unwrap();
}

fn copy(from: &Path, to: &Path) {
    for path in files_under(from) {
        write(&to.join(path.strip_prefix(from).unwrap()), fs::read(&path).unwrap());
    }
}

fn copy_demo(to: &Path) {
    copy(&demo_dir().join("checkpoint"), to);
}

fn read_json(path: &Path) -> Value {
    files::read_json(path).unwrap()
}

fn edit_json(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = read_json(path);
    change(&mut json);
    write(path, files::json_bytes(&json));
}

fn flip(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset] ^= 1;
    write(path, bytes);
}
