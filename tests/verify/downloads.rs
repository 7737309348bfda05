//! What a failed download leaves in place of a package's file is named as such.

use std::fs;

use d3pack_mil::manifest::{MODEL_FILE, WEIGHT_FILE};
use d3pack_testkit::Requests;
use d3pack_testkit::cli::Run;

use super::specimen::Specimen;

fn failures(good: &[u8]) -> [(&'static str, Vec<u8>); 5] {
    let pointer = format!(
        "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n",
        "0".repeat(64),
        good.len()
    );
    let page =
        format!("{}<!DOCTYPE html>\n<html>{}</html>", "\n".repeat(70), "<p>Not found</p>".repeat(3000));
    [
        ("a Git LFS pointer", pointer.into()),
        ("an HTML page", page.into()),
        ("an empty file", Vec::new()),
        ("cut off", good[..10].into()),
        ("cut off", good[..good.len() - 100].into()),
    ]
}

#[test]
fn verify_and_both_backends_name_the_file_and_what_it_is() {
    let specimen = Specimen::new();
    let requests = specimen.0.join("requests.jsonl");
    fs::write(&requests, &Requests::Text.lines()[0]).unwrap();
    let ask = |backend: &str, status| {
        specimen.0.d3run("ask", &format!("--backend {backend}")).arg(&requests).exits(status)
    };
    let answers = ask("native", 0).stdout;
    for (file, name) in [(MODEL_FILE, "model.mlmodel"), (WEIGHT_FILE, "weight.bin")] {
        let path = format!("d3_E192.mlpackage/{file}");
        let good = fs::read(specimen.path(&path)).unwrap();
        for (words, content) in failures(&good) {
            specimen.edit(&path, |bytes| *bytes = content);
            let findings = specimen.findings("");
            assert!(
                matches!(&findings[..], [only] if only.subject == path && only.message.contains(words)),
                "{words}: {findings:#?}"
            );
            ask("mil", 2).says("d3_E192.mlpackage").says(name).says(words).says("hint: ");
            match file {
                // The native engine reads no graph.
                MODEL_FILE => assert_eq!(ask("native", 0).stdout, answers),
                _ => drop(ask("native", 2).says(&path).says(words).says("hint: ")),
            }
        }
        specimen.edit(&path, |bytes| *bytes = good);
    }
}
