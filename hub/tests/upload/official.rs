//! The mock and this client, held to the official `huggingface_hub` client.

use std::env;
use std::path::Path;
use std::process::Command;

use d3pack_mock_hub::PART_BYTES;

use crate::*;

fn official(world: &World, action: &str, folder: &Path) -> String {
    let python = env::var_os("D3PACK_TEST_HUB_PYTHON")
        .expect("set D3PACK_TEST_HUB_PYTHON to a Python that has huggingface_hub");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("mock/official_client.py");
    let mut command = Command::new(python);
    command.arg(script).args([world.mock.endpoint(), action, REPO]).arg(folder).args(["--token", TOKEN]);
    let output = command.output().expect("D3PACK_TEST_HUB_PYTHON names a program");
    assert!(output.status.success(), "{action}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
#[ignore = "needs D3PACK_TEST_HUB_PYTHON, a Python that has huggingface_hub"]
fn the_official_client_and_ours_read_each_other_s_commits() {
    let world = World::new();
    world.mock.clear_faults();
    let mut commit = world.bundle();
    commit.files.push(world.file("mini/large.bin", &pattern(2 * PART_BYTES + 1)));
    commit.files.push(world.file("README.md", b"---\nlicense: apache-2.0\n---\n"));

    let theirs = official(&world, "upload", world.source.path());
    assert_eq!((world.count("/part/"), world.count("/complete_multipart/")), (3, 1));
    let again = world.publish(&commit).unwrap();
    assert_eq!((&again.commit, again.plan.private), (&theirs, true));

    commit.files[5] = world.file("mini/larger.bin", &pattern(2 * PART_BYTES + 2));
    commit.files[3] = world.file(ODD_NAME, b"[]\n");
    assert_eq!(world.publish(&commit).unwrap().plan.deleted, ["mini/large.bin"]);
    let out = TempDir::new().unwrap();
    official(&world, "download", out.path());
    for file in &commit.files {
        assert!(fs::read(out.path().join(&file.path)).unwrap() == fs::read(&file.local).unwrap());
    }
    assert!(!out.path().join("mini/large.bin").exists());

    // Our markers, and then our clearing, leave a cache that the official client finds sound.
    let snapshot = world.hub().snapshot(REPO, "main").unwrap();
    snapshot.fetch(&snapshot.file("mini/a/weight.bin").unwrap().unwrap(), None, &Silent).unwrap();
    assert_eq!(official(&world, "scan", world.cache.path()), "1");
    world.hub().clear(None).unwrap();
    assert_eq!(official(&world, "scan", world.cache.path()), "0");
}
