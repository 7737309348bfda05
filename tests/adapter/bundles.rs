use d3pack_base::hash::sha256_hex;
use d3pack_mock_hub::MockHub;
use d3pack_registry::format::Entry;
use d3pack_runtime::{Backend, MediaPolicy, Model, Options, Request};

use super::*;

/// The largest difference from the answers that PEFT's merge gives.
pub fn distance_from_peft(model: &mut Model, name: &str) -> f64 {
    let mut largest = 0.0_f64;
    for (file, expected) in recorded(name)["answers"].as_object().unwrap() {
        let requests = fs::read_to_string(fixtures_dir().join(file)).unwrap();
        let request = Request::parse(requests.lines().next().unwrap()).unwrap();
        let request = request.with_media_policy(MediaPolicy::Files(fixtures_dir()));
        for (question, answer) in model.answer(&request).unwrap().answers {
            let expected: Vec<f64> = serde_json::from_value(expected[&question].clone()).unwrap();
            let found = answer.unwrap().probabilities();
            assert!(found.len() == expected.len() && found.iter().all(|p| p.is_finite()));
            largest = found.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(largest, f64::max);
        }
    }
    largest
}

#[test]
fn bundles_answer_as_pefts_merge_does_and_have_the_same_bytes_on_any_cpu() {
    for name in ["backbone", "trainable"] {
        let scratch = scratch(name);
        let flags = "--buckets 192 --patches 320 --weights fp16 --check none";
        inside(&scratch, &format!("convert --checkpoint source --adapter tuned --out bundle {flags}"))
            .succeeds();
        // On a Mac the default is Core ML, whose fp16 arithmetic is not this close.
        let mut options = Options::default();
        options.backend = Backend::Native;
        let mut bundle = Model::open(&scratch.bundle(), &options).unwrap();
        let mut base = Model::open_checkpoint(&scratch.checkpoint()).unwrap();
        let [with, without] = [&mut bundle, &mut base].map(|model| distance_from_peft(model, name));
        println!("{name}: {with:.1e} with the adapter, {without:.1e} without");
        assert!(with < 1e-3 && without > 0.02);
        if name == "backbone" {
            inside(&scratch, "reproduce bundle --checkpoint source --adapter tuned")
                .envs([("D3PACK_SIMD", "off"), ("RAYON_NUM_THREADS", "3")])
                .succeeds();
        }
    }
}

#[test]
fn an_adapted_model_is_recorded_as_one_and_reproduced_only_with_its_adapter() {
    let scratch = scratch("text");
    let hub = MockHub::start();
    hub.add_folder("acme/model", &"01".repeat(20), &scratch.checkpoint());
    let run = |arguments: &str| {
        let mut command = inside(&scratch, arguments);
        command
            .env_remove("HF_HUB_OFFLINE")
            .env("HF_ENDPOINT", hub.endpoint())
            .env("HF_HOME", scratch.join("hf"));
        command
    };
    let convert = format!("convert --repo acme/model --registry index.json {SMALL}");
    configure(&scratch, "base_model_name_or_path", json!("acme/other"));
    run(&format!("{convert} --adapter tuned --dry-run"))
        .succeeds()
        .says("changes 7 tensors")
        .says("dist/model-tuned");
    run(&convert).succeeds();
    let said = run(&format!("{convert} --adapter tuned --report page.html"))
        .succeeds()
        .says("the worst, language_model.layers.");
    assert!(!said.says("names \"acme/other\" as its base").stderr.contains("little of"));

    let [stock, tuned] =
        ["dist/model", "dist/model-tuned"].map(|name| Entry::read(&scratch.join(name)).unwrap().0);
    let hashes =
        [CONFIG, WEIGHTS].map(|file| sha256_hex(&fs::read(scratch.join("tuned").join(file)).unwrap()));
    let listing =
        format!("{}  {CONFIG}\n{}  {WEIGHTS}\n{}  base\n", hashes[0], hashes[1], stock.source.model_sha256);
    assert_eq!(tuned.source.model_sha256, sha256_hex(listing.as_bytes()));
    let card = fs::read_to_string(scratch.join("dist/model-tuned/README.md")).unwrap();
    assert!(card.contains("base_model_relation: finetune") && card.contains(&hashes[1]), "{card}");
    let page = fs::read_to_string(scratch.join("page.html")).unwrap();
    assert!(page.contains(&format!("merged into {}; after rounding", stock.source.model_sha256)));

    hub.clear_requests();
    copy_adapter("generator", &scratch.join("other"));
    run("reproduce dist/model-tuned --no-cache").exits(2).says("--adapter DIR");
    run("reproduce dist/model-tuned --no-cache --adapter other").exits(2).says("not the recorded adapter");
    run("reproduce dist/model --adapter tuned").exits(2).says("without an adapter");
    assert!(hub.requests().is_empty());
    let lines =
        run("reproduce index.json --no-cache --adapter other --adapter tuned --json").succeeds().json_lines();
    assert_eq!(lines.len(), 2);

    // A new bundle of the stock model does not stand in for the fine-tune.
    let mut newer = Recipe::named("uneven");
    newer.seed += 1;
    newer.write(&scratch.join("newer")).unwrap();
    hub.add_folder("acme/model", &"02".repeat(20), &scratch.join("newer"));
    run(&format!("{convert} --force")).succeeds();
    let standings = run("outdated index.json --json").exits(1).says("an adapter fits only").json();
    assert_eq!([0, 1, 2].map(|at| &standings[at]["state"]), ["superseded", "outdated", "current"]);
    run(&format!("{convert} --adapter other --name model-tuned --force")).succeeds();
    assert_eq!(run("outdated index.json --json").succeeds().json()[1]["state"], "superseded");
}

#[test]
fn an_update_that_is_not_in_the_bundle_is_warned_of() {
    let scratch = scratch("backbone");
    let convert = format!("convert --checkpoint source --adapter tuned --out bundle --force --json {SMALL}");
    inside(&scratch, &format!("{convert} --dry-run")).succeeds().says("leaves out the vision tower");
    copy_adapter("text", &scratch.join("tuned"));
    configure(&scratch, "lora_alpha", recorded("text")["survival"][2]["lora_alpha"].clone());
    let printed = inside(&scratch, &convert).succeeds().says("`--weights fp16`").json();
    assert_eq!(printed["adapter"]["survival"]["weak_tensors"], 7);
    configure(&scratch, "lora_alpha", json!(0));
    inside(&scratch, &convert).succeeds().says("all zero");
    configure(&scratch, "lora_alpha", json!(1e9));
    inside(&scratch, &convert).exits(2).says("beyond fp16's range").says("`lora_alpha`");
}
