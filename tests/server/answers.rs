//! Status 200.

use std::{fs, thread};

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::demo_dir;
use serde_json::{Value, json};

use super::client::{POST, Server};
use super::{d3run, data_url, held_out, media, ticket, ticket_with};

#[test]
fn ask_says_which_engine_answered() {
    let mut ask = super::d3run("ask", "--show-engine");
    d3pack_testkit::cli::Run::succeeds(ask.arg(d3pack_testkit::demo_dir().join("requests.jsonl")))
        .says("Engine native, because it was asked for");
}

#[test]
fn the_model_is_described_as_upstream_does() {
    let server = Server::start("");
    let health = server.get("/health").is(200).json();
    let mut models = server.get("/v1/models").is(200).json();
    let name = &server.post(ticket()).json()["model"];
    let modalities = ["text", "image", "video"];
    assert_eq!(
        health,
        json!({"status": "ready", "model": name, "max_input_tokens": 256, "modalities": modalities, "authentication": false,
            "engine": {"backend": "native", "compute_units": null, "is_fallback": false, "reason": "it was asked for"}})
    );
    assert!(models["models"][0]["description"].take().is_string());
    let video = json!({
        "fps": 2, "max_frames": 32, "max_pixels_per_frame": 200_704, "max_tokens_per_request": 16_384,
        "max_bytes": 32_000_000,
    });
    let model = json!({
        "name": name, "description": null, "max_input_tokens": 256, "modalities": modalities,
        "image_max_pixels": 1_638_400, "video": video,
    });
    assert_eq!(models, json!({"models": [model]}));
}

#[test]
fn replies_are_what_ask_prints_under_the_same_flags() {
    let path = demo_dir().join("requests.jsonl");
    let mut seen = Vec::new();
    for flags in ["", "--confidence router", "--permutation-averaging", "--backend mil --precision fp32"] {
        let server = Server::start(&format!("{flags} --preload"));
        let replies: String = fs::read_to_string(&path)
            .unwrap()
            .lines()
            .map(|line| server.post(line).is(200).body + "\n")
            .collect();
        assert_eq!(replies, d3run("ask", flags).arg(&path).succeeds().stdout);
        assert!(!seen.contains(&replies), "`{flags}` changes nothing");
        seen.push(replies);
    }
}

#[test]
fn any_framing_and_content_type_will_do_and_model_and_empty_media_are_ignored() {
    let server = Server::start("");
    let plain = server.post(ticket()).is(200);
    assert_eq!(plain.json()["answers"]["team"]["choice"], "billing");
    let mut connection = server.connect();
    let text = ticket().to_string();
    let (start, rest) = text.split_at(16);
    let chunks = format!("10\r\n{start}\r\n{:x}\r\n{rest}\r\n0\r\n\r\n", rest.len());
    let head = format!("{POST}\r\nContent-Type: text/html\r\nTransfer-Encoding: chunked\r\n\r\n");
    assert_eq!(connection.send(head + &chunks).reply().body, plain.body);
    for (field, value) in [("model", json!("another")), ("images", json!([])), ("videos", Value::Null)] {
        assert_eq!(connection.request(POST, ticket_with(field, value)).body, plain.body);
    }
    server.post(ticket_with("state", json!("NaN"))).is(200);
}

#[test]
fn an_overlong_question_fails_inside_a_successful_reply() {
    let mut request = ticket();
    request["questions"]["long"] = json!({"type": "noul", "instructions": "Is it urgent? ".repeat(200)});
    let answers = Server::start("").post(request).is(200).json()["answers"].take();
    assert_eq!(
        (&answers["team"]["choice"], &answers["long"]["error"]),
        (&json!("billing"), &json!("max_length_exceeded"))
    );
}

#[test]
fn output_that_is_no_distribution_fails_inside_a_successful_reply() {
    let scratch = Scratch::with_demo_bundle("--buckets 256 --patches 320 --check none");
    let readout = scratch.bundle().join("readout.f32");
    let length = fs::metadata(&readout).unwrap().len() as usize;
    fs::remove_file(&readout).unwrap();
    fs::write(&readout, f32::NAN.to_le_bytes().repeat(length / 4)).unwrap();
    let reply =
        Server::of(&mut scratch.d3run("serve", "--backend native --no-file-check")).post(ticket()).is(200);
    assert_eq!(reply.json()["answers"]["team"]["error"], "invalid_model_output");
}

#[test]
fn images_and_videos_come_as_data_urls() {
    let server = Server::start("");
    let disc = data_url("image/png", &fs::read(demo_dir().join("media/red-disc.png")).unwrap());
    let colours = json!({"red": null, "green": null, "blue": null, "yellow": null});
    let questions =
        json!({"q": {"type": "choice", "instructions": "What colour is the shape?", "criteria": colours}});
    let reply = server.post(json!({"images": [disc], "questions": questions})).is(200);
    assert_eq!(reply.json()["answers"]["q"]["choice"], "red");
    let video = json!({"videos": [data_url("video/mp4", &media("plain.mp4"))], "questions": questions});
    assert!(server.post(video).is(200).json()["answers"]["q"]["choice"].is_string());
}

#[test]
fn sixteen_clients_get_the_answers_of_one() {
    let server = Server::start("");
    let requests: Vec<_> = held_out().into_iter().step_by(13).collect();
    let alone: Vec<_> = requests.iter().map(|request| server.post(request).is(200).body).collect();
    thread::scope(|scope| {
        for client in 0..16 {
            let mut connection = server.connect();
            let cases = requests.iter().zip(&alone);
            scope.spawn(move || {
                for (request, expected) in cases.cycle().skip(client).take(8) {
                    assert_eq!(&connection.request(POST, request).body, expected);
                }
            });
        }
    });
}
