//! The same input gives the same bytes.

use std::os::unix::fs::MetadataExt;

use d3pack_base::hash::sha256_hex;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch, d3pack};

use super::support::{after_shell, names, read_json, tree};

/// If this changes, so must the graph version, unless the demo was retrained.
const DEMO_DIGEST: &str = "bf334e3a96c948ee470aa1a24e3549edd70320b9992c7382026e72edce69c91a";

#[test]
fn threads_time_zones_and_folders_change_nothing_and_the_umask_only_modes() {
    let trees = [("1", "Pacific/Kiritimati", "077", "a"), ("5", "America/Adak", "000", "deep/er/ü b")].map(
        |(threads, zone, umask, out)| {
            let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
            let convert =
                scratch.convert_to(out, &format!("--buckets 128,832 --patches 64,320 --threads {threads}"));
            after_shell(&format!("umask {umask}"), &convert)
                .with_own_cache(&scratch)
                .env("TZ", zone)
                .env("PYTHONHASHSEED", threads)
                .current_dir(scratch.join(""))
                .succeeds();
            tree(&scratch.join(out))
        },
    );
    let [private, shared] = trees;
    let masked = shared.iter().map(|(path, (mode, hash))| (path.clone(), (mode & !0o077, hash.clone())));
    assert_eq!(private, masked.collect());
    assert_eq!(shared["d3_E128.mlpackage/Data/com.apple.CoreML/weights/weight.bin"].0, 0o444);
}

#[test]
fn the_demos_digest_is_pinned_with_and_without_simd() {
    for simd in ["on", "off"] {
        let scratch = Scratch::empty();
        let mut convert = d3pack();
        convert
            .args(["convert", "--size", "demo", "--check", "none", "--json"])
            .env("D3PACK_SIMD", simd)
            .current_dir(scratch.join(""));
        assert_eq!(convert.succeeds().json()["bundle_digest"], DEMO_DIGEST, "SIMD {simd}");
        assert!(scratch.join("dist/d3-demo/registry.json").exists());
    }
}

#[test]
fn a_graph_is_built_once_and_again_if_its_cached_copy_is_damaged() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    let convert = |flags: &str| {
        let mut convert = scratch.convert(&format!("--patches 64 --check none --force --json {flags}"));
        convert.with_own_cache(&scratch).succeeds().json()["bundle_digest"].take()
    };
    let cache = scratch.join("own-cache/graphs");
    let inodes =
        || Vec::from_iter(names(&cache).iter().map(|name| cache.join(name).metadata().unwrap().ino()));
    let digest = convert("--buckets 64");
    let built = inodes();
    assert_eq!((built.len(), convert("--buckets 64"), inodes()), (2, digest.clone(), built.clone()));
    convert("--buckets 64 --name other");
    assert_eq!(inodes(), built);

    let [first, second] = [0, 1].map(|index| cache.join(&names(&cache)[index]));
    std::fs::copy(&first, second).unwrap();
    let mut bytes = std::fs::read(&first).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(first, bytes).unwrap();
    assert_eq!(convert("--buckets 64"), digest);
    convert("--buckets 64 --weights fp16");
    assert_eq!(inodes().len(), 3);
    d3pack().args(["cache", "clear", "graphs"]).with_own_cache(&scratch).succeeds();
    assert!(!cache.exists());
}

#[test]
fn buckets_share_one_weight_file_and_the_digest_is_that_of_the_listing() {
    let one = Scratch::with_demo_bundle("--buckets 128 --patches 64 --check none");
    let two = Scratch::with_demo_bundle("--buckets 128,4096 --patches 64,6400 --check none");
    let weights = |graph: &str| format!("{graph}.mlpackage/Data/com.apple.CoreML/weights/weight.bin");
    let alone = tree(&one.bundle());
    let files = tree(&two.bundle());
    for [small, large] in
        [["d3_E128", "d3_E4096"], ["vision_P64", "vision_P6400"]].map(|pair| pair.map(weights))
    {
        assert_eq!(alone[&small], files[&large]);
        assert_eq!(
            two.bundle().join(small).metadata().unwrap().ino(),
            two.bundle().join(large).metadata().unwrap().ino()
        );
    }
    let is_attachment = |path: &str| {
        ["bin/", "checks/", "README.md", "SHA256SUMS", "registry.json"]
            .iter()
            .any(|start| path.starts_with(start))
    };
    let line =
        |(path, (_, hash)): (&String, &(u32, Option<String>))| Some(format!("{}  {path}\n", hash.as_ref()?));
    let listing: String = files.iter().filter(|(path, _)| !is_attachment(path)).filter_map(line).collect();
    assert_eq!(
        read_json(&two.bundle().join("registry.json"))["bundle_digest"],
        sha256_hex(listing.as_bytes())
    );
    let sums: String = files.iter().filter(|(path, _)| *path != "SHA256SUMS").filter_map(line).collect();
    assert_eq!(std::fs::read_to_string(two.bundle().join("SHA256SUMS")).unwrap(), sums);
}

#[test]
fn python_says_nothing_to_the_user() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("causal"));
    let outcome = scratch
        .convert("--buckets 64 --patches 64 --check none --quiet --json")
        .with_own_cache(&scratch)
        .env("PYTHONVERBOSE", "1")
        .env("PYTHONHOME", "/nowhere")
        .succeeds();
    assert_eq!((outcome.json()["report"]["passed"].as_bool(), outcome.stderr.as_str()), (Some(true), ""));
}
