//! Installing a bundle as `d3pack pull` does, while the caller does the networking.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_char, c_void};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use d3pack_base::hash::{FileDigest, pasted_sha256};
use d3pack_base::{Error, Fault, IoContext, Progress, Result, files};
use d3pack_bundle::Contents;
use d3pack_packager::install::{Installation, Wanted};
use d3pack_packager::inventory::{Inventory, require_same};
use d3pack_packager::subset::Selection;
use d3pack_registry::format::{Entry, bundle_digest};
use d3pack_registry::layout;
use d3pack_runtime::Cancellation;
use serde::Deserialize;

use crate::cancellation::{d3_cancellation, switch};
use crate::error::{d3_error, guarded};
use crate::text::{borrowed, null_error};

/// One file to fetch. Its strings last until the fetcher returns.
#[repr(C)]
pub struct d3_fetch {
    /// Its path in the bundle, with `/` between the parts.
    pub path: *const c_char,
    /// A local file that holds as much of its start as is already here, perhaps none. Append the rest.
    pub file: *const c_char,
    /// Give up if `file` would grow past this.
    pub limit: u64,
    /// The bytes of the files before it, and of all that are fetched. Both are 0 until that is known.
    pub done: u64,
    pub total: u64,
}

/// Fetches one file, and returns whether it is all there. It is called on the thread of d3_install.
pub type d3_fetcher = Option<unsafe extern "C" fn(context: *mut c_void, fetch: *const d3_fetch) -> bool>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Order {
    digest: String,
    buckets: Option<Vec<usize>>,
    patches: Option<Vec<usize>>,
    #[serde(default)]
    repair: bool,
}

/// Installs a bundle in `folder`, in one step and in place of any other. Each distinct file that is not already
/// there is fetched once and checked. After a failure, the next call goes on from what had arrived.
///
/// `options` is a JSON object with the bundle's `digest`, and optionally the `buckets` and `patches` whose graphs
/// to keep. If `folder` holds that already, nothing is read or fetched, unless `repair` is true.
/// `cancellation` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn d3_install(
    folder: *const c_char,
    options: *const c_char,
    fetcher: d3_fetcher,
    context: *mut c_void,
    cancellation: *const d3_cancellation,
) -> *mut d3_error {
    guarded(|| {
        // SAFETY: by the header's contract.
        let (folder, options, cancellation) =
            unsafe { (borrowed(folder, "folder")?, borrowed(options, "options")?, switch(cancellation)) };
        let order = serde_json::from_str(options).map_err(|cause| {
            Error::input(format!("the options cannot be used: {cause}"))
                .with_hint("give a JSON object with `digest`")
        })?;
        let fetcher = fetcher.ok_or_else(|| null_error("fetcher"))?;
        let context = context.expose_provenance();
        // SAFETY: the caller's own function, given its own context on its own thread.
        let fetch =
            |fetch: &d3_fetch| unsafe { fetcher(std::ptr::with_exposed_provenance_mut(context), fetch) };
        install(folder.as_ref(), order, &Remote { fetch: &fetch, cancellation, read: Mutex::default() })
    })
}

fn install(folder: &Path, Order { digest, buckets, patches, repair }: Order, remote: &Remote) -> Result<()> {
    let digest = pasted_sha256(&digest).ok_or_else(|| {
        Error::input(format!("the digest is {digest:?}, not 64 hex digits"))
            .with_hint("copy `bundle_digest` from the bundle's registry.json")
    })?;
    let selection = Selection { buckets, patches, fit: None };
    if !repair
        && Entry::read(folder)
            .is_ok_and(|(entry, _)| selection.gave(&entry, &digest) && has_files(folder, &entry))
    {
        return Ok(());
    }
    let mut inventory = selection.apply(&Inventory::read(remote)?, remote, Some(&digest))?;
    remote.small_files().values().for_each(|content| inventory.hold(content.clone()));
    let installation = Installation::begin(&inventory, folder, true, remote)?;
    let wanted = installation.wanted();
    let mut done = 0;
    let total = wanted.iter().map(|file| file.digest.bytes).fold(0, u64::saturating_add);
    for file in &wanted {
        remote.download(file, &installation.partial(file.digest), [done, total])?;
        done += file.digest.bytes;
    }
    remote.keep_going()?;
    installation.finish(None).map(drop)
}

/// By their lengths. Their content is checked when the model opens.
fn has_files(folder: &Path, entry: &Entry) -> bool {
    bundle_digest(&entry.files) == entry.bundle_digest
        && entry
            .files
            .iter()
            .all(|(path, record)| folder.join(path).metadata().is_ok_and(|file| file.len() == record.bytes))
}

/// A bundle behind the caller's fetcher.
struct Remote<'a> {
    fetch: &'a (dyn Fn(&d3_fetch) -> bool + Sync),
    cancellation: Cancellation,
    read: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl Remote<'_> {
    fn small_files(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn append(&self, path: &str, file: &Path, limit: u64, [done, total]: [u64; 2]) -> Result<()> {
        self.keep_going()?;
        let [name, file] =
            [path.as_bytes(), file.as_os_str().as_bytes()].map(|text| CString::new(text).unwrap_or_default());
        if (self.fetch)(&d3_fetch { path: name.as_ptr(), file: file.as_ptr(), limit, done, total }) {
            return Ok(());
        }
        self.keep_going()?;
        Err(Error::environment(format!("`{path}` could not be fetched"))
            .with_hint("try again; what has arrived is kept")
            .because(Fault::Unreachable))
    }

    fn download(&self, wanted: &Wanted, partial: &Path, place: [u64; 2]) -> Result<()> {
        loop {
            let opened = File::options().append(true).create(true).open(partial);
            let had = opened.and_then(|file| file.metadata()).writing(partial)?.len();
            if had < wanted.digest.bytes {
                self.append(wanted.path, partial, wanted.digest.bytes, place)?;
            }
            let Err(wrong) =
                require_same(self, wanted.path, wanted.digest, &FileDigest::of_file(partial, self)?)
            else {
                return fs::rename(partial, &wanted.target).writing(&wanted.target);
            };
            fs::remove_file(partial).writing(partial)?;
            // What an earlier attempt left may be the damaged part.
            if had == 0 {
                return Err(wrong);
            }
        }
    }
}

impl Progress for Remote<'_> {
    fn keep_going(&self) -> Result<()> {
        self.cancellation.check()
    }
}

impl Contents for Remote<'_> {
    fn location(&self) -> String {
        "the download".into()
    }

    /// There is no listing, so the entry stands in for one.
    fn paths(&self) -> BTreeSet<String> {
        let entry =
            self.small_files().get(layout::ENTRY).and_then(|bytes| Entry::parse(bytes, layout::ENTRY).ok());
        let listed = entry.into_iter().flat_map(|entry| entry.files.into_keys());
        listed.chain([layout::ENTRY, layout::CHECKSUMS].map(String::from)).collect()
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>> {
        if let Some(content) = self.small_files().get(path) {
            return Ok(content.clone());
        }
        let file = tempfile::NamedTempFile::new().writing(&std::env::temp_dir())?;
        self.append(path, file.path(), limit, [0, 0])?;
        let content = files::read(file.path(), limit)?;
        self.small_files().insert(path.into(), content.clone());
        Ok(content)
    }

    fn digests(&self, paths: &[&str], _: &dyn Progress) -> Vec<Result<FileDigest>> {
        paths.iter().map(|path| Ok(FileDigest::of_bytes(&self.read(path, files::MAX_JSON_BYTES)?))).collect()
    }

    fn remedy(&self) -> &'static str {
        "check the address and the revision, or publish the bundle again"
    }
}
