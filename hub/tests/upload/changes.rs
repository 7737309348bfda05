//! What a commit sends, changes and leaves alone.

use crate::*;

#[test]
fn a_first_commit_creates_the_repository_and_sends_each_content_once() {
    let world = World::new();
    let progress = Recorder::default();
    let commit = world.bundle();
    let plan = world.hub().plan_commit(&commit).unwrap();
    assert_eq!((plan.repo_exists, &plan.parent, plan.added.len()), (false, &None, 5));
    assert_eq!((plan.bytes_to_send, world.mock.head(REPO, "main")), (DISTINCT_BYTES, None));

    let committed = world.hub().commit(&commit, &progress).unwrap();
    world.assert_holds(&commit, &committed);
    assert_eq!((committed.plan.repo_exists, committed.bytes_sent), (false, DISTINCT_BYTES));
    assert_eq!(committed.url, format!("{}/{REPO}/commit/{}", world.mock.endpoint(), committed.commit));
    assert_eq!(progress.lines(), [format!("Uploading {DISTINCT_BYTES}"), "end".into()]);
    for file in &commit.files {
        assert_eq!(world.received(file), file.digest.bytes, "{}", file.path);
    }
    assert_eq!(["/part/", "/verify", "/commit/"].map(|part| world.count(part)), [11, 2, 1]);
    assert_eq!(fs::read_dir(&world.cache).unwrap().count(), 0);

    let snapshot = world.hub_with(|settings| settings.token = None).snapshot(REPO, "main").unwrap();
    let weights = snapshot.file("mini/b/weight.bin").unwrap().unwrap();
    assert!(snapshot.read(&weights, u64::MAX).unwrap() == pattern(WEIGHTS_BYTES));
}

#[test]
fn the_same_files_again_make_no_commit() {
    let world = World::new();
    let first = world.publish(&world.bundle()).unwrap();
    world.mock.clear_requests();
    let second = world.publish(&world.bundle()).unwrap();
    assert!(second.plan.is_empty() && !first.plan.is_empty());
    assert_eq!((second.commit, second.bytes_sent, second.plan.unchanged.len()), (first.commit, 0, 5));
    assert!(world.mock.requests().iter().all(|request| request.method == "GET"));
}

#[test]
fn the_plan_is_what_the_commit_then_does() {
    let world = World::new();
    let parent = world.publish(&world.bundle()).unwrap().commit;
    let mut commit = world.bundle();
    commit.files[1] = world.file("mini/c/weight.bin", &pattern(WEIGHTS_BYTES));
    commit.files[2] = world.file("mini/table.f16", &[0; TABLE_BYTES as usize]);
    commit.files[3] = world.file(ODD_NAME, b"[]\n");
    world.mock.clear_requests();

    let plan = world.hub().plan_commit(&commit).unwrap();
    assert_eq!((plan.parent.as_ref(), plan.bytes_to_send), (Some(&parent), TABLE_BYTES + 3));
    assert_eq!(plan.added, ["mini/c/weight.bin"]);
    assert_eq!(plan.changed, ["mini/table.f16", ODD_NAME]);
    assert_eq!(plan.unchanged, ["mini/a/weight.bin", "mini/empty.bin"]);
    assert_eq!(plan.deleted, ["mini/b/weight.bin"]);
    let requests = world.mock.requests();
    assert!(requests.iter().all(|request| request.method == "GET" || request.target.contains("/preupload/")));
    assert_eq!(world.hub_with(|settings| settings.token = None).plan_commit(&commit).unwrap(), plan);

    let committed = world.publish(&commit).unwrap();
    assert_eq!((committed.bytes_sent, committed.plan), (plan.bytes_to_send, plan));
    assert_eq!(world.received(&commit.files[1]), 0);
}

#[test]
fn only_replaced_folders_lose_files() {
    let world = World::new();
    let paths = ["README.md", "docs/a", "mini/kept", "mini/old/a", "mini2/a", "nano/a"];
    world.publish(&Commit::new(REPO, "Seed", paths.map(|path| world.file(path, b"x")).into())).unwrap();
    world.mock.inject(Fault::PageSize(2));
    let mut commit = Commit::new(REPO, "Replace", vec![world.file("mini/new", b"y")]);
    (commit.replace, commit.keep) = (vec!["mini/".into()], vec!["mini/kept".into()]);
    assert_eq!(world.publish(&commit).unwrap().plan.deleted, ["mini/old/a"]);

    (commit.replace, commit.keep) = (vec![String::new()], vec!["README.md".into(), "docs".into()]);
    world.publish(&commit).unwrap();
    assert_eq!(world.paths(), [".gitattributes", "README.md", "docs/a", "mini/new"]);
}

#[test]
fn many_files_are_asked_about_in_batches_and_committed_together() {
    let world = World::new();
    let files = (0..257).map(|index| world.file(&format!("{index}.bin"), format!("{index}").as_bytes()));
    world.publish(&Commit::new(REPO, "Many", files.collect())).unwrap();
    assert_eq!(["/preupload/", "/batch", "/commit/"].map(|part| world.count(part)), [2, 2, 1]);
}

#[test]
fn an_inline_file_of_many_blocks_arrives_whole() {
    let world = World::new();
    let text: String = (0..150_000).map(|number| format!("{number} ")).collect();
    world.publish(&Commit::new(REPO, "Text", vec![world.file("tokenizer.json", text.as_bytes())])).unwrap();
    assert_eq!(world.count("/batch"), 0);
}

#[test]
fn a_new_branch_of_a_new_private_repository_starts_from_main() {
    let world = World::new();
    let mut commit = Commit { branch: "release/v2".into(), private: true, ..world.bundle() };
    assert!(world.publish(&commit).unwrap().plan.private);
    assert_eq!(world.paths(), [".gitattributes"]);
    let stranger = world.hub_with(|settings| settings.token = None);
    assert_fails(stranger.snapshot(REPO, "main"), ErrorKind::Input, &["private"]);

    commit.branch = "next".into();
    let plan = world.hub().plan_commit(&commit).unwrap();
    assert_eq!((plan.repo_exists, plan.branch_exists), (true, false));
    assert_eq!((plan.parent, world.mock.head(REPO, "next")), (world.mock.head(REPO, "main"), None));
}

#[test]
fn a_sha256_repository_takes_commits() {
    let world = World::new();
    let commit = world.bundle();
    world.mock.add_folder(REPO, &"f".repeat(64), world.source.path());
    assert!(world.publish(&commit).unwrap().plan.is_empty());
    let changed = Commit::new(REPO, "Change", vec![world.file(ODD_NAME, b"[]\n")]);
    assert_eq!(world.publish(&changed).unwrap().commit.len(), 64);
}
