//! The two checks against things that exist only outside a test: upstream's answers, and Core ML. Both have stand-ins here.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use d3pack_base::Silent;
use d3pack_bundle::Cause;
use d3pack_checkpoint::Checkpoint;
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_registry::layout::Graph;
use d3pack_registry::{BundleConfig, Family};
use d3pack_testkit::cli::{Run, Scratch, d3run};
use d3pack_testkit::{Recipe, Requests};
use d3pack_verify::parity::{Original, compiled_bytes};
use d3pack_verify::{Options, Report, check_new, verify};
use serde_json::json;

use super::specimen::Specimen;

fn causes(report: &Report) -> Vec<Cause> {
    report.findings.iter().map(|finding| finding.cause).collect()
}

#[test]
fn a_pinned_member_is_held_to_its_published_answers() {
    let specimen = Specimen::new();
    let source = Entry::read(&specimen.0.bundle()).unwrap().0.source;
    let check = |family: &Family| {
        verify(&specimen.0.bundle(), &Options { family, ..Options::new(CheckLevel::Quick) }, &Silent).unwrap()
    };
    let mut family = Family::pinned().clone();
    family.members[0].model_sha256 = source.model_sha256;
    assert!(check(&family).parity.unwrap().upstream.is_none(), "the config is another");

    family.members[0].files.get_mut("config.json").unwrap().sha256 =
        source.files["config.json"].sha256.clone();
    let report = check(&family);
    assert_eq!(causes(&report), [Cause::Upstream], "seeded weights do not answer like d3-edge");
    let asked = report.parity.unwrap().upstream.unwrap().questions;
    assert!(
        asked.len() == 5
            && asked.iter().all(|pair| pair.expected.len() == pair.found.len() && pair.found.len() > 1)
    );

    family.readiness_requests = vec![serde_json::from_str(&Requests::Text.lines()[0]).unwrap()];
    let recorded = Requests::Text.expected("uneven").swap_remove(0);
    family.members[0].readiness_answers =
        recorded.into_iter().map(|answer| (answer.question, answer.probabilities)).collect();
    let report = check(&family);
    assert!(report.passed && report.parity.unwrap().upstream.is_some());
}

/// The family with `scratch`'s source pinned as the member of this size. Its published answers are what
/// Transformers gave for `uneven`, with the first two probabilities of each moved apart by `gap`.
fn standing_in(scratch: &Scratch, size: &str, gap: f64) -> Family {
    let source = Entry::read(&scratch.bundle()).unwrap().0.source;
    let mut family = Family::pinned().clone();
    let mut member = family.by_size(size).unwrap().clone();
    member.model_sha256 = source.model_sha256;
    member.files.get_mut("config.json").unwrap().sha256 = source.files["config.json"].sha256.clone();
    family.readiness_requests =
        Requests::Text.lines()[..2].iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    member.readiness_answers.clear();
    for mut answer in Requests::Text.expected("uneven").drain(..2).flatten() {
        let mut order: Vec<_> = (0..answer.probabilities.len()).collect();
        order.sort_by(|&a, &b| answer.probabilities[b].total_cmp(&answer.probabilities[a]));
        answer.probabilities[order[0]] += gap;
        answer.probabilities[order[1]] -= gap;
        member.readiness_answers.insert(answer.question, answer.probabilities);
    }
    family.members = vec![member];
    family
}

#[test]
fn upstreams_own_gap_is_allowed_for_each_member_and_a_misread_source_is_not() {
    let convert = |recipe: Recipe| {
        let scratch = Scratch::with_checkpoint(&recipe);
        scratch.convert("--buckets 128 --patches none --weights fp16").succeeds();
        scratch
    };
    let check = |scratch: &Scratch, family: &Family| {
        let options =
            Options { family, checkpoint: Some(scratch.checkpoint()), ..Options::new(CheckLevel::Quick) };
        verify(&scratch.bundle(), &options, &Silent).unwrap()
    };
    const NANOS_GAP: f64 = 0.044;
    let honest = convert(Recipe::named("uneven"));
    let report = check(&honest, &standing_in(&honest, "nano", NANOS_GAP));
    assert!(
        report.passed
            && (report.parity.unwrap().upstream.unwrap().largest_difference.0 - NANOS_GAP).abs() < 1e-5
    );
    assert_eq!(causes(&check(&honest, &standing_in(&honest, "flash", NANOS_GAP))), [Cause::Upstream]);

    let misread = convert(Recipe::named("uneven").with_decision_config(json!({"attention_mode": "causal"})));
    assert_eq!(causes(&check(&misread, &standing_in(&misread, "nano", NANOS_GAP))), [Cause::Upstream]);

    let mut other_decision = standing_in(&honest, "nano", -0.3);
    other_decision.members[0].readiness_gap = 0.5;
    assert!(check(&honest, &other_decision).findings[0].message.contains("the decision differs"));
}

#[test]
fn it_is_the_sources_run_that_is_recorded_and_replayed_for_upstream() {
    let specimen = Specimen::new();
    let family = standing_in(&specimen.0, "nano", 0.0);
    let options = Options { family: &family, ..Options::new(CheckLevel::Quick) };
    let entry = Entry::read(&specimen.0.bundle()).unwrap().0;
    let source = Checkpoint::open_folder(&specimen.0.checkpoint()).unwrap();
    let (_, reference) =
        check_new(&specimen.0.opened(), &entry, &mut Original::new(&source), &options, &Silent).unwrap();
    reference
        .unwrap()
        .files()
        .into_iter()
        .for_each(|(path, content)| specimen.edit(path, |bytes| *bytes = content));
    specimen.reseal();
    let parity = verify(&specimen.0.bundle(), &options, &Silent).unwrap().parity.unwrap();
    assert!(
        !parity.upstream.unwrap().largest_difference.exceeds(1e-5)
            && parity.source.unwrap().largest_difference.exceeds(1e-3)
    );
}

/// With a shell script in place of the `d3run` that has Core ML.
fn with_device(specimen: &Specimen, level: CheckLevel, script: &str) -> Options<'static> {
    let host = specimen.0.join(d3pack_base::hash::sha256_hex(script.as_bytes()));
    // Written by a child, so that no other test's fork can hold the file open as it is run.
    Command::new("sh")
        .args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$2""#, "sh", script])
        .arg(&host)
        .succeeds();
    fs::set_permissions(&host, fs::Permissions::from_mode(0o755)).unwrap();
    Options { device_host: Some(host), ..Options::new(level) }
}

fn on_device(specimen: &Specimen, level: CheckLevel, script: &str) -> Report {
    verify(&specimen.0.bundle(), &with_device(specimen, level, script), &Silent).unwrap()
}

/// The script that stands in for Core ML with the executor.
fn executor() -> String {
    let host = d3run().get_program().display().to_string();
    format!(r#"([ "$4" = coreml ] && verb=$1 && shift 4 && '{host}' "$verb" --backend mil "$@")"#)
}

#[test]
fn the_device_is_asked_on_the_chosen_units_with_no_fallback() {
    let specimen = Specimen::new();
    let script = format!(r#"[ "$5 $6" = "--compute-units cpu" ] && {}"#, executor());
    let options = Options {
        compute_units: d3pack_runtime::ComputeUnits::Cpu,
        ..with_device(&specimen, CheckLevel::Quick, &script)
    };
    let report = verify(&specimen.0.bundle(), &options, &Silent).unwrap();
    assert!(report.passed && report.parity.unwrap().device.is_some());
    specimen.0.d3pack("verify", "--check none --compute-units cpu").succeeds();
}

#[test]
fn a_conversion_reaches_the_device_before_it_has_an_entry() {
    let specimen = Specimen::new();
    let entry = Entry::read(&specimen.0.bundle()).unwrap().0;
    fs::remove_file(specimen.path("registry.json")).unwrap();
    let source = Checkpoint::open_folder(&specimen.0.checkpoint()).unwrap();
    let options = with_device(&specimen, CheckLevel::Quick, &executor());
    let (report, _) =
        check_new(&specimen.0.opened(), &entry, &mut Original::new(&source), &options, &Silent).unwrap();
    assert!(report.passed_on_device(), "{:?}", report.findings);
}

#[test]
fn at_full_the_device_runs_every_graph() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    // No probe reaches the second text graph, and no image at all the first vision graph.
    scratch.convert("--buckets 1024,1088 --patches 64,320").succeeds();
    let specimen = Specimen(scratch);
    let honest = on_device(&specimen, CheckLevel::Full, &executor());
    assert!(honest.passed && honest.passed_on_device());
    let runs = honest.parity.unwrap().device_graphs;
    let ran: Vec<_> = runs.iter().map(|run| (run.graph.as_str(), run.length)).collect();
    assert_eq!(ran, [("d3_E1024", 992), ("d3_E1088", 1056), ("vision_P64", 48), ("vision_P320", 304)]);

    let script = format!(
        r#"case $9 in d3_E1088) kill -KILL $$;; vision_P64) {0} | tr -d -;; *) {0};; esac"#,
        executor()
    );
    let wrong = on_device(&specimen, CheckLevel::Full, &script);
    let subjects: Vec<_> = wrong.findings.iter().map(|finding| finding.subject.as_str()).collect();
    assert!(subjects == ["d3_E1088 on Core ML", "vision_P64"] && !wrong.passed_on_device(), "{subjects:?}");
    assert!(wrong.findings[0].next_step.contains("--skip-device"));
}

#[test]
fn compiled_copies_are_counted_for_each_graph_that_runs() {
    let mut config = BundleConfig::read(&Specimen::new().0.bundle()).unwrap();
    (config.text_buckets, config.vision_buckets) = (vec![256, 640, 4096], vec![1024, 6400]);
    let weights = |graph| if matches!(graph, Graph::Vision(_)) { 1 } else { 10 };
    let levels = [CheckLevel::None, CheckLevel::Quick, CheckLevel::Full];
    assert_eq!(levels.map(|level| compiled_bytes(&config, level, weights)), [0, 20 + 1 + 10, 30 + 2 + 10]);
}

/// Core ML prints through C's standard output, with no line break.
#[test]
fn what_a_library_prints_does_not_reach_our_data() {
    let specimen = Specimen::new();
    let noise = "#include <stdio.h>\n__attribute__((constructor)) static void noise(void) { printf(\"E5RT complains.\"); }\n";
    fs::write(specimen.0.join("noise.c"), noise).unwrap();
    Command::new("cc")
        .args(["-shared", "-fPIC", "-o", "noise.so", "noise.c"])
        .current_dir(specimen.0.join(""))
        .succeeds();
    let preload = if cfg!(target_vendor = "apple") { "DYLD_INSERT_LIBRARIES" } else { "LD_PRELOAD" };
    let mut ask = specimen.0.d3run("ask", "");
    ask.arg(d3pack_testkit::demo_dir().join("requests.jsonl"));
    for mut command in [ask, specimen.0.d3pack("verify", "--check none --json")] {
        let printed = command.env(preload, specimen.0.join("noise.so")).succeeds();
        assert!(!printed.json_lines().is_empty() && printed.stderr.contains("E5RT complains."));
    }
}

#[test]
fn the_device_runs_in_a_child_whose_wrong_answers_and_crashes_are_findings() {
    let specimen = Specimen::new();
    let check = |script: &str| on_device(&specimen, CheckLevel::Quick, script);
    let executor = executor();
    let honest = check(&executor);
    assert!(honest.passed_on_device() && honest.parity.unwrap().device.unwrap().questions.len() >= 5);
    let wrong = check(&format!(r#"{executor} | sed 's/"noul":0[.][0-9]*/"noul":1.0/'"#));
    assert_eq!(causes(&wrong), [Cause::Device]);
    let one_wrong = check(&format!(r#"{executor} | sed '1s/"sales":0[.][0-9]*/"sales":0.0/'"#));
    assert!(causes(&one_wrong) == [Cause::Device] && one_wrong.findings[0].subject == "ticket/team");
    assert_eq!(causes(&check("true")), [Cause::Device]);
    let aborted = check("kill -ABRT $$");
    assert!(causes(&aborted) == [Cause::Device] && aborted.findings[0].message.contains("SIGABRT"));
}
