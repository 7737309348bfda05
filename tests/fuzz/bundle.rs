//! A bundle's own files, through opening, answering, verifying and unpacking.

use std::fs;
use std::path::Path;

use d3pack_base::{Error, Result, Silent, files};
use d3pack_bundle::Folder;
use d3pack_packager::archive::{Archive, pack};
use d3pack_packager::inventory::Inventory;
use d3pack_packager::subset::Selection;
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::layout;
use d3pack_runtime::{Backend, Model, Options, Request, RgbImage};
use d3pack_verify::{verify, verify_listing};
use serde_json::json;

use crate::harness::{Sample, fuzz};
use crate::mutate::Mutator;
use crate::sandbox::{Sandbox, replace, reseal};

/// Asks a text question, and one about an image and a video.
pub fn ask(mut model: Model) -> Result<()> {
    let request =
        Request::from_value(&json!({"state": "It is down.", "questions": {"q": {"type": "noul"}}}))?;
    let image = RgbImage::new(64, 64, vec![99; 64 * 64 * 3])?;
    for request in [request.clone(), request.with_image(image.clone()).with_frames([image.clone(), image])] {
        let response = model.answer(&request)?;
        serde_json::to_string(&response).unwrap();
        if let Some(Err(error)) = response.get("q") {
            return Err(Error::input(error.to_string()));
        }
    }
    Ok(())
}

pub fn open_and_ask(bundle: &Path, backend: Backend) -> Result<()> {
    let mut options = Options::default();
    // The hashes would refuse every mutation before a reader saw it.
    (options.backend, options.skip_file_check) = (backend, true);
    ask(Model::open(bundle, &options)?)
}

#[test]
fn config() {
    let sandbox = Sandbox::new();
    let bundle = sandbox.bundle();
    let samples = [Sample::read(sandbox.bundle().join(layout::CONFIG))];
    let both = |_: &Path| open_and_ask(&bundle, Backend::Native).and(open_and_ask(&bundle, Backend::Mil));
    fuzz("config", 50, &sandbox, &samples, |it, bytes| it.json(bytes), both);
}

/// Spoils one JSON file of the bundle, and asks the native engine.
fn ask_with_spoilt(name: &'static str, count: usize, file: &str) {
    let sandbox = Sandbox::new();
    let bundle = sandbox.bundle();
    let samples = [Sample::read(sandbox.bundle().join(file))];
    fuzz(
        name,
        count,
        &sandbox,
        &samples,
        |it, bytes| it.json(bytes),
        |_| open_and_ask(&bundle, Backend::Native),
    );
}

#[test]
fn tensors() {
    ask_with_spoilt("tensors", 150, layout::TENSORS);
}

#[test]
fn tokenizer() {
    ask_with_spoilt("tokenizer", 100, layout::TOKENIZER);
}

/// What `verify`, `pull` and `unpack` do with an entry whose `SHA256SUMS` agrees with it.
pub fn use_entry(file: &Path) -> Result<()> {
    let bundle = file.parent().unwrap();
    let (entry, bytes) = Entry::read(bundle)?;
    replace(&bundle.join(layout::CHECKSUMS), entry.checksums(&bytes).as_bytes());
    let verified = verify(bundle, &d3pack_verify::Options::new(CheckLevel::None), &Silent);
    let contents = Folder::open(bundle)?;
    let inventory = Inventory::read(&contents)?;
    assert!(files::is_contained(&inventory.folder_name()));
    assert!(inventory.files.keys().all(|path| files::is_contained(path)));
    inventory.check_entry(&contents)?;
    Selection { buckets: Some(vec![128]), patches: None, fit: "mac-16gb".parse().ok() }
        .apply(&inventory, &contents, None)?;
    verified?.outcome("the bundle")
}

#[test]
fn entry() {
    let sandbox = Sandbox::new();
    let mutate = |mutator: &mut Mutator, content: &[u8]| {
        let spoilt = mutator.json(content);
        match Entry::parse(&spoilt, layout::ENTRY) {
            Ok(mut entry) if !mutator.random.one_in(4) => {
                entry.set_files(entry.files.clone());
                files::json_bytes(&entry)
            }
            _ => spoilt,
        }
    };
    fuzz("entry", 100, &sandbox, &[Sample::read(sandbox.bundle().join(layout::ENTRY))], mutate, use_entry);
}

/// Files that the entry vouches for, as in a bundle made by someone else, through the checks that run models.
#[test]
fn replay() {
    let sandbox = Sandbox::new();
    let bundle = sandbox.bundle();
    let files =
        [layout::CONFIG, layout::TENSORS, layout::TOKENIZER, "checks/reference.json", "checks/probes.jsonl"];
    let mutate = |mutator: &mut Mutator, content: &[u8]| match content.starts_with(b"{\"id\"") {
        true => mutator.json_lines(content),
        false => mutator.json(content),
    };
    fuzz("replay", 16, &sandbox, &files.map(|file| Sample::read(bundle.join(file))), mutate, |_| {
        reseal(&bundle);
        verify(&bundle, &d3pack_verify::Options::new(CheckLevel::Quick), &Silent)?.outcome("the bundle")
    });
}

#[test]
fn archive() {
    let sandbox = Sandbox::new();
    let zip = sandbox.join("bundle.zip");
    let out = sandbox.join("unpacked");
    pack(&sandbox.bundle(), &zip, false, &Silent).unwrap();
    fuzz(
        "archive",
        100,
        &sandbox,
        &[Sample::read(zip)],
        |it, bytes| it.zip(bytes),
        |zip| {
            let archive = Archive::open(zip)?;
            let options = d3pack_verify::Options::new(CheckLevel::None);
            let listed = verify_listing(&archive, &options, &Silent);
            fs::remove_dir_all(&out).ok();
            fs::create_dir(&out).unwrap();
            archive.extract(&Inventory::read(&archive)?, &out, &Silent)?;
            let (report, _) = verify_listing(&Folder::open(&out)?, &options, &Silent).unwrap();
            assert!(report.passed, "a damaged bundle was unpacked");
            listed.map(drop)
        },
    );
}
