//! Where a command may write: never over an input, an index, another output or a file of the user's, and never
//! into a bundle, which would then fail to verify.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use d3pack_base::{Error, IoContext, Result, files, text};
use d3pack_registry::format::Index;
use d3pack_registry::layout;

use crate::own_files::{has_model_files, is_bundle, users_files};

/// What one run reads and writes. Paths are compared by the file that they lead to, however they are spelt.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Destinations {
    inputs: Vec<PathBuf>,
    outputs: Vec<(Kind, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Page,
    Zip,
    Results,
    Sheet,
    Index,
    Signature,
    Bundle { replace: bool },
}

impl Destinations {
    /// Adds files or folders that the run reads.
    pub fn reading(mut self, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.inputs.extend(inputs.into_iter().map(|input| input.as_ref().to_owned()));
        self
    }

    /// Adds the page of `--report`, which replaces only another page.
    pub fn page(self, page: Option<impl AsRef<Path>>) -> Self {
        self.writing(Kind::Page, page)
    }

    /// Adds a file of results. Its writer must check that one that exists is its own.
    pub fn results(self, results: Option<impl AsRef<Path>>) -> Self {
        self.writing(Kind::Results, results)
    }

    /// Adds a sheet of answers, whose name gives its format.
    pub fn sheet(self, sheet: &Path) -> Self {
        self.writing(Kind::Sheet, Some(sheet))
    }

    /// Adds the index of `--registry`.
    pub fn index(self, index: Option<impl AsRef<Path>>) -> Self {
        self.writing(Kind::Index, index)
    }

    /// Adds an archive, which replaces only another zip.
    pub fn zip(self, zip: &Path) -> Self {
        self.writing(Kind::Zip, Some(zip))
    }

    /// Adds the signature of the bundle in `folder`.
    pub fn signature(self, folder: &Path) -> Self {
        self.writing(Kind::Signature, Some(folder.join(layout::SIGNATURE)))
    }

    /// Adds a bundle's folder. With `replace`, all that a bundle there holds is going to be deleted.
    pub fn bundle(self, folder: Option<impl AsRef<Path>>, replace: bool) -> Self {
        self.writing(Kind::Bundle { replace }, folder)
    }

    fn writing(mut self, kind: Kind, path: Option<impl AsRef<Path>>) -> Self {
        self.outputs.extend(path.map(|path| (kind, path.as_ref().to_owned())));
        self
    }

    /// Refuses the first output that cannot be written or would destroy something. Call it before any long work.
    pub fn check(&self) -> Result<()> {
        self.outputs.iter().enumerate().try_for_each(|(position, (kind, path))| match *kind {
            Kind::Bundle { .. } if files::resolved(path).ancestors().skip(1).any(has_model_files) => refuse(
                path,
                "is inside a bundle, which would then fail to verify",
                "choose another folder with `--out`",
            ),
            Kind::Bundle { replace: true } if is_bundle(path) => self.check_replaced(path),
            Kind::Bundle { .. } => Ok(()),
            kind => self.check_file(position, kind, path),
        })
    }

    fn check_replaced(&self, folder: &Path) -> Result<()> {
        // A checkpoint's files may be links to the bundle's.
        let with_files = |input: &PathBuf| {
            let children = fs::read_dir(input).into_iter().flatten().flatten().map(|child| child.path());
            [input.clone()].into_iter().chain(children.filter(|child| child.is_file()))
        };
        if let Some(input) = self.inputs.iter().flat_map(with_files).find(|input| is_within(input, folder)) {
            let problem =
                format!("is an input, and is inside `{}`, which would be replaced", folder.display());
            return refuse(&input, &problem, "move it, or choose another folder with `--out`");
        }
        let theirs = users_files(folder)?;
        let Some(first) = theirs.first() else { return Ok(()) };
        let others = match theirs.len() - 1 {
            0 => String::new(),
            others => format!(" and {}", text::count(others, "other file")),
        };
        let problem = format!(
            "holds `{}`{others}, which d3pack did not write, and which would be lost with the old bundle",
            first.display()
        );
        refuse(folder, &problem, "move your files out of it, or choose another folder with `--out`")
    }

    fn check_file(&self, position: usize, kind: Kind, file: &Path) -> Result<()> {
        if let Some(input) = self.inputs.iter().find(|input| is_same(input, file)) {
            let problem = format!("would replace `{}`, which this command reads", input.display());
            return refuse(file, &problem, "name another file");
        }
        if kind == Kind::Signature {
            return Ok(());
        }
        let is_new_bundle =
            |(kind, folder): &(Kind, PathBuf)| matches!(kind, Kind::Bundle { .. }) && is_within(file, folder);
        if self.outputs.iter().any(is_new_bundle) || places(file).iter().any(|place| is_in_a_bundle(place)) {
            return refuse(
                file,
                "is inside the bundle, which would then fail to verify",
                "write it elsewhere",
            );
        }
        if file.exists() && !file.is_file() {
            return refuse(file, "is not a regular file", "give a file's name");
        }
        let mut others = self.outputs.iter().enumerate().filter(|(other, _)| *other != position);
        if let Some((_, (_, other))) = others.find(|(_, (_, other))| is_within(other, file)) {
            let problem =
                format!("would take the place of `{}`, which this command also writes", other.display());
            return refuse(file, &problem, "give each output a name of its own");
        }
        if kind == Kind::Index {
            return Index::check_updatable(file);
        }
        let spelling = file.as_os_str().as_encoded_bytes();
        if !file.file_name().is_some_and(|name| spelling.ends_with(name.as_encoded_bytes())) {
            return refuse(file, "names a folder", "give a file's name");
        }
        if kind != Kind::Zip && !folder_of(file).is_dir() {
            return refuse(file, "is in a folder that does not exist", "create the folder first");
        }
        if file.exists() { check_existing(kind, file) } else { Ok(()) }
    }
}

/// A file that the command does not name may be the user's all the same, such as a picture of one of the cases.
fn check_existing(kind: Kind, file: &Path) -> Result<()> {
    const START_BYTES: u64 = 256;
    let mut start = Vec::new();
    files::open(file)?.take(START_BYTES).read_to_end(&mut start).reading(file)?;
    let may_be_json = start.trim_ascii_start().starts_with(b"{");
    if may_be_json && files::read(file, files::MAX_JSON_BYTES).is_ok_and(|bytes| Index::is_index(&bytes)) {
        return refuse(file, "is a registry index, which this would replace", "name another file");
    }
    let (what, extensions, signature): (_, &[_], &[u8]) = match kind {
        Kind::Page => ("a page", &["html", "htm"], b"<!doctype html"),
        Kind::Zip => ("a zip", &["zip"], b"PK\x03\x04"),
        _ => return Ok(()),
    };
    let extension = file.extension().unwrap_or_default();
    // Other formats are zips too, such as a workbook, so one with another name must hold a bundle.
    let begins_so = start.starts_with(signature) && (kind == Kind::Page || is_bundles_zip(file));
    if start.is_empty() || begins_so || extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
        return Ok(());
    }
    let problem = format!("already exists and is not {what}, so it is never replaced");
    refuse(file, &problem, &format!("name another file, such as one that ends in .{}", extensions[0]))
}

fn is_bundles_zip(file: &Path) -> bool {
    let archive = files::open(file).ok().and_then(|file| zip::ZipArchive::new(file).ok());
    archive.is_some_and(|archive| archive.index_for_name(layout::ENTRY).is_some())
}

fn refuse(path: &Path, problem: &str, hint: &str) -> Result<()> {
    Err(Error::input(format!("`{}` {problem}", path.display())).with_hint(hint))
}

/// Whether both lead to one file or folder, which need not exist yet.
fn is_same(first: &Path, second: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match (identity(first), identity(second)) {
        (Some(first), Some(second)) => first == second,
        _ => files::resolved(first) == files::resolved(second),
    }
}

/// Whether `path` is `folder` or lies below it.
fn is_within(path: &Path, folder: &Path) -> bool {
    places(path).iter().flat_map(|place| place.ancestors()).any(|ancestor| is_same(ancestor, folder))
}

/// Where `path` is and where it leads, which differ when it is itself a link.
fn places(path: &Path) -> Vec<PathBuf> {
    let own = path.file_name().map(|name| files::resolved(folder_of(path)).join(name));
    own.into_iter().chain([files::resolved(path)]).collect()
}

fn is_in_a_bundle(place: &Path) -> bool {
    place.ancestors().skip(1).any(is_bundle)
}

/// The folder that holds `file`, which is never the empty path.
fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes the file, whole or not at all.
pub fn write(file: &Path, content: &str) -> Result<()> {
    write_with(file, |draft| draft.write_all(content.as_bytes()).writing(file))
}

/// The same for what `produce` writes.
pub fn write_with<T>(file: &Path, produce: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let mut draft = tempfile::Builder::new()
        .prefix(".d3pack-draft-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder_of(file))
        .writing(file)?;
    // A file that was private stays so.
    file.metadata().map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions())).writing(file)?;
    let produced = produce(draft.as_file_mut())?;
    draft.as_file().sync_all().writing(file)?;
    draft.persist(file).map_err(|failure| failure.error).writing(file)?;
    Ok(produced)
}

/// Refuses a file whose folder takes no new one. Call it before any long work.
pub fn require_writable(file: &Path) -> Result<()> {
    tempfile::tempfile_in(folder_of(file)).map(drop).writing(file)
}
