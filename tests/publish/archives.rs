use std::process::Command;

use d3pack_testkit::cli::Run;

use super::world::*;

/// A name, its content and its Unix mode.
type Member<'a> = (&'a str, &'a [u8], u32);

const FILE: u32 = 0o100644;
const SYMLINK: u32 = 0o120777;

fn crc32(content: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0xEDB8_8320 } else { 0 };
    !content.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// A stored zip of any members at all, which no ordinary tool would agree to write.
fn zip(members: &[Member]) -> Vec<u8> {
    let mut body = Vec::new();
    let mut directory = Vec::new();
    let long = |number: usize| (number as u32).to_le_bytes();
    for &(name, content, mode) in members {
        let size = long(content.len());
        let name = name.as_bytes();
        let version_to_date = [10, 0, 0, 0, 0, 0, 0, 0, 33, 0];
        let shared =
            [&version_to_date[..], &crc32(content).to_le_bytes(), &size, &size, &long(name.len())].concat();
        let made_on_unix = [30, 3];
        let attributes = (mode << 16).to_le_bytes();
        directory.extend(
            [&b"PK\x01\x02"[..], &made_on_unix, &shared, &[0; 6], &attributes, &long(body.len()), name]
                .concat(),
        );
        body.extend([&b"PK\x03\x04"[..], &shared, name, content].concat());
    }
    let count = (members.len() as u16).to_le_bytes();
    let end =
        [&b"PK\x05\x06\0\0\0\0"[..], &count, &count, &long(directory.len()), &long(body.len()), &[0; 2]]
            .concat();
    [body, directory, end].concat()
}

/// [`WHOLE`] as a zip, with one member added or replaced.
fn zip_with(member: Member) -> Vec<u8> {
    let rest =
        WHOLE.iter().filter(|(path, _)| *path != member.0).map(|(path, content)| (&**path, &**content, FILE));
    zip(&rest.chain([member]).collect::<Vec<_>>())
}

#[test]
fn a_bundle_always_packs_to_the_same_zip_which_unzip_opens() {
    let world = World::new();
    world.ok("pack bundle --out first.zip");
    world.ok("unpack first.zip --out got");
    assert_same(&world.files("got"), &WHOLE);
    world.assert_installed("got");
    // This copy has other times, modes and links, and some litter.
    world.write("got/.DS_Store", "litter");
    world.write("got/d3_E256.mlmodelc/model.mil", "compiled");
    world.write("got/notes.txt", "mine");
    let mut pack = world.command("pack got --out second.zip");
    world.finish(pack.env("TZ", "Asia/Tokyo"), 0).says("does not list: notes.txt");
    assert!(world.read("first.zip") == world.read("second.zip"));

    world.inside(Command::new("unzip"), "-q first.zip -d unzipped").succeeds();
    assert_same(&world.files("unzipped"), &WHOLE);
    Command::new(world.path("unzipped").join(host())).succeeds();
}

#[test]
fn a_zip_is_verified_in_place() {
    let world = World::new();
    world.ok("pack bundle --out bundle.zip");
    // No temporary folder can be made below a file.
    let in_place = |status| {
        world.finish(world.command("verify bundle.zip --check none").env("TMPDIR", "bundle.zip"), status)
    };
    in_place(0).says(&digest(&WHOLE));
    world.ok("verify bundle.zip").says("passes `--check quick`");
    world.flip("bundle.zip");
    in_place(1);
    world.exits("unpack bundle.zip", 1);
    world.write("bundle.zip", &world.read("bundle.zip")[..100_000]);
    for verb in ["verify", "unpack"] {
        world.exits(&format!("{verb} bundle.zip"), 2).says("cut off");
    }
    assert_eq!(world.names(), ["bundle", "bundle.zip"]);
}

#[test]
fn unpack_refuses_what_the_entry_does_not_vouch_for() {
    let world = World::empty();
    let readout = &WHOLE["readout.f32"];
    let longer = [readout, &b"more"[..]].concat();
    let absolute = world.path("escaped");
    let other_weights = vec![0; WHOLE[TEXT[1]].len()];
    let cases: [(Member, &str); 7] = [
        (("../escaped", b"x", FILE), "outside the bundle"),
        (("checks/../../escaped", b"x", FILE), "outside the bundle"),
        ((absolute.to_str().unwrap(), b"x", FILE), "outside the bundle"),
        (("readout.f32", b"../escaped", SYMLINK), "symbolic link"),
        (("readout.f32", &longer, FILE), "but the entry says"),
        (("notes.txt", b"x", FILE), "does not list"),
        // Its twin is sound, and linking to that would hide the damage.
        ((TEXT[1], &other_weights, FILE), "does not agree"),
    ];
    for (member, message) in cases {
        world.write("bad.zip", zip_with(member));
        world.exits("unpack bad.zip --out got", 1).says(message).says(member.0);
        world.exits("verify bad.zip --check none", 1).says(member.0);
        assert_eq!(world.names(), ["bad.zip"]);
    }
    world.write("good.zip", zip_with(("readout.f32", readout, FILE)));
    world.ok("unpack good.zip");
    assert_same(&world.files("d3-demo"), &WHOLE);
}

#[test]
fn nothing_is_replaced_unasked_or_by_something_damaged() {
    let world = World::new();
    world.write("bundle.zip", "mine");
    world.exits("pack bundle --out bundle.zip", 2).says("--force");
    world.exits("pack bundle --out bundle/inner.zip", 2).says("inside the bundle");
    world.flip("bundle/embeddings.f16");
    world.exits("pack bundle --out bundle.zip --force", 1).says("embeddings.f16");
    assert_eq!(world.read("bundle.zip"), b"mine");

    world.put("bundle", &WHOLE);
    world.ok("pack bundle --out bundle.zip --force");
    world.put("got", &OTHER);
    world.exits("unpack bundle.zip --out got", 2).says("--force");
    assert_same(&world.files("got"), &OTHER);
    world.ok("unpack bundle.zip --out got --force");
    assert_same(&world.files("got"), &WHOLE);
    assert_eq!(world.names(), ["bundle", "bundle.zip", "got"]);
}
