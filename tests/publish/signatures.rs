use std::os::unix::fs::symlink;
use std::process::Command;

use d3pack_testkit::cli::Run;
use serde_json::Value;

use super::world::*;

fn signed() -> World {
    let world = World::new();
    world.make_key("key");
    world.ok("sign bundle --key key.pem");
    world
}

#[test]
fn keys_in_each_of_openssls_forms_make_signatures_that_it_accepts() {
    let world = World::new();
    for (making, label, hash) in [
        (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:named_curve",
            "PRIVATE KEY",
            "sha256",
        ),
        (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -pkeyopt ec_param_enc:named_curve",
            "PRIVATE KEY",
            "sha384",
        ),
        (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521 -pkeyopt ec_param_enc:named_curve",
            "PRIVATE KEY",
            "sha512",
        ),
        ("ecparam -name prime256v1 -genkey -noout", "EC PRIVATE KEY", "sha256"),
        ("ecparam -name secp384r1 -genkey -noout", "EC PRIVATE KEY", "sha384"),
        ("ecparam -name secp521r1 -genkey", "EC PARAMETERS", "sha512"),
    ] {
        world.openssl(&format!("{making} -out key.pem"));
        assert!(world.read("key.pem").starts_with(format!("-----BEGIN {label}-----").as_bytes()));
        world.openssl("pkey -in key.pem -pubout -out key.pub");
        world.ok("sign bundle --key key.pem");
        world.ok("verify bundle --check none --key key.pub").says("Checked signature");

        let envelope =
            &serde_json::from_slice::<Value>(&world.read("bundle/model.sig")).unwrap()["dsseEnvelope"];
        for (name, value) in [("payload", &envelope["payload"]), ("der", &envelope["signatures"][0]["sig"])] {
            world.write("encoded", value.as_str().unwrap());
            world.openssl(&format!("base64 -d -A -in encoded -out {name}"));
        }
        let payload = String::from_utf8(world.read("payload")).unwrap();
        world.write("message", format!("DSSEv1 28 application/vnd.in-toto+json {} {payload}", payload.len()));
        world.openssl(&format!("dgst -{hash} -verify key.pub -signature der message"));
    }
    let first = world.read("bundle/model.sig");
    world.ok("sign bundle --key key.pem");
    assert_eq!(world.read("bundle/model.sig"), first);
}

#[test]
fn unusable_keys_and_damaged_bundles_are_not_signed() {
    let world = World::new();
    world.make_key("key");
    world.openssl("ecparam -name secp256k1 -genkey -noout -out k256.pem");
    world.openssl("pkcs8 -topk8 -in key.pem -passout pass:word -out locked.pem");
    for key in ["k256.pem", "locked.pem", "key.pub"] {
        world
            .exits(&format!("sign bundle --key {key}"), 2)
            .says("unencrypted P-256, P-384 or P-521 private key");
    }
    world.exits("verify bundle --key key.pem", 2).says("-pubout");
    world.flip("bundle/readout.f32");
    world.exits("sign bundle --key key.pem", 1).says("readout.f32");
    assert!(world.files("bundle").keys().eq(WHOLE.keys()));
}

#[test]
fn missing_and_foreign_signatures_fail_wherever_the_bundle_is() {
    let world = World::new();
    world.make_key("key");
    world.make_key("stranger");
    for (signer, status, message) in [
        (None, 1, "the bundle is not signed"),
        (Some("stranger"), 1, "not made with the key"),
        (Some("key"), 0, "Checked signature"),
    ] {
        signer.iter().for_each(|signer| drop(world.ok(&format!("sign bundle --key {signer}.pem"))));
        world.ok("pack bundle --out bundle.zip --force");
        world.ok(PUBLISH);
        for place in ["bundle", "bundle.zip", REMOTE] {
            world.exits(&format!("verify {place} --check none --key key.pub"), status).says(message);
        }
        world.exits(&format!("{PULL} --key key.pub"), status).says(message);
        assert_eq!(world.path("got").exists(), status == 0);
    }
    world.ok("unpack bundle.zip --out unpacked");
    for copy in ["got", "unpacked"] {
        world.ok(&format!("verify {copy} --check none --key key.pub"));
    }
    world.ok(&format!("pull {REMOTE} --out part --buckets 256 --key key.pub")).says("Checked signature");
    world.exits("verify part --check none --key key.pub", 1).says("a subset has no signature of its own");
}

#[test]
fn a_stale_signature_fails_and_is_not_passed_on() {
    let world = signed();
    let verify = "verify bundle --check none --key key.pub";
    // The host is outside the bundle's digest, so only the signature covers it.
    world.write(&format!("bundle/{}", host()), "#!/bin/sh\necho changed\n");
    world.exits(verify, 1).says("d3run: changed");
    world.reseal("bundle", |_| {});
    world.ok(&format!("verify bundle --check none --expect-digest {}", digest(&WHOLE)));
    for arguments in [verify, "pack bundle --out bundle.zip", PUBLISH] {
        world.exits(arguments, 1).says("stale").says(&host());
    }
    world.write("bundle/model.sig", "{}");
    world.exits(verify, 1).says("not a `model-signing` signature");
    world.ok("sign bundle --key key.pem");
    world.ok(verify);
}

#[test]
fn a_signature_vouches_for_no_bundle_that_holds_an_unsigned_compiled_model() {
    let world = signed();
    world.ok(PUBLISH);
    let compile = |folder: &str| {
        world.write(&format!("{folder}/model.mil"), "another program");
        world.write(&format!("{folder}/weights/weight.bin"), &WHOLE[TEXT[0]]);
    };
    compile("elsewhere");
    for (name, is_link) in [("d3_E256.mlmodelc", false), ("d3_E320.mlmodelc", true), ("Mine.mlmodelc", false)]
    {
        let path = format!("bundle/{name}");
        if is_link {
            symlink("../elsewhere", world.path(&path)).unwrap()
        } else {
            compile(&path)
        }
        world.exits("verify bundle --check none --key key.pub", 1).says(name).says("does not cover");
        world.exits("sign bundle --key key.pem", 1).says(name);
        world.remove(&path);
    }

    // A copy is made without it.
    compile("bundle/d3_E256.mlmodelc");
    world.ok("pack bundle --out bundle.zip");
    world.ok("verify bundle.zip --check none --key key.pub");
    world.put("got", &world.files("bundle"));
    let pull = format!("{PULL} --key key.pub");
    world.ok(&pull).says("Removed d3_E256.mlmodelc");
    world.ok("verify got --check none --key key.pub");
    compile("got/Mine.mlmodelc");
    world.exits(&pull, 1).says("Mine.mlmodelc");

    world.put("tree/d3-demo", &world.files("bundle"));
    world.hub.add_folder(REPO, &commit(1), &world.path("tree"));
    for arguments in [format!("verify {REMOTE}"), format!("pull {REMOTE} --out new")] {
        world.exits(&format!("{arguments} --key key.pub"), 1).says("d3_E256.mlmodelc");
    }
}

#[test]
#[ignore = "needs OpenSSF's model_signing program, named by D3PACK_TEST_MODEL_SIGNING"]
fn model_signing_and_d3pack_accept_each_others_signatures() {
    let program = std::env::var_os("D3PACK_TEST_MODEL_SIGNING").expect("D3PACK_TEST_MODEL_SIGNING is set");
    let world = World::new();
    let run = |arguments: &str, status| {
        let arguments = format!("{arguments} --signature bundle/model.sig bundle");
        world.inside(Command::new(&program), &arguments).exits(status)
    };
    let theirs = |status| run("verify key --public_key key.pub", status);
    let ours = |status| world.exits("verify bundle --check none --key key.pub", status);
    for litter in
        [".DS_Store", ".cache/huggingface/x", ".git/HEAD", ".gitattributes", ".gitignore", ".github/x"]
    {
        world.write(&format!("bundle/{litter}"), "litter");
    }
    for curve in ["prime256v1", "secp384r1", "secp521r1"] {
        world.openssl(&format!("ecparam -name {curve} -genkey -noout -out key.pem"));
        world.openssl("ec -in key.pem -pubout -out key.pub");
        world.ok("sign bundle --key key.pem");
        theirs(0);
        run("sign key --private_key key.pem", 0);
        ours(0);
    }
    world.write("bundle/d3_E256.mlmodelc/model.mil", "compiled");
    run("sign key --private_key key.pem", 0);
    ours(0);
    world.flip("bundle/d3_E256.mlmodelc/model.mil");
    ours(1).says("d3_E256.mlmodelc");
    world.remove("bundle/d3_E256.mlmodelc");
    world.ok("sign bundle --key key.pem");
    world.flip("bundle/readout.f32");
    theirs(1).says("readout.f32");
}
