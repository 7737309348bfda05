//! Building a folder beside its destination, so that the destination is always the old one or the new one, whole.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use d3pack_base::{Error, IoContext, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use walkdir::WalkDir;

use crate::own_files::{GIT_ATTRIBUTES, PARTIAL, is_bundle};

/// Inside the partial folder, so that the partial folder itself never looks like a bundle.
const CONTENT: &str = "content";

/// The partial folders of this process.
static LIVE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn live() -> MutexGuard<'static, Vec<PathBuf>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives up every partial folder and ends the process. For a signal handler's thread.
///
/// Deleting gigabytes takes seconds, so that is left to a child, or else to the next run.
pub fn abandon_and_exit(status: i32) -> ! {
    // The lock is held to the end, so no folder is committed meanwhile.
    let live = live();
    if !live.is_empty() {
        let remove = r#"sleep 0.2; rm -rf -- "$@""#;
        let mut command = std::process::Command::new("/bin/sh");
        let _ = command
            .args(["-c", remove, "sh"])
            .args(live.iter())
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::null())
            .spawn();
    }
    std::process::exit(status)
}

/// A folder under construction. Dropping it removes whatever was written.
pub struct Staging {
    destination: PathBuf,
    partial: PathBuf,
    replace: bool,
    /// Tells other processes that the folder is in use. The system lets go of it if this one dies.
    _lock: File,
}

impl Staging {
    /// Refuses a destination that exists, unless `replace` is set and it is a bundle or an empty folder.
    pub fn check_destination(destination: &Path, replace: bool) -> Result<()> {
        let shown = destination.display();
        if destination.symlink_metadata().is_err() {
            return Ok(());
        }
        if is_mount_point(destination) {
            return Err(Error::input(format!(
                "`{shown}` is a mount point, which cannot be replaced in one step"
            ))
            .with_hint("give `--out` a folder inside it"));
        }
        let is_empty = fs::read_dir(destination).is_ok_and(|mut entries| entries.next().is_none());
        if !is_empty && !is_bundle(destination) {
            return Err(Error::input(format!(
                "`{shown}` already exists and is not a bundle, so it is never replaced"
            ))
            .with_hint("choose another folder with `--out`"));
        }
        if !replace {
            return Err(Error::input(format!("`{shown}` already exists"))
                .with_hint("pass `--force` to replace it, or choose another folder with `--out`"));
        }
        Ok(())
    }

    /// Removes the partial folders that dead processes left beside `destination`.
    pub fn clear_leftovers(destination: &Path) {
        let Ok((parent, _)) = locate(destination) else { return };
        let Ok(_turn) = lock(&parent) else { return };
        let entries = fs::read_dir(&parent).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PARTIAL)) {
            if File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// Starts a folder that [`Self::commit`] moves to `destination`.
    pub fn create(destination: &Path, replace: bool) -> Result<Self> {
        Self::check_destination(destination, replace)?;
        Self::clear_leftovers(destination);
        let (parent, destination) = locate(destination)?;
        fs::create_dir_all(&parent).writing(&parent)?;
        // Without this, another process could see the new folder before it is locked, and take it for a leftover.
        let _turn = lock(&parent)?;
        let mut live = live();
        let partial = tempfile::Builder::new().prefix(PARTIAL).tempdir_in(&parent).writing(&parent)?;
        let _lock = lock(partial.path())?;
        create_folder(&partial.path().join(CONTENT))?;
        let partial = partial.keep();
        live.push(partial.clone());
        Ok(Self { destination, partial, replace, _lock })
    }

    /// A folder in `parent` for files that are moved out of it or thrown away, never committed.
    pub fn scratch(parent: &Path) -> Result<Self> {
        Self::create(&parent.join(".d3pack-scratch"), false)
    }

    /// Where to write.
    pub fn path(&self) -> PathBuf {
        self.partial.join(CONTENT)
    }

    /// Moves the folder to `destination` instead, on the same disk, replacing any bundle there.
    pub fn commit_as(mut self, destination: &Path) -> Result<()> {
        self.destination = destination.to_owned();
        self.replace = true;
        self.commit()
    }

    /// Moves the folder into place.
    pub fn commit(self) -> Result<()> {
        let content = self.path();
        let destination = &self.destination;
        Self::check_destination(destination, self.replace)?;
        if !destination.exists() {
            let _no_exit = live();
            return fs::rename(&content, destination)
                .writing(destination)
                .map_err(|error| Self::check_destination(destination, false).err().unwrap_or(error));
        }
        let [old, new] = [destination, &content].map(|folder| folder.join(GIT_ATTRIBUTES));
        if old.is_file() && !new.exists() {
            fs::copy(&old, &new).writing(&new)?;
        }
        // Something is about to be given up for this, so it must survive a power cut.
        for entry in WalkDir::new(&content).into_iter().flatten() {
            File::open(entry.path()).and_then(|file| file.sync_all()).writing(entry.path())?;
        }
        let _no_exit = live();
        if renameat_with(CWD, &content, CWD, destination, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
        // Some file systems cannot exchange. The old folder waits under a name that is never cleared.
        let mut aside = destination.clone().into_os_string();
        aside.push(format!(".replaced-{}", std::process::id()));
        fs::rename(destination, &aside).writing(destination)?;
        let moved = fs::rename(&content, destination).writing(destination);
        let _ = fs::rename(&aside, if moved.is_ok() { &content } else { destination });
        moved
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.partial);
        live().retain(|partial| *partial != self.partial);
    }
}

/// The destination's parent and full path, through any symbolic link.
fn locate(destination: &Path) -> Result<(PathBuf, PathBuf)> {
    let full =
        fs::canonicalize(destination).or_else(|_| std::path::absolute(destination)).writing(destination)?;
    let parent = full.parent().ok_or_else(|| {
        Error::input("the output cannot be the root folder").with_hint("choose another with `--out`")
    })?;
    // Collecting the components drops a trailing slash, to which no suffix could be added.
    Ok((parent.to_owned(), full.components().collect()))
}

fn is_mount_point(path: &Path) -> bool {
    let device = |path: &Path| path.metadata().ok().map(|folder| folder.dev());
    device(path).zip(device(&path.join(".."))).is_some_and(|(own, parent)| own != parent)
}

fn lock(folder: &Path) -> Result<File> {
    let file = File::open(folder).writing(folder)?;
    // Where locks do not work, `try_lock` fails as well, and so nothing is ever taken for a leftover.
    let _ = file.lock();
    Ok(file)
}

/// Makes a folder and any missing parents.
pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).writing(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_refused_before_any_work() {
        // This only looks, and `/dev` is a file system of its own on Linux and macOS alike.
        let refusal = Staging::check_destination(Path::new("/dev"), true).unwrap_err();
        assert!(refusal.to_string().contains("is a mount point"), "{refusal}");
        assert_eq!(Staging::check_destination(tempfile::tempdir().unwrap().path(), true), Ok(()));
    }
}
