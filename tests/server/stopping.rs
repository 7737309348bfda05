//! Requests that are stopped, and the access log.

use std::fs;
use std::time::Duration;

use d3pack_testkit::cli::Scratch;
use serde_json::{Value, json};

use super::client::Server;
use super::{ticket, ticket_with};

/// It would take the demo many minutes.
fn endless() -> String {
    let question = |number: usize| (number.to_string(), json!({"type": "noul"}));
    json!({"state": "secret ".repeat(20), "questions": Value::from_iter((0..100_000).map(question))})
        .to_string()
}

/// The log, once it has this many lines.
fn logged(scratch: &Scratch, count: usize) -> Vec<Value> {
    for _ in 0..10_000 {
        let text = fs::read_to_string(scratch.join("log")).unwrap();
        assert!(!text.contains("secret"), "{text}");
        if text.matches('\n').count() >= count {
            return text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("the log never had {count} lines");
}

#[test]
fn a_deadline_stops_the_model_on_each_backend() {
    for backend in ["native", "mil"] {
        let scratch = Scratch::empty();
        let server = Server::start(&format!(
            "--backend {backend} --deadline 1 --access-log {}",
            scratch.join("log").display()
        ));
        server.post(endless()).is(504).details("deadline of 1.0s");
        // A request is logged when the model lets go of it, and has tokens only if it ran to its end.
        let line = logged(&scratch, 1).remove(0);
        assert_eq!([&line["status"], &line["input_tokens"]], [&json!(504), &Value::Null]);
    }
}

#[test]
fn a_client_that_leaves_frees_the_model_and_the_log_has_no_text() {
    let scratch = Scratch::empty();
    let server = Server::start(&format!("--access-log {}", scratch.join("log").display()));
    let body = endless();
    let mut leaving = server.begin_post(body.len());
    leaving.send(body);
    // So that it is most likely running. Dropped while it waits, it must give the same line.
    std::thread::sleep(Duration::from_millis(500));
    drop(leaving);
    let first = logged(&scratch, 1).remove(0);
    assert_eq!([&first["status"], &first["input_tokens"]], [&json!(499), &Value::Null]);

    let reply = server.post(ticket_with("state", json!("secret"))).is(200);
    server.get("/secret?secret").is(404);
    server.post(ticket().to_string().replace("choice", "secret")).is(422);
    let lines = logged(&scratch, 4);
    assert_eq!(lines[1]["id"], reply.header("x-request-id").unwrap());
    assert_eq!(lines[1]["input_tokens"], reply.json()["usage"]["input_tokens"]);
    assert!(lines[1]["wait_ms"].is_number() && lines[1]["run_ms"].as_f64().unwrap() > 0.0);
    assert_eq!(
        Value::from_iter(lines.iter().map(|line| line["status"].clone())),
        json!([499, 200, 404, 422])
    );
}
