//! The shared cache: its layout, pins, damage, offline use and locks.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::thread;

use serde_json::{Value, json};

use crate::*;

#[test]
fn the_layout_is_the_official_one() {
    let world = World::new();
    let snapshot = world.hub().snapshot(REPO, "main").unwrap();
    let target = |path| fs::read_link(world.fetch(&snapshot, path, None).unwrap().path).unwrap();
    assert_eq!(snapshot.folder(), world.cached("snapshots").join(COMMIT));
    assert_eq!(target(CONFIG), Path::new("../../blobs").join(CONFIG_GIT_HASH));
    assert_eq!(target(WEIGHTS), Path::new("../../blobs").join(WEIGHTS_SHA256));
    assert!(target(NESTED).starts_with("../../../blobs"));
    assert_eq!(fs::read_to_string(world.cached("refs/main")).unwrap(), COMMIT);
    let tree: Value =
        serde_json::from_slice(&fs::read(world.cached(&format!("trees/{COMMIT}.json"))).unwrap()).unwrap();
    assert_eq!(tree["format_version"], 1);
    assert_eq!(tree["files"][CONFIG], json!({"size": 9, "blob_id": CONFIG_GIT_HASH}));
    assert_eq!(tree["files"][WEIGHTS]["lfs_sha256"], WEIGHTS_SHA256);
}

#[test]
fn a_cached_commit_needs_no_request() {
    let world = World::new();
    assert!(world.fetch(&world.snapshot(), WEIGHTS, None).unwrap().downloaded);
    world.mock.clear_requests();
    assert!(
        !world.fetch(&world.snapshot(), WEIGHTS, Some(&WEIGHTS_SHA256.to_uppercase())).unwrap().downloaded
    );
    assert!(world.mock.requests().is_empty());
}

#[test]
fn commits_share_blobs() {
    let world = World::new();
    world.fetch(&world.snapshot(), WEIGHTS, None).unwrap();
    world.mock.add_folder(REPO, &"f".repeat(40), world.source.path());
    assert!(!world.fetch(&world.hub().snapshot(REPO, "main").unwrap(), WEIGHTS, None).unwrap().downloaded);
}

#[test]
fn a_listed_hash_that_differs_from_the_pin_stops_the_download() {
    let world = World::new();
    let fetched = world.fetch(&world.snapshot(), WEIGHTS, Some(OTHER_SHA256));
    assert_fails(fetched, ErrorKind::Check, &[WEIGHTS_SHA256, OTHER_SHA256]);
    assert!(world.mock.requests().iter().all(|request| !request.target.contains(WEIGHTS)));
}

#[test]
fn a_sound_file_that_differs_from_the_pin_stays() {
    let world = World::new();
    for _ in 0..2 {
        let fetched = world.fetch(&world.snapshot(), CONFIG, Some(OTHER_SHA256));
        assert_fails(fetched, ErrorKind::Check, &[CONFIG_SHA256, OTHER_SHA256]);
    }
    assert!(!world.fetch(&world.snapshot(), CONFIG, None).unwrap().downloaded);
    assert_eq!(world.mock.bytes_sent(CONFIG), 9);
}

#[test]
fn a_damaged_blob_is_downloaded_again_or_reported_offline() {
    for (path, hash, length) in
        [(WEIGHTS, WEIGHTS_SHA256, 1_000_000), (WEIGHTS, WEIGHTS_SHA256, 5), (CONFIG, CONFIG_GIT_HASH, 9)]
    {
        let world = World::new();
        world.fetch(&world.snapshot(), path, None).unwrap();
        fs::write(world.blob(hash), vec![0; length]).unwrap();
        assert!(world.fetch(&world.snapshot(), path, None).unwrap().downloaded);

        fs::write(world.blob(hash), vec![0; length]).unwrap();
        let offline = world.offline().snapshot(REPO, COMMIT).unwrap();
        assert_fails(world.fetch(&offline, path, None), ErrorKind::Check, &["damaged", "HF_HUB_OFFLINE"]);
        assert!(world.blobs().is_empty());
    }
}

#[test]
fn a_link_to_the_wrong_blob_is_mended_and_both_blobs_stay() {
    let world = World::new();
    let snapshot = world.snapshot();
    world.fetch(&snapshot, WEIGHTS, None).unwrap();
    let link = world.fetch(&snapshot, CONFIG, None).unwrap().path;
    fs::remove_file(&link).unwrap();
    symlink(world.blob(WEIGHTS_SHA256), &link).unwrap();
    for path in [CONFIG, WEIGHTS] {
        assert!(!world.fetch(&snapshot, path, None).unwrap().downloaded);
    }
}

#[test]
fn a_damaged_listing_does_not_last() {
    let world = World::new();
    world.snapshot();
    let saved = world.cached(&format!("trees/{COMMIT}.json"));
    let sound = fs::read_to_string(&saved).unwrap();
    for damaged in [sound[..20].to_owned(), sound.replace(CONFIG_GIT_HASH, "../a")] {
        fs::write(&saved, damaged).unwrap();
        world.snapshot();
        assert_eq!(fs::read_to_string(&saved).unwrap(), sound);
    }
    fs::write(&saved, sound.replace(CONFIG_GIT_HASH, COMMIT)).unwrap();
    assert_fails(world.fetch(&world.snapshot(), CONFIG, None), ErrorKind::Check, &["try again"]);
    world.fetch(&world.snapshot(), CONFIG, None).unwrap();
}

#[test]
fn offline_mode_answers_from_the_cache_alone() {
    let world = World::new();
    world.fetch(&world.hub().snapshot(REPO, "main").unwrap(), CONFIG, None).unwrap();
    world.mock.clear_requests();
    let snapshot = world.offline().snapshot(REPO, "main").unwrap();
    assert!(!world.fetch(&snapshot, CONFIG, Some(CONFIG_SHA256)).unwrap().downloaded);
    assert_eq!(snapshot.file("absent"), Ok(None));
    assert_fails(world.fetch(&snapshot, WEIGHTS, None), ErrorKind::Environment, &[WEIGHTS, "HF_HUB_OFFLINE"]);
    for (repo, revision) in [(REPO, "v9"), (REPO, OTHER_SHA256), ("acme/other", "main")] {
        assert_fails(world.offline().snapshot(repo, revision), ErrorKind::Environment, &["not in the cache"]);
    }
    assert!(world.mock.requests().is_empty());
}

#[test]
fn a_cache_without_a_listing_is_read_through_links_stores_and_plain_files() {
    let world = World::new();
    let folder = world.cached("snapshots").join(COMMIT);
    let store = world.cache.path().join("blobs/ab");
    for made in [&folder, &store, &world.cached("blobs"), &world.cached("refs")] {
        fs::create_dir_all(made).unwrap();
    }
    fs::write(world.cached("refs/main"), COMMIT).unwrap();
    fs::copy(world.source.path().join(CONFIG), folder.join(CONFIG)).unwrap();
    fs::copy(world.source.path().join(WEIGHTS), store.join(OTHER_SHA256)).unwrap();
    symlink(format!("../../blobs/ab/{OTHER_SHA256}"), world.blob(WEIGHTS_SHA256)).unwrap();
    symlink(format!("../../blobs/{WEIGHTS_SHA256}"), folder.join(WEIGHTS)).unwrap();

    let offline = world.offline().snapshot(REPO, "main").unwrap();
    assert_eq!((offline.files(), offline.file(NESTED)), (None, Ok(None)));
    for snapshot in [&offline, &world.snapshot()] {
        assert!(!world.fetch(snapshot, CONFIG, Some(CONFIG_SHA256)).unwrap().downloaded);
        assert!(!world.fetch(snapshot, WEIGHTS, Some(WEIGHTS_SHA256)).unwrap().downloaded);
    }
    assert!(!world.cache.path().join(".locks").exists(), "reading needs no right to write");

    fs::write(store.join(OTHER_SHA256), "cut").unwrap();
    assert_fails(world.fetch(&offline, WEIGHTS, None), ErrorKind::Check, &["damaged"]);
    assert_fails(offline.file(WEIGHTS), ErrorKind::Environment, &["gone from the cache"]);
}

#[test]
fn a_cache_that_cannot_be_written_is_reported() {
    let world = World::new();
    let hub = world.hub_with(|settings| settings.cache = world.source.path().join(CONFIG));
    let fetched = world.fetch(&hub.snapshot(REPO, "main").unwrap(), WEIGHTS, None);
    assert_fails(fetched, ErrorKind::Environment, &["cannot write", "HF_HUB_CACHE"]);
}

#[test]
fn threads_and_separate_clients_download_each_file_once() {
    let world = World::new();
    let shared = world.snapshot();
    let separate = [world.snapshot(), world.snapshot(), world.snapshot()];
    let jobs = [CONFIG, NESTED, WEIGHTS].map(|path| (&shared, path));
    let jobs = jobs.into_iter().chain(separate.iter().map(|snapshot| (snapshot, WEIGHTS)));
    let downloads = thread::scope(|scope| {
        let world = &world;
        let threads: Vec<_> =
            jobs.map(|(snapshot, path)| scope.spawn(move || world.fetch(snapshot, path, None))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap().unwrap())
            .filter(|fetched| fetched.downloaded)
            .count()
    });
    assert_eq!((downloads, world.mock.bytes_sent(WEIGHTS)), (3, WEIGHTS_BYTES));
}

#[test]
fn the_official_lock_is_held_during_a_download() {
    struct Prober(PathBuf, AtomicU64);
    impl Progress for Prober {
        fn advance(&self, _: u64) {
            assert!(matches!(File::open(&self.0).unwrap().try_lock(), Err(fs::TryLockError::WouldBlock)));
            self.1.fetch_add(1, Ordering::Relaxed);
        }
    }
    let world = World::new();
    let lock = world.cache.path().join(format!(".locks/models--acme--tiny/{WEIGHTS_SHA256}.lock"));
    let snapshot = world.snapshot();
    let prober = Prober(lock, AtomicU64::new(0));
    snapshot.fetch(&snapshot.file(WEIGHTS).unwrap().unwrap(), None, &prober).unwrap();
    assert!(prober.1.into_inner() > 0);
    File::open(&prober.0).unwrap().try_lock().unwrap();
}
