//! Installing a bundle as `d3pack pull` does, while the caller does the networking.

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use d3pack_base::hash::pasted_sha256;
use d3pack_base::{Error, Fault, Progress, Result};
use d3pack_packager::install::Installation;
use d3pack_packager::inventory::Inventory;
use d3pack_packager::served::{Served, Transfer};
use d3pack_packager::subset::Selection;
use d3pack_registry::format::{Entry, bundle_digest};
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

/// Installs a bundle in `folder`, in one step and in place of any other. Each distinct file that is neither there
/// nor in a bundle beside it is fetched once and checked. After a failure, the next call goes on from what had arrived.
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
        let fetch = |&Transfer { path, file, limit, done, total }: &Transfer| {
            cancellation.check()?;
            let [name, file] = [path.as_bytes(), file.as_os_str().as_bytes()]
                .map(|text| CString::new(text).unwrap_or_default());
            let fetch = d3_fetch { path: name.as_ptr(), file: file.as_ptr(), limit, done, total };
            // SAFETY: the caller's own function, given its own context on its own thread.
            if unsafe { fetcher(std::ptr::with_exposed_provenance_mut(context), &fetch) } {
                return Ok(());
            }
            cancellation.check()?;
            Err(Error::environment(format!("`{path}` could not be fetched"))
                .with_hint("try again; what has arrived is kept")
                .because(Fault::Unreachable))
        };
        install(folder.as_ref(), order, &Served::new("the download".into(), &fetch), &Until(&cancellation))
    })
}

fn install(folder: &Path, order: Order, remote: &Served, progress: &dyn Progress) -> Result<()> {
    let Order { digest, buckets, patches, repair } = order;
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
    let installation = Installation::begin(&inventory, folder, true, None, progress)?;
    remote.download(&installation, progress)?;
    progress.keep_going()?;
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

struct Until<'a>(&'a Cancellation);

impl Progress for Until<'_> {
    fn keep_going(&self) -> Result<()> {
        self.0.check()
    }
}
