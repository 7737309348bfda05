//! `--schema systemone/0.2`.

use std::io::Write;

use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use serde_json::{Value, json};

use super::client::{POST, Server};
use super::{data_url, media, ticket, ticket_with};

const STANDARD: &str = "--schema systemone/0.2";
const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=cut";
/// A zstd frame with two bytes for decoders to pass over, such as `pzstd` writes.
const SKIPPABLE: &[u8] = &[0x53, 0x2A, 0x4D, 0x18, 2, 0, 0, 0, 7, 7];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// By RFC 8878: one frame of `text` as it is, and then `blocks` times 1,000 spaces.
fn zstd(text: &[u8], blocks: usize) -> Vec<u8> {
    let header = |size: usize, kind: usize, is_last| {
        (size << 3 | kind << 1 | usize::from(is_last)).to_le_bytes()[..3].to_vec()
    };
    let spaces = [header(1000, 1, false), b" ".into()].concat().repeat(blocks);
    [
        &[0x28, 0xB5, 0x2F, 0xFD, 0, 0x38][..],
        &header(text.len(), 0, false),
        text,
        &spaces,
        &header(0, 0, true),
    ]
    .concat()
}

/// One of 2 TiB.
fn with_huge_window(mut frame: Vec<u8>) -> Vec<u8> {
    frame[5] = 31 << 3;
    frame
}

fn multipart(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let part = |&(name, content): &(&str, &[u8])| {
        [
            format!("--cut\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n").as_bytes(),
            content,
            b"\r\n",
        ]
        .concat()
    };
    parts.iter().flat_map(part).chain(*b"--cut--\r\n").collect()
}

fn inline_asset() -> Value {
    json!({"type": "image", "format": "png", "data_base64": data_url("", &media("rgb.png")).split_once(',').unwrap().1})
}

fn with_asset(state: Value, asset: Value) -> Value {
    json!({"model": "any", "state": state, "questions": ticket()["questions"], "assets": {"<a>": asset}})
}

#[test]
fn every_form_of_a_request_gets_the_answers_of_the_plain_server() {
    // The standard's confidence is the router's.
    let plain = Server::start("--confidence router");
    let server = Server::start(STANDARD);
    let text = ticket()
        .to_string()
        .replace(r#""I was"#, r#"[123456789012345678901234567890, 1.0, "I was"#)
        .replace(r#"tion.""#, r#"tion."]"#);
    let expected = plain.post(&text).is(200).body;
    let (start, end) = text.as_bytes().split_at(40);
    for (encoding, body) in [
        ("identity", text.clone().into()),
        ("GZIP", gzip(text.as_bytes())),
        ("zstd", [zstd(start, 0), zstd(end, 3)].concat()),
        (
            "zstd",
            [SKIPPABLE, &zstd(start, 0), SKIPPABLE, &with_huge_window(zstd(end, 3)), SKIPPABLE].concat(),
        ),
    ] {
        assert_eq!(server.post_bytes(&format!("Content-Encoding: {encoding}"), &body).is(200).body, expected);
    }
    plain.post_bytes("Content-Encoding: gzip", &gzip(text.as_bytes())).is(422).details("--schema");

    let expected =
        plain.post(ticket_with("images", json!([data_url("image/png", &media("rgb.png"))]))).is(200).body;
    let state = json!(["<a>", ticket()["state"]]);
    assert_eq!(server.post(with_asset(state.clone(), inline_asset())).is(200).body, expected);
    let request = with_asset(state, json!({"part": "p"})).to_string();
    let body = gzip(&multipart(&[("request", request.as_bytes()), ("p", &media("rgb.png"))]));
    let headers = format!("{MULTIPART}\r\nContent-Encoding: gzip\r\nTypeSafe-Danger-Zone-Images: true");
    assert_eq!(server.post_bytes(&headers, &body).is(200).body, expected);

    let day = std::process::Command::new("date")
        .args(["-u", "+%F", "-r"])
        .arg(super::bundle().join("coreml_config.json"))
        .succeeds();
    assert_eq!(server.get("/v1/models").is(200).json()["models"][0]["release_date"], day.stdout.trim());
}

#[test]
fn each_refusal_has_the_standards_status_and_shape() {
    let server = Server::start(&format!("{STANDARD} --max-body 100kB --queue 0"));
    let front = || json!(["<a>", "text"]);
    for (request, place) in [
        (json!([1]), json!(["body"])),
        (ticket_with("state", json!(null)), json!(["body", "state"])),
        (ticket_with("state", json!(3)), json!(["body", "state"])),
        (ticket_with("questions", json!({})), json!(["body", "questions"])),
        (ticket_with("questions", json!({"q": {"type": "choice"}})), json!(["body", "questions", "q"])),
        (
            ticket_with("questions", json!({"q": {"type": "box", "instructions": "It"}})),
            json!(["body", "questions", "q"]),
        ),
        (with_asset(front(), json!("/etc/hostname")), json!(["body", "assets", "<a>"])),
        (with_asset(front(), json!({"part": "absent"})), json!(["body", "assets", "<a>"])),
    ] {
        let detail = server.post(&request).is(422).json()["detail"].take();
        assert!(
            detail[0]["loc"] == place && detail[0]["msg"].is_string() && detail[0]["type"].is_string(),
            "{request}: {detail}"
        );
    }
    for (request, message) in [
        (ticket_with("state", json!("word ".repeat(300))), "over the bundle's largest bucket of 256"),
        (ticket_with("roles", json!({})), "unknown field `roles`"),
        (with_asset(json!("See <a>."), inline_asset()), "only in front of the state"),
        (with_asset(json!(["<a>", "See <a>."]), inline_asset()), "only in front of the state"),
        (with_asset(front(), json!({"data_base64": "AAAA"})), "not a PNG"),
    ] {
        server.post(request).is(400).details(message);
    }
    let text = ticket().to_string().into_bytes();
    server.post(ticket().to_string().replacen('{', r#"{"state": "lost", "#, 1)).is(422);
    server.post_bytes("Content-Encoding: br", &text).is(415).details("gzip, zstd");
    server.post_bytes("Content-Encoding: zstd", &text).is(400).details("not valid zstd");
    server.post_bytes("Content-Encoding: gzip", &gzip(&text)[..50]).is(400).details("not valid gzip");
    server.post_bytes("Content-Encoding: zstd", &zstd(&text, 20_000)).is(413);
    server.post_bytes("Content-Encoding: zstd", &with_huge_window(zstd(&text, 20_000))).is(413);
    server.post_bytes("Content-Encoding: zstd", &SKIPPABLE[..9]).is(400).details("not valid zstd");
    let names: Vec<_> = (0..300).map(|number| format!("<{number}>")).collect();
    let assets: Value = names.iter().map(|name| (name, json!({"data_base64": ""}))).collect();
    server.post(ticket_with("assets", assets)).is(400).details("300 assets, over the limit of 256");
    let parts: Vec<(&str, &[u8])> = names.iter().map(|name| (name.as_str(), &b""[..])).collect();
    server.post_bytes(MULTIPART, &multipart(&parts)).is(400).details("over 256 assets");
    server.post_bytes("Content-Encoding: gzip", &gzip(&vec![b' '; 100_001])).is(413);
    server.post_bytes("TypeSafe-Danger-Zone-Long-Context: 1", &text).is(422);
    server
        .post_bytes(MULTIPART, &multipart(&[("request", &text), ("spare", b"x")]))
        .is(400)
        .details("no asset names");
    server.post_bytes(MULTIPART, &multipart(&[("request", &text)])[..80]).is(400).details("multipart");
    let _holder = server.begin_post(10);
    assert_eq!(server.post(ticket()).is(529).header("retry-after"), Some("1"));
}

#[test]
fn a_shared_state_keeps_its_assets_in_place_and_its_cap_yields_to_the_header() {
    let decision = json!({"attention_mode": "prefix_bidir", "systemone": {"question_types": ["box"]}});
    let scratch = Scratch::with_checkpoint(&Recipe::named("turbo").with_decision_config(decision));
    scratch.convert("--buckets 768 --patches 320 --check none").succeeds();
    let start = |flags: &str| Server::of(&mut scratch.d3run("serve", &format!("--backend native {flags}")));
    let mut request = with_asset(json!("See <a>."), inline_asset());
    request["questions"]["b"] = json!({"type": "box", "instructions": "The corner"});
    let standard = start(STANDARD);
    let plain = start("--confidence router");
    let found = standard.post(&request).is(200).body;
    request["assets"]["<a>"] = data_url("image/png", &media("rgb.png")).into();
    assert_eq!(found, plain.post(&request).is(200).body);

    // Beside `assets` upstream refuses a score, but an image that leads the state is one of `images`.
    let mut leading = with_asset(json!(["<a>", "See this."]), inline_asset());
    leading["questions"]["s"] = json!({"type": "score", "criteria": ["low", "high"]});
    let images = [&request["assets"]["<a>"]];
    let own = json!({"state": "See this.", "images": images, "questions": leading["questions"]});
    assert_eq!(standard.post(leading).is(200).body, plain.post(own).is(200).body);

    let config = scratch.bundle().join("coreml_config.json");
    let mut edited: Value = d3pack_base::files::read_json(&config).unwrap();
    let decision = &mut edited["d3pack"];
    (decision["max_input_tokens"], decision["long_context_tokens"]) = (json!(64), json!(768));
    std::fs::remove_file(&config).and_then(|()| std::fs::write(&config, edited.to_string())).unwrap();
    let server = start(&format!("{STANDARD} --no-file-check"));
    server.post(ticket()).is(400).details("limit of 64");
    server.request(&format!("{POST}\r\nTypeSafe-Danger-Zone-Long-Context: true"), ticket()).is(200);
}
