//! The same weights, however they were saved, give the same bundle.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::{Dtype, Recipe, Tensor};
use serde_json::Value;

use super::support::{SMALL, names, read_json};

fn digest(checkpoint: &Path, flags: &str) -> Value {
    let scratch = Scratch::empty();
    let mut convert = d3pack();
    convert.args(["convert", "--json", "--checkpoint"]).arg(checkpoint).arg("--out").arg(scratch.bundle());
    convert.args(SMALL.split(' ')).args(flags.split_whitespace()).succeeds().json()["bundle_digest"].clone()
}

fn varied(edit: impl FnOnce(&mut Recipe)) -> Scratch {
    let mut recipe = Recipe::named("uneven");
    edit(&mut recipe);
    Scratch::with_checkpoint(&recipe)
}

#[test]
fn names_types_shards_and_leftovers_do_not_matter() {
    let leftover = |name: &str| Tensor { name: name.into(), shape: vec![2, 2], values: vec![1.0; 4] };
    let expected = digest(&varied(|_| {}).checkpoint(), "");
    let forms = [
        varied(|recipe| {
            (recipe.model_prefix, recipe.dtype, recipe.shard_bytes) = (true, Dtype::F32, 300_000)
        }),
        varied(|recipe| {
            (recipe.index, recipe.dtype, recipe.extra) =
                (false, Dtype::F16, vec![leftover("lm_head.weight"), leftover("mtp.fc.weight")])
        }),
    ];
    forms.iter().for_each(|form| assert_eq!(digest(&form.checkpoint(), ""), expected));

    let odd = varied(|recipe| recipe.index = false);
    let path = odd.checkpoint().join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    let header = u64::from_le_bytes(bytes[..8].try_into().unwrap());
    bytes.insert(8 + header as usize, b' ');
    bytes[..8].copy_from_slice(&(header + 1).to_le_bytes());
    fs::write(&path, bytes).unwrap();
    assert_eq!(digest(&odd.checkpoint(), ""), expected);
    odd.convert("--buckets 128 --patches 64").succeeds();
}

#[test]
fn a_read_only_snapshot_of_links_is_named_after_its_repository() {
    let scratch = varied(|_| {});
    let snapshot = scratch.join("caché dir/models--owner--my-d3/snapshots/0123abcd");
    fs::create_dir_all(&snapshot).unwrap();
    names(&scratch.checkpoint())
        .iter()
        .for_each(|name| symlink(scratch.checkpoint().join(name), snapshot.join(name)).unwrap());
    fs::set_permissions(&snapshot, fs::Permissions::from_mode(0o555)).unwrap();
    assert_eq!(digest(&snapshot, ""), digest(&scratch.checkpoint(), "--name my-d3"));
    fs::set_permissions(&snapshot, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn a_checkpoint_with_no_tower_gives_a_text_bundle() {
    for index in [true, false] {
        let scratch = varied(|recipe| (recipe.vision, recipe.index) = (false, index));
        scratch.convert("--buckets 192").succeeds();
        assert_eq!(
            read_json(&scratch.bundle().join("registry.json"))["recipe"]["patches"],
            serde_json::json!([])
        );
        assert!(!scratch.bundle().join("pos_embed.f32").exists());
        scratch.d3pack("verify", "").succeeds();
    }
}

#[test]
fn the_config_has_every_key_that_d3manager_requires() {
    let scratch = varied(|_| {});
    scratch.convert(SMALL).succeeds();
    let config = read_json(&scratch.bundle().join("coreml_config.json"));
    let keys = "model_name codes/254 pad_token_id image_token_id vision_start_token_id vision_end_token_id hidden_size vocab_size text_buckets/0 \
        vision_buckets/0 rope/rotary_dim rope/theta rope/mrope_section/2 vision/patch_size vision/merge_size vision/temporal_patch_size \
        vision/hidden_size vision/num_heads vision/num_position_embeddings image";
    keys.split_whitespace().for_each(|key| {
        assert!(config.pointer(&format!("/{key}")).is_some_and(|value| !value.is_null()), "{key}")
    });
}

#[test]
fn a_vision_graph_that_no_bucket_can_hold_is_written_with_a_warning() {
    let scratch = varied(|_| {});
    let convert =
        |flags: &str| scratch.convert(&format!("--buckets 64 --check none --force {flags}")).succeeds();
    convert("--patches 128,256 --dry-run").says("fills vision_P256: that takes up to 64 tokens");
    convert("--patches 128,256").says("fills vision_P256");
    assert!(scratch.bundle().join("vision_P256.mlpackage").exists());
    assert!(!convert("--patches 128").stderr.contains("warning"));
}
