//! Hashes, missing and extra files, and the entry against the files.

use std::fs;

use d3pack_bundle::Cause;
use d3pack_mil::manifest::{MODEL_FILE, WEIGHT_FILE};
use d3pack_registry::format::{Entry, Role, Weights};
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use serde_json::json;

use super::specimen::Specimen;

#[test]
fn both_programs_give_every_finding_in_one_run() {
    let specimen = Specimen::new();
    let weights = format!("d3_E448.mlpackage/{WEIGHT_FILE}");
    let model = format!("vision_P320.mlpackage/{MODEL_FILE}");
    specimen.edit("embeddings.f16", |bytes| bytes[999] ^= 1);
    specimen.edit(&weights, |bytes| *bytes = b"version https://git-lfs.github.com/spec/v1\n".into());
    specimen.edit(&model, |bytes| bytes.truncate(100));
    fs::remove_file(specimen.path("tokenizer.json")).unwrap();
    fs::write(specimen.path("notes.txt"), "mine").unwrap();
    let findings = specimen.findings("");
    let expected = [
        (&*weights, "Git LFS pointer"),
        ("embeddings.f16", "changed"),
        ("notes.txt", "extra"),
        ("tokenizer.json", "missing"),
        (&model, "cut off"),
    ];
    assert_eq!(findings.len(), expected.len(), "{findings:#?}");
    for (finding, (subject, what)) in findings.iter().zip(expected) {
        assert!(
            finding.cause == Cause::Files && finding.subject == subject && finding.message.contains(what),
            "{finding}"
        );
    }
    specimen.0.d3run("verify", "--check none").exits(1).says("5 problems").says("notes.txt");
}

#[test]
fn an_entry_that_misdescribes_its_files_fails() {
    type Edit = fn(&mut Entry);
    let cases: [(&str, Edit); 6] = [
        ("bundle_digest", |entry| entry.bundle_digest = "0".repeat(64)),
        ("buckets", |entry| entry.recipe.buckets.push(4096)),
        ("fp16 weights", |entry| entry.recipe.weights = Weights::Fp16),
        ("memory figures", |entry| entry.memory.d3run.minimum_bytes -= 1),
        ("wrong role", |entry| entry.files.get_mut("readout.f32").unwrap().role = Role::Attachment),
        ("outside the bundle", |entry| {
            drop(entry.files.insert("../source/config.json".into(), entry.files["README.md"].clone()))
        }),
    ];
    for (words, edit) in cases {
        let specimen = Specimen::new();
        let (mut entry, _) = Entry::read(&specimen.0.bundle()).unwrap();
        edit(&mut entry);
        specimen.write_entry(&entry);
        let findings = specimen.findings("--check none");
        assert!(
            findings.iter().any(|finding| finding.cause == Cause::Entry && finding.message.contains(words)),
            "{words}: {findings:#?}"
        );
    }
}

#[test]
fn a_damaged_entry_fails_and_a_newer_one_asks_for_an_upgrade() {
    let specimen = Specimen::new();
    specimen.edit_json("registry.json", |entry| entry["source"]["repo"] = json!("someone/else"));
    assert_eq!(specimen.findings("--check none")[0].subject, "SHA256SUMS");
    specimen.edit_json("registry.json", |entry| entry["format_version"] = json!(4));
    specimen.0.d3pack("verify", "").exits(2).says("upgrade d3pack");
    specimen.edit("registry.json", |bytes| bytes.truncate(50));
    assert_eq!(specimen.findings("")[0].subject, "registry.json");
    fs::remove_file(specimen.path("registry.json")).unwrap();
    specimen.0.d3pack("verify", "").exits(2).says("is not a bundle");
}

#[test]
fn the_expected_digest_is_enforced() {
    let specimen = Specimen::new();
    let digest = Entry::read(&specimen.0.bundle()).unwrap().0.bundle_digest;
    specimen
        .0
        .d3run("verify", &format!("--check none --expect-digest sha256:{}", digest.to_uppercase()))
        .succeeds()
        .says(&digest);
    specimen
        .0
        .d3run("verify", &format!("--check none --expect-digest {}", "a".repeat(64)))
        .exits(1)
        .says("not the expected");
    specimen.0.d3run("verify", "--expect-digest abc").exits(2).says("64 hex digits");
}

#[test]
fn a_bundle_with_no_recorded_answers_needs_its_own_source() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("causal"));
    scratch.convert("--buckets 192 --patches 64 --check none").succeeds().says("Skipped answers");
    scratch.d3pack("verify", "").exits(1).says("--checkpoint");
    scratch.d3pack("verify", "--checkpoint").arg(scratch.checkpoint()).succeeds().says("Checked answers");
    let other = Specimen::new();
    scratch
        .d3pack("verify", "--checkpoint")
        .arg(other.0.checkpoint())
        .exits(2)
        .says("is not the bundle's source");
}

#[test]
fn changed_line_endings_are_named_as_the_cause() {
    let specimen = Specimen::new();
    for file in ["coreml_config.json", "tokenizer.json", "registry.json", "SHA256SUMS"] {
        specimen.edit(file, |bytes| *bytes = str::from_utf8(bytes).unwrap().replace('\n', "\r\n").into());
    }
    let findings = specimen.findings("--check none");
    assert_eq!(findings.len(), 3, "{findings:#?}");
    assert!(findings.iter().all(|finding| finding.message.contains("CRLF")), "{findings:#?}");
}

#[test]
fn a_pinned_revision_must_have_the_pinned_hashes() {
    let specimen = Specimen::new();
    let member = &d3pack_registry::Family::pinned().members[0];
    let (mut entry, _) = Entry::read(&specimen.0.bundle()).unwrap();
    (entry.source.repo, entry.source.revision) = (Some(member.repo.clone()), Some(member.revision.clone()));
    specimen.write_entry(&entry);
    let findings = specimen.findings("--check none");
    assert!(findings[0].cause == Cause::Entry && findings[0].message.contains("pinned"), "{findings:#?}");
}
