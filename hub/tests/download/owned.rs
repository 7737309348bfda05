//! Showing and clearing what d3pack put in the cache.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::time::UNIX_EPOCH;

use d3pack_hub::CachedRepo;

use crate::*;

fn holding(repo: &str, bytes: u64) -> CachedRepo {
    CachedRepo { repo: repo.into(), bytes }
}

#[test]
fn only_our_own_downloads_are_counted_and_cleared() {
    let world = World::new();
    let hub = world.offline();
    let snapshot = world.snapshot();
    fs::create_dir_all(world.cached("blobs")).unwrap();
    fs::write(world.blob(CONFIG_GIT_HASH), world.content(CONFIG)).unwrap();
    fs::write(world.blob(&format!("{OTHER_SHA256}.incomplete")), "theirs").unwrap();
    for path in [CONFIG, WEIGHTS, NESTED] {
        world.fetch(&snapshot, path, None).unwrap();
    }
    let their_link = world.cached("snapshots").join("f".repeat(40)).join(WEIGHTS);
    fs::create_dir(their_link.parent().unwrap()).unwrap();
    symlink(format!("../../blobs/{WEIGHTS_SHA256}"), &their_link).unwrap();

    assert_eq!(hub.cached().unwrap(), [holding(REPO, WEIGHTS_BYTES + 1)]);
    assert_eq!(hub.clear(None).unwrap(), [holding(REPO, WEIGHTS_BYTES + 1)]);
    assert_eq!((hub.cached().unwrap(), world.blobs().len()), (vec![], 2));
    let left: Vec<_> =
        fs::read_dir(snapshot.folder()).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, [CONFIG]);
    assert!(!their_link.is_symlink(), "a broken link makes the official client reject the repository");
    assert!(!world.fetch(&snapshot, CONFIG, None).unwrap().downloaded);
    assert!(world.fetch(&snapshot, WEIGHTS, None).unwrap().downloaded);
}

#[test]
fn a_partial_download_counts_unless_another_tool_began_it() {
    let world = World::with([Fault::Cut(0.4)]);
    let hub = world.hub_with(|settings| settings.retries = 0);
    let interrupted = || world.fetch(&hub.snapshot(REPO, COMMIT).unwrap(), WEIGHTS, None).unwrap_err();
    for bytes in [400_000, 640_000] {
        interrupted();
        assert_eq!(hub.cached().unwrap(), [holding(REPO, bytes)]);
    }
    hub.clear(Some(REPO)).unwrap();
    assert!(world.blobs().is_empty());

    fs::write(world.blob(&format!("{WEIGHTS_SHA256}.incomplete")), [0, 1, 2]).unwrap();
    interrupted();
    assert_eq!((hub.clear(None).unwrap(), world.blobs().len()), (vec![], 1));
}

#[test]
fn a_blob_that_another_tool_has_replaced_is_no_longer_ours() {
    let world = World::new();
    world.fetch(&world.snapshot(), WEIGHTS, None).unwrap();
    fs::remove_file(world.blob(WEIGHTS_SHA256)).unwrap();
    assert_eq!(world.hub().cached().unwrap(), []);
    fs::write(world.blob(WEIGHTS_SHA256), world.content(WEIGHTS)).unwrap();
    // The file system's clock may not have ticked since the download.
    File::options().write(true).open(world.blob(WEIGHTS_SHA256)).unwrap().set_modified(UNIX_EPOCH).unwrap();
    assert_eq!(world.hub().clear(None).unwrap(), []);
    assert_eq!(world.blobs(), [WEIGHTS_SHA256]);
}

#[test]
fn one_repository_is_cleared_and_a_locked_blob_is_spared() {
    let world = World::new();
    let other = "acme/other-one";
    world.mock.add_folder(other, COMMIT, world.source.path());
    let hub = world.hub();
    for (repo, path) in [(REPO, CONFIG), (REPO, WEIGHTS), (other, CONFIG)] {
        world.fetch(&hub.snapshot(repo, COMMIT).unwrap(), path, None).unwrap();
    }
    let lock = world.cache.path().join(format!(".locks/models--acme--tiny/{WEIGHTS_SHA256}.lock"));
    let lock = File::open(lock).unwrap();
    lock.lock().unwrap();
    assert_fails(hub.clear(Some(REPO)), ErrorKind::Environment, &["1 file", "running download"]);
    assert_eq!(hub.cached().unwrap(), [holding(other, 9), holding(REPO, WEIGHTS_BYTES)]);
    assert_eq!(hub.clear(Some("acme/absent")).unwrap(), []);
    assert_fails(hub.clear(Some("../x")), ErrorKind::Input, &["OWNER/NAME"]);
}

#[test]
fn a_cache_that_does_not_exist_is_empty_and_stays_absent() {
    let world = World::new();
    let hub = world.hub_with(|settings| settings.cache = world.cache.path().join("absent"));
    assert_eq!((hub.cached(), hub.clear(None)), (Ok(vec![]), Ok(vec![])));
    assert!(!hub.cache_folder().exists());
}

#[test]
fn the_disk_folder_exists_and_follows_blobs_kept_elsewhere() {
    let world = World::new();
    let elsewhere = TempDir::new().unwrap();
    let snapshot = world.snapshot();
    assert_eq!(snapshot.disk_folder(), world.cached(""));
    symlink(elsewhere.path(), world.cached("blobs")).unwrap();
    assert_eq!(snapshot.disk_folder().canonicalize().unwrap(), elsewhere.path().canonicalize().unwrap());
}
