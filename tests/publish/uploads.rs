//! What `publish` makes of the official client: Xet, its tokens, and its failures.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use d3pack_base::hash::sha256_hex;
use d3pack_mock_hub::{Fault, Origin};
use serde_json::json;

use super::world::*;

#[test]
fn xet_takes_each_distinct_file_once() {
    let world = World::new();
    let publish = |flags: &str, status| {
        let mut command = world.command(&format!("{PUBLISH} {flags}"));
        command.env_remove("HF_HUB_DISABLE_XET").env("HF_XET_XORB_COMPRESSION_POLICY", "none");
        world.finish(command.env("D3PACK_HUB_RETRIES", "0"), status)
    };
    world.hub.inject_at("/xorbs/", 1, Fault::Status(500));
    publish("", 3).says("uploading `d3-demo/").says("is failing (HTTP 500");
    world.hub.inject_at("xet-write-token", 1, Fault::Status(403));
    publish("", 2).says("was refused (HTTP 403").says("storage quota");

    world.forget();
    let sent = publish("--json", 0).json()["bytes_sent"].as_u64().unwrap();
    assert_same(&world.on_hub("d3-demo/"), &WHOLE);
    for weights in [TEXT[0], VISION[0]] {
        assert_eq!(world.uploaded(&WHOLE[weights]), WHOLE[weights].len());
    }
    let xorbs = world.hub.requests().into_iter().filter(|request| request.target.contains("/xorbs/"));
    assert!((1..sent).contains(&xorbs.map(|request| request.bytes_received).sum()));
    assert_eq!(
        (world.count("PUT", ""), world.count("POST", "/commit/"), world.count("POST", "telemetry")),
        (0, 1, 0)
    );

    world.forget();
    publish("--folder again", 0);
    assert_eq!(world.count("GET", "xet") + world.count("POST", "xet"), 0);
    assert_same(&world.on_hub("again/"), &WHOLE);
}

#[test]
fn a_token_that_the_client_gets_by_itself_also_reads_the_private_repository() {
    let world = World::new();
    let publish = |variables: &[(&str, &str)], status| {
        let mut command = world.command(&format!("{PUBLISH} --private"));
        command.env_remove("HF_TOKEN").env_remove("GITHUB_ACTIONS").envs(variables.iter().copied());
        world.finish(&mut command, status)
    };
    let trusted =
        [("HF_OIDC_RESOURCE", REPO), ("HF_OIDC_ID_TOKEN", "identity"), ("HF_TOKEN", "hf_outranked")];
    publish(&trusted[..1], 2).says("no OIDC id token").says("trusted publisher");
    world.hub.inject_at("/oauth/token", 1, reply(400, r#"{"error": "invalid_grant"}"#));
    publish(&trusted, 2).says("invalid_grant").says("trusted publisher");
    publish(&trusted, 0).says("a new private repository");
    assert_same(&world.on_hub("d3-demo/"), &WHOLE);

    world.write("hf/token", "hf_expired");
    world
        .write("hf/stored_tokens", "[login]\nhf_token = hf_expired\nrefresh_token = renew\nexpires_at = 1\n");
    publish(&[], 0).says("Already published");
    assert_eq!(world.read("hf/token"), TOKEN.as_bytes());
}

#[test]
fn bad_names_and_an_environment_without_the_client_are_refused() {
    let world = World::new();
    world.write("theirs/notes", "mine");
    world.hub.add_folder(REPO, &commit(1), &world.path("theirs"));
    let at_commit = format!("--repo {REPO} --branch {}", commit(1));
    for (flags, words) in [
        ("--repo coreml", "OWNER/NAME"),
        ("--repo acme/coreml --branch a:b", "not a revision"),
        (&at_commit, "is a commit"),
        ("--repo acme/new --folder a/.git", "takes no file"),
        ("--repo acme/coreml --folder notes/d3", "both a file and a folder"),
    ] {
        world.exits(&format!("publish bundle {flags}"), 2).says(words);
    }
    let in_own_environment = || world.finish(world.command(PUBLISH).env("D3PACK_PYTHON_ENV", "theirs"), 3);
    in_own_environment().says("install huggingface_hub==");
    let lock = include_str!("../../python/requirements-upload.in");
    let version = lock.lines().find_map(|line| line.strip_prefix("huggingface-hub==")).unwrap();
    world.write(&format!("theirs/huggingface_hub-{version}.dist-info/METADATA"), "");
    in_own_environment().says("No module named").says("unset D3PACK_PYTHON_ENV");
    assert_eq!((world.head(), world.hub.head("acme/new", "main")), (commit(1), None));
}

#[test]
fn a_sha256_repository_takes_odd_names_and_the_token_stays_on_the_hub() {
    const FOLDER: &str = "é\"q\"#1?%20";
    let world = World::new();
    world.hub.add_files(REPO, &"f".repeat(64), &Files::new());
    let weights = &WHOLE[TEXT[0]];
    let [storage, sha256] = [world.hub.storage_endpoint(), &sha256_hex(weights)].map(String::from);
    let upload = format!("{storage}/lfs/{REPO}/{sha256}?{}", d3pack_mock_hub::SIGNATURE);
    let actions = json!({"upload": {"href": upload}, "verify": {"href": format!("{storage}/elsewhere")}});
    let offer = json!({"objects": [{"oid": sha256, "size": weights.len(), "actions": actions}]});
    // The first upload is a graph, and the second its weights.
    world.during(&format!("{PUBLISH} --folder {FOLDER}"), "/verify", 0, || {
        world.hub.inject_at("/elsewhere", 1, reply(200, ""));
        world.hub.inject_at("/batch", 1, reply(200, &offer.to_string()));
    });
    assert_eq!((world.count("POST", "/elsewhere"), world.head().len()), (1, 64));
    assert_same(&world.on_hub(&format!("{FOLDER}/")), &WHOLE);
}

#[test]
fn every_route_outlasts_a_passing_fault() {
    let limit = || Fault::RateLimit { retry_after: 1 };
    let cases = [
        vec![("/create", Fault::LoseReply), ("/batch", Fault::Status(503))],
        vec![("/branch/", Fault::HangUp), ("/verify", Fault::LoseReply)],
        vec![("/preupload/", limit())],
        vec![("/lfs/acme", Fault::Status(403)), ("/commit/", Fault::Status(409))],
    ];
    side_by_side(cases, |faults| {
        let world = World::new();
        faults.iter().for_each(|(route, fault)| world.hub.inject_at(route, 1, fault.clone()));
        let log = world.ok(&format!("{PUBLISH} --branch next")).stderr;
        assert_eq!(
            log.matches("Waiting").count(),
            usize::from(matches!(faults[0].1, Fault::RateLimit { .. }))
        );
        assert_eq!(world.hub.files(REPO, "next").len(), WHOLE.len() + 3);
    });
}

#[test]
fn lasting_faults_and_unusable_replies_are_explained() {
    let too_big = json!({"objects": [{"oid": "", "size": 1, "error": {"code": 422, "message": "Too big"}}]});
    let cases = [
        ("/commit/", Fault::HangUp, 3, "not known whether"),
        ("/commit/", reply(400, r#"{"error": "Too many files"}"#), 2, "Too many files"),
        ("/lfs/acme", Fault::Stall(0.0), 3, "sent nothing for"),
        ("/batch", reply(200, &too_big.to_string()), 3, "Too big"),
        ("/preupload/", reply(200, "<html>"), 3, "JSONDecodeError"),
    ];
    side_by_side(cases, |(route, fault, status, words)| {
        let world = World::new();
        world.hub.inject_at(route, usize::MAX, fault);
        let mut command = world.command(PUBLISH);
        if route == "/lfs/acme" {
            command.env("HF_HUB_DOWNLOAD_TIMEOUT", "0.5");
        }
        world.finish(command.env("D3PACK_HUB_RETRIES", "0"), status).says(words);
        assert!(world.on_hub("").is_empty());
    });
}

#[test]
fn a_file_that_changes_after_its_check_is_never_published() {
    for path in [VISION[0], "tokenizer.json"] {
        let world = World::new();
        let outcome = world.during(PUBLISH, "/preupload/", 1, || world.flip(&format!("bundle/{path}")));
        outcome.says(path).says("no longer matches");
        assert_eq!(world.count("POST", "/commit/"), 0);
    }
}

#[test]
fn an_interrupted_upload_takes_the_client_with_it_and_commits_nothing() {
    for (signal, status) in [(libc::SIGINT, Some(130)), (libc::SIGKILL, None)] {
        let world = World::new();
        world.hub.inject_at("/lfs/acme", 1, Fault::Silence);
        let mut command = world.command(PUBLISH);
        let child =
            command.env("TMPDIR", world.path("")).process_group(0).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(|| {
            world.hub.requests().iter().any(|sent| sent.method == "PUT" && sent.bytes_received > 0)
        });
        // SAFETY: no memory is involved, and the id is still our child's, which has not been waited for.
        unsafe { libc::kill(-(child.id() as i32), signal) };
        let ended = child.wait_with_output().unwrap();
        assert_eq!(ended.status.code(), status);
        assert!(!String::from_utf8_lossy(&ended.stderr).contains("error"), "{ended:?}");
        wait_until(|| {
            world.hub.requests().iter().any(|sent| sent.origin == Origin::Storage && sent.is_abandoned)
        });
        assert_eq!(world.count("POST", "/commit/"), 0);
    }
}
