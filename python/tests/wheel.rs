//! The wheel's two faces, on an environment laid out as an installer would with the test build's files.
//! `scripts/check-installs` does the same with real wheels and installers.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use d3pack_graphs::python::{PROGRAM, VERSION};
use d3pack_mock_hub::MockHub;
use d3pack_testkit::cli::{Run, Scratch, cache_dir, d3pack, d3run};
use d3pack_testkit::{Recipe, fixtures_dir};

const FLAGS: &str = "--buckets 448 --patches 320 --weights fp16 --check none --json";

fn own(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Makes `env`, whose own numpy and coremltools are useless and are loaded as Python starts.
fn install(scratch: &Scratch) {
    Command::new(PROGRAM).args(["-m", "venv", "--without-pip"]).arg(scratch.join("env")).succeeds();
    let site = scratch.join(format!("env/lib/python{VERSION}/site-packages"));
    fs::create_dir(site.join("d3pack")).unwrap();
    for file in fs::read_dir(own("d3pack")).unwrap().flatten().filter(|file| file.path().is_file()) {
        fs::copy(file.path(), site.join("d3pack").join(file.file_name())).unwrap();
    }
    let extension = format!("libd3pack_native.{}", std::env::consts::DLL_EXTENSION);
    symlink(std::env::current_exe().unwrap().with_file_name(extension), site.join("d3pack/_native.so"))
        .unwrap();
    for name in ["numpy.py", "coremltools.py"] {
        fs::write(site.join(name), "__version__ = '0'").unwrap();
    }
    fs::write(site.join("early.pth"), "import numpy, coremltools").unwrap();

    let script = scratch.join("env/bin/d3pack");
    let python = scratch.join("env/bin/python");
    fs::write(&script, format!("#!{}\nfrom d3pack.__main__ import main\nmain()\n", python.display()))
        .unwrap();
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    fs::copy(d3run().get_program(), scratch.join("env/bin/d3run")).expect("`cargo build` has made d3run");
    // As `uv tool install` leaves it.
    symlink("env/bin/d3pack", scratch.join("d3pack")).unwrap();
}

/// `command`, run by the installed script.
fn through_wheel(scratch: &Scratch, command: &Command) -> Command {
    let mut installed = Command::new(scratch.join("d3pack"));
    installed.args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => installed.env(name, value),
            None => installed.env_remove(name),
        };
    }
    installed
}

/// A folder with Pillow in it, which the wheel does not depend on. It is installed once.
fn pillow() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("pillow-{VERSION}"));
    if !folder.join("PIL").exists() {
        let install = ["-m", "pip", "install", "--quiet", "--only-binary=:all:", "pillow>=11", "--target"];
        Command::new(PROGRAM).args(install).arg(&folder).succeeds();
    }
    folder
}

fn wait_until(has_happened: impl Fn() -> bool) {
    let mut tries = (0..12_000).map(|_| std::thread::sleep(Duration::from_millis(10)));
    assert!(tries.any(|()| has_happened()), "it never happened");
}

#[test]
fn the_command_matches_the_program_and_the_host_matches_transformers() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    install(&scratch);
    // The environment has no pip, so the program goes first and fills the cache.
    let expected = scratch.convert_to(scratch.join("program"), FLAGS).succeeds().json();
    let converted = through_wheel(&scratch, &scratch.convert(FLAGS)).succeeds().json();
    assert_eq!(converted["bundle_digest"], expected["bundle_digest"]);
    let [ours, theirs] =
        ["bundle", "program"].map(|out| fs::read(scratch.join(out).join("SHA256SUMS")).unwrap());
    assert!(ours == theirs, "the attachments differ");

    through_wheel(&scratch, &scratch.convert(FLAGS)).exits(2).says("hint: ");
    through_wheel(&scratch, d3pack().arg("--no-such-flag")).exits(2).says("Usage: d3pack");
    through_wheel(&scratch, &scratch.d3pack("verify", &format!("--check none --expect-digest {:064}", 0)))
        .exits(1);

    let out = scratch.join("out");
    let slow = scratch.convert_to(out.join("bundle"), "--buckets 4096,8192,16384 --check none");
    let mut child = through_wheel(&scratch, &slow).stderr(Stdio::null()).spawn().unwrap();
    let leftovers = || fs::read_dir(&out).into_iter().flatten().flatten();
    wait_until(|| leftovers().any(|found| found.path().join("content/d3_E4096.mlpackage").exists()));
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).succeeds();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    wait_until(|| leftovers().next().is_none());

    let turbo = Scratch::with_checkpoint(&Recipe::named("turbo"));
    turbo.convert("--buckets 640 --patches 320 --check none").succeeds();
    let compact = Scratch::with_demo_bundle("--layout compact --buckets 640 --patches none --check none");
    let folders = fs::read_dir(cache_dir().join("python")).unwrap().flatten();
    let mut packages = folders.filter(|folder| folder.file_name().to_string_lossy().starts_with(VERSION));
    fs::remove_file(scratch.join(format!("env/lib/python{VERSION}/site-packages/early.pth"))).unwrap();
    Command::new(scratch.join("env/bin/python"))
        .arg(own("tests/host.py"))
        .env("PYTHONPATH", std::env::join_paths([packages.next().unwrap().path(), pillow()]).unwrap())
        .env("UNEVEN", scratch.bundle())
        .env("COMPACT", compact.bundle())
        .env("TURBO", turbo.bundle())
        .current_dir(fixtures_dir())
        .succeeds()
        .says("\nOK");
}

#[test]
fn the_command_publishes() {
    let scratch = Scratch::with_demo_bundle("--buckets 256 --patches none --check full");
    install(&scratch);
    let hub = MockHub::start();
    let publish = |flags: &str| {
        let mut command = scratch.d3pack("publish", &format!("--repo acme/coreml {flags}"));
        command.env_remove("HF_HUB_OFFLINE").env("HF_ENDPOINT", hub.endpoint()).env("HF_TOKEN", "hf_wheel");
        command.env("HF_HOME", scratch.join("hf"));
        command
    };
    // The environment has no pip, so the program goes first and fills the cache.
    publish("--dry-run").succeeds();
    let published = through_wheel(&scratch, &publish("--json")).succeeds().json();
    assert_eq!(published["commit"], hub.head("acme/coreml", "main").unwrap());
}
