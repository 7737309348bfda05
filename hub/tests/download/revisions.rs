//! Names, revisions and listings.

use d3pack_hub::RemoteFile;
use d3pack_mock_hub::Origin;

use crate::*;

const LATER: &str = "01234fffffffffffffffffffffffffffffffffff";

#[test]
fn files_arrive_with_their_digests() {
    let world = World::new();
    let snapshot = world.snapshot();
    let weights =
        RemoteFile { path: WEIGHTS.into(), bytes: WEIGHTS_BYTES, sha256: Some(WEIGHTS_SHA256.into()) };
    assert_eq!(snapshot.missing_bytes(&weights), WEIGHTS_BYTES);
    assert_eq!(snapshot.file(WEIGHTS), Ok(Some(weights)));
    assert_eq!(snapshot.file(CONFIG), Ok(Some(RemoteFile { path: CONFIG.into(), bytes: 9, sha256: None })));
    assert_eq!([snapshot.file("absent"), snapshot.file("sub dir")], [Ok(None), Ok(None)]);
    assert_eq!(world.fetch(&snapshot, WEIGHTS, None).unwrap().digest.sha256, WEIGHTS_SHA256);
    assert_eq!(world.fetch(&snapshot, CONFIG, None).unwrap().digest.sha256, CONFIG_SHA256);
    for path in [NESTED, "empty"] {
        assert!(world.fetch(&snapshot, path, None).unwrap().downloaded);
    }
}

#[test]
fn every_kind_of_revision_resolves_online_and_then_offline() {
    let world = World::new();
    world.mock.add_folder(REPO, LATER, world.source.path());
    world.mock.set_ref(REPO, "refs/pr/1", COMMIT);
    let upper = COMMIT.to_uppercase();
    for hub in [world.hub(), world.offline()] {
        for (revision, commit) in
            [("main", LATER), ("refs/pr/1", COMMIT), ("0123456", COMMIT), (&upper, COMMIT)]
        {
            let snapshot = hub.snapshot(REPO, revision).unwrap();
            assert_eq!(snapshot.commit(), commit);
            world.fetch(&snapshot, CONFIG, None).unwrap();
        }
    }
    assert_eq!(world.offline().snapshot(REPO, "01234ff").unwrap().commit(), LATER);
    assert_fails(world.offline().snapshot(REPO, "01234"), ErrorKind::Input, &["several"]);
}

#[test]
fn a_branch_that_moves_does_not_move_the_snapshot() {
    let world = World::new();
    let snapshot = world.hub().snapshot(REPO, "main").unwrap();
    let later = TempDir::new().unwrap();
    fs::write(later.path().join(CONFIG), "changed").unwrap();
    world.mock.add_folder(REPO, LATER, later.path());
    world.fetch(&snapshot, CONFIG, Some(CONFIG_SHA256)).unwrap();
    assert_eq!(world.hub().snapshot(REPO, "main").unwrap().commit(), LATER);
}

#[test]
fn a_sha256_repository_works_with_and_without_a_listing() {
    for faults in [vec![], vec![Fault::NoApi]] {
        let world = World::with(faults);
        world.mock.add_folder(REPO, OTHER_SHA256, world.source.path());
        for hub in [world.hub(), world.offline()] {
            let snapshot = hub.snapshot(REPO, "main").unwrap();
            assert_eq!(snapshot.file(CONFIG).unwrap().unwrap().sha256, None);
            world.fetch(&snapshot, CONFIG, Some(CONFIG_SHA256)).unwrap();
            world.fetch(&snapshot, WEIGHTS, Some(WEIGHTS_SHA256)).unwrap();
        }
        // From `git hash-object` in a repository made with `--object-format=sha256`.
        assert!(world.blob("0872a0db42eaed4b4a199aeb095e870d86d1c06f0009bd8f8c2ff238e450e02c").exists());
    }
}

#[test]
fn malformed_names_are_refused_without_a_request() {
    let world = World::new();
    for repo in ["", "tiny", "a/b/c", "../b", "a/..", "a--b/c", "a/b c", "a/b.git", "a/b?c", "/b"] {
        assert_fails(world.hub().snapshot(repo, "main"), ErrorKind::Input, &["OWNER/NAME"]);
    }
    for revision in ["", "..", "../main", "/main", "a\nb", "a b"] {
        assert_fails(world.hub().snapshot(REPO, revision), ErrorKind::Input, &["not a revision"]);
    }
    assert!(world.mock.requests().is_empty());
    assert_fails(world.snapshot().file("../x"), ErrorKind::Input, &["not a path"]);
    assert_fails(world.fetch(&world.snapshot(), CONFIG, Some("abc")), ErrorKind::Input, &["not a SHA-256"]);
}

#[test]
fn unknown_names_are_input_errors_and_leave_nothing() {
    let world = World::new();
    let words = ["`acme/other` does not exist", "Repository not found", "mock-request", "HF_TOKEN"];
    assert_fails(world.hub().snapshot("acme/other", "main"), ErrorKind::Input, &words);
    assert_fails(world.signed_in().snapshot("acme/other", COMMIT), ErrorKind::Input, &["your token"]);
    for revision in ["v9", LATER] {
        assert_fails(world.hub().snapshot(REPO, revision), ErrorKind::Input, &["no revision", revision]);
    }
    assert_eq!(fs::read_dir(world.cache.path()).unwrap().count(), 0);
}

#[test]
fn a_paged_listing_is_read_to_its_end() {
    let world = World::with([Fault::PageSize(2)]);
    let paths: Vec<_> = world.snapshot().files().unwrap().into_iter().map(|file| file.path).collect();
    assert_eq!(paths, [CONFIG, "empty", WEIGHTS, NESTED]);
    assert_eq!(world.mock.requests().len(), 3);
}

#[test]
fn a_next_page_on_another_origin_is_not_followed() {
    let world = World::new();
    let link = format!("<{}/page>; rel=\"next\"", world.mock.storage_endpoint());
    world.mock.inject_at("/tree/", 1, reply(200, &[("Link", &link)], "[]"));
    let snapshot = world.signed_in().snapshot(REPO, COMMIT).unwrap();
    assert_eq!(snapshot.files(), None);
    world.fetch(&snapshot, CONFIG, None).unwrap();
    assert!(world.mock.requests().iter().all(|request| request.origin == Origin::Hub));
}

#[test]
fn invalid_answers_never_become_file_names() {
    let item = |path: &str, oid: &str, lfs: &str| {
        format!(r#"[{{"type": "file", "size": 1, "path": "{path}", "oid": "{oid}", "lfs": {lfs}}}]"#)
    };
    for (part, fault, word) in [
        ("/tree/", reply(200, &[], &item("../a", COMMIT, "null")), "invalid path"),
        ("/tree/", reply(200, &[], &item("a", "../b", "null")), "invalid hash"),
        ("/tree/", reply(200, &[], &item("a", COMMIT, r#"{"oid": "../b"}"#)), "invalid hash"),
        ("/tree/", reply(200, &[("Link", "<?again>; rel=next")], "[]"), "never ends"),
        ("/revision/", reply(200, &[], r#"{"sha": "../a"}"#), "as a commit hash"),
    ] {
        let world = World::new();
        world.mock.inject_at(part, usize::MAX, fault);
        assert_fails(world.hub().snapshot(REPO, "main"), ErrorKind::Environment, &[word]);
        assert_eq!(fs::read_dir(world.cache.path()).unwrap().count(), 0);
    }
}
