//! Commits that must not be made, and where the token may go.

use crate::*;

#[test]
fn bad_input_is_refused_before_any_request() {
    let world = World::new();
    type Spoil = fn(&mut Commit);
    let cases: [(Spoil, &str); 12] = [
        (|commit| commit.repo = "bundle".into(), "OWNER/NAME"),
        (|commit| commit.branch = "a b".into(), "not a revision"),
        (|commit| commit.branch = "f".repeat(40), "is a commit"),
        (|commit| commit.summary = " ".into(), "no summary"),
        (|commit| commit.replace = vec!["/".into()], "not a path"),
        (|commit| commit.files[0].path = "../a".into(), "not a path"),
        (|commit| commit.files[0].path = "a/.git/config".into(), "git itself"),
        (|commit| commit.files[0].path = ODD_NAME.into(), "twice"),
        (|commit| commit.files[0].path = "mini/b".into(), "both a file and a folder"),
        (|commit| commit.files[0].digest.sha256 = "abc".into(), "64 lowercase"),
        (|commit| commit.files[2].digest.sha256 = commit.files[0].digest.sha256.clone(), "cannot be right"),
        (|commit| commit.files[0].local.push("absent"), "cannot read"),
    ];
    for (spoil, words) in cases {
        let mut commit = world.bundle();
        spoil(&mut commit);
        assert_fails(world.hub().plan_commit(&commit), ErrorKind::Input, &[words]);
        assert_fails(world.publish(&commit), ErrorKind::Input, &[words]);
    }
    assert!(world.mock.requests().is_empty());
}

#[test]
fn offline_mode_and_a_missing_token_make_no_request() {
    let world = World::new();
    let commit = world.bundle();
    let offline = world.hub_with(|settings| settings.offline = true);
    assert_fails(offline.plan_commit(&commit), ErrorKind::Environment, &["HF_HUB_OFFLINE"]);
    assert_fails(offline.commit(&commit, &Silent), ErrorKind::Environment, &["HF_HUB_OFFLINE"]);
    let anonymous = world.hub_with(|settings| settings.token = None);
    assert_fails(anonymous.commit(&commit, &Silent), ErrorKind::Input, &["HF_TOKEN"]);
    assert!(world.mock.requests().is_empty());
}

#[test]
fn a_token_that_may_not_write_is_named_as_the_cause() {
    let world = World::new();
    world.mock.require_token("hf_another");
    assert_fails(world.publish(&world.bundle()), ErrorKind::Input, &["HTTP 403", "write access", "HF_TOKEN"]);
}

#[test]
fn the_token_stays_on_the_hub() {
    let world = World::new();
    let elsewhere = format!("{}/elsewhere", world.mock.storage_endpoint());
    world.mock.inject_at("/verify", 1, reply(307, &[("Location", &elsewhere)], ""));
    world.publish(&world.bundle()).unwrap();
    assert_eq!(world.count("/elsewhere"), 1);
    for request in world.mock.requests() {
        let wanted = request.origin == Origin::Hub && !request.target.contains(SIGNATURE);
        assert_eq!(request.authorization.is_some(), wanted, "{}", request.target);
    }
}

#[test]
fn a_file_that_has_changed_is_never_published() {
    for (index, longer) in [(0, false), (2, false), (3, false), (0, true), (4, true)] {
        let world = World::new();
        let commit = world.bundle();
        let file = &commit.files[index];
        let mut content = fs::read(&file.local).unwrap();
        if longer {
            content.push(0);
        } else {
            content[1] ^= 1;
        }
        fs::write(&file.local, content).unwrap();
        assert_fails(world.publish(&commit), ErrorKind::Check, &[&file.path, "no longer matches"]);
        assert_eq!(world.count("/commit/"), 0);
        assert!(world.received(file) < file.digest.bytes.max(1));
    }
}

#[test]
fn a_file_that_shrinks_during_the_upload_is_noticed() {
    let world = World::new();
    let commit = world.bundle();
    let shrink = |_: &str| fs::write(&commit.files[2].local, "short").unwrap();
    let result = world.hub().commit(&commit, &Recorder::with_hook(&shrink));
    assert_fails(result, ErrorKind::Check, &["table.f16", "no longer matches"]);
}

#[test]
fn an_ignored_file_stops_the_plan_and_the_commit() {
    let world = World::new();
    world.mock.inject(Fault::Ignore { path: "mini/table.f16".into() });
    let words = ["ignore `mini/table.f16`", ".gitignore"];
    assert_fails(world.publish(&world.bundle()), ErrorKind::Input, &words);
    assert_fails(world.hub().plan_commit(&world.bundle()), ErrorKind::Input, &words);
    assert_eq!((world.count("/lfs/"), world.count("/commit/")), (0, 0));
}

#[test]
fn an_object_that_the_hub_turns_down_gives_its_reason() {
    let world = World::new();
    let commit = world.bundle();
    let object = serde_json::json!({"oid": commit.files[0].digest.sha256, "error": {"message": "Too big"}});
    world.mock.inject_at("/batch", 1, reply(200, &[], &format!(r#"{{"objects":[{object}]}}"#)));
    assert_fails(world.publish(&commit), ErrorKind::Input, &["mini/a/weight.bin", "Too big"]);
}

#[test]
fn a_stale_parent_or_a_file_in_a_folder_s_place_is_refused() {
    let world = World::new();
    let first = world.publish(&world.bundle()).unwrap();
    let mut commit = Commit::new(REPO, "Next", vec![world.file("index.json", b"{}")]);
    commit.parent = first.plan.parent;
    assert_fails(world.publish(&commit), ErrorKind::Environment, &["another push"]);
    commit.parent = Some(first.commit);
    commit.files[0].path = "mini/a".into();
    assert_fails(world.publish(&commit), ErrorKind::Input, &["`mini/a` would be both"]);
    commit.replace = vec!["mini".into()];
    world.publish(&commit).unwrap();
}

#[test]
fn nothing_meant_to_be_private_goes_to_a_repository_that_came_out_public() {
    let world = World::new();
    world.publish(&Commit::new(REPO, "Someone was quicker", vec![])).unwrap();
    world.mock.inject_at("/revision/", 1, reply(404, &[("X-Error-Code", "RepoNotFound")], ""));
    let commit = Commit { private: true, ..world.bundle() };
    assert_fails(world.publish(&commit), ErrorKind::Environment, &["came out public"]);
    assert_eq!(world.count("/preupload/"), 0);
}
