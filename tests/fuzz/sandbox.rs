//! A tiny checkpoint and its bundle, beside a copy of both that nothing may touch.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use d3pack_base::hash::FileDigest;
use d3pack_base::{Silent, files};
use d3pack_registry::format::{Entry, FileRecord};
use d3pack_registry::layout;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use serde_json::json;
use tempfile::TempDir;
use walkdir::WalkDir;

pub const TEXT: &str = "d3_E128.mlpackage";
pub const VISION: &str = "vision_P16.mlpackage";
/// How far a path climbs from the deepest folder that it may be joined to, a package's model folder.
pub const DEPTH: usize = 4;

type Files = Vec<(String, Vec<u8>)>;

static BUNDLE_AND_SOURCE: LazyLock<[Files; 2]> = LazyLock::new(|| {
    let text = json!({
        "hidden_size": 16, "intermediate_size": 24, "head_dim": 32, "rope_parameters": {"mrope_section": [2, 1, 1]},
        "num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 8,
    });
    let vision = json!({"hidden_size": 8, "intermediate_size": 12, "out_hidden_size": 16, "num_position_embeddings": 16});
    let scratch = Scratch::with_checkpoint(
        &Recipe::named("causal").with_config(json!({"text_config": text, "vision_config": vision})),
    );
    scratch.convert("--buckets 128,256 --patches 16,256").succeeds();
    // The host is most of the bytes, and plays no part here.
    fs::remove_dir_all(scratch.bundle().join(layout::BINARIES)).unwrap();
    reseal(&scratch.bundle());
    [scratch.bundle(), scratch.checkpoint()].map(|folder| read_all(&folder))
});

fn read_all(folder: &Path) -> Files {
    let found = WalkDir::new(folder).sort_by_file_name().into_iter().map(Result::unwrap);
    let read = |entry: walkdir::DirEntry| {
        (entry.path().strip_prefix(folder).unwrap().display().to_string(), fs::read(entry.path()).unwrap())
    };
    found.filter(|entry| entry.file_type().is_file()).map(read).collect()
}

/// Makes the entry and `SHA256SUMS` describe the files as they now are, so that checks go on past the hashes.
pub fn reseal(bundle: &Path) {
    let (mut entry, _) = Entry::read(bundle).unwrap();
    let record = |path: &String| {
        Some((path.clone(), FileRecord::new(path, FileDigest::of_file(&bundle.join(path), &Silent).ok()?)))
    };
    entry.set_files(entry.files.keys().filter_map(record).collect());
    let bytes = files::json_bytes(&entry);
    replace(&bundle.join(layout::CHECKSUMS), entry.checksums(&bytes).as_bytes());
    replace(&bundle.join(layout::ENTRY), &bytes);
}

/// A new file, since some file systems flush one that is overwritten.
pub fn replace(path: &Path, bytes: &[u8]) {
    fs::remove_file(path).ok();
    fs::write(path, bytes).unwrap();
}

pub struct Sandbox {
    /// Holds `bundle`, `source` and `outside`, deep enough that no climbing path leaves the temporary folder.
    home: PathBuf,
    /// The files in `outside`.
    pub decoys: Vec<String>,
    tripwire: tripwire::Tripwire,
    _folder: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let [bundle, source] = &*BUNDLE_AND_SOURCE;
        let folder =
            tempfile::Builder::new().prefix("fuzz-").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let home = folder.path().join("in/".repeat(DEPTH));
        for (name, files) in
            [("bundle", bundle), ("source", source), ("outside", source), ("outside", bundle)]
        {
            for (path, bytes) in files {
                let path = home.join(name).join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                replace(&path, bytes);
            }
        }
        let decoys = bundle.iter().chain(source).map(|(path, _)| path.clone()).collect();
        Self { tripwire: tripwire::Tripwire::new(&home.join("outside")), home, decoys, _folder: folder }
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.home.join(path)
    }

    pub fn bundle(&self) -> PathBuf {
        self.join("bundle")
    }

    /// Whether anything in `outside` has been opened, made or changed since the last call.
    pub fn was_left(&self) -> bool {
        self.tripwire.was_tripped()
    }
}

#[cfg(target_os = "linux")]
mod tripwire {
    use std::fs::File;
    use std::io::Read;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use walkdir::WalkDir;

    pub struct Tripwire(File);

    impl Tripwire {
        pub fn new(root: &Path) -> Self {
            let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
            let found: Vec<_> = WalkDir::new(root).into_iter().map(Result::unwrap).collect();
            for folder in found.iter().filter(|entry| entry.file_type().is_dir()) {
                inotify::add_watch(&events, folder.path(), WatchFlags::ALL_EVENTS).unwrap();
            }
            Self(events.into())
        }

        pub fn was_tripped(&self) -> bool {
            std::iter::from_fn(|| (&self.0).read(&mut [0; 4096]).ok()).count() > 0
        }
    }

    #[test]
    fn reading_a_decoy_is_noticed() {
        let sandbox = super::Sandbox::new();
        assert!(!sandbox.was_left());
        std::fs::read(sandbox.join("outside").join(sandbox.decoys.last().unwrap())).unwrap();
        assert!(sandbox.was_left() && !sandbox.was_left());
    }
}

#[cfg(not(target_os = "linux"))]
mod tripwire {
    pub struct Tripwire;

    impl Tripwire {
        pub fn new(_: &std::path::Path) -> Self {
            Self
        }

        pub fn was_tripped(&self) -> bool {
            false
        }
    }

    #[test]
    #[ignore = "only Linux has inotify, so here the fuzzers cannot see a file outside the bundle being opened"]
    fn reading_a_decoy_is_noticed() {}
}
