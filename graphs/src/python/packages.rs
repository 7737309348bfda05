//! The hash-locked Python packages, installed once into d3pack's cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use d3pack_base::hash::sha256_hex;
use d3pack_base::{Error, Fault, IoContext, Progress, Result, files, text};

use super::installation::Installation;

/// The graph builders use a private exporter, so no other version will do.
pub const COREMLTOOLS_VERSION: &str = "9.0";

/// A set of packages. Each is installed when it is first needed, so that no command waits for another's.
pub struct Lock {
    requirements: &'static str,
    /// The start of its folder's name.
    prefix: &'static str,
    /// The package that the others are there for.
    package: &'static str,
    version: &'static str,
    /// The folder by which that package is found in the user's own environment.
    marker: &'static str,
}

pub const GRAPHS: Lock = Lock {
    requirements: include_str!("../../../python/requirements.txt"),
    prefix: "",
    package: "coremltools",
    version: COREMLTOOLS_VERSION,
    marker: "coremltools",
};

pub const UPLOAD: Lock = Lock {
    requirements: include_str!("../../../python/requirements-upload.txt"),
    prefix: "upload-",
    package: "huggingface_hub",
    version: "2.8.0",
    // Its private names are used, so no other version will do.
    marker: "huggingface_hub-2.8.0.dist-info",
};

const REQUIREMENTS_FILE: &str = "requirements.txt";
const OWN_ENVIRONMENT: &str = "D3PACK_PYTHON_ENV";
const PARTIAL: &str = ".partial-";

pub fn provide(lock: &Lock, progress: &dyn Progress) -> Result<PathBuf> {
    if let Some(environment) = files::env_path(OWN_ENVIRONMENT) {
        return in_environment(lock, &environment);
    }
    let root = files::cache_dir()?.join("python");
    let key = format!(
        "{}{}-{}-{}",
        lock.prefix,
        Installation::current().version,
        std::env::consts::ARCH,
        text::short_hash(&sha256_hex(lock.requirements.as_bytes()))
    );
    let target = root.join(key);
    if !target.is_dir() || partial_folders(&root).next().is_some() {
        fs::create_dir_all(&root).writing(&root)?;
        let turn = fs::File::open(&root).reading(&root)?;
        progress.begin("Installing Python packages", 0);
        turn.lock().writing(&root)?;
        clear_leftovers(&root);
        // Another process may have finished while this one waited.
        let installed = if target.is_dir() { Ok(()) } else { install(lock, &root, &target, progress) };
        progress.end();
        installed?;
    }
    Ok(target)
}

fn in_environment(
    Lock { package, version: wanted, marker, .. }: &Lock,
    environment: &Path,
) -> Result<PathBuf> {
    let version = &Installation::current().version;
    let candidates = [environment.join(format!("lib/python{version}/site-packages")), environment.to_owned()];
    candidates.into_iter().find(|folder| folder.join(marker).is_dir()).ok_or_else(|| {
        Error::environment(format!(
            "{OWN_ENVIRONMENT} is `{}`, which has no {package} {wanted} for Python {version}",
            environment.display()
        ))
        .with_hint(format!(
            "install {package}=={wanted} in a Python {version} environment, or unset {OWN_ENVIRONMENT}"
        ))
    })
}

fn partial_folders(root: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PARTIAL)).map(|entry| entry.path())
}

/// The caller holds the lock, so any partial folder was left by a process that died. Its pip may live on.
fn clear_leftovers(root: &Path) {
    for folder in partial_folders(root) {
        let _ = fs::File::open(folder.join(REQUIREMENTS_FILE)).and_then(|held_by_pip| held_by_pip.lock());
        let _ = fs::remove_dir_all(folder);
    }
}

fn install(lock: &Lock, root: &Path, target: &Path, progress: &dyn Progress) -> Result<()> {
    let start = Instant::now();
    let Installation { version, program, .. } = Installation::current();
    let partial = tempfile::Builder::new().prefix(PARTIAL).tempdir_in(root).writing(root)?;
    let requirements = partial.path().join(REQUIREMENTS_FILE);
    let packages = partial.path().join("packages");
    fs::write(&requirements, lock.requirements).writing(&requirements)?;
    // As pip's input, this stays locked for as long as pip runs.
    let held_by_pip = fs::File::open(&requirements).reading(&requirements)?;
    held_by_pip.lock().writing(&requirements)?;
    let output = Command::new(program)
        .args([
            "-I",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-input",
            "--disable-pip-version-check",
            "--no-user",
        ])
        .args(["--require-hashes", "--no-deps", "--only-binary=:all:", "--no-compile", "--requirement"])
        .arg(&requirements)
        .arg("--target")
        .arg(&packages)
        .env("TMPDIR", partial.path())
        .env("PIP_REQUIRE_VIRTUALENV", "false")
        .stdin(held_by_pip)
        .output()
        .map_err(|cause| {
            Error::environment(format!("cannot run `{}`, d3pack's Python: {cause}", program.display()))
                .with_hint("restore that Python, or install d3pack again")
        })?;
    if !output.status.success() {
        return Err(pip_failure(lock, &String::from_utf8_lossy(&output.stderr)));
    }
    fs::rename(&packages, target).writing(target)?;
    let time = text::duration(start.elapsed());
    progress
        .status("Installed", &format!("{} {} for Python {version} in {time}", lock.package, lock.version));
    Ok(())
}

fn pip_failure(Lock { package, version, .. }: &Lock, stderr: &str) -> Error {
    let lines: Vec<_> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let cause =
        lines.iter().find(|line| line.starts_with("ERROR")).or(lines.last()).unwrap_or(&"pip gave no reason");
    let error = Error::environment(format!("cannot install d3pack's Python packages: {cause}"));
    let (error, remedy) = if stderr.contains("No module named pip") {
        (error, "install pip (python3-pip on Debian)")
    } else if ["No space left", "File too large"].iter().any(|words| stderr.contains(words)) {
        (error, "free some space, move the cache with D3PACK_CACHE")
    } else {
        (error.because(Fault::Unreachable), "check that pip can reach its index")
    };
    error.with_hint(format!(
        "{remedy}, or set {OWN_ENVIRONMENT} to an environment that has {package} {version}"
    ))
}
