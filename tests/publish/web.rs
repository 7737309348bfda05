//! `pull` from the address of a folder. The mock Hub's file routes stand in for any web server.

use d3pack_mock_hub::Fault;

use super::world::*;

fn pull(world: &World, folder: &str, flags: &str) -> String {
    format!("pull {}/{REPO}/resolve/main/{folder} --out got {flags}", world.hub.endpoint())
}

#[test]
fn a_bundle_comes_whole_from_an_address_that_gets_no_token() {
    let world = World::published();
    world.forget();
    world.hub.inject_at("embeddings.f16", 1, Fault::Cut(0.5));
    let pinned = format!("--expect-digest {}", digest(&WHOLE));
    let said = world.ok(&pull(&world, "d3-demo/registry.json?sig=secret", &pinned));
    assert!(!format!("{said:?}").contains("secret"));
    assert_same(&world.files("got"), &WHOLE);
    world.assert_installed("got");
    assert_eq!(world.downloaded("embeddings.f16"), WHOLE["embeddings.f16"].len());
    assert!(world.hub.requests().iter().all(|request| request.authorization.is_none()));
}

#[test]
fn a_wrong_address_or_file_installs_nothing() {
    let world = World::published();
    let fails = |arguments: &str, status| world.exits(arguments, status);
    fails(&pull(&world, "d3-dmeo", ""), 2).says("the server answered 404");
    fails(&pull(&world, "d3-demo", &format!("--expect-digest {:064}", 0)), 1).says("not the expected");
    world.hub.inject_at("readout.f32", 1, Fault::FlipByte);
    fails(&pull(&world, "d3-demo", ""), 1).says("`readout.f32`");
    world.hub.inject_at("registry.json", 1, reply(200, "<!doctype html><p>Sign in"));
    fails(&pull(&world, "d3-demo", ""), 2).says("gives an HTML page");
    let with_password = world.hub.endpoint().replace("//", "//me:secret@");
    assert!(!fails(&format!("pull {with_password}/d3"), 2).says("no password").stderr.contains("secret"));
    assert!(!world.path("got").exists());
}
