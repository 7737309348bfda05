//! A network and a server that misbehave.

use crate::*;

fn ranges(world: &World) -> Vec<String> {
    let requests = world.mock.requests().into_iter().filter(|request| request.file.is_some());
    requests.filter_map(|request| request.range).collect()
}

#[test]
fn a_cut_connection_resumes() {
    let world = World::new();
    world.mock.inject_at(WEIGHTS, 1, Fault::Cut(0.4));
    world.fetch(&world.snapshot(), WEIGHTS, Some(WEIGHTS_SHA256)).unwrap();
    assert_eq!(ranges(&world), ["bytes=400000-"]);
    assert_eq!(world.mock.bytes_sent(WEIGHTS), WEIGHTS_BYTES);
}

#[test]
fn a_download_that_gets_further_outlasts_its_retries() {
    let world = World::new();
    world.mock.inject_at(WEIGHTS, 12, Fault::Cut(0.1));
    world.fetch(&world.snapshot(), WEIGHTS, None).unwrap();
    assert_eq!(world.mock.bytes_sent(WEIGHTS), WEIGHTS_BYTES);
}

#[test]
fn a_later_run_resumes_a_failed_one() {
    let world = World::with([Fault::Cut(0.4)]);
    let snapshot = world.hub_with(|settings| settings.retries = 0).snapshot(REPO, COMMIT).unwrap();
    assert_fails(world.fetch(&snapshot, WEIGHTS, None), ErrorKind::Environment, &["resume"]);
    assert_eq!(snapshot.missing_bytes(&snapshot.file(WEIGHTS).unwrap().unwrap()), 600_000);
    assert!(!snapshot.folder().join(WEIGHTS).exists());
    world.mock.clear_faults();
    assert!(world.fetch(&world.snapshot(), WEIGHTS, None).unwrap().downloaded);
    assert_eq!(world.mock.bytes_sent(WEIGHTS), WEIGHTS_BYTES);
    assert_eq!(world.blobs(), [WEIGHTS_SHA256]);
}

#[test]
fn an_ignored_range_restarts_the_file() {
    let world = World::with([Fault::IgnoreRange]);
    world.mock.inject_at(WEIGHTS, 1, Fault::Cut(0.4));
    world.fetch(&world.snapshot(), WEIGHTS, None).unwrap();
    assert_eq!(world.mock.bytes_sent(WEIGHTS), 1_400_000);
}

#[test]
fn restarts_that_get_no_further_give_up() {
    let world = World::with([Fault::IgnoreRange, Fault::Cut(0.4)]);
    assert_fails(world.fetch(&world.snapshot(), WEIGHTS, None), ErrorKind::Environment, &["6 attempts"]);
}

#[test]
fn a_wrong_range_restarts_the_file() {
    for fault in [reply(206, &[("Content-Range", "bytes 7-9/1000000")], "abc"), Fault::Status(416)] {
        let world = World::new();
        fs::create_dir_all(world.cached("blobs")).unwrap();
        fs::write(world.blob(&format!("{WEIGHTS_SHA256}.incomplete")), [0, 1, 2]).unwrap();
        world.mock.inject_at(SIGNATURE, 1, fault);
        world.fetch(&world.snapshot(), WEIGHTS, None).unwrap();
        assert_eq!(world.mock.bytes_sent(WEIGHTS), WEIGHTS_BYTES);
    }
}

#[test]
fn a_bad_partial_file_is_replaced() {
    for length in [10, WEIGHTS_BYTES, WEIGHTS_BYTES + 1] {
        let world = World::new();
        fs::create_dir_all(world.cached("blobs")).unwrap();
        fs::write(world.blob(&format!("{WEIGHTS_SHA256}.incomplete")), vec![7; length as usize]).unwrap();
        world.fetch(&world.snapshot(), WEIGHTS, None).unwrap();
        assert_eq!(world.blobs(), [WEIGHTS_SHA256]);
    }
}

#[test]
fn a_flipped_byte_is_downloaded_again_and_never_kept() {
    for (path, hash) in [(WEIGHTS, WEIGHTS_SHA256), (CONFIG, CONFIG_GIT_HASH)] {
        let world = World::new();
        world.mock.inject_at(path, 3, Fault::FlipByte);
        assert_fails(world.fetch(&world.snapshot(), path, None), ErrorKind::Check, &[path, hash]);
        assert!(world.blobs().is_empty());
        world.fetch(&world.snapshot(), path, None).unwrap();
        assert_eq!(world.blobs(), [hash]);
    }
}

#[test]
fn a_page_in_place_of_the_file_is_not_kept() {
    let world = World::new();
    world.mock.inject_at(WEIGHTS, usize::MAX, reply(200, &[], "<html>Sign in</html>"));
    let words = ["expected 1000000 bytes, found 20"];
    assert_fails(world.fetch(&world.snapshot(), WEIGHTS, None), ErrorKind::Environment, &words);
    assert!(world.blobs().is_empty());
}

#[test]
fn passing_faults_are_retried_five_times() {
    let statuses = [408, 500, 502, 503, 504].map(Fault::Status);
    for fault in statuses.into_iter().chain([Fault::RateLimit { retry_after: 0 }, Fault::HangUp]) {
        let world = World::new();
        for part in ["/revision/", "/tree/", WEIGHTS] {
            world.mock.inject_at(part, 5, fault.clone());
        }
        world.fetch(&world.hub().snapshot(REPO, "main").unwrap(), WEIGHTS, None).unwrap();

        world.mock.clear_requests();
        world.mock.inject(fault);
        assert_fails(world.hub().snapshot(REPO, "main"), ErrorKind::Environment, &["6 attempts"]);
        assert_eq!(world.mock.requests().len(), 6);
    }
}

#[test]
fn a_very_long_retry_after_is_reported() {
    let world = World::with([Fault::RateLimit { retry_after: 3600 }]);
    assert_fails(world.hub().snapshot(REPO, "main"), ErrorKind::Environment, &["HTTP 429", "60m"]);
    assert_eq!(world.mock.requests().len(), 1);
}

#[test]
fn a_stalled_body_times_out_and_resumes() {
    let world = World::new();
    world.mock.inject_at(WEIGHTS, 1, Fault::Stall(0.4));
    let hub = world.hub_with(|settings| settings.stall_timeout = Duration::from_secs(1));
    world.fetch(&hub.snapshot(REPO, COMMIT).unwrap(), WEIGHTS, None).unwrap();
    assert!(!ranges(&world).is_empty());
}

#[test]
fn a_server_that_stays_quiet_is_reported() {
    for fault in [Fault::Silence, Fault::Stall(0.0)] {
        let world = World::new();
        world.snapshot();
        world.mock.inject(fault);
        let hub = world.hub_with(|settings| {
            (settings.stall_timeout, settings.retries) = (Duration::from_millis(100), 1)
        });
        let fetched = world.fetch(&hub.snapshot(REPO, COMMIT).unwrap(), WEIGHTS, None);
        assert_fails(fetched, ErrorKind::Environment, &["sent nothing for 0.1s", "HF_HUB_DOWNLOAD_TIMEOUT"]);
    }
}
