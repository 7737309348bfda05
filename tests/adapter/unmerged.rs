//! `--unmerged`: the adapter beside its base's weights.

use d3pack_registry::format::{Entry, Role};
use d3pack_runtime::{Backend, Model, Options};

use super::bundles::distance_from_peft;
use super::*;

const UNMERGED: &str = "--checkpoint source --adapter tuned --unmerged";

#[test]
fn it_answers_as_peft_does_on_each_backend_with_text_and_images() {
    let scratch = scratch("linear");
    for (layout, limit) in [("d3manager", 0.002), ("compact", 0.01)] {
        let flags =
            format!("--buckets 192 --patches 320 --weights fp16 --layout {layout} --check none --force");
        inside(&scratch, &format!("convert {UNMERGED} --out bundle {flags}")).succeeds();
        for backend in [Backend::Native, Backend::Mil] {
            let mut options = Options::default();
            options.backend = backend;
            let distance =
                distance_from_peft(&mut Model::open(&scratch.bundle(), &options).unwrap(), "linear");
            println!("{layout} on {backend}: {distance:.1e}");
            assert!(distance < limit);
        }
    }
    assert!(distance_from_peft(&mut Model::open_checkpoint(&scratch.checkpoint()).unwrap(), "linear") > 0.02);
}

#[test]
fn the_bases_files_are_the_base_bundles_under_every_recipe() {
    let scratch = scratch("linear");
    for flags in [
        "",
        "--weights fp16 --layout compact",
        "--weights int4 --keep-fp16 down_proj",
        "--part-size 1KB",
        "--layout compact --calibrate builtin",
    ] {
        let flags = format!("--buckets 64,128 --patches 64 --check none --force {flags}");
        inside(&scratch, &format!("convert --checkpoint source --out base {flags}")).succeeds();
        inside(&scratch, &format!("convert {UNMERGED} --out bundle {flags}")).succeeds();
        let [base, variant] = ["base", "bundle"].map(|name| Entry::read(&scratch.join(name)).unwrap().0);
        assert_eq!(variant.format_version, 3);
        let is_small =
            |path: &str| [".json", ".mlmodel", "readout.f32"].iter().any(|end| path.ends_with(end));
        let large = Vec::from_iter(
            base.files.iter().filter(|(path, own)| own.role == Role::Model && !is_small(path)),
        );
        assert!(large.iter().filter(|(path, _)| path.ends_with("/weight.bin")).count() >= 3);
        for (path, record) in large {
            assert_eq!(variant.files[path].sha256, record.sha256, "{path} with {flags}");
        }
        inside(&scratch, "reproduce bundle --checkpoint source --adapter tuned").succeeds();
    }
}

#[test]
fn the_checks_hold_it_to_base_plus_adapter() {
    let scratch = scratch("linear");
    inside(
        &scratch,
        &format!("convert {UNMERGED} --out bundle --buckets 128,256 --patches 320 --check full"),
    )
    .succeeds();
    inside(&scratch, "verify bundle --checkpoint source --adapter tuned").succeeds();
    inside(&scratch, "inspect bundle").succeeds().says("weight_1.bin");
    let card = fs::read_to_string(scratch.join("bundle/README.md")).unwrap();
    assert!(card.contains("A fine-tune") && !card.contains("merged in"), "{card}");
    crate::device::honest::check(&scratch.bundle(), &scratch);

    let path = scratch.join("bundle/d3_E128.mlpackage/Data/com.apple.CoreML/weights/weight_1.bin");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 0x40;
    fs::remove_file(&path).and_then(|()| fs::write(&path, bytes)).unwrap();
    inside(&scratch, "verify bundle --check none").exits(1).says("weight_1.bin");
    scratch
        .d3run("ask", "--backend mil")
        .arg(fixtures_dir().join("text.jsonl"))
        .exits(2)
        .says("weight_1.bin");
}

#[test]
fn an_update_too_faint_for_a_merge_is_all_there() {
    let scratch = scratch("text");
    configure(&scratch, "lora_alpha", recorded("text")["survival"][2]["lora_alpha"].clone());
    let said = inside(&scratch, &format!("convert {UNMERGED} --out bundle {SMALL}")).succeeds();
    assert!(!said.stderr.contains("little of"), "{}", said.stderr);
    let stored = d3pack_runtime::lab::Weights::of_bundle(&scratch.opened()).unwrap();
    let scale = recorded("text")["survival"][2]["lora_alpha"].as_f64().unwrap() / 6.0;
    for (name, sketch) in recorded("text")["changes"].as_object().unwrap() {
        let [a, b] = d3pack_registry::tensors::factors_of(name).map(|factor| stored.values(&factor));
        let inputs = a.len() / 3;
        let value = |row: &[f32], input: usize| {
            (0..3).map(|k| f64::from(row[k] * a[k * inputs + input])).sum::<f64>()
        };
        let squares = b.chunks(3).flat_map(|row| (0..inputs).map(move |input| value(row, input).powi(2)));
        let kept = squares.sum::<f64>().sqrt() / (scale * sketch[0].as_f64().unwrap());
        assert!((kept - 1.0).abs() < 1e-3, "{name}: {kept}");
    }
}

#[test]
fn what_would_change_a_shared_file_is_refused_by_name() {
    for (name, tensor) in [("backbone", "embed_tokens"), ("trainable", "q_norm")] {
        let scratch = scratch(name);
        for flags in ["", "--dry-run"] {
            let refused =
                inside(&scratch, &format!("convert {UNMERGED} --out bundle {SMALL} {flags}")).exits(2);
            refused.says(tensor).says("leave out `--unmerged`");
        }
        inside(&scratch, "convert --checkpoint source --unmerged").exits(2).says("--adapter");
    }
}

#[test]
fn a_graph_with_more_ops_than_devices_are_known_to_compile_is_named() {
    const LAYERS: usize = 64;
    let mut deep = Recipe::named("uneven");
    let text = &mut deep.config["text_config"];
    let kinds = Vec::from_iter(text["layer_types"].as_array().unwrap().iter().cycle().take(LAYERS).cloned());
    (text["layer_types"], text["num_hidden_layers"]) = (json!(kinds), json!(LAYERS));
    let scratch = Scratch::with_checkpoint(&deep);
    copy_adapter("text", &scratch.join("tuned"));
    for flags in ["--dry-run", ""] {
        let flags = format!("--out bundle --buckets 64,2048 --patches none --check none {flags}");
        let said = inside(&scratch, &format!("convert {UNMERGED} {flags}")).succeeds().stderr;
        let warnings = Vec::from_iter(said.lines().filter(|line| line.contains("known to have run (10000)")));
        assert!(matches!(warnings[..], [only] if only.contains("d3_E2048")), "{said}");
    }
}
