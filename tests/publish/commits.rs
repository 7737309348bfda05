use std::process::Command;

use d3pack_mock_hub::Fault;
use d3pack_registry::format::CheckLevel;
use d3pack_testkit::cli::Run;
use serde_json::json;

use super::world::*;

fn text(content: &[u8]) -> &str {
    str::from_utf8(content).unwrap()
}

#[test]
fn several_bundles_make_one_commit_and_share_their_uploads() {
    let world = World::new();
    world.put("other", &OTHER);
    let published = world.ok("publish bundle other --public --repo acme/coreml --folder v1 --json").json();
    assert_eq!(world.count("POST", "/commit/"), 1);
    assert_eq!(published["bundles"][1]["location"], format!("hf://{REPO}@{}/v1/other", world.head()));
    assert!(published["bundles"][1]["questions_checked"].as_u64().unwrap() >= 16);
    assert_eq!(published["bundles"][1]["ran_on_core_ml"], cfg!(target_vendor = "apple"));
    assert_same(&world.on_hub("v1/d3-demo/"), &WHOLE);
    assert_same(&world.on_hub("v1/other/"), &OTHER);
    assert!(OTHER[TEXT[0]] == WHOLE[TEXT[0]]);
    assert_eq!(world.uploaded(&WHOLE[TEXT[0]]), WHOLE[TEXT[0]].len());

    world.ok(PUBLISH);
    let card = &world.on_hub("")["README.md"];
    for row in ["| d3-demo |", "| v1/d3-demo |", "| v1/other |", &digest(&OTHER)] {
        assert!(text(card).contains(row), "{}", text(card));
    }
    world.exits("publish bundle ./bundle --repo acme/coreml", 2).says("would both go in");
    world.exits(&format!("{PUBLISH} --folder ../up"), 2).says("not a path inside");
}

#[test]
fn the_card_gives_memory_parity_and_use() {
    let card = text(&WHOLE["README.md"]);
    assert!(card.starts_with("---\nlibrary_name: coreml\n"), "{card}");
    for words in [
        "- d3pack\n---",
        "`vision_P320` alone",
        "| d3_E256 |",
        "| Download | ",
        "| answers | Passed |",
        "Swift",
        "Python",
        "Rust",
    ] {
        assert!(card.contains(words), "no {words:?} in {card}");
    }
}

#[test]
fn a_loose_limit_is_stated_when_publishing_and_to_those_who_check_the_copy() {
    const LOOSE: &str = "a mean change of 0.3, looser than the default of 0.025";
    let world = World::empty();
    world.ok("convert --size demo --out bundle --buckets 256 --patches none --tolerance 0.3");
    world.ok(&format!("{PUBLISH} --quiet --skip-device")).says(LOOSE).says("Core ML itself has not run it");
    assert_eq!(world.ok(&format!("{PUBLISH} --json")).json()["bundles"][0]["tolerance"]["mean"], 0.3);
    world.ok(&format!("verify {REMOTE}")).says(LOOSE);
}

#[test]
fn a_dry_run_changes_nothing_and_foretells_the_real_one() {
    let world = World::new();
    let dry_run = format!("{PUBLISH} --registry index.json --dry-run");
    world.finish(world.command(&dry_run).env_remove("HF_TOKEN"), 0).says("a new public repository");
    assert_eq!((world.hub.head(REPO, "main"), world.count("POST", "/commit/")), (None, 0));

    world.put("other", &OTHER);
    world.ok("publish other --public --repo acme/coreml");
    let head = world.head();
    world.forget();
    let planned = world.ok(&format!("{dry_run} --json")).json();
    assert_eq!((world.head(), world.count("PUT", "")), (head, 0));
    assert_eq!(world.names(), ["bundle", "other"]);
    let done = world.ok(&format!("{PUBLISH} --json")).json();
    assert_eq!((&planned["commit"], &planned["bytes_sent"]), (&json!(null), &json!(0)));
    assert_eq!(planned["added"].as_array().unwrap().len(), WHOLE.len() + 1);
    assert_eq!((&planned["added"], &planned["bytes_to_send"]), (&done["added"], &done["bytes_sent"]));
}

#[test]
fn only_a_sound_bundle_that_passes_a_full_check_is_published() {
    let world = World::empty();
    let refused = |spoil: &dyn Fn(), message| {
        world.put("bundle", &NARROW);
        spoil();
        world.exits(PUBLISH, 1).says(message);
        assert_eq!(world.hub.head(REPO, "main"), None);
    };
    refused(&|| world.reseal("bundle", |entry| entry.check.level = CheckLevel::None), "`--check full`");
    refused(&|| world.reseal("bundle", |entry| entry.check.passed = false), "failed its checks");
    refused(&|| world.flip("bundle/embeddings.f16"), "embeddings.f16: changed");
    let with_matching_hashes = || {
        world.flip(&format!("bundle/{}", TEXT[1]));
        world.reseal("bundle", |_| {});
    };
    refused(&with_matching_hashes, "weights: ");

    world.put("bundle", &NARROW);
    let device = if cfg!(target_vendor = "apple") { "has run it" } else { "has not run it" };
    // The shared cache remembers the checks of other tests and of earlier runs.
    let publish = || world.finish(world.command(PUBLISH).env("D3PACK_CACHE", world.path("cache")), 0);
    publish().says("its full check runs now").says(&format!("Core ML itself {device}; not signed"));
    publish().says("its full check has passed on this machine");
}

#[test]
fn files_are_removed_from_the_bundles_own_folder_only() {
    let world = World::new();
    world.write("theirs/README.md", "Our own card");
    world.write("theirs/d3-demo-notes/plan.txt", "mine");
    world.hub.add_folder(REPO, &commit(1), &world.path("theirs"));
    world.put("other", &OTHER);
    world.write("bundle/.DS_Store", "litter");
    world.write("bundle/d3_E256.mlmodelc/model.mil", "compiled");
    for folder in ["d3-demo", "d3-demo/nested", "d3-demo-2"] {
        world.ok(&format!("{PUBLISH} --folder {folder}"));
    }
    world.ok(&format!("verify {REMOTE}"));

    world
        .ok("publish other --public --repo acme/coreml --folder d3-demo")
        .says(&format!("deleted   d3-demo/{}", VISION[0]));
    for (folder, files) in [("d3-demo", &*OTHER), ("d3-demo/nested", &WHOLE), ("d3-demo-2", &WHOLE)] {
        world.put(&format!("expected/{folder}"), files);
    }
    world.put("expected", &world.files("theirs"));
    assert_same(&world.on_hub(""), &world.files("expected"));
}

#[test]
fn a_folder_that_holds_something_else_is_never_taken() {
    let world = World::new();
    world.write("theirs/d3-demo/thesis.txt", "mine");
    world.write("theirs/lists/registry.json", r#"{"format_version": 1, "bundles": []}"#);
    world.write("theirs/models/Mine.mlmodelc/model.mil", "mine");
    world.write("theirs/sums/SHA256SUMS", "mine");
    world.hub.add_folder(REPO, &commit(1), &world.path("theirs"));
    for (folder, file) in [
        ("d3-demo", "thesis.txt"),
        (".", "thesis.txt"),
        ("lists", "lists/registry.json"),
        ("models", "Mine.mlmodelc"),
        ("sums", "SHA256SUMS"),
    ] {
        world.exits(&format!("{PUBLISH} --folder {folder}"), 2).says(file).says("no part of a bundle");
    }
    assert_eq!(world.head(), commit(1));
}

#[test]
fn files_that_were_added_to_a_published_bundle_are_never_removed() {
    let world = World::new();
    world.put("tree/d3-demo", &OTHER);
    world.write("tree/d3-demo/.github/CODEOWNERS", "mine");
    world.write("tree/d3-demo/.gitignore", "mine");
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    world.ok(PUBLISH);
    assert!(
        [".github/CODEOWNERS", ".gitignore"].iter().all(|path| world.on_hub("d3-demo/")[*path] == b"mine")
    );
    world.write("tree/d3-demo/notes.txt", "mine");
    world.hub.add_folder(REPO, &commit(2), &world.path("tree"));
    world.exits(PUBLISH, 2).says("notes.txt").says("no part of a bundle");
    assert_eq!(world.head(), commit(2));
}

#[test]
fn a_bundle_may_be_the_root_of_a_private_repository_or_go_on_a_branch() {
    let world = World::new();
    for outcome in ["a new private repository", "nothing was sent"] {
        world.ok(&format!("{PUBLISH} --folder . --private")).says(outcome);
    }
    world.finish(world.command("verify hf://acme/coreml").env_remove("HF_TOKEN"), 2).says("is private");
    world.ok("pull hf://acme/coreml");
    assert_same(&world.files("d3-demo"), &WHOLE);

    let head = world.head();
    world.ok(&format!("{PUBLISH} --branch release/v2"));
    assert_eq!(world.head(), head);
    world.ok("verify hf://acme/coreml@release%2Fv2/d3-demo");
}

#[test]
fn publishing_needs_a_token_that_may_write_and_keeps_a_private_bundle_private() {
    let world = World::published();
    let head = world.head();
    let again = format!("{PUBLISH} --folder again");
    world.finish(world.command(&again).env_remove("HF_TOKEN"), 2).says("needs a token");
    world.finish(world.command(&again).env("HF_TOKEN", "hf_reader"), 2).says("was refused");
    world.exits(&format!("{again} --private"), 2).says("is public");
    assert_eq!(world.head(), head);
}

#[test]
fn a_concurrent_push_is_never_overwritten() {
    let world = World::new();
    world.write("theirs/notes.txt", "mine");
    let push = |number| world.hub.add_folder(REPO, &commit(number), &world.path("theirs"));
    world
        .during(PUBLISH, "/commit/", 3, || push(2))
        .says("another push has moved `main`")
        .says("nothing was");
    world.hub.inject_at("/commit/", 1, Fault::HangUp);
    world.during(PUBLISH, "/commit/", 3, || push(3)).says("does not hold these files");
    world.during(PUBLISH, "validate-yaml", 3, || push(4)).says("another push has moved `main`");
    assert_eq!(world.head(), commit(4));
    world.forget();
    world.ok(PUBLISH);
    assert_eq!(world.count("PUT", ""), 0);
    assert_eq!(world.on_hub("")["notes.txt"], b"mine");
}

#[test]
fn a_repository_that_appears_during_the_checks_is_not_written_to() {
    let world = World::new();
    world.write("theirs/d3-demo/thesis.txt", "mine");
    world.hub.add_folder(REPO, &commit(1), &world.path("theirs"));
    let headers = vec![("X-Error-Code", "RepoNotFound".into())];
    let absent = Fault::Reply { status: 404, headers, body: String::new() };
    world.hub.inject_at("/revision/", 1, absent.clone());
    world.exits(PUBLISH, 3).says("another push has created");
    // It appears only as it is being created: first with a file of theirs, and then empty and public.
    world.write("theirs/.gitattributes", "");
    world.hub.add_folder(REPO, &commit(1), &world.path("theirs"));
    world.hub.inject_at("/revision/", 2, absent.clone());
    world.exits(PUBLISH, 3).says("another push has created");
    world.hub.add_files(REPO, &commit(1), &Files::new());
    world.hub.inject_at("/revision/", 2, absent);
    world.exits(&format!("{PUBLISH} --private"), 3).says("came out public");
    assert_eq!(world.head(), commit(1));
}

#[test]
fn a_hole_in_the_published_listing_is_reported_and_not_recorded() {
    let world = World::new();
    let path = "d3-demo/readout.f32";
    world.hub.inject(Fault::Ignore { path: path.into() });
    for flags in ["", "--dry-run"] {
        world.exits(&format!("{PUBLISH} {flags}"), 2).says("would ignore").says(path);
    }
    assert_eq!(world.count("PUT", ""), 0);
    world.hub.clear_faults();
    world.hub.inject(Fault::DropFromCommit { path: path.into() });
    world.exits(&format!("{PUBLISH} --registry index.json"), 1).says("listing lacks").says(path);
    assert_eq!(world.names(), ["bundle"]);
    for arguments in [PULL, &format!("verify {REMOTE}")] {
        world.exits(arguments, 1).says("readout.f32").says("missing");
    }
    world.hub.clear_faults();
    world.ok(PUBLISH).says("1 added");

    world.put("other", &OTHER);
    for path in ["registry.json", VISION[0]] {
        world.hub.inject(Fault::DropFromCommit { path: format!("d3-demo/{path}") });
    }
    let differs =
        world.exits("publish other --public --repo acme/coreml --folder d3-demo", 1).says("was made");
    differs
        .says("other content for `d3-demo/registry.json`")
        .says(&format!("still has `d3-demo/{}`", VISION[0]));
}

#[test]
fn an_entrys_claim_of_a_full_check_is_no_evidence() {
    let world = World::new();
    world.ok(&format!("{PUBLISH} --dry-run"));
    world.ok(&format!("{PUBLISH} --dry-run")).says("has passed on this machine");
    TEXT.iter().for_each(|weights| world.flip(&format!("bundle/{weights}")));
    world.reseal("bundle", |entry| entry.check.level = CheckLevel::Full);
    world.exits(PUBLISH, 1).says("its full check runs now").says("weights: ");
}

#[test]
fn a_dry_run_needs_no_hub() {
    let world = World::new();
    let dry_run = || world.command(&format!("{PUBLISH} --dry-run --json"));
    let online = world.finish(&mut dry_run(), 0).json();
    world.hub.inject(Fault::HangUp);
    for (name, value) in [("HF_HUB_OFFLINE", "1"), ("D3PACK_HUB_RETRIES", "0")] {
        let offline = world.finish(dry_run().env(name, value), 0).says("for a new repository").json();
        assert_eq!((&offline["offline"], &offline["added"]), (&json!(true), &online["added"]));
    }
    world.flip("bundle/embeddings.f16");
    world.finish(dry_run().env("HF_HUB_OFFLINE", "1"), 1).says("embeddings.f16: changed");
}

#[test]
fn a_card_that_the_hub_refuses_stops_everything_before_an_upload() {
    let world = World::new();
    let body = json!({"errors": [{"message": "\"license\" must be one of"}]}).to_string();
    world.hub.inject_at("validate-yaml", usize::MAX, reply(400, &body));
    for flags in ["", "--folder .", "--dry-run"] {
        world.exits(&format!("{PUBLISH} {flags}"), 2).says("\"license\" must be one of");
    }
    assert_eq!((world.hub.head(REPO, "main"), world.count("PUT", "")), (None, 0));
}

#[test]
fn a_clone_that_converts_line_endings_still_verifies() {
    const RULE: &str = "*.onnx filter=lfs diff=lfs merge=lfs -text";
    for folder in [".", "d3-demo"] {
        let world = World::new();
        world.write("theirs/.gitattributes", RULE);
        world.hub.add_folder(REPO, &commit(1), &world.path("theirs"));
        world.ok(&format!("{PUBLISH} --folder {folder}"));
        world.ok(&format!("{PUBLISH} --folder {folder}")).says("Already published");
        for (path, source) in world.hub.files(REPO, "main") {
            world.write(&format!("origin/{path}"), std::fs::read(source).unwrap());
        }
        assert_eq!(text(&world.read("origin/.gitattributes")).lines().next(), Some(RULE));
        for git in [
            "-C origin init",
            "-C origin add .",
            "-C origin -c user.name=a -c user.email=a@localhost commit -m all",
            "clone -c core.autocrlf=true origin clone",
        ] {
            world.inside(Command::new("git"), git).env("GIT_CONFIG_GLOBAL", "/dev/null").succeeds();
        }
        world.ok(&format!("verify clone/{folder} --check none"));
    }
}

#[test]
fn a_withheld_token_goes_only_with_writes() {
    let world = World::new();
    let run = |arguments: &str, status| {
        world.finish(world.command(arguments).env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), status)
    };
    run(PUBLISH, 0);
    world.forget();
    run(PULL, 0);
    run("pull hf://acme/private", 2).says("unset HF_HUB_DISABLE_IMPLICIT_TOKEN");
    assert!(world.hub.requests().iter().all(|request| request.authorization.is_none()));
}
