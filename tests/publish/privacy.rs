//! What is the user's own is published for others only when they say so.

use d3pack_mock_hub::Fault;
use d3pack_testkit::demo_dir;
use serde_json::{Value, json};

use super::world::*;

const SOURCE: &str = "acme/source";

/// Puts a copy of [`WHOLE`] in `folder`, with these keys of its entry replaced.
fn with_entry(world: &World, folder: &str, changes: &[(&str, &str, Value)]) {
    world.put(folder, &WHOLE);
    let mut entry: Value = serde_json::from_slice(&WHOLE["registry.json"]).unwrap();
    changes.iter().for_each(|(part, key, value)| entry[part][key] = value.clone());
    let entry: d3pack_registry::format::Entry = serde_json::from_value(entry).unwrap();
    let bytes = d3pack_base::files::json_bytes(&entry);
    world.write(&format!("{folder}/SHA256SUMS"), entry.checksums(&bytes));
    world.write(&format!("{folder}/registry.json"), bytes);
}

fn from_repo(repo: &str, revision: &str) -> [(&'static str, &'static str, Value); 2] {
    [("source", "repo", json!(repo)), ("source", "revision", json!(revision))]
}

#[test]
fn nothing_of_the_users_own_goes_to_a_public_repository_unasked() {
    let world = World::published();
    world.hub.add_folder(SOURCE, &commit(1), &demo_dir().join("checkpoint"));
    world.ok("publish bundle --repo acme/secret --folder . --private");
    let secret = world.hub.head("acme/secret", "main").unwrap();
    let head = world.head();
    world.forget();
    let refused = |folders: &str, words: &str| {
        for flags in ["", "--dry-run", "--branch draft"] {
            let publish = format!("publish {folders} --repo {REPO} --folder new {flags}");
            world.exits(&publish, 2).says(words).says("--public");
        }
    };
    let adapter = json!({"base_sha256": "", "files": {}, "survival": null});
    let calibration = json!({"version": 1, "builtin": false, "requests": 50, "sha256": ""});
    let owns: [(&[_], &str); 5] = [
        (&[("source", "files", json!({}))], "a local checkpoint"),
        (&[("source", "adapter", adapter)], "an adapter"),
        (&[("recipe", "calibration", calibration)], "your requests"),
        (&from_repo("acme/secret", &secret), "private, gated or gone"),
        (&from_repo(SOURCE, &commit(2)), "private, gated or gone"),
    ];
    for (changes, words) in owns {
        with_entry(&world, "own", changes);
        refused("own", words);
    }
    world.put("other", &OTHER);
    refused("bundle other", "`other` was converted from a local checkpoint");
    world.put("own", &WHOLE);
    world.write("own/tickets.csv", "mine");
    world.reseal("own", |entry| {
        drop(entry.files.insert("tickets.csv".into(), entry.files["README.md"].clone()))
    });
    refused("own", "tickets.csv");
    world.remove("own");

    with_entry(&world, "own", &from_repo(SOURCE, &commit(1)));
    let info = |info: Value| reply(200, &info.to_string());
    for (fault, words) in [
        (Fault::Gated { token: TOKEN.into() }, "private, gated or gone"),
        (info(json!({"private": false, "gated": "manual"})), "private, gated or gone"),
        (info(json!({"private": true})), "private, gated or gone"),
        (Fault::Status(418), "cannot be shown to be public"),
    ] {
        world.hub.inject_at(SOURCE, usize::MAX, fault);
        refused("own", words);
        world.hub.clear_faults();
    }
    assert_eq!(world.head(), head);
    assert!(world.hub.requests().iter().all(|request| matches!(&*request.method, "GET" | "HEAD")));
    world.ok(&format!("publish own --repo {REPO} --folder new")).says("the public repository");
}

#[test]
fn a_new_repository_for_the_users_own_is_private_unless_they_say_otherwise() {
    let world = World::empty();
    world.put("own", &OTHER);
    let publish = |flags: &str| world.ok(&format!("publish own {flags}"));
    let fetch = |repo: &str, status| {
        world.finish(world.command(&format!("verify hf://{repo}/other")).env_remove("HF_TOKEN"), status)
    };
    let mut offline = world.command("publish own --repo acme/mine --dry-run");
    world.finish(offline.env("HF_HUB_OFFLINE", "1"), 0).says("a new private repository");
    publish("--repo acme/mine").says("a local checkpoint").says("a new private repository");
    fetch("acme/mine", 2).says("is private");
    publish("--repo acme/mine --branch next --folder again").says("the private repository");
    assert_eq!(publish("--repo acme/mine --public --json").json()["private"], true);
    publish("--repo acme/ours --public").says("a new public repository");
    fetch("acme/ours", 0);
}
