//! A layer's own error, against what it inherits and amplifies.

use d3pack_bundle::Cause;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use d3pack_verify::Report;
use serde_json::json;

use super::specimen::{Specimen, bind, float};

/// Attention so sharp that a small change of a query picks another key, layer after layer.
fn ill_conditioned(layers: usize, sharpness: f32) -> Scratch {
    let text = json!({"num_hidden_layers": layers, "layer_types": vec!["full_attention"; layers]});
    let scratch = Scratch::empty();
    let sharpen = |tensor: &mut d3pack_testkit::Tensor| {
        if tensor.name.ends_with("q_norm.weight") {
            tensor.values.fill(sharpness);
        }
        true
    };
    Recipe::named("uneven")
        .with_config(json!({"text_config": text}))
        .write_edited(&scratch.checkpoint(), sharpen)
        .unwrap();
    scratch
}

#[test]
fn an_honest_graph_of_an_ill_conditioned_model_is_not_blamed() {
    // The first amplifies over many layers, and the second also inside each.
    for (layers, sharpness) in [(8, 16.0), (3, 256.0)] {
        let scratch = ill_conditioned(layers, sharpness);
        let mut convert = scratch.convert("--buckets 320 --patches none --weights fp16 --check full --json");
        let printed: serde_json::Value = serde_json::from_slice(&convert.output().unwrap().stdout).unwrap();
        let report: Report = serde_json::from_value(printed["report"].clone()).unwrap();
        let runs = report.parity.unwrap().graphs;
        assert!(runs.iter().any(|run| run.precision == "fp32" && run.error.exceeds(1e-4)), "it is too tame");
        assert!(report.findings.iter().all(|finding| finding.cause == Cause::Fp16), "{:#?}", report.findings);
    }
}

#[test]
fn amplified_fp16_rounding_names_no_layer_and_has_a_way_out() {
    let scratch = ill_conditioned(8, 16.0);
    let convert =
        |flags: &str| scratch.convert(&format!("--buckets 320 --patches none --weights fp16 {flags}"));
    let refused = convert("").exits(1).says("fp16: ").says("no layer is at fault");
    assert!(!refused.stderr.contains("in layer"), "{}", refused.stderr);
    let way_out = refused.stderr.rsplit('`').nth(3).unwrap();
    convert(way_out).succeeds().says("looser than the default");
}

#[test]
fn a_fault_too_small_in_each_layer_to_break_the_limit_is_still_the_graphs() {
    let specimen = Specimen::new();
    specimen.edit_ops("d3_E192", |ops| {
        for op in ops.iter_mut().filter(|op| op.op == "rsqrt" && op.outputs[0].name.starts_with("layer_")) {
            bind(op, "epsilon", float(3.2e-5));
        }
    });
    specimen.reseal();
    let report: Report =
        serde_json::from_value(specimen.0.d3pack("verify", "--check full --json").exits(1).json()).unwrap();
    let run = &report.parity.unwrap().graphs[0];
    assert!(run.own_errors.iter().all(|error| !error.exceeds(1e-4)), "{:?}", run.own_errors);
    assert_eq!((report.findings[0].cause, report.findings[0].layer), (Cause::Graph, Some(0)));
}
