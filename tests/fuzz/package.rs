//! A package's three files, through the static checker and the executor.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use d3pack_base::{Error, Result};
use d3pack_bundle::memory::footprint;
use d3pack_mil::check::{Checker, Rules};
use d3pack_mil::manifest::{MANIFEST_FILE, MODEL_FILE, WEIGHT_FILE};
use d3pack_mil::proto::{Block, Bound, Function, Model, Operation};
use d3pack_mil::{Executor, Input, Rounding, decode_model, encode_model};

use crate::harness::{Sample, fuzz};
use crate::sandbox::{Sandbox, TEXT, VISION};

/// A valid graph may be larger, but running it would only be slow.
const MOST_LIVE_BYTES: u64 = 4 << 20;

/// The executor gets whatever parses, since `d3run ask` runs no checker first.
pub fn check_and_run(file: &Path) -> Result<()> {
    let folder =
        file.ancestors().find(|path| path.extension().is_some_and(|end| end == "mlpackage")).unwrap();
    let (_, package) = Checker::default().check(folder, Rules::Policy);
    let live_bytes =
        package.iter().flat_map(|it| it.graphs().values()).map(|it| footprint(it).peak_live_bytes);
    let is_small = live_bytes.max().is_some_and(|bytes| bytes <= MOST_LIVE_BYTES);
    let executor = Executor::open(folder)?;
    let graph = package.first().expect("the checker opens what the executor does").main()?;
    let output = graph.outputs.first().filter(|_| is_small).ok_or_else(|| Error::input("it is not run"))?;
    let inputs = graph.inputs.iter().map(|&id| {
        let name = &graph.vars[id].name;
        let kind = graph.vars[id].kind.as_ref().unwrap();
        Input { name, shape: &kind.shape, values: vec![0.5; kind.elements()] }
    });
    let output = &graph.vars[*output];
    let values = executor.run(inputs.collect(), &output.name, Rounding::Half, None)?;
    assert_eq!(values.len(), output.kind.as_ref().unwrap().elements());
    Ok(())
}

fn samples(sandbox: &Sandbox, file: &str) -> [Sample; 2] {
    [TEXT, VISION].map(|package| Sample::read(sandbox.bundle().join(package).join(file)))
}

#[test]
fn blob() {
    let sandbox = Sandbox::new();
    fuzz("blob", 100, &sandbox, &samples(&sandbox, WEIGHT_FILE), |it, bytes| it.blob(bytes), check_and_run);
}

#[test]
fn manifest() {
    let sandbox = Sandbox::new();
    fuzz(
        "manifest",
        200,
        &sandbox,
        &samples(&sandbox, MANIFEST_FILE),
        |it, bytes| it.json(bytes),
        check_and_run,
    );
}

#[test]
fn model() {
    let sandbox = Sandbox::new();
    fuzz(
        "model",
        60,
        &sandbox,
        &samples(&sandbox, MODEL_FILE),
        |it, bytes| it.protobuf(bytes),
        check_and_run,
    );
}

/// In a model of one operation, an edit is far more likely to leave something that runs.
#[test]
fn operation() {
    let sandbox = Sandbox::new();
    let mut small = BTreeMap::new();
    for Sample { path, .. } in samples(&sandbox, MODEL_FILE) {
        let model = decode_model(&fs::read(&path).unwrap(), "the model").unwrap();
        let function = model.program.as_ref().unwrap().functions.values().next().unwrap();
        for operation in operations(function).iter().filter(|operation| !operation.op.starts_with("const")) {
            let form =
                (operation.op.clone(), operation.inputs.keys().cloned().collect::<Vec<_>>(), path.clone());
            small.entry(form).or_insert_with(|| Sample {
                path: path.clone(),
                content: alone(&model, function, operation),
            });
        }
    }
    let small: Vec<_> = small.into_values().collect();
    fuzz("operation", 1000, &sandbox, &small, |it, bytes| it.protobuf(bytes), check_and_run);
}

fn operations(function: &Function) -> &[Operation] {
    &function.blocks[&function.opset].operations
}

/// A model of `operation` and the constants that it reads, whose other arguments are inputs.
fn alone(model: &Model, function: &Function, operation: &Operation) -> Vec<u8> {
    let arguments = |operation: &Operation| {
        let bindings = operation.inputs.values().flat_map(|argument| argument.bindings.clone());
        bindings
            .filter_map(|it| if let Some(Bound::Name(name)) = it.bound { Some(name) } else { None })
            .collect()
    };
    let (mut needed, mut kept): (BTreeSet<_>, _) = (arguments(operation), vec![operation.clone()]);
    for constant in operations(function).iter().rev().filter(|other| other.op.starts_with("const")) {
        if needed.remove(&constant.outputs[0].name) {
            needed.append(&mut arguments(constant));
            kept.insert(0, constant.clone());
        }
    }
    let values = function.inputs.iter().chain(operations(function).iter().flat_map(|other| &other.outputs));
    let outputs = operation.outputs.iter().map(|output| output.name.clone()).collect();
    let small = Function {
        inputs: values.filter(|value| needed.contains(&value.name)).cloned().collect(),
        blocks: [(function.opset.clone(), Block { inputs: Vec::new(), outputs, operations: kept })].into(),
        ..function.clone()
    };
    let mut model = model.clone();
    model.program.as_mut().unwrap().functions = [("main".into(), small)].into();
    encode_model(&model)
}
