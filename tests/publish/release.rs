//! One release, from the checkpoint to the answers and back.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use d3pack_testkit::cli::{Run, cache_dir, d3pack, d3run};
use d3pack_testkit::{Recipe, Requests, demo_dir, fixtures_dir};

use super::world::*;

#[test]
fn a_release_moves_each_distinct_file_once_each_way() {
    let world = World::empty();
    world.hub.add_folder("acme/source", &commit(1), &demo_dir().join("checkpoint"));
    world.make_key("key");
    world.ok(&format!("convert --repo acme/source --name d3-demo --out bundle {FLAGS}"));
    world.ok("sign bundle --key key.pem");
    let bundle = world.files("bundle");
    let mut distinct = BTreeMap::<&[u8], Vec<&str>>::new();
    bundle.iter().for_each(|(path, content)| distinct.entry(content).or_default().push(path));
    for twins in [TEXT, VISION] {
        assert_eq!(distinct[&*bundle[twins[0]]], twins);
    }

    world.ok(PUBLISH).says("Published commit").says("run it; signed");
    assert_same(&world.on_hub("d3-demo/"), &bundle);
    for (content, paths) in &distinct {
        // The Hub takes text inside the commit, where each path carries its own content.
        let times = if paths[0].ends_with("/Manifest.json") { paths.len() } else { 1 };
        assert_eq!(world.uploaded(content), times * content.len(), "{paths:?}");
    }
    assert_eq!(world.count("POST", "/commit/"), 1);
    assert!(world.count("PUT", "/part/") > 1, "the host is large enough to go in parts");
    for card in ["README.md", "d3-demo/README.md"] {
        let card = String::from_utf8(world.on_hub("")[card].clone()).unwrap();
        let front_matter = card.split("---\n").nth(1).unwrap();
        assert!(front_matter.contains("base_model: ") && front_matter.contains("\"acme/source\""), "{card}");
    }

    let download = distinct.keys().map(|content| content.len() as f64).sum::<f64>() / 1e6;
    let card = String::from_utf8_lossy(&bundle["README.md"]);
    let stated: f64 =
        card.split("| Download | ").nth(1).unwrap().split(" MB").next().unwrap().parse().unwrap();
    assert!((stated - download).abs() < 0.01 * download, "the card says {stated} MB of {download}");

    let head = world.head();
    let digest = digest(&bundle);
    let downloaded = |paths: &[&str]| paths.iter().map(|path| world.downloaded(path)).sum::<usize>();
    world.forget();
    world.ok(&format!("verify {REMOTE} --key key.pub --expect-digest {digest}")).says("without downloading");
    for (content, paths) in &distinct {
        let expected = if str::from_utf8(content).is_ok() { content.len() } else { 0 };
        assert_eq!(downloaded(paths), expected, "{paths:?}");
    }

    world.forget();
    world.ok(&format!("{PULL} --key key.pub --expect-digest {digest}"));
    for (content, paths) in &distinct {
        assert_eq!(downloaded(paths), content.len(), "{paths:?}");
    }
    assert_same(&world.files("got"), &bundle);
    world.assert_installed("got");
    world.ok("verify got --key key.pub").says("passes `--check quick`");
    let mut ask = world.inside(Command::new(world.path("got").join(host())), "ask got");
    let answers = ask.arg(demo_dir().join("requests.jsonl")).succeeds();
    // The first ticket is about being charged twice.
    assert_eq!(answers.json_lines()[0]["answers"]["team"]["choice"], "billing");
    assert_eq!(answers.stdout, world.ask("bundle").stdout);

    world.forget();
    let rebuilt = world.ok(&format!("reproduce {REMOTE} --json")).json();
    assert_eq!(rebuilt["rebuilt_digest"], digest);
    assert_eq!(rebuilt["places"][0], format!("hf://{REPO}@{head}/d3-demo"));
    assert_eq!(downloaded(&TEXT) + downloaded(&VISION), 0);

    world.forget();
    world.ok(PUBLISH).says("nothing was sent");
    assert_eq!((world.count("PUT", ""), world.count("POST", "/commit/"), world.head()), (0, 0, head));
    world.ok(&format!("{PUBLISH} --folder again")).says("Published commit");
    assert_eq!(world.count("PUT", ""), 0);
    assert_same(&world.on_hub("again/"), &bundle);
}

#[test]
#[ignore = "needs D3PACK_TEST_HUB_PYTHON, a Python that has huggingface_hub"]
fn the_official_client_downloads_a_bundle_that_verifies_and_answers() {
    let python = std::env::var_os("D3PACK_TEST_HUB_PYTHON").expect("D3PACK_TEST_HUB_PYTHON is set");
    let world = World::new();
    world.make_key("key");
    world.ok("sign bundle --key key.pem");
    world.ok(PUBLISH);
    let download = |action: &str, folder: &str| {
        let mut command = Command::new(&python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/hub/mock/official_client.py"));
        let arguments = format!("{} {action} {REPO} {folder} --token {TOKEN}", world.hub.endpoint());
        world.inside(command, &arguments).succeeds()
    };
    download("download", "plain");
    download("cache", "cached");
    let linked = format!("cached/models--acme--coreml/snapshots/{}/d3-demo", world.head());
    assert!(world.path(&linked).join("registry.json").is_symlink());
    for folder in ["plain/d3-demo", &linked] {
        let mut downloaded = world.files(folder);
        assert!(downloaded.remove(".gitattributes").is_some(), "`publish` adds one to each folder");
        assert_same(&downloaded, &world.files("bundle"));
        world.ok(&format!("verify {folder} --key key.pub")).says("passes `--check quick`");
        assert_eq!(world.ask(folder).stdout, world.ask("bundle").stdout);
    }
}

/// The script of the reusable action, with these inputs.
fn action(world: &World, inputs: &[(&str, &str)]) -> Command {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/.github/actions/reproduce/run");
    let mut command = world.inside(Command::new(script), "");
    command.env("PROGRAMS", Path::new(d3pack().get_program()).parent().unwrap());
    command.env("D3PACK_CACHE", cache_dir()).env("HF_TOKEN", TOKEN).env_remove("HF_HUB_OFFLINE");
    command.envs(inputs.iter().copied());
    command
}

#[test]
fn the_reusable_action_passes_its_inputs_as_words() {
    let world = World::empty();
    world.put("my bundle; $(exit)", &OTHER);
    let with = |input| action(&world, &[("TARGET", "my bundle; $(exit)"), input]);
    assert_eq!(with(("ONLY", "")).succeeds().json()["rebuilt_digest"], digest(&OTHER));
    with(("ONLY", "--no such")).exits(2).says("--no such");
    with(("CHECKPOINT", "no $(such) folder")).exits(2).says("no $(such) folder");
}

#[test]
fn a_fine_tune_that_shares_its_state_and_is_split_travels_like_any_bundle() {
    let world = World::empty();
    Recipe::named("turbo").write(&world.path("base")).unwrap();
    world.hub.add_folder("acme/base", &commit(1), &world.path("base"));
    for (name, folder) in [("text", "my $(adapter)"), ("generator", "unused")] {
        world.put(
            folder,
            &world.files(fixtures_dir().with_file_name("adapters").join(name).to_str().unwrap()),
        );
    }
    let flags = "--buckets 256,512 --patches none --part-size 170KB --check full";
    let convert = format!("convert --repo acme/base --name tuned --out bundle {flags} --adapter");
    world.finish(world.command(&convert).arg("my $(adapter)"), 0);
    world.ok(PUBLISH);
    let card = || String::from_utf8(world.on_hub("")["README.md"].clone()).unwrap();
    assert!(card().contains("base_model_relation: finetune") && card().contains("in `d3run`"), "{}", card());

    let remote = "hf://acme/coreml/tuned";
    action(&world, &[("TARGET", remote), ("ADAPTERS", "unused\nmy $(adapter)\n")]).succeeds();
    world.exits(&format!("pull {remote} --fit 0.5GB"), 2).says("a Mac with more memory");
    world.ok(&format!("pull {remote} --buckets 512 --out got"));
    world.ok("pack got --out got.zip");
    world.ok("unpack got.zip --out unpacked");
    world.ok("verify unpacked");
    world.write("request.json", &Requests::Text.lines()[0]);
    let ask =
        |folder| world.inside(d3run(), &format!("ask {folder} request.json --backend native")).succeeds();
    assert_eq!(ask("unpacked").stdout, ask("bundle").stdout);

    world.put("other", &OTHER);
    world.ok("publish other --repo acme/coreml");
    assert!(card().contains("acme/base") && !card().contains("base_model_relation"), "{}", card());
}
