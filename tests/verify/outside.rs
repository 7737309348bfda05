//! The two checks against things that exist only outside a test: upstream's answers, and Core ML. Both have stand-ins here.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use d3pack_base::Silent;
use d3pack_packager::verify::{Cause, Options, Report, verify};
use d3pack_registry::entry::CheckLevel;
use d3pack_registry::{Entry, Family};
use d3pack_testkit::Requests;
use d3pack_testkit::cli::d3run;

use crate::specimen::Specimen;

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

#[test]
fn the_device_runs_in_a_child_whose_wrong_answers_and_crashes_are_findings() {
    let specimen = Specimen::new();
    let check = |name: &str, script: String| {
        let host = specimen.0.join(name);
        // Written by a child, so that no other test's fork can hold the file open as it is run.
        let mut write = std::process::Command::new("sh");
        assert!(
            write
                .args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$2""#, "sh", &script])
                .arg(&host)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(&host, fs::Permissions::from_mode(0o755)).unwrap();
        verify(
            &specimen.0.bundle(),
            &Options { device_host: Some(host), ..Options::new(CheckLevel::Quick) },
            &Silent,
        )
        .unwrap()
    };
    let executor =
        format!(r#"[ "$4" = coreml ] && '{}' ask --backend mil "$6" -"#, d3run().get_program().display());
    let honest = check("honest", executor.clone());
    assert!(honest.passed_on_device() && honest.parity.unwrap().device.unwrap().questions.len() >= 5);
    let wrong = check("wrong", format!(r#"{executor} | sed 's/"noul":0[.][0-9]*/"noul":1.0/'"#));
    assert_eq!(causes(&wrong), [Cause::Device]);
    assert_eq!(causes(&check("silent", "true".into())), [Cause::Device]);
    let aborted = check("aborted", "kill -ABRT $$".into());
    assert!(causes(&aborted) == [Cause::Device] && aborted.findings[0].message.contains("SIGABRT"));
}
