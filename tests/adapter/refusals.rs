use super::*;

const A: &str = "base_model.model.layers.0.mlp.gate_proj.lora_A.weight";
const B: &str = "base_model.model.layers.0.mlp.gate_proj.lora_B.weight";

/// Asserts that `convert` refuses the adapter, with a next step and no output, and then restores it.
#[track_caller]
fn refused(scratch: &Scratch, flags: &str, words: &[&str]) {
    let arguments = format!("convert --checkpoint source --adapter tuned --out bundle {SMALL} {flags}");
    let outcome = inside(scratch, &arguments).exits(2).says("hint:");
    words.iter().fold(outcome, |outcome, word| outcome.says(word));
    assert_eq!(fs::read_dir(scratch.join("")).unwrap().count(), 2);
    copy_adapter("text", &scratch.join("tuned"));
}

#[test]
fn an_adapter_for_another_member_or_another_prompt_is_refused() {
    let scratch = scratch("text");
    let manifest = json!({"schema": "d3-package-manifest/1", "model_name": "d3-lite", "files_sha256": {}});
    fs::write(scratch.checkpoint().join("MODEL_MANIFEST.json"), manifest.to_string()).unwrap();
    for base in ["vllm-sr/d3-edge", "Qwen/Qwen3.5-0.8B"] {
        configure(&scratch, "base_model_name_or_path", json!(base));
        refused(&scratch, "", &[base, "would be merged into vllm-sr/d3-lite"]);
    }
    fs::write(scratch.join("tuned/chat_template.jinja"), "{{ messages }}").unwrap();
    refused(&scratch, "", &["the adapter `tuned`", "chat template"]);
}

#[test]
fn variants_and_unusable_settings_are_refused() {
    let scratch = scratch("text");
    for (key, value, words) in [
        ("use_dora", json!(true), ["DoRA", "merge_and_unload"]),
        ("peft_type", json!("ADALORA"), ["ADALORA", "merge_and_unload"]),
        ("lora_bias", json!(true), ["`lora_bias`", "merge_and_unload"]),
        ("a_later_variant", json!({"size": 1}), ["`a_later_variant`", "merge_and_unload"]),
        ("init_lora_weights", json!("pissa_niter_4"), ["pissa", "path_initial_model"]),
        ("r", json!(4), [A, "[3, 80], but the model with the rank 4"]),
        ("r", json!(0), ["layers.0.mlp.gate_proj", "the rank 0"]),
        ("lora_alpha", json!(1e300), ["layers.0.mlp.gate_proj", "1e300"]),
        ("rank_pattern", json!({"(": 2}), ["`rank_pattern`", "not a regular expression"]),
        ("alpha_pattern", json!({"o_proj": "2"}), ["`alpha_pattern`", "not a number"]),
    ] {
        configure(&scratch, key, value);
        refused(&scratch, "", &words);
    }
}

#[test]
fn a_tensor_that_cannot_be_used_is_refused_by_name() {
    let scratch = scratch("text");
    let zeros = |shape: &[usize]| filled(shape, 0.0);
    for (name, tensor, why) in [
        (A, filled(&[3, 80], f32::NAN), "has NaN"),
        (B, filled(&[136, 3], f32::INFINITY), "an infinite value"),
        (B, zeros(&[128, 3]), "calls for [136, 3]"),
        (B, zeros(&[]), "calls for [136, 3]"),
        (B, (Dtype::I8, vec![1], vec![0]), "is I8"),
        ("layers.5.mlp.up_proj.lora_A.weight", zeros(&[3, 80]), "no place"),
        ("mtp.layers.0.mlp.up_proj.lora_A.weight", zeros(&[3, 80]), "no place"),
        ("layers.0.mlp.gate_proj.lora_magnitude_vector", zeros(&[136]), "DoRA"),
        ("lm_head.lora_A.weight", zeros(&[3, 80]), "train the readout"),
        ("layers.0.mlp.up_proj.lora_B.weight", zeros(&[136, 3]), "not one of a pair"),
        ("layers.0.linear_attn.conv1d.lora_A.weight", zeros(&[3, 1, 4]), "not a matrix"),
        ("model.layers.0.mlp.gate_proj.lora_A.weight", zeros(&[3, 80]), "has both"),
        ("readout.weight", zeros(&[254, 80]), "calls for [255, 80]"),
    ] {
        edit_tensors(&scratch, |tensors| drop(tensors.insert(name.into(), tensor)));
        refused(&scratch, "", &[name, why]);
    }
}

#[test]
fn folders_that_are_not_one_whole_adapter_are_refused() {
    let scratch = scratch("text");
    let weights = scratch.join("tuned").join(WEIGHTS);
    let readout = scratch.join("tuned/readout.safetensors");
    fs::rename(&weights, scratch.join("tuned/adapter_model.bin")).unwrap();
    refused(&scratch, "", &["pickle", "safe_serialization"]);
    fs::remove_file(scratch.join("tuned").join(CONFIG)).unwrap();
    refused(&scratch, "--dry-run", &["has no adapter_config.json"]);
    fs::write(&weights, &fs::read(&weights).unwrap()[..4000]).unwrap();
    refused(&scratch, "", &["truncated"]);
    edit_tensors(&scratch, Tensors::clear);
    refused(&scratch, "", &["holds no tensor"]);
    write_tensors(&readout, &[("bias".into(), filled(&[255], 0.0))].into());
    refused(&scratch, "", &["not just `weight`"]);
    write_tensors(&readout, &[("weight".into(), filled(&[255, 80], 0.0))].into());
    edit_tensors(&scratch, |tensors| drop(tensors.insert("readout.weight".into(), filled(&[255, 80], 0.0))));
    refused(&scratch, "", &["both `readout.weight` and `readout.safetensors`"]);
    refused(&scratch, "--name D3-Mini", &["a published model"]);
    inside(&scratch, "convert --size mini,lite --adapter tuned").exits(2).says("for one model");
    inside(&scratch, "convert --size mini --adapter tuned --dry-run").exits(2).says("no place");
}

#[test]
fn files_beside_an_adapter_must_agree_with_its_base() {
    let scratch = scratch("text");
    let convert = |flags: &str| inside(&scratch, &format!("convert {flags} {SMALL} --dry-run"));
    let tuned = format!("--checkpoint {} --adapter tuned", scratch.checkpoint().display());
    let bring = |file: &str, edit: &dyn Fn(&mut Value)| {
        let mut value = files::read_json(&scratch.checkpoint().join(file)).unwrap();
        edit(&mut value);
        fs::write(scratch.join("tuned").join(file), value.to_string()).unwrap();
    };
    // Other bytes, and the same meaning.
    ["tokenizer.json", "tokenizer_config.json", "decision_config.json"]
        .iter()
        .for_each(|file| bring(file, &|_| {}));
    convert(&tuned).succeeds();
    bring("tokenizer_config.json", &|config| {
        let tokens = config["added_tokens_decoder"].as_object_mut().unwrap();
        let last = tokens.keys().map(|id| id.parse::<u32>().unwrap()).max().unwrap();
        tokens.insert((last + 1).to_string(), json!({"content": "<ticket>"}));
    });
    convert(&tuned).exits(2).says("brings").says("tokenizer");
    bring("decision_config.json", &|config| config["temperature"] = json!(0.123));
    convert(&tuned).exits(2).says("`decision_config.json` that is not its base's");
    convert("--checkpoint tuned").exits(2).says("this folder with `--adapter`");
}
