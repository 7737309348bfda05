use d3pack_mock_hub::Fault;
use d3pack_testkit::Recipe;
use serde_json::json;

use super::*;

const SHARD: &str = "model.safetensors";

/// Its embeddings, of 19 MB, are its only tensor that is too large to keep, and take two blocks.
fn world() -> World {
    let mut recipe = Recipe::named("causal").with_config(json!({"text_config": {"vocab_size": 150_000}}));
    (recipe.shard_bytes, recipe.index) = (u64::MAX, false);
    World::new(Scratch::with_checkpoint(&recipe))
}

#[test]
fn streaming_stores_no_weight_and_moves_each_byte_at_most_twice() {
    let world = world();
    let length = world.scratch.checkpoint().join(SHARD).metadata().unwrap().len();
    fs::create_dir(world.scratch.join("tmp")).unwrap();
    // No file of over 1,024 blocks, 1 MB at most, can be written anywhere.
    let unlimited = world.d3pack("reproduce bundle --no-cache");
    let mut limited = Command::new("/bin/sh");
    limited
        .args(["-c", r#"ulimit -f 1024; exec "$@""#, "sh"])
        .arg(unlimited.get_program())
        .args(unlimited.get_args());
    for (name, value) in unlimited.get_envs() {
        match value {
            Some(value) => limited.env(name, value),
            None => limited.env_remove(name),
        };
    }
    limited
        .current_dir(world.scratch.join(""))
        .env("TMPDIR", world.scratch.join("tmp"))
        .succeeds()
        .says("Streamed");
    assert_eq!(files_under(&world.scratch.join("tmp")), Vec::<PathBuf>::new());
    // The cache's other parts are shared with every test.
    let caches_a_model = || {
        let listed = world.d3pack("cache --json").succeeds().json();
        listed["items"].as_array().unwrap().iter().any(|item| item["part"] == "models")
    };
    assert!(!caches_a_model());
    assert!((length + 19_000_000..=2 * length).contains(&world.hub.bytes_sent(SHARD)));
    let replies =
        world.hub.requests().iter().filter(|request| request.file.as_deref() == Some(SHARD)).count();
    assert!(replies <= 8, "{replies}");

    world.forget();
    for _ in 0..2 {
        world.d3pack("reproduce bundle").succeeds();
    }
    assert_eq!(world.hub.bytes_sent(SHARD), length);
    assert!(caches_a_model());
}

#[test]
fn passing_faults_are_survived_with_and_without_the_cache() {
    let world = world();
    let faults =
        [Fault::Cut(0.4), Fault::Stall(0.4), Fault::RateLimit { retry_after: 1 }, Fault::Status(500)];
    for (flag, more) in [("--no-cache", None), ("", Some(Fault::FlipByte))] {
        let requests_with = |fault: Option<&Fault>| {
            world.forget();
            world.hub.clear_faults();
            if more.is_none() {
                // Streaming first asks for a single byte, which this lets through whole.
                world.hub.inject_at(SHARD, 1, Fault::Cut(1.0));
            } else {
                world.hub.inject(Fault::IgnoreRange);
            }
            fault.iter().for_each(|&fault| world.hub.inject_at(SHARD, 1, fault.clone()));
            world.d3pack(&format!("reproduce bundle {flag}")).env("HF_HUB_DOWNLOAD_TIMEOUT", "1").succeeds();
            world.hub.requests().iter().filter(|request| request.target.contains(SHARD)).count()
        };
        let when_healthy = requests_with(None);
        for fault in faults.iter().chain(&more) {
            assert!(requests_with(Some(fault)) > when_healthy, "{fault:?} did not strike with {flag:?}");
        }
    }
}

#[test]
fn lasting_faults_are_blamed_on_the_network_and_not_on_the_bundle() {
    let world = world();
    for (flag, fault, message) in [
        ("--no-cache", Fault::IgnoreRange, "without `--no-cache`"),
        ("--no-cache", Fault::FlipByte, "the download was wrong"),
        ("", Fault::FlipByte, "expected sha256"),
        ("--no-cache", Fault::RateLimit { retry_after: 4000 }, "try again then"),
    ] {
        world.hub.clear_faults();
        world.hub.inject_at(SHARD, usize::MAX, fault);
        let outcome = world.d3pack(&format!("reproduce bundle --json {flag}")).exits(3).says(message);
        assert_eq!(outcome.json()["reproduced"], false);
    }
    world.hub.clear_faults();
    world.d3pack("reproduce bundle").succeeds();
}

#[test]
fn a_range_that_differs_from_the_hashed_stream_is_never_converted() {
    let world = world();
    for (damaged_replies, status) in [(1, 0), (usize::MAX, 3)] {
        world.hub.clear_faults();
        // The readout's stream is held up by a rate limit, which keeps the second pass from starting.
        world.hub.inject_at("readout.safetensors", 1, Fault::RateLimit { retry_after: 3 });
        world.hub.clear_requests();
        let length = world.scratch.checkpoint().join(SHARD).metadata().unwrap().len();
        let outcome = std::thread::scope(|scope| {
            let run = scope.spawn(|| world.d3pack("reproduce bundle --no-cache").exits(status));
            // The mock settles a reply's faults before it sends any of it.
            while world.hub.bytes_sent(SHARD) < 2 && !run.is_finished() {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            world.hub.inject_at(SHARD, damaged_replies, Fault::FlipByte);
            run.join().unwrap()
        });
        outcome.says(if status == 0 { "reproduces" } else { "arrived damaged 3 times" });
        assert!(world.hub.bytes_sent(SHARD) > 2 * length);
    }
}

#[test]
fn offline_mode_makes_no_request_and_uses_the_cache() {
    let world = World::with_demo();
    let offline = |arguments, status| {
        world.hub.clear_requests();
        let outcome = world.d3pack(arguments).env("HF_HUB_OFFLINE", "1").exits(status);
        assert!(world.hub.requests().is_empty());
        outcome
    };
    offline("reproduce bundle", 3).says("offline");
    world.d3pack("reproduce bundle").succeeds();
    offline("reproduce bundle", 0);
    offline("reproduce bundle --no-cache", 3).says("offline");
    offline("outdated bundle", 3).says("offline");
}
