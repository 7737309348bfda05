//! Checkpoints as Transformers and trainers save them again.

use std::fs;

use d3pack_base::Silent;
use d3pack_base::hash::FileDigest;
use d3pack_checkpoint::{Checkpoint, Outline};
use d3pack_registry::format::Entry;
use d3pack_testkit::Recipe;
use d3pack_testkit::cli::{Run, Scratch};
use serde_json::{Value, json};

use super::support::{SMALL, edit_json, names, read_json};

/// A word with combining marks, and its ids from Transformers 5.17's `AutoTokenizer` under each split pattern.
const WORD: &str = "नमस्ते";
const QWEN2_IDS: &[u32] = &[404, 116, 293, 377, 97, 293, 229];
const QWEN3_5_IDS: &[u32] = &[409];

fn recipe(seed: u64, index: bool) -> Recipe {
    let mut recipe = Recipe::named("uneven");
    (recipe.seed, recipe.index) = (seed, index);
    recipe
}

fn digest(scratch: &Scratch) -> Value {
    scratch.convert(&format!("{SMALL} --force --json")).succeeds().json()["bundle_digest"].clone()
}

fn reproduce(scratch: &Scratch) -> std::process::Command {
    let mut command = scratch.d3pack("reproduce", "--checkpoint");
    command.arg(scratch.checkpoint());
    command
}

fn write_json(scratch: &Scratch, file: &str, value: Value) {
    fs::write(scratch.checkpoint().join(file), value.to_string()).unwrap();
}

#[test]
fn the_single_file_wins_over_an_index_and_an_entry_made_from_the_shards_is_told_so() {
    let scratch = Scratch::with_checkpoint(&recipe(1, true));
    let newer = Scratch::with_checkpoint(&recipe(2, false));
    let copy = |file: &str, from: &Scratch, to: &Scratch| {
        fs::copy(from.checkpoint().join(file), to.checkpoint().join(file)).unwrap()
    };
    copy("readout.safetensors", &scratch, &newer);
    let old = digest(&scratch);
    let new = digest(&newer);
    assert_ne!(old, new);

    copy("model.safetensors", &newer, &scratch);
    reproduce(&scratch).exits(2).says("would now be read differently: `model.safetensors` counts");
    scratch.convert(&format!("{SMALL} --dry-run")).succeeds().says("the index and its shards are ignored");
    assert_eq!(digest(&scratch), new);
    assert!(!reproduce(&scratch).succeeds().stderr.contains("warning"));

    let shards = names(&scratch.checkpoint()).into_iter().filter(|name| name.starts_with("model-"));
    shards.for_each(|shard| fs::remove_file(scratch.checkpoint().join(shard)).unwrap());
    assert_eq!(digest(&scratch), new);
}

#[test]
fn wrappers_around_the_tensors_names_do_not_matter() {
    let expected = digest(&Scratch::with_checkpoint(&recipe(1, true)));
    let renamings: [fn(&str) -> String; 3] = [
        |name| format!("module._orig_mod.{}", name.replace(".mlp.", "._checkpoint_wrapped_module.mlp.")),
        |name| format!("model.language_model.{name}"),
        |name| name.replace("language_model.", "backbone.model."),
    ];
    for rename in renamings {
        let scratch = Scratch::empty();
        let edit = |tensor: &mut d3pack_testkit::Tensor| {
            if tensor.name.contains('.') && !tensor.name.starts_with("readout") {
                tensor.name = rename(&tensor.name);
            }
            true
        };
        recipe(1, true).write_edited(&scratch.checkpoint(), edit).unwrap();
        assert_eq!(digest(&scratch), expected, "{}", rename("language_model.norm.weight"));
    }
}

#[test]
fn the_tokenizers_class_selects_its_split_pattern_and_an_entry_that_ignored_it_is_told_so() {
    let scratch = Scratch::with_checkpoint(&recipe(1, true));
    digest(&scratch);
    let (mut entry, _) = Entry::read(&scratch.bundle()).unwrap();
    let ids = |outline| {
        let tokenizer = Checkpoint::open(outline).unwrap().tokenizer().unwrap().tokenizer;
        tokenizer.encode(WORD, false).unwrap().get_ids().to_vec()
    };
    let set = |class: Value| {
        edit_json(&scratch.checkpoint().join("tokenizer_config.json"), |config| {
            config["tokenizer_class"] = class
        })
    };
    for (class, expected) in [
        (json!("Qwen2TokenizerFast"), QWEN2_IDS),
        (json!("Qwen3_5Tokenizer"), QWEN3_5_IDS),
        (json!("TokenizersBackend"), QWEN3_5_IDS),
        (json!("PreTrainedTokenizerFast"), QWEN3_5_IDS),
        (Value::Null, QWEN3_5_IDS),
    ] {
        set(class.clone());
        assert_eq!(ids(Outline::read(&scratch.checkpoint(), "m").unwrap()), expected, "{class}");
        let config = FileDigest::of_file(&scratch.checkpoint().join("tokenizer_config.json"), &Silent);
        entry.source.files.insert("tokenizer_config.json".into(), config.unwrap());
        let refusal = Outline::recorded(&scratch.checkpoint(), &entry, &Silent).err();
        let is_told = refusal.is_some_and(|error| error.to_string().contains("`tokenizer_class` selects"));
        assert_eq!(is_told, expected != QWEN2_IDS, "{class}");
    }
    set(json!("LlamaTokenizer"));
    scratch.convert(&format!("{SMALL} --force")).exits(2).says("`tokenizer_class` \"LlamaTokenizer\"");
}

#[test]
fn the_joint_processor_file_wins_and_videos_must_agree_with_images() {
    let scratch = Scratch::with_checkpoint(&recipe(1, true));
    let old = json!({"image_mean": [0.1, 0.2, 0.3]});
    let new = json!({"image_mean": [0.48, 0.46, 0.41]});
    let mean = || {
        digest(&scratch);
        read_json(&scratch.bundle().join("coreml_config.json"))["image"]["mean"].clone()
    };
    write_json(&scratch, "preprocessor_config.json", old.clone());
    write_json(&scratch, "processor_config.json", json!({"processor_class": "Qwen3VLProcessor"}));
    assert_eq!(mean(), old["image_mean"]);

    write_json(&scratch, "processor_config.json", json!({"image_processor": new, "video_processor": new}));
    reproduce(&scratch).exits(2).says("would now be read differently: `processor_config.json` counts");
    assert_eq!(mean(), new["image_mean"]);
    reproduce(&scratch).succeeds();

    write_json(&scratch, "processor_config.json", json!({"image_processor": new, "video_processor": old}));
    scratch.convert(&format!("{SMALL} --force")).exits(2).says("gives videos another `image_mean`");
    scratch.convert("--buckets 128 --patches none --check none --force").succeeds();
}
