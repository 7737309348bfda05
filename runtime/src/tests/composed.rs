//! Assets, Box and Track.

use d3pack_base::Result;
use d3pack_registry::BundleConfig;
use d3pack_registry::decision::{Placement, TemperatureTable};
use d3pack_testkit::fixtures_dir;
use serde::Deserialize;
use serde_json::{Value, json};

use super::fakes::{config, model, prompter, tokenizer, turbo};
use super::{assert_close, assert_says, fixture};
use crate::answer::boxes;
use crate::{Answer, Edges, MediaPolicy, Moment, Pass, Request, Response, RgbImage};

fn request(value: Value) -> Request {
    Request::from_value(&value).unwrap().with_media_policy(MediaPolicy::Files(fixture("media")))
}

fn answer(config: BundleConfig, request: &Request) -> Result<Response> {
    model(config, &[]).0.answer(request)
}

fn reasons(config: BundleConfig, request: &Request) -> Vec<&'static str> {
    let answers = answer(config, request).unwrap().answers;
    answers.into_iter().map(|(_, answer)| answer.map_or_else(|error| error.reason(), |_| "ok")).collect()
}

/// Frames that are each of one grey, their index.
fn greys(count: usize) -> impl Iterator<Item = RgbImage> {
    (0..count).map(|index| RgbImage::new(32, 32, vec![index as u8; 3 * 32 * 32]).unwrap())
}

#[test]
fn references_are_replaced_in_string_values_the_longest_first() {
    let request = request(json!({
        "images": ["rgb.png"],
        "assets": {"@a": "rgb.png", "@ab": "l.png", "b\"c": "l.png"},
        "state": {"@a": ["@ab", "x\n@a@ab\"c"]},
        "questions": {"q": {"type": "choice", "instructions": "Is b\"c it?", "criteria": {"@a": ["@a", "\"@a"]}}},
    }));
    let ids = prompter(turbo()).tokens(&request).unwrap().questions.remove(0).1.unwrap();
    let text = tokenizer().decode(&ids, false).unwrap();
    let text = text.replace("<|image_pad|>", "").replace("<|vision_start|><|vision_end|>", "#");
    let expected = r##"user
####State:
{"@a": ["[image 2]", "x\n[image 3][image 4]\"c"]}

Question:
Is # it?

Options:
A: @a: [#, "\"#"]
"##;
    assert!(text.contains(expected), "{text}");
    let spare = request.with_asset("@spare", greys(1).next().unwrap());
    assert_says(&prompter(turbo()).tokens(&spare).unwrap_err(), &[r#"nothing refers to the asset "@spare""#]);
}

#[test]
fn unusable_assets_fail_the_request() {
    let with = |state: &str, assets: Value| {
        request(json!({"state": state, "assets": assets, "questions": {"q": {"type": "noul"}}}))
    };
    let many =
        |count: usize, width: usize| (0..count).map(|id| (format!("{id:width$}"), "rgb.png")).collect();
    for (request, cause) in [
        (with("", json!({" \n": "rgb.png"})), "is blank"),
        (with("", json!({"a\u{e001}": "rgb.png"})), "U+E000"),
        (with("", many(1, 1025)), "1025 bytes"),
        (with("", many(65, 1024)), "66560 bytes"),
        (with("", many(257, 4)), "257 assets"),
        (with(&"@".repeat(257), json!({"@": "rgb.png"})), "more than 256 images"),
        (with("@", json!({"@": "missing.png"})), r#"assets["@"]"#),
        (with("@", json!({"@": "rgb.png"})).with_media_policy(MediaPolicy::DataUrls), "never opened"),
    ] {
        assert_says(&answer(turbo(), &request).unwrap_err(), &[cause]);
    }
    let asset = with("", json!({"@": "rgb.png"}));
    let track = request(json!({"questions": {"q": {"type": "track"}}}));
    assert_says(&answer(BundleConfig { vision: None, ..turbo() }, &asset).unwrap_err(), &["reads only text"]);
    for request in [asset, track] {
        assert_says(&answer(config(), &request).unwrap_err(), &["d3-test takes no `assets`"]);
    }
    assert!(!answer(config(), &with("", json!({}))).unwrap().has_errors());
}

#[test]
fn refusals_have_upstreams_reasons() {
    let asked = request(json!({"assets": {"@": "rgb.png"}, "questions": {
        "box": {"type": "box", "instructions": "@"},
        "at": {"type": "box", "instructions": "cat", "at": 0},
        "track": {"type": "track", "instructions": "cat"},
        "pictured": {"type": "track", "instructions": "@"},
        "score": {"type": "score", "criteria": [1, 2]},
        "criteria": {"type": "noul", "criteria": {"true": "@"}},
        "spelled": {"type": "noul", "criteria": {"true": "@<|image_pad|>"}},
        "crowded": {"type": "noul", "criteria": {"true": "@".repeat(257)}},
    }}));
    let bad = "question_malformed";
    let none = "video_needed";
    let two = "video_target_ambiguous";
    assert_eq!(reasons(turbo(), &asked), ["ok", none, none, none, bad, "ok", "ok", bad]);
    let filmed = asked.with_frames(greys(4));
    assert_eq!(reasons(turbo(), &filmed)[..4], ["ok", "ok", "ok", bad]);
    assert_eq!(reasons(turbo(), &filmed.clone().with_frames(greys(4)))[..4], ["ok", two, two, two]);
    let mut narrow = turbo();
    narrow.d3pack.decision.image_placements = vec![Placement::Criteria];
    let found = reasons(narrow.clone(), &filmed);
    assert_eq!([found[0], found[5]], ["question_images_unsupported", "ok"]);
    narrow.d3pack.decision.question_types.clear();
    assert_eq!(reasons(narrow, &filmed)[1..3], ["box_unsupported", "track_unsupported"]);
}

#[test]
fn a_box_takes_the_first_nearest_moment_and_only_its_window_runs() {
    // 35 frames make 16 moments from 0.25, and then 16.25 and 17.
    let at = |at: f64| {
        let (mut model, calls) = model(turbo(), &[]);
        let asked = request(json!({"questions": {"q": {"type": "box", "instructions": "cat", "at": at}}}));
        let Ok(Answer::Box { time, .. }) =
            model.answer(&asked.with_frames(greys(35))).unwrap().answers.remove(0).1
        else {
            return None;
        };
        let [tower] = &calls.lock().unwrap().vision[..] else { panic!("one window runs") };
        let first_frames =
            tower.patches.iter().step_by(4 * 1536).map(|level| ((level + 1.0) * 127.5).round() as u8);
        Some((time.unwrap(), first_frames.collect::<Vec<_>>()))
    };
    assert_eq!(at(0.75), Some((0.25, (0..32).step_by(2).collect())));
    assert_eq!(at(0.76).unwrap().0, 1.25);
    assert_eq!(at(18.0), Some((17.0, vec![32, 34])));
    assert_eq!(at(18.01), None);
}

#[test]
fn a_track_fails_alone_and_whole() {
    let asked =
        request(json!({"questions": {"n": {"type": "noul"}, "t": {"type": "track", "instructions": "cat"}}}));
    let long = answer(turbo(), &asked.clone().with_frames(greys(601))).unwrap();
    assert!(long.get("t").unwrap().unwrap_err().to_string().contains("300.5 seconds"));
    // The last window would fit, and the first does not.
    let filmed = asked.with_frames(greys(34));
    let passes = prompter(turbo()).tokens(&filmed).unwrap().passes;
    let [whole, first, last] =
        [0, 1, 2].map(|pass| passes[pass].state.len() + passes[pass].blocks[0].1.len());
    assert!(whole.max(last) < first);
    let (mut short, calls) =
        model(BundleConfig { text_buckets: vec![first - 1], vision_buckets: vec![4], ..turbo() }, &[]);
    let response = short.answer(&filmed).unwrap();
    assert_eq!(response.get("t").unwrap().unwrap_err().reason(), "question_tokens");
    assert_eq!((response.input_tokens, calls.lock().unwrap().text.len()), (whole, 1));
    let broken = model(turbo(), &[&[], &[], &[f64::NAN]]).0.answer(&filmed).unwrap();
    assert_eq!(broken.answers.iter().map(|(_, answer)| answer.is_ok()).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_track_is_refused_by_its_longest_window() {
    // The second window's times have two digits.
    let asked =
        request(json!({"questions": {"t": {"type": "track", "instructions": "cat"}}})).with_frames(greys(64));
    let lengths =
        |pass: &Pass| pass.blocks.iter().map(|(_, block)| pass.state.len() + block.len()).max().unwrap();
    let longest: Vec<_> = prompter(turbo()).tokens(&asked).unwrap().passes.iter().map(lengths).collect();
    assert!(longest[0] < longest[1]);
    // Its text alone fits, so the video is read.
    let response =
        answer(BundleConfig { text_buckets: vec![768], vision_buckets: vec![4], ..turbo() }, &asked).unwrap();
    assert!(
        response.get("t").unwrap().unwrap_err().to_string().contains(&format!("has {} tokens", longest[1]))
    );
}

#[test]
fn nothing_runs_strictly_beside_a_box_past_the_videos_end() {
    let asked = request(
        json!({"questions": {"n": {"type": "noul"}, "b": {"type": "box", "instructions": "cat", "at": 9}}}),
    );
    let asked = asked.with_frames(greys(4));
    let (mut model, calls) = model(turbo(), &[]);
    let invalid = model.answer_if_valid(&asked).unwrap().unwrap_err();
    assert!(invalid.iter().map(|(id, _)| *id).eq(["b"]));
    assert!(calls.lock().unwrap().vision.is_empty());
}

#[test]
fn references_count_at_the_length_that_they_grow_to() {
    let question = json!({"type": "noul", "instructions": "@".repeat(256)});
    let questions: Value = (0..6500).map(|id| (id.to_string(), question.clone())).collect();
    let asked = request(json!({"assets": {"@": "rgb.png"}, "questions": questions}));
    assert_says(&asked.check(Some(&turbo())).err().unwrap(), &["more than the limit"]);
}

#[test]
fn boxes_and_confidences_are_those_that_numpy_gave() {
    let recorded = std::fs::read_to_string(fixtures_dir().join("shared-state/boxes.jsonl")).unwrap();
    let mut lines = recorded.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let Some(Value::Object(tables)) = lines.next() else { panic!("the tables come first") };
    let numbers = |value: &Value| Vec::<f64>::deserialize(value).unwrap();
    let mut unsure = 0;
    for case in lines {
        let distributions = <[[f64; 2]; 4]>::deserialize(&case["curves"]).unwrap().map(|[mean, width]| {
            let weights = (0..128).map(|bin| (-0.5 * ((f64::from(bin) - mean) / width).powi(2)).exp());
            let total: f64 = weights.clone().sum();
            weights.map(|weight| weight / total).collect()
        });
        for (table, expected) in tables.values().zip(numbers(&case["confidences"])) {
            let (Edges { top, bottom, left, right }, found) =
                boxes::locate(&distributions, &Vec::deserialize(table).unwrap());
            assert_close(&[top, bottom, left, right], &numbers(&case["box"]), 1e-7);
            assert_close(&[found], &[expected], 1e-7);
            unsure += usize::from((0.15..0.85).contains(&expected));
        }
    }
    assert!(unsure >= 10);
}

#[test]
fn each_marker_gives_its_own_edge_at_the_base_temperature() {
    let mut config = BundleConfig { temperature: 2.0, ..turbo() };
    config.d3pack.decision.box_calibration = vec![[0.0, 0.0], [1.0, 0.7]];
    config.d3pack.decision.temperature_by_questions =
        Some(TemperatureTable { max_questions: Vec::new(), temperature: vec![9.0] });
    let peaks =
        [1, 6, 2, 4].map(|peak| (0..8).map(|bin| if bin == peak { 1e100 } else { 1.0 }).collect::<Vec<_>>());
    let (mut model, _) = model(config, &[&[0.1, 0.9], &peaks[0], &peaks[1], &peaks[2], &peaks[3]]);
    let asked = request(json!({"questions": {"t": {"type": "track", "instructions": "cat"}}}));
    let answer = model.answer(&asked.with_frames(greys(4))).unwrap().answers.remove(0).1;
    let Ok(Answer::Track { moments }) = answer else { panic!("{answer:?}") };
    let Moment { edges: Edges { top, bottom, left, right }, confidence, visible, .. } = moments[0];
    assert_close(&[top, bottom, left, right].map(|edge| edge * 128.0), &[1.5, 6.5, 2.5, 4.5], 1e-6);
    assert_close(&[confidence, visible], &[0.7, 0.75], 1e-6);
}

#[test]
fn boxes_are_drawn_on_the_pictures_that_they_mean() {
    let asked = request(json!({"state": "@a", "questions": {
        "state": {"type": "box", "instructions": "cat"},
        "own": {"type": "box", "instructions": "cat in @b"},
        "track": {"type": "track", "instructions": "cat"},
    }}));
    let plain = |width, grey| RgbImage::new(width, 40, vec![grey; 3 * width * 40]).unwrap();
    let asked =
        asked.with_image(plain(80, 50)).with_asset("@a", plain(80, 60)).with_asset("@b", plain(80, 70));
    let asked = asked.with_frames((0..4).map(|frame| plain(80, 100 + frame)));
    let mut response = answer(turbo(), &asked).unwrap();
    let edges = Edges { top: 0.25, bottom: 0.75, left: 0.5, right: 1.0 };
    let moments =
        [(0.25, 0.9), (1.25, 0.1)].map(|(time, visible)| Moment { time, edges, confidence: 0.0, visible });
    response.answers[0].1 = Ok(Answer::Box { edges, confidence: 0.0, time: None });
    response.answers[1].1 = response.answers[0].1.clone();
    response.answers[2].1 = Ok(Answer::Track { moments: moments.into() });
    let mut found = Vec::new();
    let keep = |drawing: crate::Drawing| {
        let at = |x: usize, y: usize| drawing.image.pixels()[3 * (y * 80 + x) + 1];
        let grey = at(0, 0);
        let line = at(40, 10);
        assert_eq!([at(79, 29), at(39, 20), at(38, 20), at(60, 20), at(60, 31)], [line, 0, grey, grey, grey]);
        found.push((drawing.question, drawing.number, grey, line));
        Ok(())
    };
    asked.draw(&response, keep).unwrap();
    assert_eq!(
        found,
        [(0, 0, 50, 255), (0, 1, 60, 255), (1, 0, 70, 255), (2, 0, 100, 255), (2, 1, 102, 160)]
    );
}
