//! `--keep-fp16 auto`.

use std::fs;

use d3pack_base::files;
use d3pack_registry::format::{Entry, Storage, TensorMap};
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, demo_dir};

use super::specimen::{finer_than_fp16, with_one_coarse_projection};

const FLAGS: &str = "--buckets 448 --patches none --keep-fp16 auto --force";

fn entry(scratch: &Scratch) -> Entry {
    Entry::read(&scratch.bundle()).unwrap().0
}

#[test]
fn it_finds_the_one_projection_that_needs_it_and_the_recipe_replays_that() {
    let scratch = with_one_coarse_projection();
    scratch.convert(&format!("{FLAGS} --dry-run")).succeeds().says("figures are for keeping none");
    scratch.convert(FLAGS).succeeds().says("search: 1 of 32 projections in fp16").says("not tuned on: ");
    assert_eq!(entry(&scratch).recipe.keep_fp16, ["layers.1.mlp.down_proj"]);
    let reproduced = scratch.d3pack("reproduce", "--checkpoint").arg(scratch.checkpoint()).succeeds();
    assert!(!reproduced.stderr.contains("Tried"));

    // The user's own patterns stay, and what they keep is not searched.
    scratch
        .convert(&format!("{FLAGS} --keep-fp16 o_proj --check none"))
        .succeeds()
        .says("1 of 30 projections");
    assert_eq!(entry(&scratch).recipe.keep_fp16, ["layers.1.mlp.down_proj", "o_proj"]);
}

#[test]
fn it_keeps_nothing_where_int8_will_do() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    scratch.convert("--buckets 448 --patches none --check none").succeeds();
    let plain = entry(&scratch);
    // One case is too few to divide.
    let case = fs::read_to_string(demo_dir().join("requests.jsonl")).unwrap();
    fs::write(scratch.join("one.jsonl"), case.lines().next().unwrap()).unwrap();
    scratch.convert(FLAGS).arg("--cases").arg(scratch.join("one.jsonl")).succeeds().says("0 of 32");
    assert_eq!((entry(&scratch).recipe, entry(&scratch).bundle_digest), (plain.recipe, plain.bundle_digest));
}

#[test]
fn it_halves_the_drift_on_cases_with_part_of_the_weights_and_holds_on_other_cases() {
    for mode in ["noncausal_full_attention", "prefix_bidir"] {
        let recipe =
            Recipe::named("uneven").with_decision_config(serde_json::json!({"attention_mode": mode}));
        let scratch = Scratch::with_checkpoint(&recipe);
        let all = fs::read_to_string(demo_dir().join("heldout.jsonl")).unwrap();
        let text: Vec<_> =
            all.lines().filter(|line| !line.contains("\"images\"") && !line.contains("\"videos\"")).collect();
        for (name, lines) in ["own", "other"].into_iter().zip(text.chunks(text.len() / 2)) {
            fs::write(scratch.join(name), lines.join("\n")).unwrap();
        }
        let mean = |flags: &str| {
            let printed = scratch
                .convert(&format!("{flags} --cases own --json"))
                .current_dir(scratch.join(""))
                .succeeds();
            printed.json()["drift"]["mean"].as_f64().unwrap()
        };
        let half = mean("--buckets 448 --patches none") / 2.0;
        assert!(mean(&format!("{FLAGS} --tolerance {half}")) <= half);
        let mut verify = scratch
            .d3pack("verify", &format!("--checkpoint source --cases other --tolerance {}", 1.3 * half));
        verify.current_dir(scratch.join("")).succeeds();

        let stored = files::read_json::<TensorMap>(&scratch.bundle().join("tensors.json")).unwrap().tensors;
        let values = |storage| -> usize {
            let own = stored.values().filter(|tensor| tensor.is_in_text_graph() && tensor.storage == storage);
            own.map(|tensor| tensor.shape.iter().product::<usize>()).sum()
        };
        assert!(values(Storage::Fp16) < values(Storage::Int8), "{mode}: {}", values(Storage::Fp16));
    }
}

#[test]
fn a_tolerance_that_fp16_cannot_meet_ends_in_a_failure_that_says_so() {
    let scratch = finer_than_fp16();
    scratch
        .convert(&format!("{FLAGS} --tolerance 1e-12"))
        .exits(1)
        .says("has nothing more to keep")
        .says("--tolerance");
}
