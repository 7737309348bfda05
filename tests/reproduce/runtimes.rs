use std::os::unix::fs::PermissionsExt;

use d3pack_testkit::cli::d3run;

use super::*;

const ARM64: u32 = 0x0100_000C;
const X86_64: u32 = 0x0100_0007;

/// A header and an `LC_BUILD_VERSION`, as in `<mach-o/loader.h>`.
fn mach_o(cpu: u32, file_type: u32, platform: u32) -> Vec<u8> {
    [0xFEED_FACF, cpu, 0, file_type, 1, 24, 0, 0, 0x32, 24, platform, 0, 0, 0].map(u32::to_le_bytes).concat()
}

#[test]
fn runtimes_are_added_or_replaced_and_leave_the_digest_alone() {
    let scratch = Scratch::with_demo_bundle(SMALL);
    let host = fs::read_dir(scratch.join("bundle/bin"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .file_name()
        .into_string()
        .unwrap();
    let own = [fs::read(d3run().get_program()).unwrap(), b"marked".into()].concat();
    let other = if host == "aarch64-apple-darwin" { "x86_64-apple-darwin" } else { "aarch64-apple-darwin" };
    let table = [0xCAFE_BABE, 2, X86_64, 0, 48, 56, 0, ARM64, 0, 104, 56, 0].map(u32::to_be_bytes).concat();
    let universal = [table, mach_o(X86_64, 2, 1), mach_o(ARM64, 2, 1)].concat();
    write(&scratch.join("own"), &own);
    write(&scratch.join("mac"), &universal);
    let convert =
        format!("convert --size demo --out both {SMALL} --runtime {other}=mac --runtime {host}=own --json");
    let digest = &inside(&scratch, &convert).succeeds().json()["bundle_digest"];
    assert_eq!(digest, &read_json(&scratch.join("bundle/registry.json"))["bundle_digest"]);
    for (triple, content) in [(other, universal), (&host, own)] {
        let path = scratch.join(format!("both/bin/{triple}/d3run"));
        assert!(fs::read(&path).unwrap() == content);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o111, 0o111);
    }
    inside(&scratch, "reproduce both").succeeds();
}

#[test]
fn a_file_that_is_not_a_program_for_its_triple_is_refused() {
    let scratch = Scratch::empty();
    for (given, content, message) in [
        ("file", vec![], "not TRIPLE=PATH"),
        ("../x=file", vec![], "not a target triple"),
        ("arm64-apple-darwin=file", vec![], "use aarch64"),
        ("aarch64-apple-darwin=absent", vec![], "cannot read"),
        ("aarch64-apple-darwin=file", b"#!/bin/sh\n".into(), "not a 64-bit"),
        ("aarch64-apple-darwin=file", mach_o(ARM64, 2, 1)[..20].into(), "not a 64-bit"),
        ("aarch64-apple-darwin=file", mach_o(ARM64, 6, 1), "not a 64-bit"),
        ("aarch64-apple-darwin=file", mach_o(ARM64, 2, 2), "another Apple system"),
        ("aarch64-apple-darwin=file", mach_o(X86_64, 2, 1), "macOS on x86_64"),
        ("aarch64-unknown-linux-gnu=file", mach_o(ARM64, 2, 1), "macOS on aarch64"),
        ("x86_64-apple-darwin=file --runtime x86_64-apple-darwin=file", mach_o(X86_64, 2, 1), "twice"),
    ] {
        write(&scratch.join("file"), content);
        inside(&scratch, &format!("convert --size demo --runtime {given}")).exits(2).says(message);
    }
    assert!(!scratch.join("dist").exists());
}
