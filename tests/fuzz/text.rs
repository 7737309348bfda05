//! Request files, the registry index and places on the Hub. Nothing here reaches a network.

use std::fs;
use std::io::BufReader;
use std::path::Path;

use d3pack_base::{Error, files};
use d3pack_registry::format::{Entry, Index, Publication};
use d3pack_registry::{HubLocation, layout};
use d3pack_runtime::{MediaPolicy, Options, Prompter, Request, RequestReader};
use serde_json::{Value, json};

use crate::harness::{Sample, fuzz};
use crate::mutate::Mutator;
use crate::sandbox::{Sandbox, replace};

fn probes(sandbox: &Sandbox) -> Vec<Value> {
    let lines = fs::read_to_string(sandbox.bundle().join("checks/probes.jsonl")).unwrap();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Under the server's policy, so that no request may open a file.
fn fuzz_requests(name: &str, usual_cases: usize, sandbox: &Sandbox, contents: impl Iterator<Item = Vec<u8>>) {
    let samples: Vec<_> =
        contents.map(|content| Sample { path: sandbox.join("requests"), content }).collect();
    let mutate = |mutator: &mut Mutator, content: &[u8]| match serde_json::from_slice::<Value>(content) {
        Ok(_) => mutator.json(content),
        Err(_) => mutator.json_lines(content),
    };
    // One sample needs a config that was edited.
    let mut options = Options::default();
    options.skip_file_check = true;
    let prompter = Prompter::open_with(&sandbox.bundle(), &options).unwrap();
    fuzz(name, usual_cases, sandbox, &samples, mutate, |path| {
        let content = fs::read(path).unwrap();
        // A short buffer, as a pipe may give, splits characters and line ends.
        let input = BufReader::with_capacity(1 + content.len() % 61, &content[..]);
        let results = RequestReader::new(input, MediaPolicy::DataUrls).map(|item| {
            let tokens = prompter.tokens(&item.request?)?;
            let printed = serde_json::to_string(&tokens).unwrap();
            if tokens.has_errors() { Err(Error::input(printed)) } else { Ok(()) }
        });
        // Reading goes on after a bad request.
        results.collect::<Vec<_>>().into_iter().collect()
    });
}

#[test]
fn requests() {
    let sandbox = Sandbox::new();
    let mut values = probes(&sandbox);
    let prompter = Prompter::open(&sandbox.bundle()).unwrap();
    values.retain(|probe| !prompter.tokens(&Request::from_value(probe).unwrap()).unwrap().has_errors());
    let two_lines = format!("{}\r\n\r\n{}\r\n", values[0], values[2]);
    let wide = format!("\u{feff}{two_lines}");
    let forms = [
        two_lines.into_bytes(),
        files::json_bytes(&&values[..2]),
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        wide.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    fuzz_requests("requests", 600, &sandbox, forms.into_iter().chain(values.iter().map(files::json_bytes)));
}

/// Assets, Box, Track and the header, for a model that takes them all. Building prompts needs none of its graphs.
#[test]
fn composed() {
    let sandbox = Sandbox::new();
    let path = sandbox.bundle().join(layout::CONFIG);
    let mut config: Value = files::read_json(&path).unwrap();
    config["text_buckets"] = json!([4096]);
    config["d3pack"]["attention_mode"] = json!("prefix_bidir");
    config["d3pack"]["prompt_layout"] = json!("header-v1");
    config["d3pack"]["question_types"] = json!(["box", "track"]);
    config["d3pack"]["image_placements"] = json!(["instructions", "criteria"]);
    replace(&path, &files::json_bytes(&config));
    let probes = probes(&sandbox);
    let [images, videos] =
        ["images", "videos"].map(|key| probes.iter().find_map(|probe| probe.get(key)).unwrap());
    let requests = [
        json!({"long_context": true, "state": probes[1]["state"], "questions": probes[0]["questions"]}),
        json!({
            "assets": {"<a>": images[0], "<a>é": images[0]},
            "state": {"seen": "<a>é and <a>"},
            "questions": {
                "same": {"type": "choice", "instructions": ["<a>", "Is it <a>?"], "criteria": {"x": "<a>é", "y": null}},
                "where": {"type": "box", "instructions": "Find <a>"},
            },
        }),
        json!({
            "videos": videos,
            "state": "A clip.",
            "questions": {
                "path": {"type": "track", "instructions": "The shape", "rate": 2},
                "then": {"type": "box", "instructions": "The shape", "at": 0.5},
                "moves": {"type": "noul", "criteria": {"true": "It moves."}},
            },
        }),
    ];
    fuzz_requests("composed", 200, &sandbox, requests.iter().map(files::json_bytes));
}

#[test]
fn index() {
    let sandbox = Sandbox::new();
    let (entry, _) = Entry::read(&sandbox.bundle()).unwrap();
    let mut index = Index::default();
    index.add(entry.clone(), Some("bundle".into()));
    let publication =
        Publication { repo: "team/model".into(), revision: "0".repeat(40), folder: "mini".into() };
    index.record_publication(&entry, publication);
    let samples = [Sample { path: sandbox.join("index.json"), content: files::json_bytes(&index) }];
    fuzz(
        "index",
        300,
        &sandbox,
        &samples,
        |it, bytes| it.json(bytes),
        |path| {
            let mut index = Index::read(path)?;
            Index::check_updatable(path)?;
            for item in &index.bundles {
                item.folder(path);
                item.published.iter().for_each(|place| drop(place.location().to_string()));
            }
            index.add(entry.clone(), Some("bundle".into()));
            assert_eq!(Index::parse(&files::json_bytes(&index), "the index"), Ok(index));
            Ok(())
        },
    );
}

#[test]
fn location() {
    let sandbox = Sandbox::new();
    let samples = ["hf://team/model", "hf://team/model@refs%2Fpr%2F3/a/b@c/", "hf://a/b@%2E%2Ex%25/..x/.y"]
        .map(|text| Sample { path: sandbox.join("location"), content: text.into() });
    fuzz(
        "location",
        1000,
        &sandbox,
        &samples,
        |it, bytes| it.bytes(bytes),
        |path: &Path| {
            let place = HubLocation::parse(&String::from_utf8_lossy(&fs::read(path).unwrap()))?;
            let place = place.ok_or_else(|| Error::input("it is a local path"))?;
            assert!(
                [&place.repo, &place.revision, &place.path_of("file")]
                    .iter()
                    .all(|it| files::is_contained(it))
            );
            assert_eq!(HubLocation::parse(&place.to_string()), Ok(Some(place)));
            Ok(())
        },
    );
}
