use std::fs;
use std::os::unix::fs::symlink;

use d3pack_base::Silent;
use d3pack_packager::destination;
use d3pack_registry::format::{CheckLevel, Entry};
use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_verify::report::html;
use d3pack_verify::{Options, Report, verify};
use serde_json::{Value, json};

use super::{SMALL, rewrite};

const HOSTILE: &str = "</title><script>alert(1)</script><img src=x onerror=\"y\">[a](javascript:z)";

fn assert_inert(page: &str) {
    for active in ["<script", "<img", "<link", "href=", "url(", "@import", "onerror=\""] {
        assert!(!page.contains(active), "{active}");
    }
}

#[test]
fn a_passing_page_has_every_part_and_a_hostile_name_stays_text() {
    let scratch = Scratch::empty();
    d3pack()
        .args(["convert", "--size", "demo", "--name", HOSTILE, "--out", "bundle", "--report", "page.html"])
        .current_dir(scratch.join(""))
        .succeeds();
    let [page, card] =
        ["page.html", "bundle/README.md"].map(|name| fs::read_to_string(scratch.join(name)).unwrap());
    for text in [&page, &card] {
        assert_inert(text);
        assert!(text.contains("&#60;script&#62;alert(1)"));
    }
    assert!(!card.contains("[a]("));
    for part in [
        "<b>Passed</b>",
        "class=\"skipped\">skipped",
        "Answers: source against bundle",
        "Quantisation: bundle against source",
        "d3_E1536 in fp16",
        "limit 0.05",
        "fp16 headroom",
        "Quantisation error by tensor",
        "vision_P6400",
    ] {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn unchecked_failed_and_unreadable_bundles_get_a_page() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let page = || {
        let report = verify(&scratch.bundle(), &Options::new(CheckLevel::None), &Silent).unwrap();
        let entry = Entry::read(&scratch.bundle()).ok().map(|(entry, _)| entry);
        destination::write(&scratch.join("page.html"), &html::render(entry.as_ref(), &report)).unwrap();
        fs::read_to_string(scratch.join("page.html")).unwrap()
    };
    assert!(page().contains("No model ran"));
    rewrite(&scratch.bundle().join("readout.f32"), |bytes| bytes[0] ^= 1);
    assert!(
        ["<b>Failed</b>", "<b>files</b>", "readout.f32", "Next step"]
            .iter()
            .all(|part| page().contains(part))
    );
    rewrite(&scratch.bundle().join("registry.json"), |bytes| bytes.truncate(9));
    assert!(page().contains("Unreadable bundle"));
    assert_eq!(fs::read_dir(scratch.join("")).unwrap().count(), 2);
}

#[test]
fn verify_writes_its_page_even_when_it_fails() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    scratch.d3pack("verify", "--report").arg(scratch.bundle().join("page.html")).exits(2);
    scratch.d3pack("verify", "--report").arg(scratch.join("page.html")).exits(1);
    assert!(fs::read_to_string(scratch.join("page.html")).unwrap().contains("no recorded answers"));
}

#[test]
fn a_page_cannot_land_in_the_bundle_however_it_is_spelled() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    symlink("bundle", scratch.join("alias")).unwrap();
    symlink("bundle/d3_E256.mlpackage", scratch.join("deep")).unwrap();
    symlink("bundle/README.md", scratch.join("card.html")).unwrap();
    let refused = |out: &str, page: &str| {
        d3pack()
            .args(["convert", "--size", "demo", "--force", "--out", out, "--report", page])
            .current_dir(scratch.join(""))
            .exits(2)
    };
    for page in
        ["./bundle/p.html", "alias/p.html", "deep/../p.html", "bundle/../bundle/new/p.html", "card.html"]
    {
        refused("bundle/", page).says("inside the bundle");
    }
    refused("bundle", "absent/p.html").says("a folder that does not exist");
    refused("bundle", "absent/").says("names a folder");
    for page in ["new", "deep/../../new/p.html"] {
        refused("./new", page).says("inside the bundle");
    }
}

#[test]
fn a_large_report_with_figures_that_are_not_finite_is_drawn() {
    let layers =
        |scale: f64| Vec::from_iter((0..64).map(|layer| (layer < 50).then(|| scale * f64::from(layer))));
    let tensor = |index: u32| {
        (
            format!("t{index}"),
            json!({"type": "int8", "error": (index != 7).then_some(f64::from(index) / 1e5)}),
        )
    };
    let answers = json!({
        "questions": [{"id": HOSTILE, "expected": [0.25, 0.75], "found": []}],
        "largest_difference": null, "limit": 0.05, "flipped": 1,
    });
    let run = json!({
        "graph": HOSTILE, "precision": "fp16", "length": 9, "error": null, "limit": 0.05,
        "probability_difference": null, "layer_errors": layers(0.002), "largest_fp16": layers(1024.0),
    });
    let report: Report = serde_json::from_value(json!({
        "passed": false, "level": "full", "name": "big", "bundle_digest": "", "warnings": [HOSTILE],
        "steps": [{"name": HOSTILE, "outcome": "failed", "detail": HOSTILE}],
        "findings": [{"cause": "fp16", "subject": HOSTILE, "message": HOSTILE, "layer": 50, "next_step": HOSTILE}],
        "parity": {
            "source": answers, "upstream": answers, "device": answers, "layer_errors": layers(0.0),
            "tensors": Value::Object((0..1200).map(tensor).collect()), "graphs": [run],
        },
    }))
    .unwrap();
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("large-report.html");
    destination::write(&path, &html::render(None, &report)).unwrap();
    let page = fs::read_to_string(path).unwrap();
    assert_inert(&page);
    assert!(!page.contains("NaN") && !page.replace("finite", "").contains("inf"));
    let at = |part: &str| page.find(part).unwrap_or_else(|| panic!("no {part}"));
    assert!([">t7<", ">t1199<", ">t1191<", "1190 more", ">t1190<", ">t0<"].map(at).is_sorted());
    // 65,504 over layer 2's 2,048.
    let parts = [
        "First layer</dt><dd>50",
        "upstream against",
        "against Core ML",
        "first in layer 50",
        "overflows</b>",
        ">32.0×",
    ];
    assert!(parts.map(at).is_sorted());
}
