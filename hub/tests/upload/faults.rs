//! A network, a server and other writers that get in the way.

use std::thread;

use crate::*;

#[test]
fn only_the_part_that_failed_is_sent_again() {
    let faults = [
        (Fault::Cut(0.4), 40_000),
        (Fault::Stall(0.4), 40_000),
        (Fault::Status(500), TEST_PART_BYTES),
        (Fault::LoseReply, TEST_PART_BYTES),
    ];
    for (fault, wasted) in faults {
        let world = World::new();
        let commit = world.bundle();
        world.mock.inject_at("/part/3?", 1, fault);
        let hub = world.hub_with(|settings| settings.stall_timeout = Duration::from_secs(1));
        world.assert_holds(&commit, &hub.commit(&commit, &Silent).unwrap());
        assert_eq!(world.received(&commit.files[0]), WEIGHTS_BYTES + wasted);
    }
}

#[test]
fn every_route_outlasts_passing_faults() {
    let routes =
        ["/create", "/preupload/", "/batch", "/part/2?", "/complete_multipart", "/verify", "/commit/"];
    for fault in [Fault::Status(503), Fault::RateLimit { retry_after: 0 }, Fault::HangUp, Fault::LoseReply] {
        let world = World::new();
        let commit = world.bundle();
        for route in routes.into_iter().chain([commit.files[2].digest.sha256.as_str()]) {
            world.mock.inject_at(route, 2, fault.clone());
        }
        world.publish(&commit).unwrap();
    }
}

#[test]
fn an_upload_may_take_longer_than_the_stall_timeout() {
    struct SlowLink;
    impl d3pack_base::Progress for SlowLink {
        fn advance(&self, _: u64) {
            thread::sleep(Duration::from_millis(100));
        }
    }
    let world = World::new();
    world.mock.clear_faults();
    let commit = Commit::new(REPO, "Slow", vec![world.file("weight.bin", &pattern(WEIGHTS_BYTES))]);
    world
        .hub_with(|settings| settings.stall_timeout = Duration::from_secs(1))
        .commit(&commit, &SlowLink)
        .unwrap();
    assert_eq!(world.received(&commit.files[0]), WEIGHTS_BYTES);
}

#[test]
fn a_server_that_stops_reading_is_reported() {
    let world = World::new();
    // More than the sockets' buffers hold, so that the sender is left waiting.
    let commit = Commit::new(REPO, "Stall", vec![world.file("weight.bin", &vec![0; 16 << 20])]);
    world.mock.clear_faults();
    world.mock.inject(Fault::PartSize(u64::MAX));
    world.mock.inject(Fault::Stall(0.0));
    let hub =
        world.hub_with(|settings| (settings.stall_timeout, settings.retries) = (Duration::from_secs(1), 0));
    assert_fails(hub.commit(&commit, &Silent), ErrorKind::Environment, &["weight.bin", "was silent for"]);
}

#[test]
fn expired_urls_and_damage_on_the_way_get_a_second_go() {
    for fault in [Fault::Status(403), Fault::FlipByte] {
        let world = World::new();
        let commit = world.bundle();
        world.mock.inject_at("/part/3?", 1, fault.clone());
        world.mock.inject_at(&commit.files[2].digest.sha256, 1, fault);
        world.publish(&commit).unwrap();
        assert_eq!(world.count("/batch"), 3);
    }
}

#[test]
fn a_rerun_sends_only_what_is_missing() {
    let world = World::new();
    let commit = world.bundle();
    world.mock.inject_at(&commit.files[2].digest.sha256, usize::MAX, Fault::Status(500));
    assert_fails(world.publish(&commit), ErrorKind::Environment, &["mini/table.f16", "run it again"]);
    assert_eq!(world.paths(), [".gitattributes"]);
    world.heal();
    assert_eq!(world.publish(&commit).unwrap().bytes_sent, TABLE_BYTES + 3);
    assert_eq!(world.received(&commit.files[0]), WEIGHTS_BYTES);
}

#[test]
fn a_stopped_upload_commits_nothing_and_ends_its_bar() {
    let world = World::new();
    let progress = Recorder::stopping_at(200_000);
    assert_fails(world.hub().commit(&world.bundle(), &progress), ErrorKind::Environment, &["stopped"]);
    assert_eq!((world.count("/part/4"), world.count("/commit/")), (0, 0));
    assert_eq!(progress.lines().last().unwrap(), "end");
}

#[test]
fn a_rate_limit_is_announced_once() {
    let world = World::new();
    let progress = Recorder::default();
    for route in ["/preupload/", "/commit/"] {
        world.mock.inject_at(route, 1, Fault::RateLimit { retry_after: 1 });
    }
    world.hub().commit(&world.bundle(), &progress).unwrap();
    assert_eq!(progress.lines().iter().filter(|line| line.starts_with("Waiting")).count(), 1);
}

#[test]
fn a_commit_whose_reply_is_lost_is_made_once() {
    for retries in [0, 5] {
        let world = World::new();
        let commit = world.bundle();
        world.mock.inject_at("/commit/", 1, Fault::LoseReply);
        let committed =
            world.hub_with(|settings| settings.retries = retries).commit(&commit, &Silent).unwrap();
        world.assert_holds(&commit, &committed);
        let commits = world.mock.requests().into_iter().filter(|request| request.target.contains("/commit/"));
        let statuses: Vec<u16> = commits.map(|request| request.status).collect();
        assert_eq!(statuses, if retries == 0 { vec![0] } else { vec![0, 412] });
    }
}

#[test]
fn a_commit_that_never_gets_an_answer_says_so() {
    let world = World::new();
    world.mock.inject_at("/commit/", usize::MAX, Fault::HangUp);
    assert_fails(world.publish(&world.bundle()), ErrorKind::Environment, &["not known whether"]);
}

#[test]
fn a_concurrent_push_is_never_overwritten_or_taken_for_ours() {
    for (unanswered, outcome) in [(0, "nothing was committed"), (1, "does not hold these files")] {
        let world = World::new();
        let rival = |line: &str| {
            if line.starts_with("Uploading") {
                world.publish(&Commit::new(REPO, "Rival", vec![world.file("mini/rival", b"r")])).unwrap();
                world.mock.inject_at("/commit/", unanswered, Fault::HangUp);
            }
        };
        let result = world.hub().commit(&world.bundle(), &Recorder::with_hook(&rival));
        assert_fails(result, ErrorKind::Environment, &["another push", "`main`", outcome]);
        assert_eq!(world.paths(), [".gitattributes", "mini/rival"]);
    }
}

#[test]
fn a_published_listing_that_differs_is_reported_whole() {
    let world = World::new();
    world.publish(&world.bundle()).unwrap();
    let mut commit = world.bundle();
    commit.files[0] = world.file("mini/new", b"n");
    commit.files[3] = world.file(ODD_NAME, b"[]\n");
    for path in ["mini/new", ODD_NAME, "mini/a/weight.bin"] {
        world.mock.inject(Fault::DropFromCommit { path: path.into() });
    }
    let words =
        ["was made", "lacks `mini/new`", "other content for `mini/é", "still has `mini/a/weight.bin`"];
    assert_fails(world.publish(&commit), ErrorKind::Check, &words);
}

#[test]
fn unusable_replies_are_errors() {
    let offer = |upload: &str| format!(r#"{{"objects":[{{"oid":"OID","actions":{{"upload":{upload}}}}}]}}"#);
    let cases = [
        ("/preupload/", "<html>".into(), "not the JSON"),
        ("/preupload/", r#"{"files":[]}"#.into(), "how to send"),
        ("/batch", r#"{"objects":[]}"#.into(), "where to send"),
        ("/batch", offer(r#"{"href":"/x","header":{"chunk_size":"0"}}"#), "do not add up"),
        ("/batch", offer(r#"{"href":"/x","header":{"chunk_size":7,"1":"/y"}}"#), "do not add up"),
        ("/part/", String::new(), "no ETag"),
        ("/commit/", r#"{"commitOid":"../x"}"#.into(), "as a commit hash"),
    ];
    for (route, body, words) in cases {
        let world = World::new();
        let mut commit = world.bundle();
        commit.files.truncate(1);
        let body = body.replace("OID", &commit.files[0].digest.sha256);
        world.mock.inject_at(route, usize::MAX, reply(200, &[], &body));
        assert_fails(world.publish(&commit), ErrorKind::Environment, &[words]);
    }
}
