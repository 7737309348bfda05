//! Reading and comparing files without filling the cache.

use std::io::{self, Write};
use std::os::unix::fs::symlink;

use crate::*;

fn names(folder: &TempDir) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_read_is_checked_and_limited_and_caches_nothing() {
    let world = World::new();
    let snapshot = world.snapshot();
    let read = |path, limit| snapshot.read(&listed(&snapshot, path), limit);
    assert_fails(read(CONFIG, 8), ErrorKind::Input, &[CONFIG, "over the limit"]);
    world.mock.inject_at(CONFIG, 3, Fault::FlipByte);
    assert_fails(read(CONFIG, 9), ErrorKind::Check, &[CONFIG_GIT_HASH]);
    for path in [CONFIG, WEIGHTS, NESTED, "empty"] {
        assert!(read(path, WEIGHTS_BYTES).unwrap() == world.content(path));
    }
    assert!(world.blobs().is_empty());
}

#[test]
fn a_read_uses_a_sound_cached_copy_and_leaves_a_damaged_one() {
    let world = World::new();
    world.fetch(&world.snapshot(), CONFIG, None).unwrap();
    let online = world.snapshot();
    let offline = world.offline().snapshot(REPO, COMMIT).unwrap();
    let file = listed(&online, CONFIG);
    world.mock.clear_requests();
    for snapshot in [&online, &offline] {
        assert_eq!(snapshot.read(&file, 9).unwrap(), world.content(CONFIG));
    }
    fs::write(world.blob(CONFIG_GIT_HASH), "damaged!!").unwrap();
    assert_fails(offline.read(&file, 9), ErrorKind::Check, &["damaged", "HF_HUB_OFFLINE"]);
    assert!(world.mock.requests().is_empty());
    assert_eq!(online.read(&file, 9).unwrap(), world.content(CONFIG));
    assert_eq!(fs::read(world.blob(CONFIG_GIT_HASH)).unwrap(), b"damaged!!");
}

#[test]
fn a_download_to_a_path_resumes_and_replaces_the_target_only_when_whole() {
    let world = World::with([Fault::Cut(0.4)]);
    let out = TempDir::new().unwrap();
    let snapshot = world.hub_with(|settings| settings.retries = 0).snapshot(REPO, COMMIT).unwrap();
    let file = listed(&snapshot, WEIGHTS);
    let target = out.path().join("w");
    fs::write(&target, "old").unwrap();
    assert_fails(snapshot.download_to(&file, None, &target, &Silent), ErrorKind::Environment, &["resume"]);
    assert_eq!(fs::read(&target).unwrap(), b"old");

    world.mock.clear_faults();
    let progress = Recorder::default();
    let digest = snapshot.download_to(&file, Some(WEIGHTS_SHA256), &target, &progress).unwrap();
    assert_eq!(digest.sha256, WEIGHTS_SHA256);
    assert!(fs::read(&target).unwrap() == world.content(WEIGHTS));
    assert_eq!([world.mock.bytes_sent(WEIGHTS), progress.advanced()], [WEIGHTS_BYTES; 2]);
    assert_eq!((names(&out), world.blobs()), (vec!["w".into()], vec![]));
}

#[test]
fn a_wrong_download_to_a_path_leaves_nothing() {
    let world = World::new();
    let out = TempDir::new().unwrap();
    let snapshot = world.snapshot();
    let get = |path, pin| snapshot.download_to(&listed(&snapshot, path), pin, &out.path().join("f"), &Silent);
    for path in [CONFIG, WEIGHTS] {
        assert_fails(get(path, Some(OTHER_SHA256)), ErrorKind::Check, &[OTHER_SHA256]);
    }
    assert_eq!(world.mock.bytes_sent(WEIGHTS), 0);
    world.mock.inject(Fault::FlipByte);
    assert_fails(get(WEIGHTS, None), ErrorKind::Check, &["wrong twice"]);
    let onto_folder = snapshot.download_to(&listed(&snapshot, CONFIG), None, out.path(), &Silent);
    assert_fails(onto_folder, ErrorKind::Input, &["is a folder"]);
    assert!(names(&out).is_empty());
}

#[test]
fn a_download_to_a_path_makes_folders_and_writes_through_no_link() {
    let world = World::new();
    let out = TempDir::new().unwrap();
    let snapshot = world.snapshot();
    let other = out.path().join("other");
    fs::write(&other, "{").unwrap();
    symlink(&other, out.path().join("f")).unwrap();
    symlink(&other, out.path().join(".f.incomplete")).unwrap();
    for (path, target) in [(CONFIG, "f"), ("empty", "a/b/c")] {
        snapshot.download_to(&listed(&snapshot, path), None, &out.path().join(target), &Silent).unwrap();
        assert_eq!(fs::read(out.path().join(target)).unwrap(), world.content(path));
    }
    assert_eq!(fs::read(other).unwrap(), b"{");
}

#[test]
fn a_stream_gives_each_byte_once_whatever_the_server_does_with_ranges() {
    for fault in [None, Some(Fault::IgnoreRange), Some(Fault::Status(416))] {
        let world = World::new();
        let snapshot = world.snapshot();
        let mut written = Vec::new();
        world.mock.inject_at(SIGNATURE, 1, Fault::Cut(0.4));
        /// Lets the first request through, and spoils the one that resumes it.
        struct Saboteur<'a>(&'a World, Option<Fault>, &'a mut Vec<u8>);
        impl Write for Saboteur<'_> {
            fn write(&mut self, block: &[u8]) -> io::Result<usize> {
                if let Some(fault) = self.1.take() {
                    self.0.mock.inject_at(SIGNATURE, 1, fault);
                }
                self.2.write(block)
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let resent = if fault.is_some() { 400_000 } else { 0 };
        let progress = Recorder::default();
        let mut writer = Saboteur(&world, fault, &mut written);
        let digest = snapshot.stream(&listed(&snapshot, WEIGHTS), None, &mut writer, &progress).unwrap();
        assert!(written == world.content(WEIGHTS));
        assert_eq!((digest.sha256.as_str(), progress.advanced()), (WEIGHTS_SHA256, WEIGHTS_BYTES));
        assert_eq!(world.mock.bytes_sent(WEIGHTS), WEIGHTS_BYTES + resent);
        assert!(world.blobs().is_empty());
    }
}

#[test]
fn a_stream_reports_damage_a_wrong_pin_and_a_full_writer() {
    let world = World::new();
    let snapshot = world.snapshot();
    let mut written = Vec::new();
    let stream =
        |path, pin, writer: &mut dyn Write| snapshot.stream(&listed(&snapshot, path), pin, writer, &Silent);
    assert_fails(stream(CONFIG, Some(OTHER_SHA256), &mut io::sink()), ErrorKind::Check, &[CONFIG_SHA256]);
    assert_fails(stream(CONFIG, None, &mut &mut [0; 3][..]), ErrorKind::Environment, &["cannot pass on"]);
    world.mock.inject_at(WEIGHTS, 1, Fault::FlipByte);
    assert_fails(stream(WEIGHTS, None, &mut written), ErrorKind::Check, &[WEIGHTS_SHA256]);
    assert_eq!(written.len() as u64, WEIGHTS_BYTES);
}

#[test]
fn offline_mode_refuses_what_needs_the_hub() {
    let world = World::new();
    let out = TempDir::new().unwrap();
    let file = listed(&world.snapshot(), WEIGHTS);
    world.mock.clear_requests();
    let offline = world.offline().snapshot(REPO, COMMIT).unwrap();
    for result in [
        offline.read(&file, u64::MAX).map(drop),
        offline.stream(&file, None, &mut io::sink(), &Silent).map(drop),
        offline.download_to(&file, None, &out.path().join("w"), &Silent).map(drop),
        offline.ranges(&file).read_at(&mut [0], 0),
    ] {
        assert_fails(result, ErrorKind::Environment, &[WEIGHTS, "HF_HUB_OFFLINE"]);
    }
    assert!(world.mock.requests().is_empty() && names(&out).is_empty());
}

#[test]
fn listed_files_are_held_against_bytes_and_download_only_without_a_hash() {
    for faults in [vec![], vec![Fault::NoApi, Fault::NoHubHeaders]] {
        let has_hashes = faults.is_empty();
        let world = World::with(faults);
        let snapshot = world.snapshot();
        for path in [CONFIG, WEIGHTS] {
            let file = listed(&snapshot, path);
            let mut content = world.content(path);
            assert_eq!(snapshot.matches(&file, &content), Ok(true));
            assert_eq!(snapshot.matches(&file, &content[1..]), Ok(false));
            content[0] ^= 1;
            assert_eq!(snapshot.matches(&file, &content), Ok(false));
            assert_eq!(world.mock.bytes_sent(path) == 0, has_hashes);
        }
    }
}
