//! What `verify` takes on trust, and the arithmetic that `d3run` really uses.

use d3pack_testkit::cli::Run;
use d3pack_testkit::probabilities;
use d3pack_verify::Report;

use super::specimen::Specimen;

fn report(specimen: &Specimen, flags: &str) -> Report {
    serde_json::from_value(specimen.0.d3pack("verify", &format!("--json {flags}")).succeeds().json()).unwrap()
}

#[test]
fn nothing_is_on_trust_only_with_the_source_and_a_digest() {
    let specimen = Specimen::new();
    specimen.0.d3run("verify", "").succeeds().says("on trust").says("the bundle's record of that source");
    let alone = report(&specimen, "--check none");
    assert_eq!(alone.trusted.len(), 2);
    let flags =
        format!("--checkpoint {} --expect-digest {}", specimen.0.checkpoint().display(), alone.bundle_digest);
    assert_eq!(report(&specimen, &flags).trusted, [""; 0]);
}

#[test]
fn a_replay_says_how_much_it_asked_and_fails_on_a_record_that_was_cut_down() {
    let specimen = Specimen::new();
    specimen
        .0
        .d3pack("verify", "--check full")
        .succeeds()
        .says("only the 18 probe questions that the bundle records");
    specimen.edit_json("checks/reference.json", |reference| {
        reference["answers"].as_array_mut().unwrap().truncate(2)
    });
    specimen.reseal();
    specimen.0.d3pack("verify", "").exits(1).says("answers to 2 of the 18 probe questions");
    specimen.edit("checks/probes.jsonl", |bytes| {
        bytes.truncate(bytes.iter().position(|&byte| byte == b'\n').unwrap() + 1);
    });
    specimen.reseal();
    specimen.0.d3pack("verify", "").exits(1).says("may have been chosen to pass").says("--checkpoint DIR");
}

#[test]
fn the_16_bit_check_sees_what_the_host_computes() {
    let specimen = Specimen::new();
    // The native engine answers alike under any buckets, and these hold every probe.
    let roomy = specimen.0.join("roomy");
    specimen.0.convert_to(&roomy, "--buckets 1024 --patches 1024 --check none").succeeds();
    let step = report(&specimen, "--check full")
        .steps
        .into_iter()
        .find(|step| step.name == "16-bit products")
        .unwrap();
    let [rounded, exact] = ["fp16", "fp32"].map(|precision| {
        let mut ask = d3pack_testkit::cli::d3run();
        ask.args(["ask", "--backend", "native", "--precision", precision]).arg(&roomy);
        let responses = ask.arg(specimen.path("checks/probes.jsonl")).succeeds().json_lines();
        let answers = responses.iter().flat_map(|response| response["answers"].as_object().unwrap().values());
        answers.flat_map(probabilities).collect::<Vec<_>>()
    });
    let largest = d3pack_base::Gap::between(&exact, &rounded);
    assert!(largest.0 > 0.0 && step.detail.contains(&format!("largest {largest},")), "{largest} in {step:?}");
}
