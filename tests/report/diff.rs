use std::fs;

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::{Recipe, demo_dir};
use serde_json::{Value, json};

use super::{SMALL, rewrite};

fn change<'a>(found: &'a Value, what: &str) -> Option<[&'a Value; 2]> {
    let own = found["changes"].as_array().unwrap().iter().find(|change| change["what"] == what)?;
    Some([&own["a"], &own["b"]])
}

#[test]
fn a_recipe_shows_in_the_entry_the_tensors_and_the_answers() {
    let kept = "language_model.layers.0.mlp.up_proj.weight";
    let a = Scratch::with_demo_bundle(SMALL);
    let b = Scratch::with_demo_bundle(&format!("{SMALL} --keep-fp16 {kept}"));
    let diff = |other: &Scratch, flags: &str| {
        let mut command = a.d3pack("diff", flags);
        command.arg(other.bundle());
        command
    };
    let same = diff(&a, "--json").succeeds().json();
    assert_eq!(
        json!([same["same"], same["changes"], same["tensors"]["changed"], same["drift"]]),
        json!([true, [], [], null])
    );

    let cases = demo_dir().join("requests.jsonl");
    let found = diff(&b, "--json --precision fp32").arg("--cases").arg(&cases).succeeds().json();
    assert_eq!(change(&found, "recipe.keep_fp16"), Some([&json!([]), &json!([kept])]));
    assert!(
        change(&found, "size.distinct_bytes").is_some() && change(&found, "source.base_sha256").is_none()
    );
    let [tensor] = &found["tensors"]["changed"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!([&tensor["name"], &tensor["a"]["type"], &tensor["b"]["type"]], [kept, "int8", "fp16"]);
    // A row's largest value is two to four times its typical one, and is 127 steps; rounding errs by 0.29 of a step.
    assert!((0.004..0.01).contains(&tensor["relative_change"].as_f64().unwrap()), "{tensor}");

    let [before, after] = [&a, &b].map(|own| {
        let responses = own.d3run("ask", "--precision fp32").arg(&cases).succeeds().json_lines();
        let answers = responses.iter().flat_map(|response| response["answers"].as_object().unwrap().values());
        Vec::from_iter(answers.map(d3pack_testkit::probabilities))
    });
    let moves = before
        .iter()
        .zip(&after)
        .map(|(a, b)| a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max));
    let mean = moves.sum::<f64>() / 6.0;
    assert!(mean > 0.0 && (found["drift"]["mean"].as_f64().unwrap() - mean).abs() < 1e-12, "{mean}: {found}");

    rewrite(&b.bundle().join("readout.f32"), |bytes| bytes[0] ^= 1);
    diff(&b, "").exits(1).says("`readout.f32`");
}

#[test]
fn another_model_has_its_flips_and_failures_named() {
    let a = Scratch::with_demo_bundle(SMALL);
    let b = Scratch::with_checkpoint(&Recipe::named("uneven"));
    b.convert("--buckets 1024 --patches none --check none").succeeds();
    let held_out = fs::read_to_string(demo_dir().join("heldout.jsonl")).unwrap();
    let mut cases: Vec<Value> =
        held_out.lines().step_by(4).take(12).map(|line| serde_json::from_str(line).unwrap()).collect();
    cases.iter_mut().for_each(|case| case["id"] = json!("ticket"));
    cases.push(json!({"id": 7, "state": "word ".repeat(300), "questions": {"q": {"type": "noul"}}}));
    fs::write(a.join("cases.jsonl"), d3pack_base::text::join(cases, "\n")).unwrap();
    let diff =
        |flags| a.d3pack("diff", flags).arg(b.bundle()).arg("--cases").arg(a.join("cases.jsonl")).succeeds();
    diff("")
        .says("source.base_sha256")
        .says("[1088, 64] to [1280, 80]")
        .says("(ticket), team: ")
        .says("line 13 (7), q by A: the prompt has");
    let found = diff("--json").json();
    assert_eq!(found["drift"]["flips"], found["flipped"].as_array().unwrap().len());
    assert!(found["accuracy_difference"]["interval"][1].as_f64().unwrap() < 0.0, "{found}");
}
