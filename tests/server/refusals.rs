//! Every status but 200.

use std::fs;
use std::io::ErrorKind::WouldBlock;
use std::net::TcpListener;

use d3pack_testkit::cli::{Run, Scratch};
use d3pack_testkit::demo_dir;
use serde_json::json;

use super::client::{POST, Server};
use super::{d3run, data_url, media, ticket, ticket_with};

#[test]
fn a_trailing_slash_redirects_with_the_query() {
    let server = Server::start("");
    for (line, location) in
        [("GET /health/", "/health"), ("POST /v1/systemone/?a=b%20c", "/v1/systemone?a=b%20c")]
    {
        let reply = server.request(&format!("{line} HTTP/1.1"), "").is(307);
        assert_eq!((reply.header("location"), &*reply.body), (Some(location), ""));
    }
    server.get("/nowhere/").is(404);
}

#[test]
fn broken_framing_closes_the_connection() {
    let server = Server::start("");
    let bad_chunk = format!("{POST}\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n");
    let reply = server.connect().send(&bad_chunk).reply();
    assert!(reply.header("content-type").unwrap().starts_with("text/plain"));
    for text in [bad_chunk, format!("{POST}\r\nContent-Length: many\r\n\r\n"), "hello\r\n\r\n".into()] {
        let mut connection = server.connect();
        connection.send(text).reply().is(400);
        connection.closes();
    }
}

#[test]
fn the_key_guards_all_but_health_and_comes_after_the_path_and_the_method() {
    let server = Server::of(d3run("serve", "").env("DECISION_API_KEY", "sesame"));
    let bearing = |value: &str| server.request(&format!("{POST}\r\nAuthorization: {value}"), ticket());
    let wrong = ["Bearer sesam", "Bearer sesame2", "Bearer SESAME", "Bearer", "Basic sesame", "sesame"];
    for reply in wrong.map(bearing).into_iter().chain([server.post(ticket()), server.get("/v1/models")]) {
        assert_eq!(reply.is(401).details("key").header("www-authenticate"), Some("Bearer"));
    }
    bearing("Bearer sesame").is(200);
    server.request("GET /v1/models HTTP/1.1\r\nAuthorization: Bearer sesame", "").is(200);
    assert_eq!(server.get("/health").is(200).json()["authentication"], true);

    server.get("/v1").is(404).details("Not Found");
    assert_eq!(server.get("/v1/systemone").is(405).details("Method").header("allow"), Some("POST"));
    for line in ["POST /health", "HEAD /health", "DELETE /v1/models"] {
        assert_eq!(server.request(&format!("{line} HTTP/1.1"), "").is(405).header("allow"), Some("GET"));
    }
}

#[test]
fn without_a_key_only_pages_of_this_machine_may_ask() {
    let from = |server: &Server, headers: &str| server.request(&format!("{POST}\r\n{headers}"), ticket());
    let open = Server::start("");
    for origin in [
        "https://other.invalid",
        "null",
        "http://localhost.other.invalid",
        "http://127.0.0.1.invalid:80",
        "file://",
    ] {
        from(&open, &format!("Origin: {origin}")).is(403).details("DECISION_API_KEY");
    }
    for origin in ["http://localhost:5173", "http://127.0.0.1:8000", "http://[::1]", "https://app.localhost"]
    {
        from(&open, &format!("Origin: {origin}")).is(200);
    }
    let keyed = Server::of(d3run("serve", "").env("DECISION_API_KEY", "sesame"));
    from(&keyed, "Origin: https://other.invalid\r\nAuthorization: Bearer sesame").is(200);
}

#[test]
fn an_empty_or_unsendable_key_is_refused() {
    d3run("serve", "--port 0").env("DECISION_API_KEY", "").exits(2).says("set, but empty");
    d3run("serve", "--port 0").env("DECISION_API_KEY", "sesame\n").exits(2).says("line break");
}

#[test]
fn an_unusable_request_is_told_why() {
    let server = Server::start("");
    let noul = r#""questions": {"q": {"type": "noul"}}"#;
    let image = |bytes: &[u8]| ticket_with("images", json!([data_url("image/png", bytes)])).to_string();
    let video = |bytes: &[u8]| ticket_with("videos", json!([data_url("video/mp4", bytes)])).to_string();
    for (body, cause) in [
        (String::new(), "not valid JSON"),
        ("{'state': 1}".into(), "not valid JSON"),
        (format!("[{}]", ticket()), "must be an object"),
        (format!(r#"{{"state": [NaN], {noul}}}"#), "not finite"),
        (format!(r#"{{"state": 1e400, {noul}}}"#), "not finite"),
        (format!(r#"{{"model": NaN, {noul}}}"#), "NaN"),
        (format!(r#"{{"state": NaN, "state": 1, {noul}}}"#), "written twice"),
        (r#"{"questions": {"q": {"type": "noul", "ignored": -Infinity}}}"#.into(), "Infinity"),
        (ticket_with("state", json!(vec![0; 262_144])).to_string(), "limit of 262144 JSON values"),
        (ticket_with("options", json!({})).to_string(), "unknown field `options`"),
        (ticket_with("assets", json!({"<a>": "a.png"})).to_string(), "takes no `assets`"),
        (ticket_with("questions", json!({})).to_string(), "no `questions`"),
        (ticket_with("questions", json!({"": {"type": "noul"}})).to_string(), "id must not be empty"),
        (ticket_with("images", json!("a.png")).to_string(), "must be an array"),
        (image(b"words"), "images[0]: it is not a PNG"),
        (image(&vec![0; 8_000_001]), "images[0]: it has 8000001 bytes"),
        (video(b"words"), "videos[0]"),
        (video(&media("long.mp4")), "videos[0]: it lasts 301.0 seconds"),
    ] {
        server.post(body).is(422).details(cause);
    }
    server
        .connect()
        .send(format!("{POST}\r\nContent-Length: 1\r\n\r\n"))
        .send([0xFF])
        .reply()
        .is(422)
        .details("not UTF-8 (hint: send plain JSON; compressed");
}

#[test]
fn invalid_questions_are_listed_and_nothing_is_read_or_run() {
    let mut request = ticket_with("images", json!([data_url("image/png", b"never decoded")]));
    request["questions"]["odd"] = json!({"type": "essay"});
    request["questions"]["bare"] = json!({"type": "choice"});
    let body = Server::start("").post(request).is(422).json();
    let invalid = body["detail"]["invalid_questions"].as_object().unwrap();
    assert_eq!(invalid.keys().collect::<Vec<_>>(), ["odd", "bare"]);
    assert!(invalid.values().all(|message| message.is_string()));
}

#[test]
fn no_path_or_url_is_opened_for_a_client() {
    let server = Server::start("");
    let own = TcpListener::bind("127.0.0.1:0").unwrap();
    let path = demo_dir().join("media/red-disc.png").display().to_string();
    for source in [format!("http://{}/a.png", own.local_addr().unwrap()), format!("file://{path}"), path] {
        for (field, value) in
            [("images", json!([source])), ("videos", json!([source])), ("videos", json!([[source]]))]
        {
            server.post(ticket_with(field, value)).is(422).details("never");
        }
    }
    own.set_nonblocking(true).unwrap();
    assert_eq!(own.accept().unwrap_err().kind(), WouldBlock);
}

#[test]
fn a_fault_of_the_server_is_a_500_whose_cause_only_the_operator_sees() {
    let scratch = Scratch::with_demo_bundle("--buckets 256 --patches 320 --check none");
    fs::remove_dir_all(scratch.bundle().join("d3_E256.mlpackage")).unwrap();
    let mut server =
        Server::of(scratch.d3run("serve", "--backend mil --quiet").env("PATH", scratch.join("empty")));
    for request in [ticket(), ticket_with("videos", json!([data_url("video/mp4", &media("plain.mp4"))]))] {
        let reply = server.post(request).is(500);
        assert!(reply.header("content-type").unwrap().starts_with("text/plain"));
        assert_eq!(reply.body, "Internal Server Error");
    }
    let log = server.kill();
    assert!(log.contains("d3_E256.mlpackage") && log.contains("needs `ffprobe`"), "{log}");
    scratch.d3run("serve", "--backend mil --port 0 --preload").exits(2).says("d3_E256.mlpackage");
}

#[test]
fn a_body_over_the_limit_is_refused_however_it_is_sent() {
    let server = Server::start("--max-body 1kB");
    let padded = |length: usize| ticket().to_string() + &" ".repeat(length - ticket().to_string().len());
    server.post(padded(1000)).is(200);
    server.post(padded(1001)).is(413).details("1000 bytes");
    // More than the sockets hold, from a client that reads only once it has sent everything.
    server.post(padded(20_000_000)).is(413);
    let chunked = format!("{POST}\r\nTransfer-Encoding: chunked\r\n\r\n3e9\r\n{}\r\n", padded(1001));
    server.connect().send(chunked).reply().is(413);
}

#[test]
fn overload_is_refused_before_the_body_and_passes() {
    let server = Server::start("--queue 1");
    let body = ticket().to_string();
    let mut admitted = [server.begin_post(body.len()), server.begin_post(body.len())];
    let refusal = server.connect().send(format!("{POST}\r\nContent-Length: 5000\r\n\r\n")).reply();
    assert_eq!(refusal.is(503).details("queue").header("retry-after"), Some("1"));
    server.get("/health").is(200);
    admitted[0].send(&body).reply().is(200);
    server.post(&body).is(200);
}
