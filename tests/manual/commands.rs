//! Runs the `sh` blocks of the manual, page after page in one folder, with small models in place of the real ones.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use d3pack_mock_hub::MockHub;
use d3pack_testkit::cli::{Run, Scratch, after_shell, d3pack};
use d3pack_testkit::{Recipe, demo_dir, fixtures_dir};
use serde_json::json;

/// Commands that build d3pack, measure it or belong to another project. `scripts/check-*` run the installs and
/// `model_signing`.
const NOT_RUN: [&str; 8] = [
    "pip ",
    "scripts/",
    "python3 benchmarks/",
    "D3PACK_KILLS=",
    "model_signing ",
    "TASKS=",
    "python -m jevbench",
    "cargo ",
];
const SMALL: &str = "--buckets 256,1536 --patches 320 --force";
const ADDRESS: &str = "http://127.0.0.1:8000";

/// The README, and then each page in the order of its table.
fn pages() -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    let linked =
        readme.lines().filter_map(|line| line.strip_prefix("| [")?.split_once("](docs/")?.1.split_once(')'));
    let pages: Vec<_> =
        linked.map(|(name, _)| fs::read_to_string(root.join("docs").join(name)).unwrap()).collect();
    assert_eq!(
        pages.len(),
        fs::read_dir(root.join("docs")).unwrap().count(),
        "the README must list every page"
    );
    [readme].into_iter().chain(pages).collect()
}

/// Each block's commands, without comments.
fn blocks(page: &str) -> Vec<Vec<String>> {
    let commands = |block: &str| {
        let block = block.split("```").next().unwrap().replace("\\\n", "");
        let lines = block.lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| line.split(" # ").next().unwrap().trim().to_owned()).collect()
    };
    page.split("```sh\n").skip(1).map(commands).collect()
}

/// `command` with a small source under the real one's name, and small graphs.
fn scaled_down(command: &str) -> String {
    let mut words: Vec<_> = command.split(' ').filter(|word| *word != "--force").map(String::from).collect();
    let mut take = |flag: &str| {
        let at = words.iter().position(|word| word == flag)?;
        words.drain(at..at + 2).nth(1)
    };
    if !command.starts_with("d3pack convert") {
        return command.replace("BUNDLE", "dist/d3-mini").replace("REQUESTS", "demo/requests.jsonl");
    }
    let size = take("--size").expect("the manual converts by size");
    drop(["--buckets", "--patches"].map(take));
    let size = size.rsplit(',').next().unwrap();
    let source = if size == "turbo" { "--checkpoint turbo" } else { "--size demo" };
    let tuned = if command.contains("--adapter") { "-tickets" } else { "" };
    format!("{} {source} --name d3-{size}{tuned} {SMALL}", words.join(" "))
}

/// What the pages take for granted.
fn furnish(scratch: &Scratch) {
    let write = |name: &str, content: &[u8]| {
        fs::create_dir_all(scratch.join(name).parent().unwrap()).unwrap();
        fs::write(scratch.join(name), content).unwrap();
    };
    fs::create_dir(scratch.join("checkpoints")).unwrap();
    for (name, original) in
        [("demo", ""), ("log.jsonl", "requests.jsonl"), ("checkpoints/d3-mini", "checkpoint")]
    {
        symlink(demo_dir().join(original), scratch.join(name)).unwrap();
    }
    // The start of a Mach-O program for Apple Silicon.
    let header = [0xFEED_FACF, 0x0100_000C, 0, 2, 1, 24, 0, 0, 0x32, 24, 1, 0, 0, 0];
    write("artifacts/d3run", &header.map(u32::to_le_bytes).concat());

    symlink(fixtures_dir().with_file_name("adapters/demo"), scratch.join("tickets")).unwrap();

    let decision =
        json!({"attention_mode": "prefix_bidir", "systemone": {"question_types": ["box", "track"]}});
    Recipe::named("uneven").with_decision_config(decision).write(&scratch.join("turbo")).unwrap();
    let questions = json!({"disc": {"type": "box", "instructions": "The red disc"}});
    let request = json!({"images": ["demo/media/red-disc.png"], "questions": questions});
    write("requests.jsonl", request.to_string().as_bytes());
}

/// Stops the server however the test ends.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn every_command_in_the_manual_succeeds() {
    let scratch = Scratch::empty();
    let hub = MockHub::start();
    let mut ran = 0;
    furnish(&scratch);
    let shell = |line: &str| {
        let mut bash = Command::new("bash");
        let programs = Path::new(d3pack().get_program()).parent().unwrap().to_owned();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        // The same environment as any other test's.
        let mut shell = after_shell(
            "unset HF_HUB_OFFLINE",
            bash.args(["-c", line])
                .envs(d3pack().get_envs().filter_map(|(name, value)| Some((name, value?)))),
        );
        shell.env("PATH", path).env("HF_ENDPOINT", hub.endpoint()).env("HF_TOKEN", "hf_manual");
        shell.env("HF_HOME", scratch.join("hf")).env_remove("HF_HUB_CACHE").env_remove("DECISION_API_KEY");
        shell.current_dir(scratch.join(""));
        shell
    };
    let mut all: Vec<_> = pages().iter().flat_map(|page| blocks(page)).collect();
    // Keys are made once, before anything is signed.
    all.sort_by_key(|block| !block[0].starts_with("openssl"));
    for block in all {
        let mut server = None;
        for command in block.iter().filter(|line| !NOT_RUN.iter().any(|start| line.starts_with(start))) {
            let command = scaled_down(command);
            if command.starts_with("d3run serve") {
                let mut started = Server(
                    shell(&format!("exec {command} --port 0")).stdout(Stdio::piped()).spawn().unwrap(),
                );
                let address = BufReader::new(started.0.stdout.take().unwrap()).lines().next();
                server = Some((address.unwrap_or_else(|| panic!("`{command}` failed")).unwrap(), started));
            } else if let Some(rest) = command.strip_prefix("curl ") {
                let rest = rest.replace(ADDRESS, &server.as_ref().expect("the block starts a server").0);
                shell(&format!("curl --fail --noproxy '*' {rest}")).succeeds().says("\"answers\"");
            } else {
                shell(&command).succeeds();
            }
            ran += 1;
        }
    }
    assert!(ran > 30, "only {ran} commands were found");
}
