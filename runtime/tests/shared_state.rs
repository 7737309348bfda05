//! Checkpoints that read their state once, against Transformers reading it with every question.

use d3pack_base::hash::sha256_hex;
use d3pack_base::text;
use d3pack_runtime::{Model, Pass, RequestReader};
use d3pack_testkit::{Recipe, SharedState};
use serde_json::{Value, json};

fn check(recipe: &str) {
    let folder = tempfile::tempdir().unwrap();
    let recording = SharedState::of(recipe);
    Recipe::named(recipe).write(folder.path()).unwrap();
    let mut model = Model::open_checkpoint(folder.path()).unwrap();
    let mut responses = Vec::new();
    for (item, expected) in RequestReader::open(&recording.requests).unwrap().zip(&recording.expected) {
        let request = item.request.unwrap();
        let tokens = model.prompter().tokens(&request).unwrap();
        let printed = json!(tokens);
        for (index, id) in request.question_ids().enumerate() {
            let lengths = tokens.passes.iter().flat_map(|Pass { state, blocks, .. }| {
                let own = blocks.iter().filter(|(question, _)| *question == index);
                own.map(|(_, block)| [state.len(), block.len()])
            });
            let recorded = &expected["answers"][id];
            let place = format!("line {}, {id}", item.line);
            assert_eq!(lengths.collect::<Value>(), recorded["blocks"], "{place}");
            let ids = text::join(printed[id].as_array().unwrap(), ",").replace(['[', ']'], "");
            assert_eq!(sha256_hex(ids.as_bytes())[..12], recorded["ids_sha256"], "{place}");
        }
        responses.push(json!(model.answer(&request).unwrap()));
    }
    let gaps = recording.gaps(&responses);
    println!("{recipe}: {gaps:?}");
    assert!(gaps.probability < 2e-5 && gaps.edge < 2e-5 && gaps.confidence < 0.01, "{gaps:?}");
}

#[test]
fn turbo_matches() {
    check("turbo");
}

#[test]
fn ultra_matches() {
    check("ultra");
}

#[test]
fn a_causal_state_matches() {
    check("prefix-causal");
}

#[test]
fn confident_boxes_match() {
    check("sharp-boxes");
    let expected = SharedState::of("sharp-boxes").expected;
    let answers = expected.iter().flat_map(|line| line["answers"].as_object().unwrap().values());
    let moments = answers.filter_map(|answer| answer["moments"].as_array()).flatten();
    assert!(
        moments.filter(|moment| (0.1..0.85).contains(&moment["confidence"].as_f64().unwrap())).count() >= 3
    );
}

#[test]
fn the_recordings_cover_the_edges_of_a_chunk() {
    for recipe in Recipe::SHARED_STATE {
        let expected = SharedState::of(recipe).expected;
        let answers = expected.iter().flat_map(|line| line["answers"].as_object().unwrap().values());
        let blocks: Vec<_> =
            answers.map(|answer| [0, 1].map(|part| answer["blocks"][0][part].as_u64().unwrap())).collect();
        assert!(
            [63, 0, 1].iter().all(|rest| blocks.iter().any(|[state, _]| state % 64 == *rest)),
            "{recipe}"
        );
        assert!(blocks.iter().any(|[_, question]| *question > 128), "{recipe}");
    }
}
