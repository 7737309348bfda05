//! The 16-bit products that make `quick` faster, and where fp32 takes over from them.

use d3pack_base::files;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use serde_json::Value;

use super::specimen::{FLAGS, with_edit};

/// The record of a conversion that passes, and its mean change.
fn convert(scratch: &Scratch, flags: &str) -> (Value, f64) {
    let printed = scratch.convert(&format!("{FLAGS} --json --force {flags}")).succeeds().json();
    let record = files::read_json(&scratch.bundle().join("checks/reference.json")).unwrap();
    (record, printed["drift"]["mean"].as_f64().unwrap())
}

fn probabilities(record: &Value) -> Vec<f64> {
    let answers = record["answers"].as_array().unwrap().iter();
    answers.flat_map(|answer| answer["probabilities"].as_array().unwrap()).flat_map(Value::as_f64).collect()
}

#[test]
fn fp32_decides_near_the_limit_and_the_record_says_which_was_used() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let (narrow, mean) = convert(&scratch, "");
    assert_eq!(narrow["products"], "int16");
    let (exact, exact_mean) = convert(&scratch, &format!("--tolerance {}", mean * 1.05));
    assert_eq!(exact["products"], "fp32");
    let moved = d3pack_base::Gap::between(&probabilities(&exact), &probabilities(&narrow)).0;
    assert!(moved > 0.0 && moved < exact_mean / 5.0, "{moved} beside a mean of {exact_mean}");
    let (in_fp16, _) = convert(&scratch, "--weights fp16");
    assert_eq!(in_fp16["products"], "fp32");
    assert_eq!(probabilities(&in_fp16), probabilities(&exact));
}

/// Most inputs of each MLP are huge and meet weights of zero. That is nothing to fp32, but leaves 16-bit integers no
/// steps for the other inputs.
#[test]
fn a_model_that_only_the_16_bit_products_get_wrong_fails_at_quick() {
    let scratch = with_edit(|tensor| {
        let ends_with = |end| tensor.name.starts_with("language_model") && tensor.name.ends_with(end);
        if ends_with("post_attention_layernorm.weight") {
            tensor.values[..60].fill(12_288.0);
        } else if ends_with("gate_proj.weight") || ends_with("up_proj.weight") {
            for row in tensor.values.chunks_mut(80) {
                row[..60].fill(0.0);
                row[60..].iter_mut().for_each(|value| *value *= 4.0);
            }
        }
        true
    });
    scratch.convert(FLAGS).exits(1).says("with the native engine's 16-bit products");
}
