//! A bundle as one zip. Nothing is compressed: weights barely shrink, and the bytes must not depend on a compressor.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use d3pack_base::hash::{FileDigest, HashingWriter};
use d3pack_base::{Error, IoContext, Progress, Result, Silent, files};
use d3pack_bundle::{Contents, DAMAGED_HINT, Folder, is_outside_entry};
use d3pack_registry::layout;
use rayon::prelude::*;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipArchive, ZipWriter};

use crate::destination::Destinations;
use crate::inventory::{Inventory, missing, require_same};
use crate::staging::{Staging, create_folder};
use crate::{disk, install, signature, writer};

/// What [`pack`] wrote.
#[derive(Clone, Debug)]
pub struct Packed {
    pub bundle_digest: String,
    pub files: usize,
    pub bytes: u64,
    /// Files in the folder that its entry does not list.
    pub left_out: Vec<String>,
}

/// Writes the bundle in `folder` to `out`, which appears only when it is complete.
pub fn pack(folder: &Path, out: &Path, replace: bool, progress: &dyn Progress) -> Result<Packed> {
    let contents = Folder::open(folder)?;
    let inventory = Inventory::read(&contents)?;
    let members = signature::with_signature(&contents, &inventory)?;
    let present = contents.paths();
    if let Some(path) = members.keys().find(|path| !present.contains(*path)) {
        return Err(missing(&contents, path));
    }
    let parent = check_output(folder, out, replace)?;
    let total = members.values().map(|digest| digest.bytes).fold(0, u64::saturating_add);
    let scratch = Staging::scratch(&parent)?;
    disk::require(&[(&parent, total)])?;

    let partial = scratch.path().join("partial");
    let mut zip = ZipWriter::new(File::create_new(&partial).writing(out)?);
    progress.begin("Packing", total);
    for (path, expected) in &members {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .last_modified_time(DateTime::DEFAULT)
            .system(System::Unix)
            .unix_permissions(writer::mode(path))
            .large_file(expected.bytes >= u32::MAX.into());
        zip.start_file(path, options).map_err(io::Error::from).writing(out)?;
        let source = folder.join(path);
        let input = files::open(&source)?.take(expected.bytes.saturating_add(1));
        require_same(&contents, path, expected, &copy(input, &source, &mut zip, out, progress)?)?;
    }
    let file = zip.finish().map_err(io::Error::from).writing(out)?;
    let bytes = file.sync_all().and_then(|()| file.metadata()).writing(out)?.len();
    progress.end();
    check_output(folder, out, replace)?;
    fs::rename(&partial, out).writing(out)?;
    let left_out = present.into_iter().filter(|path| !members.contains_key(path) && !is_outside_entry(path));
    let bundle_digest = inventory.entry.bundle_digest;
    let left_out = left_out.collect();
    Ok(Packed { bundle_digest, files: members.len(), bytes, left_out })
}

/// Returns the folder that `out` goes in.
fn check_output(bundle: &Path, out: &Path, replace: bool) -> Result<PathBuf> {
    Destinations::default().reading([bundle]).zip(out).check()?;
    if out.symlink_metadata().is_ok() && !replace {
        return Err(Error::input(format!("`{}` already exists", out.display()))
            .with_hint("pass `--force` to replace it, or choose another name with `--out`"));
    }
    let full = std::path::absolute(out).writing(out)?;
    Ok(full.parent().unwrap_or(&full).to_owned())
}

fn copy(
    mut input: impl Read,
    from: &Path,
    output: impl Write,
    to: &Path,
    progress: &dyn Progress,
) -> Result<FileDigest> {
    let mut output = HashingWriter::new(output);
    let mut block = vec![0; 256 << 10];
    loop {
        let length = match input.read(&mut block) {
            Ok(0) => return Ok(output.finish().1),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            read => read.reading(from)?,
        };
        output.write_all(&block[..length]).writing(to)?;
        progress.advance(length as u64);
        progress.keep_going()?;
    }
}

/// A zip whose members are all plain, uncompressed files with paths that stay inside it.
pub struct Archive {
    path: PathBuf,
    members: BTreeMap<String, Member>,
}

#[derive(Clone, Copy)]
struct Member {
    index: usize,
    bytes: u64,
}

impl Archive {
    /// Reads the directory of the zip at `path`. The bundle may be at its root or in one folder.
    pub fn open(path: &Path) -> Result<Self> {
        let mut zip = open_zip(path)?;
        let refuse = |why: String| {
            Error::check(format!("`{}` is refused: {why}", path.display())).with_hint(DAMAGED_HINT)
        };
        if zip.has_duplicate_names() {
            return Err(refuse("it holds a path twice".into()));
        }
        let mut members = BTreeMap::new();
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index).map_err(|cause| refuse(cause.to_string()))?;
            let name = String::from_utf8_lossy(member.name_raw()).into_owned();
            if !files::is_contained(name.strip_suffix('/').unwrap_or(&name)) {
                return Err(refuse(format!("the path {name:?} would lie outside the bundle")));
            }
            if member.is_symlink() {
                return Err(refuse(format!("{name:?} is a symbolic link")));
            }
            if name.ends_with('/') || name.starts_with("__MACOSX/") {
                continue;
            }
            if member.compression() != CompressionMethod::Stored || member.encrypted() {
                return Err(Error::input(format!(
                    "`{}` is compressed or encrypted, so `d3pack pack` did not write it",
                    path.display()
                ))
                .with_hint("open it with `unzip`, and use the folder"));
            }
            members.insert(name, Member { index, bytes: member.size() });
        }
        let top = members.keys().find_map(|name| Some(format!("{}/", name.split_once('/')?.0)));
        if let Some(top) = top.filter(|top| members.keys().all(|name| name.starts_with(top))) {
            members = members.into_iter().map(|(name, member)| (name[top.len()..].into(), member)).collect();
        }
        Ok(Self { path: path.to_owned(), members })
    }

    /// Writes the bundle into the empty folder `root`. Every member is hashed, and identical ones are linked.
    pub fn extract(&self, inventory: &Inventory, root: &Path, progress: &dyn Progress) -> Result<()> {
        self.check_members(inventory)?;
        disk::require(&[(root, inventory.entry.distinct_bytes())])?;
        progress.begin("Unpacking", inventory.entry.copied_bytes());
        let extract = |(expected, paths): (&FileDigest, Vec<&str>)| {
            let target = root.join(paths[0]);
            target.parent().map_or(Ok(()), create_folder)?;
            let file = File::create_new(&target).writing(&target)?;
            require_same(self, paths[0], expected, &self.copy_to(paths[0], &file, &target, progress)?)?;
            writer::set_mode(&target, paths[0])?;
            paths[1..].iter().try_for_each(|path| {
                require_same(self, path, expected, &self.copy_to(path, io::sink(), &target, progress)?)?;
                install::link_within(root, paths[0], path)
            })
        };
        let extracted = inventory.distinct().into_iter().par_bridge().try_for_each(extract);
        progress.end();
        extracted?;
        signature::read(self)?.map_or(Ok(()), |content| install::write(root, layout::SIGNATURE, &content))
    }

    fn check_members(&self, inventory: &Inventory) -> Result<()> {
        let refuse =
            |why: String| Err(Error::check(why).at(format!("`{}`", self.location())).with_hint(DAMAGED_HINT));
        for (path, expected) in &inventory.files {
            let bytes = self.members.get(path).ok_or_else(|| missing(self, path))?.bytes;
            if bytes != expected.bytes {
                return refuse(format!("`{path}` has {bytes} bytes, but the entry says {}", expected.bytes));
            }
        }
        match self.members.keys().find(|path| !inventory.files.contains_key(*path) && !is_outside_entry(path))
        {
            Some(extra) => refuse(format!("it holds `{extra}`, which the entry does not list")),
            None => Ok(()),
        }
    }

    /// Each call opens the zip for itself, so that threads can read side by side.
    fn copy_to(
        &self,
        path: &str,
        output: impl Write,
        to: &Path,
        progress: &dyn Progress,
    ) -> Result<FileDigest> {
        let member = self.members.get(path).ok_or_else(|| missing(self, path))?;
        let mut zip = open_zip(&self.path)?;
        let from = self.path.join(path);
        let input = zip.by_index(member.index).map_err(io::Error::from).reading(&from);
        // The one byte more reaches the member's end, where its CRC is checked.
        input
            .and_then(|input| copy(input.take(member.bytes.saturating_add(1)), &from, output, to, progress))
            .map_err(|error| match error.kind() {
                d3pack_base::ErrorKind::Input => Error::check(error.to_string()).with_hint(DAMAGED_HINT),
                _ => error,
            })
    }
}

fn open_zip(path: &Path) -> Result<ZipArchive<BufReader<File>>> {
    ZipArchive::new(BufReader::new(files::open(path)?)).map_err(|cause| {
        Error::input(format!("`{}` is not a zip, or is cut off: {cause}", path.display()))
            .with_hint("name a file that `d3pack pack` wrote, or download it again")
    })
}

impl Contents for Archive {
    fn location(&self) -> String {
        self.path.display().to_string()
    }

    fn paths(&self) -> BTreeSet<String> {
        self.members.keys().cloned().collect()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        if self.members.get(path).is_some_and(|member| member.bytes > limit) {
            let message = format!("`{path}` in `{}` is over the limit of {limit} bytes", self.location());
            return Err(Error::check(message).with_hint(DAMAGED_HINT));
        }
        let mut content = Vec::new();
        self.copy_to(path, &mut content, &self.path, &Silent).map(|_| content)
    }

    fn digests(&self, paths: &[&str], progress: &dyn Progress) -> Vec<Result<FileDigest>> {
        let sizes = paths.iter().filter_map(|path| Some(self.members.get(*path)?.bytes));
        progress.begin("Hashing", sizes.fold(0, u64::saturating_add));
        let hash = |path: &&str| self.copy_to(path, io::sink(), &self.path, progress);
        let digests = paths.par_iter().with_max_len(1).map(hash).collect();
        progress.end();
        digests
    }
}
