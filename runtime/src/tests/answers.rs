use d3pack_base::hash::sha256_hex;
use d3pack_registry::BundleConfig;
use serde_json::{Value, json};

use super::fakes::{HIDDEN, config, model, tokenizer};
use super::{assert_close, noise_image, recorded};
use crate::engine::{VisionInput, positions};
use crate::{Answer, Confidence, QuestionErrorKind, Request, Response, media};

fn ask(questions: Value) -> Request {
    Request::from_value(&json!({"state": "Look.", "questions": questions})).unwrap()
}

fn choice() -> Value {
    json!({"type": "choice", "criteria": {"z": null, "a": null, "m": null}})
}

fn probabilities(response: &Response, id: &str) -> Vec<f64> {
    response.get(id).unwrap().unwrap().probabilities()
}

#[track_caller]
fn assert_rows(matrix: &[f32], section: &str, tolerance: f64) {
    for (index, row) in recorded::<(usize, Vec<f64>)>("mixed_request.json", section) {
        assert_close(&matrix[index * row.len()..][..row.len()], &row, tolerance);
    }
}

#[test]
fn the_engine_is_given_what_transformers_gives_its_layers() {
    let question = json!({"type": "noul", "instructions": "Moving?"});
    let mut request = ask(json!({"first": question, "again": question}));
    for (width, height) in recorded("mixed_request.json", "images") {
        request = request.with_image(noise_image(width, height, 0));
    }
    for (width, height, count) in recorded("mixed_request.json", "clips") {
        request = request.with_frames((0..count).map(|seed| noise_image(width, height, seed)));
    }
    let (mut model, calls) = model(config(), &[]);
    let ids: Vec<u32> = recorded("mixed_request.json", "ids").remove(0);
    assert_eq!(model.prompter().tokens(&request).unwrap().questions[0].1.as_ref(), Ok(&ids));
    assert_eq!(model.answer(&request).unwrap().input_tokens, 2 * ids.len());

    let calls = calls.lock().unwrap();
    let config = model.config();
    let segments: Vec<_> = calls.vision.iter().map(|input| input.segments.clone()).collect();
    assert_eq!(segments, recorded::<Vec<usize>>("mixed_request.json", "segments"));
    let joined =
        |part: fn(&VisionInput) -> &Vec<f32>| calls.vision.iter().flat_map(part).copied().collect::<Vec<_>>();
    let patches: Vec<_> = joined(|input| &input.patches).into_iter().flat_map(f32::to_le_bytes).collect();
    assert_eq!(recorded::<String>("mixed_request.json", "patches"), [sha256_hex(&patches)]);
    assert_rows(&joined(|input| &input.pos_embeds), "position_rows", 1e-5);
    assert_rows(&joined(|input| &input.cos), "vision_cos", 2e-6);
    assert_rows(&joined(|input| &input.sin), "vision_sin", 2e-6);

    let visuals = [
        media::load_images(&request.media, config, media::Depth::Pixels),
        media::load_videos(&request.media, config),
    ]
    .map(Result::unwrap)
    .concat();
    let places = positions::token_positions(&ids, media::grids(&visuals, config), 0).0;
    assert_eq!(recorded::<Vec<[usize; 3]>>("mixed_request.json", "positions"), [places]);
    let mut tower_rows = (1..).map(|row| -(row as f32));
    let is_pad = |id| id == config.image_token_id || id == config.d3pack.video_token_id;
    let rows = ids.iter().map(|&id| if is_pad(id) { tower_rows.next().unwrap() } else { id as f32 });
    let hidden: Vec<_> = rows.flat_map(|value| [value; HIDDEN]).collect();
    assert_eq!(calls.text.len(), 2);
    for input in &calls.text {
        assert_eq!((input.tokens, &input.hidden), (ids.len(), &hidden));
        // Transformers' angles are f32, so late tokens' are off by this much.
        assert_rows(&input.cos, "text_cos", 4e-5);
        assert_rows(&input.sin, "text_sin", 4e-5);
    }
}

#[test]
fn the_tower_rests_when_no_question_can_run() {
    let config = BundleConfig { text_buckets: vec![384], vision_buckets: vec![1024], ..config() };
    let (mut model, calls) = model(config, &[]);
    let request = ask(json!({"long": {"type": "noul"}, "bad": 1}));
    let response = model.answer(&request.clone().with_image(noise_image(64, 48, 0))).unwrap();
    let kinds: Vec<_> =
        response.answers.iter().map(|(_, answer)| answer.as_ref().unwrap_err().kind()).collect();
    assert_eq!(kinds, [QuestionErrorKind::MaxLengthExceeded, QuestionErrorKind::InvalidQuestion]);
    assert_eq!((response.input_tokens, calls.lock().unwrap().vision.len()), (0, 0));
    assert!(model.answer(&request).unwrap().get("long").unwrap().is_ok());
}

#[test]
fn a_response_is_upstreams_object() {
    let (mut model, calls) = model(config(), &[&[0.0, 0.5, 0.5], &[0.0, 1.0], &[0.5, 0.5], &[f64::NAN]]);
    let score = json!({"type": "score", "criteria": ["low", {"z": 1, "é": [1, 2], "a": null}]});
    let request = ask(json!({"c": choice(), "n": {"type": "noul"}, "s": score, "x": {"type": "noul"}}));
    model.set_confidence(Confidence::Router);
    let response = model.answer(&request).unwrap();
    let tokens: usize = calls.lock().unwrap().text.iter().map(|input| input.tokens).sum();
    let expected = json!({
        "model": "d3-test",
        "answers": {
            "c": {
                "type": "choice", "choice": "a", "probabilities": {"z": 0.0, "a": 0.5, "m": 0.5},
                "confidence": (0.5 - 1.0 / 3.0) / (1.0 - 1.0 / 3.0),
            },
            "n": {"type": "noul", "noul": 1.0},
            "s": {
                "type": "score", "score": 0.5, "probabilities": {"0": 0.5, "1": 0.5}, "confidence": 0.0,
                "legend": {"0": "low", "1": r#"{"a":null,"z":1,"é":[1,2]}"#},
            },
            "x": {
                "type": "noul", "error": "invalid_model_output",
                "message": response.get("x").unwrap().unwrap_err().to_string(), "reason": "model_output",
            },
        },
        "usage": {"input_tokens": tokens, "output_tokens": 0},
    });
    assert_eq!(serde_json::to_string(&response).unwrap(), expected.to_string());
    assert!(response.has_errors());
    assert_eq!(probabilities(&response, "n"), [0.0, 1.0]);
}

#[test]
fn confidence_follows_either_formula() {
    let confidence = |formula, question: &Value, distribution: &[f64]| {
        let (mut model, _) = model(config(), &[distribution]);
        model.set_confidence(formula);
        match model.answer(&ask(json!({"q": question}))).unwrap().answers.remove(0).1.unwrap() {
            Answer::Choice { confidence, .. } | Answer::Score { confidence, .. } => confidence,
            _ => unreachable!(),
        }
    };
    // The first two are upstream's figures for one of its published answers.
    let published = [0.9077280007, 0.0001046025, 0.0921673968];
    let score = json!({"type": "score", "criteria": [1, 2, 3]});
    let single = json!({"type": "choice", "criteria": {"only": null}});
    let found = [
        confidence(Confidence::default(), &choice(), &published),
        confidence(Confidence::Router, &choice(), &published),
        confidence(Confidence::Router, &score, &[0.1, 0.2, 0.7]),
        confidence(Confidence::Router, &score, &[0.5, 0.0, 0.5]),
        confidence(Confidence::Entropy, &score, &[0.0, 1.0, 0.0]),
        confidence(Confidence::Entropy, &single, &[0.3]),
    ];
    assert_close(&found, &[0.719121, 0.861592, 0.4, 0.0, 1.0, 1.0], 1e-6);
}

#[test]
fn the_temperature_divides_the_logits() {
    let (mut model, _) = model(BundleConfig { temperature: 2.0, ..config() }, &[&[0.1, 0.9]]);
    let response = model.answer(&ask(json!({"q": {"type": "noul"}}))).unwrap();
    assert_close(&probabilities(&response, "q"), &[0.25, 0.75], 1e-6);
}

#[test]
fn permutation_averaging_reruns_only_choices() {
    let (mut model, calls) = model(config(), &[&[0.6, 0.3, 0.1], &[0.8, 0.1, 0.1], &[0.2, 0.8]]);
    model.set_permutation_averaging(true);
    let single = json!({"type": "choice", "criteria": {"only": null}});
    let response = model.answer(&ask(json!({"c": choice(), "n": {"type": "noul"}, "one": single}))).unwrap();
    assert_close(&probabilities(&response, "c"), &[0.35, 0.2, 0.45], 1e-6);
    assert_close(&probabilities(&response, "n"), &[0.2, 0.8], 1e-6);
    let calls = &calls.lock().unwrap().text;
    assert_eq!((calls.len(), response.input_tokens), (4, calls.iter().map(|input| input.tokens).sum()));
    let ids: Vec<_> = calls[1].hidden.iter().step_by(HIDDEN).map(|&id| id as u32).collect();
    assert!(tokenizer().decode(&ids, false).unwrap().contains("Options:\nA: m\nB: a\nC: z\n\n"));
}
