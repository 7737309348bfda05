//! Running the built `d3pack` and `d3run`, for the root package's tests.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use d3pack_bundle::{Bundle, FileCheck};
use serde_json::Value;
use tempfile::TempDir;

/// Cargo's folder for the running test's profile, which holds the binaries.
fn build_dir() -> PathBuf {
    let test = std::env::current_exe().expect("the test has a path");
    test.ancestors().nth(2).expect("tests run from a `deps` folder").to_owned()
}

/// The cache that all tests share, so that the Python packages are installed and each graph is built once.
pub fn cache_dir() -> PathBuf {
    build_dir().join("d3pack-cache")
}

/// `d3pack`, cut off from the real Hub and from the user's caches.
pub fn d3pack() -> Command {
    let mut command = Command::new(build_dir().join("d3pack"));
    for name in
        ["HF_ENDPOINT", "HF_TOKEN", "HF_TOKEN_PATH", "HF_OIDC_RESOURCE", "HF_HUB_CACHE", "D3PACK_PYTHON_ENV"]
    {
        command.env_remove(name);
    }
    command
        .env("D3PACK_CACHE", cache_dir())
        .env("HF_HUB_OFFLINE", "1")
        .env("HF_HUB_DISABLE_XET", "1")
        .env("HF_HOME", build_dir().join("empty-hf-home"));
    command
}

/// `d3run`.
pub fn d3run() -> Command {
    let mut command = Command::new(build_dir().join("d3run"));
    command.env("D3PACK_CACHE", cache_dir()).env_remove("DECISION_API_KEY");
    command
}

/// `command`, started by a shell that first runs `setup`.
pub fn after_shell(setup: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("{setup} && exec \"$@\""), "sh"])
        .arg(command.get_program())
        .args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}

/// What a finished command printed.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Each line of standard output as JSON.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect("every line is JSON")).collect()
    }

    /// Standard output as one JSON value.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect("the output is JSON")
    }

    /// Asserts that the command printed `text`, on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// Runs a command and asserts its exit status.
pub trait Run {
    /// Asserts this status.
    #[track_caller]
    fn exits(&mut self, status: i32) -> Outcome;

    /// With a cache of its own in `scratch`, which has nothing but the Python packages.
    fn with_own_cache(&mut self, scratch: &Scratch) -> &mut Self;

    /// Asserts status 0.
    #[track_caller]
    fn succeeds(&mut self) -> Outcome {
        self.exits(0)
    }
}

impl Run for Command {
    fn with_own_cache(&mut self, scratch: &Scratch) -> &mut Self {
        let own = scratch.join("own-cache");
        let packages = cache_dir().join("python");
        if std::fs::create_dir(&own).is_ok() {
            let linked =
                std::fs::create_dir_all(&packages).and_then(|()| symlink(packages, own.join("python")));
            linked.expect("the cache can be written");
        }
        self.env("D3PACK_CACHE", own)
    }

    fn exits(&mut self, status: i32) -> Outcome {
        let output = self.output().expect("the program starts");
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(output.status.code(), Some(status), "{self:?}\n{stdout}{stderr}");
        Outcome { stdout, stderr }
    }
}

/// A temporary folder with places for a checkpoint and its bundle.
pub struct Scratch(TempDir);

impl Scratch {
    /// An empty one.
    pub fn empty() -> Self {
        Self(TempDir::new().expect("a temporary folder can be made"))
    }

    /// With this recipe's checkpoint.
    pub fn with_checkpoint(recipe: &crate::Recipe) -> Self {
        let scratch = Self::empty();
        recipe.write(&scratch.checkpoint()).expect("the checkpoint can be written");
        scratch
    }

    /// With the demo's bundle, converted with these flags.
    pub fn with_demo_bundle(flags: &str) -> Self {
        let scratch = Self::empty();
        d3pack()
            .args(["convert", "--size", "demo", "--out"])
            .arg(scratch.bundle())
            .args(flags.split_whitespace())
            .succeeds();
        scratch
    }

    /// A path inside.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Where the checkpoint goes.
    pub fn checkpoint(&self) -> PathBuf {
        self.join("source")
    }

    /// Where the bundle goes.
    pub fn bundle(&self) -> PathBuf {
        self.join("bundle")
    }

    /// The bundle, whatever its entry says.
    pub fn opened(&self) -> Bundle {
        Bundle::open(&self.bundle(), FileCheck::Off).expect("the bundle has a config")
    }

    /// The command that converts the checkpoint to the bundle with these flags.
    pub fn convert(&self, flags: &str) -> Command {
        self.convert_to(self.bundle(), flags)
    }

    /// The same, to another folder.
    pub fn convert_to(&self, out: impl AsRef<OsStr>, flags: &str) -> Command {
        let mut command = d3pack();
        command
            .args(["convert", "--checkpoint"])
            .arg(self.checkpoint())
            .arg("--out")
            .arg(out)
            .args(flags.split_whitespace());
        command
    }

    /// The command `d3pack VERB BUNDLE FLAGS`.
    pub fn d3pack(&self, verb: &str, flags: &str) -> Command {
        let mut command = d3pack();
        command.arg(verb).arg(self.bundle()).args(flags.split_whitespace());
        command
    }

    /// The command `d3run VERB BUNDLE FLAGS`.
    pub fn d3run(&self, verb: &str, flags: &str) -> Command {
        let mut command = d3run();
        command.arg(verb).arg(self.bundle()).args(flags.split_whitespace());
        command
    }
}
