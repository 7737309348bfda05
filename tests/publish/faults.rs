//! A Hub that misbehaves. [`World::finish`] checks on every run that the token stays secret.

use std::process::Stdio;

use d3pack_base::hash::sha256_hex;
use d3pack_mock_hub::Fault;

use super::world::*;

/// The largest file that a remote `verify` downloads.
const SMALL_FILE: &str = "tokenizer.json";

fn verify() -> String {
    format!("verify {REMOTE}")
}

/// Runs `arguments` with each passing fault at `part`.
fn survives(start: fn() -> World, arguments: &str, part: &str, check: impl Fn(&World, &[Fault]) + Sync) {
    let cases = [
        vec![Fault::Cut(0.4)],
        vec![Fault::Cut(0.4), Fault::IgnoreRange],
        vec![Fault::FlipByte],
        vec![Fault::RateLimit { retry_after: 1 }],
        vec![Fault::Status(500), Fault::Status(500)],
        vec![Fault::Stall(0.4)],
        vec![Fault::Silence],
    ];
    let tries_with = |faults: &[Fault]| {
        let world = start();
        faults.iter().for_each(|fault| world.hub.inject_at(part, 1, fault.clone()));
        let mut command = world.command(arguments);
        if matches!(faults, [Fault::Stall(_) | Fault::Silence]) {
            command.env("HF_HUB_DOWNLOAD_TIMEOUT", "0.5");
        }
        world.finish(&mut command, 0);
        check(&world, faults);
        world.count("GET", part) + world.count("PUT", part)
    };
    let healthy = tries_with(&[]);
    side_by_side(cases, |faults| assert!(tries_with(&faults) > healthy, "{faults:?} did not strike"));
}

/// A broken download resumes where it stopped, if the server lets it.
fn assert_resumed(world: &World, path: &str, faults: &[Fault]) {
    let length = WHOLE[path].len();
    let expected = match faults {
        [Fault::Cut(_), Fault::IgnoreRange] => length + length * 4 / 10,
        [Fault::FlipByte] => 2 * length,
        // On a busy machine, the short timeout may strike more than once.
        [Fault::Stall(_) | Fault::Silence] => return,
        _ => length,
    };
    assert_eq!(world.downloaded(path), expected, "{faults:?}");
}

#[test]
fn pull_survives_passing_faults() {
    survives(World::published, PULL, VISION[0], |world, faults| {
        assert_same(&world.files("got"), &WHOLE);
        assert_eq!(world.names(), ["bundle", "got"]);
        assert_resumed(world, VISION[0], faults);
    });
}

#[test]
fn remote_verify_survives_passing_faults() {
    survives(World::published, &verify(), SMALL_FILE, |world, faults| {
        assert_resumed(world, SMALL_FILE, faults)
    });
}

#[test]
fn publish_survives_passing_faults() {
    survives(World::new, PUBLISH, &sha256_hex(&WHOLE[VISION[0]]), |world, _| {
        assert_same(&world.on_hub("d3-demo/"), &WHOLE);
    });
}

#[test]
fn a_cut_upload_repeats_only_its_part_and_a_lost_reply_makes_no_second_commit() {
    let world = World::new();
    let weights = &WHOLE[VISION[0]];
    world.hub.inject(Fault::PartSize(150_000));
    // No other file is long enough to have a third part.
    world.hub.inject_at("/part/3?", 1, Fault::Cut(0.4));
    world.hub.inject_at("/commit/", 1, Fault::LoseReply);
    let published = world.ok(&format!("{PUBLISH} --json")).json();
    assert_eq!(published["commit"], world.head());
    let commits = world.hub.requests().into_iter().filter(|request| request.target.contains("/commit/"));
    assert_eq!(commits.map(|request| request.status).collect::<Vec<_>>(), [0, 412]);
    assert_eq!(world.uploaded(weights), weights.len() + (weights.len() - 300_000) * 4 / 10);
    assert_same(&world.on_hub("d3-demo/"), &WHOLE);
}

#[test]
fn lasting_faults_are_blamed_on_the_network_and_nothing_damaged_is_kept() {
    let world = World::published();
    for (fault, message) in
        [(Fault::FlipByte, "wrong twice"), (Fault::RateLimit { retry_after: 4000 }, "try again then")]
    {
        for path in ["registry.json", SMALL_FILE, VISION[0]] {
            world.hub.clear_faults();
            // What an earlier run fetched would not be asked for again.
            std::fs::remove_dir_all(world.path(".got.d3pack-download")).ok();
            world.hub.inject_at(path, usize::MAX, fault.clone());
            world.exits(PULL, 3).says(message).says(path);
            if path != VISION[0] {
                world.exits(&verify(), 3).says(message).says(path);
            }
            assert!(!world.path("got").exists());
            for (name, kept) in world.files(".got.d3pack-download") {
                assert!(WHOLE.values().any(|content| content.starts_with(&kept)), "{name}");
            }
        }
    }
    world.hub.clear_faults();
    world.ok(PULL);
    assert_same(&world.files("got"), &WHOLE);
    assert_eq!(world.names(), ["bundle", "got"]);
}

#[test]
fn errors_500_that_never_stop_end_each_command_and_leave_nothing() {
    let again = format!("{PUBLISH} --folder again");
    let reproduce = format!("reproduce {REMOTE}");
    // An empty part strikes every request.
    let cases = [
        (PULL, ""),
        (PULL, VISION[0]),
        (&verify(), SMALL_FILE),
        (&reproduce, "registry.json"),
        (&again, ""),
        (&again, "/commit/"),
    ];
    side_by_side(cases, |(arguments, part)| {
        let world = World::published();
        let head = world.head();
        world.hub.inject_at(part, usize::MAX, Fault::Status(500));
        let mut command = world.command(arguments);
        world.finish(command.env("D3PACK_HUB_RETRIES", "1"), 3).says("gave up after 2 attempts").says("500");
        assert_eq!((world.head(), world.path("got").exists()), (head, false));
        world.hub.clear_faults();
        if arguments == PULL {
            world.ok(PULL);
            assert_same(&world.files("got"), &WHOLE);
        }
    });
}

#[test]
fn a_failed_upload_commits_nothing_and_the_next_run_sends_only_the_rest() {
    side_by_side([Fault::FlipByte, Fault::RateLimit { retry_after: 4000 }], |fault| {
        let world = World::new();
        world.hub.inject_at(&sha256_hex(&WHOLE[VISION[0]]), usize::MAX, fault);
        world.exits(&format!("{PUBLISH} --registry index.json"), 3).says(VISION[0]);
        assert!(world.hub.files(REPO, "main").into_keys().eq([".gitattributes"]));
        assert_eq!(world.names(), ["bundle"]);
        assert_eq!(world.uploaded(&WHOLE[TEXT[0]]), WHOLE[TEXT[0]].len());
        world.hub.clear_faults();
        world.ok(PUBLISH);
        assert_eq!(world.uploaded(&WHOLE[TEXT[0]]), WHOLE[TEXT[0]].len());
        assert_same(&world.on_hub("d3-demo/"), &WHOLE);
    });
}

#[test]
fn a_killed_pull_installs_nothing_and_the_next_resumes() {
    let world = World::published();
    world.remove("bundle");
    let weights = &WHOLE[VISION[0]];
    world.hub.inject_at(VISION[0], 1, Fault::Stall(0.4));
    let mut pull = world.command(PULL).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let partial = world.path(&format!(".got.d3pack-download/.{}.incomplete", sha256_hex(weights)));
    wait_until(|| partial.metadata().is_ok_and(|file| file.len() as usize == weights.len() * 4 / 10));
    let rival = world.command(PULL).output().unwrap();
    pull.kill().unwrap();
    pull.wait().unwrap();
    assert!(String::from_utf8_lossy(&rival.stderr).contains("another pull is writing"), "{rival:?}");
    assert!(!world.path("got").exists());
    world.ok(PULL);
    assert_eq!(world.downloaded(VISION[0]), weights.len());
    assert_same(&world.files("got"), &WHOLE);
}

#[test]
fn a_paged_listing_is_read_to_its_end() {
    let world = World::new();
    world.hub.inject(Fault::PageSize(4));
    for arguments in [PUBLISH, &verify(), PULL] {
        world.forget();
        world.ok(arguments);
        assert!(world.count("GET", "cursor=") > 5, "{arguments}");
    }
    assert_same(&world.files("got"), &WHOLE);
    world.ok(PUBLISH).says("nothing was sent");
}

#[test]
fn a_mirror_without_the_hubs_headers_serves_readers() {
    let world = World::published();
    world.hub.inject(Fault::NoHubHeaders);
    world.ok(&verify());
    world.ok(PULL);
    world.ok(&format!("{PUBLISH} --folder again"));
    assert_same(&world.on_hub("again/"), &WHOLE);

    // Without the API either, nothing says which commit a branch is, or what a file's hash should be.
    world.hub.inject(Fault::NoApi);
    world.forget();
    world.remove("got");
    for arguments in [PULL, &verify()] {
        world.exits(arguments, 3).says("full commit hash");
    }
    world.exits(PUBLISH, 2).says("mirror");
    let pinned = format!("hf://{REPO}@{}/d3-demo", world.head());
    world.ok(&format!("verify {pinned}")).says("the server gives no listing");
    world.hub.inject_at(VISION[0], usize::MAX, Fault::FlipByte);
    world.exits(&format!("pull {pinned} --out got"), 1).says("wrong twice");
    assert!(!world.path("got").exists());
    world.hub.clear_faults();
    for fault in [Fault::NoApi, Fault::NoHubHeaders] {
        world.hub.inject(fault);
    }
    world.hub.inject_at(VISION[0], 1, Fault::FlipByte);
    world.ok(&format!("pull {pinned} --out got"));
    assert_same(&world.files("got"), &WHOLE);
}

#[test]
fn a_gated_repository_needs_the_right_token() {
    let world = World::published();
    let head = world.head();
    world.hub.inject(Fault::Gated { token: TOKEN.into() });
    for arguments in [PULL, &verify()] {
        world
            .finish(world.command(arguments).env_remove("HF_TOKEN"), 2)
            .says("is gated")
            .says("set HF_TOKEN");
    }
    world.hub.clear_faults();
    world.hub.inject(Fault::Gated { token: "another".into() });
    for arguments in [PULL, &verify()] {
        world.exits(arguments, 2).says("is gated").says("accept its terms");
    }
    world.exits(&format!("{PUBLISH} --folder again"), 3).says("token that may read");
    assert_eq!((world.names(), world.head()), (vec!["bundle".into()], head));
    world.hub.clear_faults();
    world.hub.inject(Fault::Gated { token: TOKEN.into() });
    for arguments in [PULL, &verify(), &format!("{PUBLISH} --folder again")] {
        world.ok(arguments);
    }
}

#[test]
fn a_token_that_the_server_repeats_is_neither_shown_nor_stored() {
    let world = World::published();
    world.ok(PULL);
    let headers = vec![("X-Error-Message", format!("{TOKEN} is not valid"))];
    world.hub.inject(Fault::Reply { status: 401, headers, body: String::new() });
    for arguments in [PULL, &verify(), PUBLISH] {
        world.exits(arguments, 2).says("[token] is not valid");
    }
    for (path, content) in world.files("").into_iter().chain(world.on_hub("")) {
        assert!(!String::from_utf8_lossy(&content).contains(TOKEN), "{path}");
    }
}

#[test]
fn offline_mode_makes_no_request() {
    let world = World::published();
    world.ok(PULL);
    world.hub.clear_requests();
    for arguments in [PULL, &verify(), PUBLISH] {
        world.finish(world.command(arguments).env("HF_HUB_OFFLINE", "1"), 3).says("offline mode is on");
    }
    world
        .finish(world.command(&format!("{PUBLISH} --dry-run")).env("HF_HUB_OFFLINE", "1"), 0)
        .says("offline mode is on");
    assert!(world.hub.requests().is_empty());
}
