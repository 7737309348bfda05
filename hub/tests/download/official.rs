//! The cache, compared with the official `huggingface_hub` client.

use std::process::Command;

use crate::*;

#[test]
#[ignore = "needs D3PACK_TEST_HUB_PYTHON, a Python that has huggingface_hub"]
fn the_official_client_finds_the_cache_sound_after_a_fetch_and_after_clearing() {
    let python = std::env::var_os("D3PACK_TEST_HUB_PYTHON").expect("D3PACK_TEST_HUB_PYTHON is set");
    let world = World::new();
    let files_in_cache = || {
        let mut command = Command::new(&python);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/mock/official_client.py"));
        let output =
            command.args([world.mock.endpoint(), "scan", REPO]).arg(world.cache.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    world.fetch(&world.hub().snapshot(REPO, "main").unwrap(), WEIGHTS, None).unwrap();
    assert_eq!(files_in_cache(), "1\n");
    world.hub().clear(None).unwrap();
    assert_eq!(files_in_cache(), "0\n");
}
