use serde_json::{Value, json};

use super::assert_says;
use crate::{MediaPolicy, Request, RequestReader, RgbImage};

fn errors(request: &Request) -> Vec<(String, Value)> {
    request.invalid_questions().map(|(id, error)| (id.into(), json!(error))).collect()
}

#[test]
fn whole_requests_fail_with_their_cause() {
    for (text, cause) in [
        ("[]", "must be an object, not an array"),
        ("{}", "no `questions`"),
        (r#"{"questions": {}}"#, "no `questions`"),
        (r#"{"questions": [1]}"#, "not an array"),
        (r#"{"questions": {"": 1}}"#, "id must not be empty"),
        (r#"{"questions": {"q": 1}, "state": {"a": [1e400]}}"#, "not finite"),
        (r#"{"questions": {"q": 1}, "images": "a.png", "videos": 1}"#, "`images` must be an array"),
        (r#"{"questions": {"q": 1}, "images": ["a.png", 7]}"#, "images[1] is a number"),
        (r#"{"questions": {"q": 1}, "videos": [{}]}"#, "videos[0] is an object"),
        (r#"{"questions": {"q": 1}, "videos": [["a.png", null]]}"#, "videos[0][1] is null"),
        (r#"{"questions": {"q": 1}, "assets": ["a.png"]}"#, "`assets` must be an object"),
        (r#"{"questions": {"q": 1}, "assets": {"<a>": 1}}"#, r#"assets["<a>"] is a number"#),
        (r#"{"questions": {"q": 1}, "long_context": 1}"#, "must be a boolean"),
    ] {
        assert_says(&Request::parse(text).unwrap_err(), &[cause]);
    }
}

#[test]
fn a_bad_question_fails_alone() {
    let many: serde_json::Map<_, _> = (0..256).map(|key| (key.to_string(), Value::Null)).collect();
    for (question, cause) in [
        ("7", "must be an object"),
        ("{}", "`type` must be"),
        (r#"{"type": ["noul"]}"#, "`type` must be"),
        (r#"{"type": "choice", "criteria": ["a"]}"#, "not an array"),
        (r#"{"type": "choice", "criteria": {}}"#, "1 to 255 options, not 0"),
        (&json!({"type": "choice", "criteria": many}).to_string(), "not 256"),
        (r#"{"type": "choice", "criteria": {"": 1}}"#, "must not be empty"),
        (r#"{"type": "choice", "criteria": {"a": NaN}}"#, "not finite"),
        (r#"{"type": "noul", "instructions": [Infinity]}"#, "not finite"),
        (r#"{"type": "noul", "criteria": {"yes": 1}}"#, "no keys but"),
        (r#"{"type": "noul", "criteria": []}"#, "no keys but"),
        (r#"{"type": "score"}"#, "not null"),
        (r#"{"type": "score", "criteria": [1]}"#, "2 to 10 levels, not 1"),
        (r#"{"type": "score", "criteria": [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}"#, "not 11"),
        (r#"{"type": "score", "criteria": ["a", ""]}"#, "level 1 is empty"),
        (r#"{"type": "score", "criteria": [1, 2, "1"]}"#, "levels 0 and 2"),
        (r#"{"type": "box", "instructions": ["cat"]}"#, "needs `instructions`"),
        (r#"{"type": "box", "instructions": "cat"}"#, "needs an image or a video"),
        (r#"{"type": "box", "instructions": "cat", "rate": 1}"#, "no keys but"),
        (r#"{"type": "box", "instructions": "cat", "at": -0.5}"#, "`at` must be"),
        (r#"{"type": "box", "instructions": "cat", "at": NaN}"#, "`at` must be"),
        (r#"{"type": "track", "instructions": "cat", "at": 1}"#, "no keys but"),
        (r#"{"type": "track", "instructions": "cat", "rate": 3}"#, "`rate` must be"),
    ] {
        let text = format!(r#"{{"questions": {{"good": {{"type": "noul", "x": 1}}, "bad": {question}}}}}"#);
        let [(id, error)] = &errors(&Request::parse(&text).unwrap())[..] else { panic!("{question}") };
        assert_eq!((id.as_str(), &error["reason"]), ("bad", &json!("question_malformed")));
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
    }
}

#[test]
fn an_error_echoes_the_type() {
    let questions = json!({"a": {"type": "box"}, "b": {"type": [1]}, "c": 1});
    let errors = errors(&Request::from_value(&json!({"questions": questions})).unwrap());
    let found: Vec<_> = errors.iter().map(|(_, error)| &error["type"]).collect();
    assert_eq!(json!(found), json!(["box", [1], null]));
}

#[test]
fn other_keys_are_kept_apart() {
    let text = r#"{"z": 1, "model": "x", "state": "a", "questions": {"b": 1, "a": 1}, "images": null, "gold": {"a": 2}}"#;
    let request = Request::parse(text).unwrap();
    assert_eq!(request.unknown_keys().collect::<Vec<_>>(), ["z", "gold"]);
    assert_eq!(request.question_ids().collect::<Vec<_>>(), ["b", "a"]);
    assert_eq!((request.extra("gold"), request.extra("x")), (Some(json!({"a": 2})), None));
}

fn with_questions(fields: &str) -> String {
    format!(r#"{{{fields}, "questions": {{"late": {{"type": "noul"}}}}}}"#)
}

#[test]
fn a_key_that_may_have_been_meant_as_input_is_refused() {
    for (fields, key, input) in [
        (r#""State": "Late.""#, "State", "state"),
        (r#""state": "a", " state": 7"#, " state", "state"),
        (r#""staet": 7"#, "staet", "state"),
        (r#""text": "Late", "images": ["a.png"]"#, "text", "state"),
        (r#""state": null, "ticket": "Late""#, "ticket", "state"),
        (r#""error": "HTTP 500""#, "error", "state"),
        (r#""readings": [3, 9, 27]"#, "readings", "state"),
        (r#""images": ["before/a.png"], "after": "after/a.png""#, "after", "images"),
        (r#""state": "", "order": {"total": 5}"#, "order", "state"),
        (r#""images": ["a.png"], "remark": "包裹迟到了""#, "remark", "state"),
        (r#""source": "The parcel is late""#, "source", "state"),
        (r#""state": "open", "body": "The parcel is late""#, "body", "state"),
        (r#""state": "It is late", "context": "A good customer""#, "context", "state"),
        (r#""state": "a", "image": "a""#, "image", "images"),
        (r#""state": "a", "imgaes": ["a"]"#, "imgaes", "images"),
        (r#""state": "a", "productImageUrl": "https://example.com/7""#, "productImageUrl", "images"),
        (r#""state": "a", "x": {"y": ["https://example.com/a.JPG?w=2"]}"#, "x", "images"),
        (r#""state": "a", "x": "data:video/mp4;base64,AAAA""#, "x", "videos"),
        (r#""state": "a", "late": "clips/a.mov""#, "late", "videos"),
        (r#""state": "a", "asset": {"<a>": "a"}"#, "asset", "assets"),
        (r#""state": "a", "longContext": true"#, "longContext", "long_context"),
        (r#""state": "a", "instructions": "Be strict""#, "instructions", "questions"),
        (r#""state": "a", "lost": {"type": "noul"}"#, "lost", "questions"),
    ] {
        let error = Request::parse(&with_questions(fields)).expect_err(fields);
        assert_says(&error, &[&format!("`{key}`, which may have been meant as `{input}`")]);
    }
    assert_says(&Request::parse(r#"{"Questions": {}}"#).unwrap_err(), &["it has `Questions`"]);
    let many = d3pack_base::text::join((0..5000).map(|key| format!(r#""k{key}": 0"#)), ",");
    assert_says(&Request::parse(&with_questions(&many)).unwrap_err(), &["`k0`", "limit of 4096"]);
}

#[test]
fn a_key_that_cannot_matter_is_unused() {
    for (fields, unused) in [
        (r#""id": "a.png", "gold": {}, "late": "yes", "model": "d3 mini""#, ""),
        (r#""timestamp": "Mon, 3 Jan 2024", "source": "web", "trace": "a81f""#, "timestamp source trace"),
        (r#""state": "It is late", "stage": "prod", "notes": "Call her back""#, "stage notes"),
        (
            r#""state": "a", "image": null, "video": NaN, "photo": "yes", "frames": 30"#,
            "image video photo frames",
        ),
        (r#""images": ["in/a.png"], "file": "a.png", "camera": "front""#, "file camera"),
        (r#""state": "a", "docker_image": "nginx:1.2", "metadata": {"a": "a.png"}"#, "docker_image metadata"),
        (r#""state": "a", "gold": {"late": true}, "late": "very", "//": 1, "//": 2"#, "late //"),
    ] {
        let request = Request::parse(&with_questions(fields)).expect(fields);
        assert_eq!(request.unused_keys().collect::<Vec<_>>().join(" "), unused);
    }
    let weighted = json!({"type": "noul", "weight": 2});
    let request = Request::from_value(&json!({"questions": {"a": weighted, "b": weighted}})).unwrap();
    assert_eq!(request.unused_keys().collect::<Vec<_>>(), ["weight"]);
}

#[test]
fn a_repeated_key_drops_no_value() {
    for (text, place) in [
        (with_questions(r#""state": "a", "state": "b""#), "the key `state`"),
        (with_questions(r#""score": NaN, "state": "a", "state": "b""#), "the key `state`"),
        (with_questions(r#""questions": {"q": {"type": "noul"}}"#), "the key `questions`"),
        (with_questions(r#""assets": {"<a>": "a.png", "<a>": "b.png"}"#), "`assets`: the key `<a>`"),
        (r#"{"questions": {"q": {"type": "noul"}, "\u0071": {}}}"#.into(), "`questions`: the key `q`"),
        (r#"{"questions": {"q": {"criteria": {"a": "x", "a": "y"}}}}"#.into(), "`q`: the key `a`"),
    ] {
        assert_says(&Request::parse(&text).unwrap_err(), &[place, "written twice"]);
        let array = format!("[{text}]");
        let item = RequestReader::new(array.as_bytes(), MediaPolicy::default()).next().unwrap();
        assert_says(&item.request.unwrap_err(), &[place, "written twice"]);
    }
    assert!(Request::parse(&with_questions(r#""state": "a", "state": "a""#)).is_ok());
}

#[test]
fn pixels_must_match_their_size() {
    for (width, height, bytes) in [(2, 2, 11), (0, 0, 0), (usize::MAX, 2, 3)] {
        assert_says(&RgbImage::new(width, height, vec![0; bytes]).unwrap_err(), &["RGB image"]);
    }
}
