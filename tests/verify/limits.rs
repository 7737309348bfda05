//! Small models that ask for much are refused before the work starts.

use std::process::Command;

use d3pack_mil::Executor;
use d3pack_mil::check::{Checker, Rules};
use d3pack_mil::manifest::WEIGHT_FILE;
use d3pack_mil::proto::{Argument, Binding, Block, Bound, Elements, Ints, NamedType, Operation};
use d3pack_testkit::Requests;
use d3pack_testkit::cli::{Run, d3run};

use super::specimen::{Specimen, bind, find, halves, literal};

const GRAPH: &str = "d3_E192";
const PACKAGE: &str = "d3_E192.mlpackage";

fn integers(values: &[i32]) -> Bound {
    literal(23, &[values.len() as u64], Elements::Ints(Ints { values: values.into() }))
}

fn operation(op: &str, name: &str, shape: &[u64], arguments: Vec<(&str, Bound)>) -> Operation {
    let Bound::Value(output) = halves(shape, &[]) else { panic!() };
    let argument = |bound| Argument { bindings: vec![Binding { bound: Some(bound) }] };
    Operation {
        op: op.into(),
        inputs: arguments.into_iter().map(|(name, bound)| (name.into(), argument(bound))).collect(),
        outputs: vec![NamedType { name: name.into(), kind: output.kind }],
        ..Default::default()
    }
}

/// With `count` more fp16 tensors of this many elements, all alive at once.
fn with_tensors(count: usize, elements: i32) -> Specimen {
    let specimen = Specimen::new();
    let shape = [elements as u64];
    let make = |index| {
        let arguments = vec![("x", halves(&[1], &[1.0])), ("reps", integers(&[elements]))];
        operation("tile", &format!("big_{index}"), &shape, arguments)
    };
    let read = |index| {
        operation(
            "identity",
            &format!("read_{index}"),
            &shape,
            vec![("x", Bound::Name(format!("big_{index}")))],
        )
    };
    specimen.edit_ops(GRAPH, |ops| drop(ops.splice(..0, (0..count).map(make).chain((0..count).map(read)))));
    specimen
}

/// `d3run ask` on the executor, with 2 GB of address space and 20 seconds of processor time.
fn ask_under_a_cap(specimen: &Specimen) -> Command {
    let requests = specimen.0.join("requests.jsonl");
    std::fs::write(&requests, &Requests::Text.lines()[0]).unwrap();
    // macOS may refuse the first.
    let script = r#"ulimit -v 2000000; ulimit -t 20; exec "$0" ask --backend mil --no-file-check "$@""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(d3run().get_program()).args([specimen.0.bundle(), requests]);
    // Each thread reserves address space.
    shell.env("RAYON_NUM_THREADS", "2");
    shell
}

#[track_caller]
fn is_refused(specimen: &Specimen, words: &str) {
    let error = Executor::open(&specimen.path(PACKAGE)).err().expect("the executor refuses it");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn a_tensor_must_be_under_2_gib() {
    assert!(Executor::open(&with_tensors(1, (1 << 30) - 1).path(PACKAGE)).is_ok());
    let specimen = with_tensors(1, 1 << 30);
    ask_under_a_cap(&specimen)
        .exits(2)
        .says("`big_0` is fp16 [1073741824], and a tensor must be under 2 GiB");
    specimen.reseal();
    assert!(specimen.findings("")[0].message.contains("a tensor of 2 GiB"));
}

#[test]
fn tensors_alive_at_once_must_be_within_32_gib() {
    assert!(Executor::open(&with_tensors(30, 1 << 29).path(PACKAGE)).is_ok());
    ask_under_a_cap(&with_tensors(32, 1 << 29)).exits(2).says("over the limit of 32 GiB");
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux enforces a cap on address space")]
fn a_tensor_that_does_not_fit_in_memory_is_an_error() {
    ask_under_a_cap(&with_tensors(1, 1_000_000_000)).exits(3).says("no memory for a tensor of 4.00 GB");
}

#[test]
fn what_is_copied_for_each_use_is_short() {
    type Edit = fn(&mut Operation);
    let cases: [(&str, Edit); 5] = [
        ("over the limit of 1024", |op| op.outputs[0].name = "名".repeat(342)),
        ("over the limit of 1024", |op| op.op = "x".repeat(1025)),
        ("over the limit of 1024", |op| drop(op.inputs.insert("x".repeat(1025), Argument::default()))),
        ("33 axes, over the limit of 32", |op| bind(op, "x", halves(&[1; 33], &[1.0]))),
        ("`perm` cannot be int32 [65]", |op| bind(op, "perm", integers(&[0; 65]))),
    ];
    for (words, edit) in cases {
        let specimen = Specimen::new();
        specimen.edit_ops(GRAPH, |ops| edit(find(ops, "transpose", "")));
        is_refused(&specimen, words);
        let (findings, _) = Checker::default().check(&specimen.path(PACKAGE), Rules::Format);
        assert!(findings.iter().any(|finding| finding.message.contains(words)), "{findings:?}");
    }
}

#[test]
fn the_executor_refuses_on_opening_what_it_could_not_finish() {
    let specimen = Specimen::new();
    specimen.edit(&format!("{PACKAGE}/{WEIGHT_FILE}"), |bytes| bytes.truncate(bytes.len() - 100));
    is_refused(&specimen, "cut off");
    let specimen = Specimen::new();
    specimen.edit_ops(GRAPH, |ops| find(ops, "silu", "").blocks.push(Block::default()));
    is_refused(&specimen, "does not implement silu");
}
