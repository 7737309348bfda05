//! Each rule of the static checker, broken once.

use std::fs;
use std::mem::take;

use d3pack_mil::check::{Checker, Rules, Severity};
use d3pack_mil::manifest::{MODEL_FILE, WEIGHT_FILE};
use d3pack_mil::proto::{Bools, Bound, Elements, FunctionDescription, Ints, Model};

use super::specimen::{Specimen, bind, block, find, float, function, halves, literal};

const GRAPH: &str = "d3_E192";

fn broken_rules(specimen: &Specimen, rules: Rules) -> Vec<&'static str> {
    let (findings, _) = Checker::default().check(&specimen.path(format!("{GRAPH}.mlpackage")), rules);
    findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
        .map(|finding| finding.rule)
        .collect()
}

fn op<'a>(model: &'a mut Model, kind: &str) -> &'a mut d3pack_mil::proto::Operation {
    find(&mut block(model).operations, kind, "")
}

type Case = (&'static str, fn(&mut Model));

fn each_breaks(cases: &[Case], rules: Rules) {
    for (index, (rule, edit)) in cases.iter().enumerate() {
        let specimen = Specimen::new();
        specimen.edit_model(GRAPH, edit);
        let broken = broken_rules(&specimen, rules);
        assert!(broken.contains(rule), "case {index} broke {broken:?}, not {rule}");
        assert!(
            rules == Rules::Format || broken_rules(&specimen, Rules::Format).is_empty(),
            "case {index} is valid MIL"
        );
    }
}

#[test]
fn an_honest_package_breaks_none() {
    assert_eq!(broken_rules(&Specimen::new(), Rules::Policy), [""; 0]);
}

#[test]
fn rules_of_the_format() {
    let cases: [Case; 15] = [
        ("functions", |model| {
            let description = model.description.as_mut().unwrap();
            let inputs = take(&mut description.inputs);
            let outputs = take(&mut description.outputs);
            let main = FunctionDescription { name: "main".into(), inputs, outputs, states: Vec::new() };
            (description.functions, description.default_function) = (vec![main; 2], "main".into());
        }),
        ("version", |model| model.specification_version = 8),
        ("definition", |model| function(model).opset = "CoreML7".into()),
        ("functions", |model| {
            model.description.as_mut().unwrap().functions.push(FunctionDescription::default())
        }),
        ("interface", |model| {
            model.description.as_mut().unwrap().inputs[0]
                .kind
                .as_mut()
                .unwrap()
                .array
                .as_mut()
                .unwrap()
                .shape[1] = 7
        }),
        ("interface", |model| model.description.as_mut().unwrap().outputs.clear()),
        ("name", |model| op(model, "silu").outputs[0].name = "a.b".into()),
        ("name", |model| op(model, "silu").outputs[0].name = "state".into()),
        ("definition", |model| op(model, "silu").outputs[0].name = "cos".into()),
        ("definition", |model| block(model).outputs[0] = "nothing".into()),
        ("rank", |model| bind(op(model, "mul"), "y", halves(&[1; 6], &[1.0]))),
        ("operation", |model| drop(op(model, "matmul").inputs.remove("transpose_x"))),
        ("operation", |model| bind(op(model, "mul"), "y", float(1.0))),
        ("operation", |model| {
            bind(
                op(model, "transpose"),
                "perm",
                literal(23, &[3], Elements::Ints(Ints { values: vec![1, 0, 2] })),
            )
        }),
        ("operation", |model| {
            bind(op(model, "constexpr_blockwise_shift_scale"), "scale", halves(&[7, 1], &[1.0; 7]))
        }),
    ];
    each_breaks(&cases, Rules::Format);
}

#[test]
fn rules_of_our_policy() {
    let cases: [Case; 8] = [
        ("target", |model| model.specification_version = 10),
        ("allowed-ops", |model| op(model, "silu").op = "tanh".into()),
        ("finite", |model| bind(op(model, "mul"), "y", halves(&[], &[f32::INFINITY]))),
        ("guard", |model| bind(op(model, "mul"), "y", halves(&[], &[60_000.0]))),
        ("guard", |model| bind(op(model, "add"), "y", float(1e-9))),
        ("guard", |model| op(model, "softplus").op = "silu".into()),
        ("attention", |model| {
            let ops = &mut block(model).operations;
            let after = ops.iter().position(|op| op.op == "softmax").unwrap();
            bind(
                find(&mut ops[after..], "matmul", ""),
                "transpose_x",
                literal(1, &[], Elements::Bools(Bools { values: vec![true] })),
            );
        }),
        ("canonical", |model| {
            let metadata = model.description.as_mut().unwrap().metadata.as_mut().unwrap();
            metadata.user_defined.insert("date".into(), "today".into());
        }),
    ];
    each_breaks(&cases, Rules::Policy);
}

#[test]
fn rules_about_files() {
    type Edit = fn(&mut Vec<u8>);
    let cases: [(&str, &str, Edit); 9] = [
        ("package", "Manifest.json", |bytes| {
            *bytes = String::from_utf8_lossy(bytes).replace("CoreML/weights", "CoreML/../..").into()
        }),
        ("package", MODEL_FILE, |bytes| bytes.truncate(bytes.len() / 2)),
        ("package", WEIGHT_FILE, |bytes| *bytes = b"version https://git-lfs.github.com/spec/v1\n".into()),
        ("package", WEIGHT_FILE, |bytes| bytes[4] = 3),
        ("blob", WEIGHT_FILE, |bytes| bytes.truncate(bytes.len() - 64)),
        ("blob", WEIGHT_FILE, |bytes| bytes[64 + 4] = 1),
        ("blob", WEIGHT_FILE, |bytes| bytes[64 + 16] += 64),
        ("canonical", WEIGHT_FILE, |bytes| bytes[0] += 1),
        ("canonical", WEIGHT_FILE, |bytes| bytes[64 + 40] = 1),
    ];
    for (rule, file, edit) in cases {
        let specimen = Specimen::new();
        specimen.edit(&format!("{GRAPH}.mlpackage/{file}"), edit);
        assert!(broken_rules(&specimen, Rules::Policy).contains(&rule), "{rule} in {file}");
    }
    let specimen = Specimen::new();
    let weights = specimen.path(format!("{GRAPH}.mlpackage/{WEIGHT_FILE}"));
    fs::rename(&weights, specimen.0.join("moved")).unwrap();
    std::os::unix::fs::symlink(specimen.0.join("moved"), &weights).unwrap();
    assert_eq!(broken_rules(&specimen, Rules::Format), ["symlink"]);
}

#[test]
fn a_weight_file_outside_the_package_is_never_opened() {
    let specimen = Specimen::new();
    specimen.edit_ops(GRAPH, |ops| {
        let Some(Bound::Value(value)) =
            &mut find(ops, "constexpr_blockwise_shift_scale", "").inputs.get_mut("data").unwrap().bindings[0]
                .bound
        else {
            panic!()
        };
        value.blob.as_mut().unwrap().file_name =
            format!("@model_path/../../../d3_E448.mlpackage/{WEIGHT_FILE}");
    });
    assert_eq!(broken_rules(&specimen, Rules::Format), ["package"]);
}
