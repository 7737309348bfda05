//! A mock Hub with a folder to work in, and bundles that are converted once and copied.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use d3pack_base::files;
use d3pack_base::hash::{FileDigest, sha256_hex};
use d3pack_mock_hub::{Fault, MockHub, Origin, SIGNATURE, XET_TOKEN};
use d3pack_registry::format::{Entry, FileRecord};
use d3pack_testkit::cli::{Outcome, Run, Scratch, d3pack, d3run};
use d3pack_testkit::demo_dir;
use walkdir::WalkDir;

pub const FLAGS: &str = "--buckets 256,320 --patches 256,320 --check full";
pub const TOKEN: &str = "hf_secret_of_the_tests";
pub const REPO: &str = "acme/coreml";
pub const PUBLISH: &str = "publish bundle --repo acme/coreml";
/// Where [`PUBLISH`] puts the bundle.
pub const REMOTE: &str = "hf://acme/coreml/d3-demo";
pub const PULL: &str = "pull hf://acme/coreml/d3-demo --out got";
pub const TEXT: [&str; 2] = [
    "d3_E256.mlpackage/Data/com.apple.CoreML/weights/weight.bin",
    "d3_E320.mlpackage/Data/com.apple.CoreML/weights/weight.bin",
];
pub const VISION: [&str; 2] = [
    "vision_P256.mlpackage/Data/com.apple.CoreML/weights/weight.bin",
    "vision_P320.mlpackage/Data/com.apple.CoreML/weights/weight.bin",
];

/// The content of a folder, by path.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Two graphs of each kind.
pub static WHOLE: LazyLock<Files> = LazyLock::new(|| convert(FLAGS));
/// The same model and name with one graph of each kind, and only a quick check.
pub static NARROW: LazyLock<Files> = LazyLock::new(|| convert("--buckets 320 --patches 320 --check quick"));
/// Another name, and no vision.
pub static OTHER: LazyLock<Files> =
    LazyLock::new(|| convert("--name other --buckets 256 --patches none --check full"));

/// The repository after [`PUBLISH`].
static PUBLISHED: LazyLock<Files> = LazyLock::new(|| {
    let world = World::new();
    world.ok(PUBLISH);
    world
        .hub
        .files(REPO, "main")
        .into_iter()
        .map(|(path, source)| (path, fs::read(source).unwrap()))
        .collect()
});

fn convert(flags: &str) -> Files {
    let world = World::empty();
    world.ok(&format!("convert --size demo --out bundle {flags}"));
    // The real host is nine tenths of the bytes. The test of a whole release keeps it.
    world.write(&format!("bundle/{}", host()), "#!/bin/sh\necho host\n");
    world.reseal("bundle", |_| {});
    world.files("bundle")
}

/// The path of `d3run` in a bundle.
pub fn host() -> String {
    format!("bin/{}/d3run", env!("D3PACK_TARGET"))
}

pub fn commit(number: u8) -> String {
    format!("{number:02x}").repeat(20)
}

/// The digest that a bundle's entry states.
pub fn digest(bundle: &Files) -> String {
    Entry::parse(&bundle["registry.json"], "").unwrap().bundle_digest
}

/// Polls until something that another process does has happened.
pub fn wait_until(has_happened: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if has_happened() {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
    panic!("it never happened");
}

/// Runs the cases at once, for those whose time goes in waiting.
pub fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, run: impl Fn(T) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(|| run(case));
        }
    });
}

pub fn reply(status: u16, body: &str) -> Fault {
    Fault::Reply { status, headers: Vec::new(), body: body.into() }
}

#[track_caller]
pub fn assert_same(found: &Files, expected: &Files) {
    let hashes = |files: &Files| -> BTreeMap<_, _> {
        files.iter().map(|(path, content)| (path.clone(), sha256_hex(content))).collect()
    };
    assert_eq!(hashes(found), hashes(expected));
}

pub struct World {
    pub hub: MockHub,
    scratch: Scratch,
    away: Scratch,
}

impl World {
    pub fn empty() -> Self {
        let world = Self { hub: MockHub::start(), scratch: Scratch::empty(), away: Scratch::empty() };
        world.hub.require_token(TOKEN);
        world
    }

    /// With [`WHOLE`] in `bundle`.
    pub fn new() -> Self {
        let world = Self::empty();
        world.put("bundle", &WHOLE);
        world
    }

    /// With that bundle also at [`REMOTE`].
    pub fn published() -> Self {
        let world = Self::new();
        world.hub.add_files(REPO, &commit(0xAA), &PUBLISHED);
        world
    }

    /// Empties the Hub's cache and its log.
    pub fn forget(&self) {
        fs::remove_dir_all(self.path("hf")).ok();
        self.hub.clear_requests();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.inside(d3pack(), arguments);
        command.env_remove("HF_HUB_OFFLINE").env("HF_TOKEN", TOKEN);
        command
    }

    pub fn inside(&self, mut command: Command, arguments: &str) -> Command {
        command.current_dir(self.path("")).args(arguments.split_whitespace());
        command.env("HF_ENDPOINT", self.hub.endpoint()).env("HF_HOME", self.path("hf"));
        command
    }

    /// Runs a command, which must keep its secrets whatever becomes of it, and give a next step if it fails.
    #[track_caller]
    pub fn finish(&self, command: &mut Command, status: i32) -> Outcome {
        // The publisher's bundle is on another machine, so a pull cannot take files from it.
        let [bundle, away] = [self.path("bundle"), self.away.join("bundle")];
        let is_away = command.get_args().next().is_some_and(|verb| verb == "pull")
            && fs::rename(&bundle, &away).is_ok();
        let outcome = command.exits(status);
        assert!(!is_away || fs::rename(away, bundle).is_ok());
        let output = format!("{}{}", outcome.stdout, outcome.stderr);
        assert!(
            [TOKEN, XET_TOKEN, SIGNATURE, "Traceback"].iter().all(|hidden| !output.contains(hidden)),
            "{output}"
        );
        assert!(status == 0 || output.contains("hint: "), "{output}");
        for request in self.hub.requests() {
            let is_for_storage =
                request.authorization.as_ref().is_none_or(|given| given.ends_with(XET_TOKEN));
            assert!(request.origin == Origin::Hub || is_for_storage, "{request:?}");
            assert!(!request.target.contains(TOKEN), "{request:?}");
        }
        outcome
    }

    #[track_caller]
    pub fn exits(&self, arguments: &str, status: i32) -> Outcome {
        self.finish(&mut self.command(arguments), status)
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Outcome {
        self.exits(arguments, 0)
    }

    /// Runs a command, and `meanwhile` while its first `POST` to `route` is kept waiting.
    pub fn during(&self, arguments: &str, route: &str, status: i32, meanwhile: impl FnOnce()) -> Outcome {
        let earlier = self.count("POST", route);
        self.hub.inject_at(route, usize::MAX, Fault::Hold);
        thread::scope(|scope| {
            let run = scope.spawn(|| self.exits(arguments, status));
            wait_until(|| self.count("POST", route) > earlier || run.is_finished());
            meanwhile();
            self.hub.release();
            run.join().unwrap()
        })
    }

    /// The responses of the bundle in `folder` to the demo's requests.
    #[track_caller]
    pub fn ask(&self, folder: &str) -> Outcome {
        self.inside(d3run(), &format!("ask {folder}")).arg(demo_dir().join("requests.jsonl")).succeeds()
    }

    #[track_caller]
    pub fn openssl(&self, arguments: &str) -> Outcome {
        self.inside(Command::new("openssl"), arguments).succeeds()
    }

    /// Makes `NAME.pem`, in SEC1 form, and `NAME.pub`.
    pub fn make_key(&self, name: &str) {
        self.openssl(&format!("ecparam -name prime256v1 -genkey -noout -out {name}.pem"));
        self.openssl(&format!("ec -in {name}.pem -pubout -out {name}.pub"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // Weight files are read-only, and may be links.
        fs::remove_file(&path).ok();
        fs::write(path, content).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).or_else(|_| fs::remove_dir_all(self.path(name))).unwrap();
    }

    /// Changes the middle byte of a file.
    pub fn flip(&self, name: &str) {
        let mut content = self.read(name);
        let middle = content.len() / 2;
        content[middle] ^= 1;
        self.write(name, content);
    }

    pub fn put(&self, folder: &str, files: &Files) {
        files.iter().for_each(|(path, content)| self.write(&format!("{folder}/{path}"), content));
    }

    pub fn files(&self, folder: &str) -> Files {
        let root = self.path(folder);
        let found = WalkDir::new(&root).into_iter().flatten().filter(|entry| entry.path().is_file());
        let name = |path: &Path| path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        found.map(|entry| (name(entry.path()), fs::read(entry.path()).unwrap())).collect()
    }

    /// What the working folder holds beside the Hub's cache.
    pub fn names(&self) -> Vec<String> {
        let names = fs::read_dir(self.path("")).unwrap().map(|entry| entry.unwrap().file_name());
        let mut names: Vec<_> =
            names.map(|name| name.into_string().unwrap()).filter(|name| name != "hf").collect();
        names.sort();
        names
    }

    /// The files below `prefix` on the Hub's `main`, but for git's own.
    pub fn on_hub(&self, prefix: &str) -> Files {
        let read = |(path, source): (String, _)| {
            Some((path.strip_prefix(prefix)?.into(), fs::read(source).unwrap()))
        };
        self.hub
            .files(REPO, "main")
            .into_iter()
            .filter(|(path, _)| !path.ends_with(".gitattributes"))
            .filter_map(read)
            .collect()
    }

    pub fn head(&self) -> String {
        self.hub.head(REPO, "main").unwrap()
    }

    /// How many logged requests have this method, and `part` in their target.
    pub fn count(&self, method: &str, part: &str) -> usize {
        self.hub.requests().iter().filter(|sent| sent.method == method && sent.target.contains(part)).count()
    }

    /// The bytes that were downloaded of a file at [`REMOTE`].
    pub fn downloaded(&self, path: &str) -> usize {
        self.hub.bytes_sent(&format!("d3-demo/{path}")) as usize
    }

    pub fn uploaded(&self, content: &[u8]) -> usize {
        self.hub.bytes_received(&sha256_hex(content)) as usize
    }

    /// Asserts that each kind's weights are one read-only file, and that the host may be run.
    #[track_caller]
    pub fn assert_installed(&self, folder: &str) {
        let metadata = |path: &str| self.path(folder).join(path).symlink_metadata().unwrap();
        for [first, second] in [TEXT, VISION] {
            assert_eq!(metadata(first).ino(), metadata(second).ino());
            assert_eq!(metadata(first).mode(), 0o100444);
        }
        assert_eq!(metadata(&host()).mode(), 0o100755);
    }

    /// Rewrites the entry and `SHA256SUMS` so that they describe the files as they now are.
    pub fn reseal(&self, folder: &str, change: impl FnOnce(&mut Entry)) {
        let (mut entry, _) = Entry::read(&self.path(folder)).unwrap();
        let record = |path: &String| {
            (
                path.clone(),
                FileRecord::new(path, FileDigest::of_bytes(&self.read(&format!("{folder}/{path}")))),
            )
        };
        entry.set_files(entry.files.keys().map(record).collect());
        change(&mut entry);
        let bytes = files::json_bytes(&entry);
        self.write(&format!("{folder}/SHA256SUMS"), entry.checksums(&bytes));
        self.write(&format!("{folder}/registry.json"), bytes);
    }
}
