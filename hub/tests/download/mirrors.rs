//! Servers that speak only part of the protocol.

use crate::*;

#[test]
fn without_the_api_headers_give_the_commit_and_the_hashes() {
    for fault in [Fault::NoApi, Fault::Status(403), reply(200, &[], "<html>")] {
        let world = World::new();
        world.mock.inject_at("/api/models/", usize::MAX, fault);
        let snapshot = world.hub().snapshot(REPO, "main").unwrap();
        assert_eq!((snapshot.commit(), snapshot.files()), (COMMIT, None));
        assert_eq!(snapshot.file(WEIGHTS).unwrap().unwrap().sha256.as_deref(), Some(WEIGHTS_SHA256));
        assert_eq!(snapshot.file("absent"), Ok(None));
        assert!(world.cached(&format!(".no_exist/{COMMIT}/absent")).exists());
        world.fetch(&snapshot, CONFIG, None).unwrap();
        assert_eq!(world.blobs(), [CONFIG_GIT_HASH]);
        assert_fails(world.hub().snapshot("acme/other", "main"), ErrorKind::Input, &["does not exist"]);
    }
}

#[test]
fn without_the_headers_the_listing_gives_the_hashes() {
    let world = World::with([Fault::NoHubHeaders]);
    world.mock.inject_at(WEIGHTS, 1, Fault::FlipByte);
    world.fetch(&world.hub().snapshot(REPO, "main").unwrap(), WEIGHTS, None).unwrap();
}

#[test]
fn a_bare_mirror_serves_a_full_hash() {
    for extra in [vec![], vec![Fault::NoHead], vec![Fault::NoHead, Fault::IgnoreRange]] {
        let world = World::with([Fault::NoApi, Fault::NoHubHeaders].into_iter().chain(extra));
        assert_fails(world.hub().snapshot(REPO, "main"), ErrorKind::Environment, &["full commit hash"]);
        assert_fails(world.hub().snapshot(REPO, "v9"), ErrorKind::Input, &["does not serve"]);
        for (hub, downloaded) in [(world.hub(), true), (world.hub(), false), (world.offline(), false)] {
            let snapshot = hub.snapshot(REPO, COMMIT).unwrap();
            assert_eq!(snapshot.file("absent"), Ok(None));
            for path in [WEIGHTS, CONFIG, NESTED, "empty"] {
                assert_eq!(world.fetch(&snapshot, path, None).unwrap().downloaded, downloaded);
            }
        }
        assert!(!world.cached(".no_exist").exists());
    }
}

#[test]
fn the_etag_of_storage_is_not_taken_for_the_hash() {
    let world = World::with([Fault::NoApi]);
    world.mock.inject_at("/resolve/", usize::MAX, Fault::NoHubHeaders);
    assert_eq!(world.snapshot().file(WEIGHTS).unwrap().unwrap().sha256, None);
}

#[test]
fn on_a_bare_mirror_the_pin_catches_damage() {
    let world = World::with([Fault::NoApi, Fault::NoHubHeaders]);
    let snapshot = world.snapshot();
    world.mock.inject_at(WEIGHTS, 3, Fault::FlipByte);
    assert_fails(world.fetch(&snapshot, WEIGHTS, Some(WEIGHTS_SHA256)), ErrorKind::Check, &[WEIGHTS_SHA256]);
    assert!(world.blobs().is_empty());
    world.fetch(&snapshot, WEIGHTS, Some(WEIGHTS_SHA256)).unwrap();

    assert_fails(world.fetch(&snapshot, WEIGHTS, Some(OTHER_SHA256)), ErrorKind::Check, &[OTHER_SHA256]);
    assert!(!world.fetch(&snapshot, WEIGHTS, None).unwrap().downloaded);

    fs::write(world.blob(WEIGHTS_SHA256), vec![0; WEIGHTS_BYTES as usize]).unwrap();
    assert!(world.fetch(&snapshot, WEIGHTS, None).unwrap().downloaded);
}

#[test]
fn an_answer_for_another_commit_is_refused() {
    let world = World::with([Fault::NoApi]);
    world.mock.inject_at(CONFIG, 1, reply(200, &[("X-Repo-Commit", OTHER_SHA256)], ""));
    assert_fails(world.snapshot().file(CONFIG), ErrorKind::Environment, &[OTHER_SHA256, COMMIT]);
}

#[test]
fn a_mirror_may_compress_files_or_not_know_their_lengths() {
    for fault in [Fault::Gzip, Fault::ZeroLengths] {
        for extra in [vec![], vec![Fault::NoApi], vec![Fault::NoApi, Fault::NoHubHeaders, Fault::NoHead]] {
            let world = World::with([fault.clone()].into_iter().chain(extra));
            let snapshot = world.snapshot();
            for path in [WEIGHTS, NESTED, "empty"] {
                world.fetch(&snapshot, path, None).unwrap();
            }
            assert_eq!(world.fetch(&snapshot, CONFIG, None).unwrap().digest.sha256, CONFIG_SHA256);
        }
    }
}
