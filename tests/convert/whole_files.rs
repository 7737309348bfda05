//! A host answers only from whole files of one model.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use d3pack_base::Silent;
use d3pack_bundle::{Bundle, FileCheck};
use d3pack_registry::format::{Entry, Role};
use d3pack_runtime::{Backend, Fault, Model, Options, Prompter, Request};
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_verify::checked_entry;
use serde_json::{Value, json};

use super::support::{edit_json, names};

const FLAGS: &str = "--buckets 192,640 --patches none --check none --force";
const WEIGHTS: &str = "d3_E192.mlpackage/Data/com.apple.CoreML/weights/weight.bin";

fn converted() -> Scratch {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    scratch.convert(FLAGS).succeeds();
    fs::write(scratch.join("request.json"), request(1).to_string()).unwrap();
    scratch
}

fn request(words: usize) -> Value {
    json!({"state": "a ".repeat(words), "questions": {"q": {"type": "noul"}}})
}

fn ask(scratch: &Scratch, flags: &str) -> std::process::Command {
    let mut command = scratch.d3run("ask", flags);
    command.arg(scratch.join("request.json")).env("D3PACK_CACHE", scratch.join("cache"));
    command
}

/// In place, with its length and its date kept.
fn zero_the_end(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let modified = path.metadata().unwrap().modified().unwrap();
    let end = bytes.len() - 256;
    bytes[end..].fill(0);
    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(path, bytes).unwrap();
    fs::File::open(path).unwrap().set_modified(modified).unwrap();
}

fn open(
    scratch: &Scratch,
    backend: Backend,
    skip_file_check: bool,
) -> impl FnMut(usize) -> d3pack_base::Result<Value> + use<> {
    let mut options = Options::default();
    (options.backend, options.skip_file_check) = (backend, skip_file_check);
    let mut model = Model::open(&scratch.bundle(), &options).unwrap();
    move |words| Ok(json!(model.answer(&Request::from_value(&request(words))?)?))
}

#[test]
fn damage_is_found_even_after_a_remembered_check_unless_the_user_opts_out() {
    let scratch = converted();
    // Only a file that has lain still is remembered.
    sleep(Duration::from_millis(200));
    ask(&scratch, "--backend native").succeeds();
    assert!(names(&scratch.join("cache/checked")).len() >= 5);

    zero_the_end(&scratch.bundle().join(WEIGHTS));
    for backend in ["native", "mil"] {
        let refused = ask(&scratch, &format!("--backend {backend}")).exits(2);
        assert!((refused.stdout.clone() + &refused.stderr).contains("weight.bin` is damaged"));
    }
    ask(&scratch, "--backend native --no-file-check").succeeds();
}

#[test]
fn no_answer_comes_without_a_whole_entry_unless_the_user_opts_out() {
    let scratch = converted();
    let path = &scratch.bundle().join("registry.json");
    let whole = fs::read(path).unwrap();
    let resealed = |change: fn(&mut Entry)| {
        let mut entry = Entry::parse(&whole, "").unwrap();
        change(&mut entry);
        entry.set_files(entry.files.clone());
        fs::write(path, json!(entry).to_string()).unwrap();
    };
    let edited = |change: fn(&mut Value)| {
        fs::write(path, &whole).unwrap();
        edit_json(path, change);
    };
    let faults: [(&dyn Fn(), &str); 8] = [
        (&|| {}, "is missing"),
        (&|| symlink("gone", path).unwrap(), "leads nowhere"),
        (&|| fs::write(path, &whole[..whole.len() / 2]).unwrap(), "cannot be used"),
        (&|| edited(|entry| entry["files"] = json!({})), "`bundle_digest`"),
        (&|| edited(|entry| entry["bundle_digest"] = "0".repeat(64).into()), "`bundle_digest`"),
        (&|| resealed(|entry| entry.files.clear()), "is incomplete"),
        (&|| resealed(|entry| drop(entry.files.remove(WEIGHTS))), WEIGHTS),
        (
            &|| resealed(|entry| entry.files.get_mut("readout.f32").unwrap().role = Role::Attachment),
            "readout.f32",
        ),
    ];
    let expected = ask(&scratch, "--backend native").succeeds().stdout;
    let digest = Entry::parse(&whole, "").unwrap().bundle_digest;
    for (spoil, words) in faults {
        let _ = fs::remove_file(path);
        spoil();
        ask(&scratch, "--backend native").exits(2).says(words).says("--no-file-check");
        let refusal = Prompter::open_with(&scratch.bundle(), &Options::default()).err().unwrap();
        assert_eq!(refusal.fault(), Some(&Fault::DamagedFile { path: path.clone() }));
        assert_eq!(Bundle::open(&scratch.bundle(), FileCheck::On).err(), Some(refusal));
        assert_eq!(ask(&scratch, "--backend native --no-file-check").succeeds().stdout, expected);
        assert_eq!(checked_entry(&scratch.opened(), &Silent).unwrap().bundle_digest, digest);
    }

    fs::write(path, &whole).unwrap();
    edit_json(&scratch.bundle().join("tokenizer.json"), |tokenizer| tokenizer["normalizer"] = Value::Null);
    let refusal = Prompter::open_with(&scratch.bundle(), &Options::default()).err().unwrap();
    assert!(refusal.to_string().contains("tokenizer.json` is damaged"), "{refusal}");
    assert_ne!(checked_entry(&scratch.opened(), &Silent).unwrap().bundle_digest, digest);
}

#[test]
fn a_running_model_stays_itself_or_fails_when_its_bundle_is_replaced() {
    let scratch = converted();
    let mut native = open(&scratch, Backend::Native, false);
    let mut lazy = [false, true].map(|skip| open(&scratch, Backend::Mil, skip));
    let long = native(300).unwrap();
    let short = lazy.each_mut().map(|ask| ask(1).unwrap());

    let mut other = Recipe::named("uneven");
    other.seed += 1;
    other.write(&scratch.checkpoint()).unwrap();
    scratch.convert(FLAGS).succeeds();
    assert_ne!(open(&scratch, Backend::Native, false)(300).unwrap(), long);
    assert_eq!(native(300).unwrap(), long);
    for (ask, short) in lazy.iter_mut().zip(short) {
        assert_eq!(ask(1).unwrap(), short);
        assert!(ask(300).unwrap_err().to_string().contains("was replaced"));
    }
}

#[test]
fn a_write_under_a_running_model_ends_its_answers_and_a_touch_does_not() {
    let scratch = converted();
    let mut ask = open(&scratch, Backend::Native, false);
    let path = scratch.bundle().join("embeddings.f16");
    let answer = ask(1).unwrap();
    fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(ask(1).unwrap(), answer);
    fs::hard_link(&path, scratch.join("backup")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    assert_eq!(ask(1).unwrap(), answer);
    sleep(Duration::from_millis(200));
    assert_eq!(ask(1).unwrap(), answer);
    zero_the_end(&path);
    assert_eq!(ask(1).unwrap_err().fault(), Some(&Fault::DamagedFile { path }));
}

#[test]
fn a_bundle_that_failed_its_checks_draws_a_warning() {
    let scratch = converted();
    assert!(!ask(&scratch, "--backend native").succeeds().stderr.contains("warning"));
    edit_json(&scratch.bundle().join("registry.json"), |entry| entry["check"]["passed"] = false.into());
    ask(&scratch, "--backend native").succeeds().says("failed its checks");
}
