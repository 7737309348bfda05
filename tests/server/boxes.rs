//! Assets, Box and Track through `serve` and `ask --draw`.

use std::fs;
use std::os::unix::fs::symlink;

use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use serde_json::{Value, json};

use super::client::Server;
use super::{data_url, media};

const HOSTILE_ID: &str = "../../up\n/é";

fn request() -> Value {
    json!({
        "state": "The logo is <logo>.",
        "assets": {"<logo>": data_url("image/png", &media("rgb.png"))},
        "videos": [data_url("video/mp4", &media("plain.mp4"))],
        "long_context": true,
        "questions": {
            "same": {"type": "noul", "instructions": "Is it <logo>?"},
            HOSTILE_ID: {"type": "box", "instructions": "the logo"},
            "at": {"type": "box", "instructions": "the logo", "at": 2},
            "track": {"type": "track", "instructions": "the logo"},
        },
    })
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

#[test]
fn boxes_are_served_and_drawn() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("turbo"));
    scratch.convert("--buckets 512 --patches 320 --check none").succeeds();
    let served = serve(&scratch);
    let answers = &served["answers"];
    assert_eq!(keys(&answers[HOSTILE_ID]), ["type", "box", "confidence"]);
    assert_eq!(keys(&answers["at"]), ["type", "box", "confidence", "time"]);
    assert_eq!(keys(&answers["at"]["box"]), ["top", "bottom", "left", "right"]);
    assert_eq!(keys(&answers["track"]["track"][3]), ["time", "box", "confidence", "visible"]);
    draw(&scratch, &served);
}

fn serve(scratch: &Scratch) -> Value {
    let server = Server::of(&mut scratch.d3run("serve", "--backend native"));
    let description = server.get("/v1/models").is(200).json()["models"][0]["description"].take();
    assert!(description.as_str().unwrap().contains("box and track"));
    let changed = |pointer: &str, value: Value| {
        let mut request = request();
        *request.pointer_mut(pointer).unwrap() = value;
        server.post(request).is(422)
    };
    changed("/assets/<logo>", json!(scratch.join("logo.png"))).details("paths are never opened");
    for (pointer, value, id) in [
        ("/questions/at/at", json!(9), "at"),
        ("/questions/same", json!({"type": "score", "criteria": [1, 2]}), "same"),
    ] {
        assert_eq!(keys(&changed(pointer, value).json()["detail"]["invalid_questions"]), [id]);
    }
    server.post(request()).is(200).json()
}

fn draw(scratch: &Scratch, served: &Value) {
    let requests = scratch.join("requests.json");
    let folder = scratch.join("drawn");
    let kept = scratch.join("kept");
    fs::write(&requests, request().to_string()).unwrap();
    fs::write(&kept, "kept").unwrap();
    fs::create_dir(&folder).unwrap();
    symlink(&kept, folder.join("r1-q3-at-001.png")).unwrap();
    let ask = |folder| {
        let mut command = scratch.d3run("ask", "--backend native --draw");
        command.arg(folder).arg(&requests);
        command
    };
    assert_eq!(&ask(&folder).succeeds().says("6 pictures").json(), served);
    let mut names: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    let frames = ["q3-at-001", "q4-track-001", "q4-track-002", "q4-track-003", "q4-track-004"];
    let expected = ["q2-______up___-001"].into_iter().chain(frames).map(|name| format!("r1-{name}.png"));
    assert!(names.iter().map(|name| name.to_str().unwrap()).eq(expected), "{names:?}");
    // A PNG's width and height, which are the clip's own.
    assert_eq!(fs::read(folder.join(&names[1])).unwrap()[16..24], [0, 0, 0, 48, 0, 0, 0, 32]);
    assert_eq!(fs::read(&kept).unwrap(), b"kept");

    assert_eq!(ask(&kept).exits(3).says("give `--draw` a folder").stdout, "");
    fs::remove_file(folder.join(&names[2])).unwrap();
    fs::create_dir(folder.join(&names[2])).unwrap();
    assert_eq!(&ask(&folder).exits(3).says("drawing request 1").json(), served);
}
