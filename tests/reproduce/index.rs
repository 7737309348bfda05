use d3pack_registry::format::{Entry, Index, Publication};
use serde_json::json;

use super::*;

#[test]
fn concurrent_conversions_all_reach_the_index_and_earlier_bundles_stay() {
    let scratch = Scratch::empty();
    let convert = |flags: &str| {
        inside(&scratch, &format!("convert --size demo --registry meta/index.json {SMALL} {flags}"))
    };
    std::thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            scope.spawn(move || convert(&format!("--name {name}")).succeeds());
        }
    });
    convert("--name a --force").succeeds();
    convert("--name a --force --weights fp16").succeeds();
    let listed = inside(&scratch, "list meta/index.json --json").succeeds().json();
    let row = |item: &Value| {
        format!("{} {} {}", item["entry"]["name"], item["entry"]["recipe"]["weights"], item["path"])
    };
    let mut rows: Vec<_> = listed.as_array().unwrap().iter().map(|item| row(item).replace('"', "")).collect();
    rows.sort();
    assert_eq!(rows, ["a fp16 ../dist/a", "a int8 null", "b int8 ../dist/b", "c int8 ../dist/c"]);
    assert_eq!(files_under(&scratch.join("meta")), [scratch.join("meta/index.json")]);
    inside(&scratch, "list meta/index.json").succeeds().says("../dist/c");

    let found = inside(&scratch, "reproduce meta/index.json --only a --json").succeeds().json_lines();
    assert_eq!([&found[0]["places"], &found[1]["places"]], [&json!([]), &json!(["meta/../dist/a"])]);
    let digest = &found[1]["bundle_digest"].as_str().unwrap()[..12];
    assert_eq!(
        inside(&scratch, &format!("reproduce meta/index.json --only {digest} --json")).succeeds().json(),
        found[1]
    );
    inside(&scratch, "reproduce meta/index.json --only z").exits(2).says(digest);

    edit_json(&scratch.join("meta/index.json"), |index| {
        index["bundles"][0]["entry"]["recipe"]["graph_version"] = json!(0);
        index["bundles"][1]["entry"]["name"] = json!("renamed");
    });
    let found =
        inside(&scratch, "reproduce meta/index.json --json").exits(1).says("graph version 0").json_lines();
    assert_eq!(
        found.iter().map(|it| it["reproduced"] == true).collect::<Vec<_>>(),
        [false, false, true, true]
    );
}

#[test]
fn racing_updates_lose_nothing() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let path = &scratch.join("index.json");
    let (entry, _) = &Entry::read(&scratch.bundle()).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..8 {
            scope.spawn(move || {
                for number in [0, 1, 2, 3, 3] {
                    let publication = Publication {
                        repo: REPO.into(),
                        revision: commit(4 * writer + number),
                        folder: "".into(),
                    };
                    Index::update(path, |index| index.record_publication(entry, publication)).unwrap();
                }
            });
        }
    });
    Index::update(path, |index| index.add(entry.clone(), Some("bundle".into()))).unwrap();
    let published: Vec<_> =
        Index::read(path).unwrap().bundles.iter().map(|item| item.published.len()).collect();
    assert_eq!(published, [32]);
}

#[test]
fn several_sizes_share_one_index() {
    let world = World::with_demo();
    for (size, number) in [("lite", 2), ("nano", 3)] {
        let repo = &d3pack_registry::Family::pinned().by_size(size).unwrap().repo;
        world.hub.add_folder(repo, &commit(number), &world.scratch.checkpoint());
    }
    world
        .d3pack(&format!(
            "convert --size lite,nano --revision main --out all --registry all/index.json {SMALL}"
        ))
        .succeeds();
    let index = Index::read(&world.scratch.join("all/index.json")).unwrap();
    assert_eq!(
        index.bundles.iter().map(|item| item.path.as_deref().unwrap()).collect::<Vec<_>>(),
        ["d3-lite", "d3-nano"]
    );
}

#[test]
fn an_unusable_index_is_refused_before_any_work_and_left_alone() {
    let hub = MockHub::start();
    let scratch = Scratch::empty();
    let world = World { hub, scratch };
    let convert = |index| world.d3pack(&format!("convert --repo {REPO} --out out --registry {index}"));
    for (content, message) in [
        ("", "an empty file"),
        ("{\"bundles\": [", "cannot be used"),
        (r#"{"name": "x"}"#, "not a registry index"),
        (r#"{"format_version": 4, "bundles": []}"#, "upgrade d3pack"),
        (r#"{"format_version": 1, "bundles": [], "owner": "me"}"#, "the key `owner`"),
    ] {
        write(&world.scratch.join("index.json"), content);
        convert("index.json").exits(2).says(message);
        assert_eq!(fs::read_to_string(world.scratch.join("index.json")).unwrap(), content);
    }
    convert("out/index.json").exits(2).says("inside the bundle");
    convert(".").exits(2).says("not a regular file");
    convert("index.json/below.json").exits(3).says("cannot write");
    assert!(world.hub.requests().is_empty());
    assert_eq!(files_under(&world.scratch.join("")).len(), 1);
}

#[test]
fn converting_again_keeps_the_source_that_others_can_fetch() {
    let world = World::with_demo();
    let path = world.scratch.join("index.json");
    let (first, _) = Entry::read(&world.scratch.bundle()).unwrap();
    let with_source = |repo: Option<&str>| {
        let mut entry = first.clone();
        entry.source.repo = repo.map(String::from);
        entry
    };
    let mut index = Index::read(&path).unwrap();
    let kept = |index: &mut Index, repo| {
        index.add(with_source(repo), None);
        index.bundles[0].entry.source.repo.clone().unwrap()
    };
    assert_eq!(kept(&mut index, None), REPO);
    assert_eq!(kept(&mut index, Some("acme/moved")), "acme/moved");
    index.record_publication(
        &first,
        Publication { repo: "acme/coreml".into(), revision: commit(9), folder: "".into() },
    );
    assert_eq!(kept(&mut index, Some("acme/fork")), "acme/moved");
}

#[test]
fn a_checkpoint_serves_the_local_bundles_of_an_index_and_not_the_demo() {
    let scratch = Scratch::with_checkpoint(&d3pack_testkit::Recipe::named("ultra"));
    for source in ["--checkpoint source", "--size demo"] {
        inside(&scratch, &format!("convert {source} --registry index.json {SMALL}")).succeeds();
    }
    assert_eq!(
        inside(&scratch, "reproduce index.json --checkpoint source --json").succeeds().json_lines().len(),
        2
    );
}
