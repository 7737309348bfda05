use d3pack_checkpoint::architecture;
use d3pack_converter::{Plan, survival};
use d3pack_registry::format::{self, Weights};

use super::*;

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    let tensor = checkpoint.tensor(name).unwrap();
    let mut values = vec![0.0; tensor.elements()];
    tensor.read(0, &mut Vec::new(), &mut values).unwrap();
    values
}

#[track_caller]
fn assert_merges_as_peft_does(scratch: &Scratch, name: &str) {
    let base = Checkpoint::open_folder(&scratch.checkpoint()).unwrap();
    let merged = adapted(scratch).unwrap();
    let mut changes = recorded(name)["changes"].as_object().unwrap().clone();
    for tensor in architecture::tensors(base.config()).iter().map(|tensor| &tensor.name) {
        let mut squares = 0.0;
        let mut weighted = 0.0;
        for (index, (new, old)) in values(&merged, tensor).into_iter().zip(values(&base, tensor)).enumerate()
        {
            let change = f64::from(new - old);
            squares += change * change;
            weighted += change * ((index * index % 1009) as f64 / 504.0 - 1.0);
        }
        let [norm, sum]: [f64; 2] =
            changes.remove(tensor).map_or([0.0; 2], |it| serde_json::from_value(it).unwrap());
        let error = (squares.sqrt() - norm).abs() + (weighted - sum).abs();
        assert!(error <= 2e-5 * norm, "{name}, {tensor}: off by {error:e} of {norm}");
    }
    assert!(changes.is_empty(), "{changes:?}");
}

#[test]
fn every_tensor_changes_as_in_peft_however_the_backbone_was_wrapped() {
    for name in ["backbone", "trainable", "text", "generator"] {
        assert_merges_as_peft_does(&scratch(name), name);
    }
}

#[test]
fn the_readout_may_come_in_a_file_of_its_own() {
    let scratch = scratch("trainable");
    edit_tensors(&scratch, |tensors| {
        let readout = tensors.remove("base_model.model.head.weight").unwrap();
        write_tensors(&scratch.join("tuned/readout.safetensors"), &[("weight".into(), readout)].into());
    });
    assert_merges_as_peft_does(&scratch, "trainable");
}

#[test]
fn an_update_is_added_to_the_embeddings_that_were_saved_with_it() {
    const NAME: &str = "language_model.embed_tokens.weight";
    let scratch = scratch("backbone");
    edit_tensors(&scratch, |tensors| {
        let name = "base_model.model.language_model.embed_tokens.base_layer.weight";
        tensors.insert(name.into(), filled(&[1280, 80], 0.0));
    });
    let squares: f64 =
        values(&adapted(&scratch).unwrap(), NAME).into_iter().map(|it| f64::from(it).powi(2)).sum();
    assert!((squares.sqrt() / recorded("backbone")["changes"][NAME][0].as_f64().unwrap() - 1.0).abs() < 1e-5);
}

#[test]
fn rows_have_the_same_bits_however_they_are_divided() {
    let merged = adapted(&scratch("backbone")).unwrap();
    for name in ["language_model.embed_tokens.weight", "language_model.layers.2.self_attn.q_proj.weight"] {
        let mut pieces = vec![0.0; merged.tensor(name).unwrap().elements()];
        for (index, piece) in pieces.chunks_mut(7 * 80).enumerate() {
            merged.tensor(name).unwrap().read(index * 7 * 80, &mut Vec::new(), piece).unwrap();
        }
        assert!(pieces == values(&merged, name), "{name}");
    }
}

#[test]
fn what_survives_rounding_is_what_torch_finds() {
    let scratch = scratch("text");
    let mut verdicts = Vec::new();
    for expected in recorded("text")["survival"].as_array().unwrap() {
        configure(&scratch, "lora_alpha", expected["lora_alpha"].clone());
        let weights: Weights = serde_json::from_value(expected["weights"].clone()).unwrap();
        let merged = adapted(&scratch).unwrap();
        let plan =
            Plan::new(merged.config(), &format::Recipe { buckets: vec![64], weights, ..Default::default() })
                .unwrap();
        let found = survival(&plan, &merged, &Silent).unwrap().unwrap();
        verdicts.push(found.is_weak());
        assert_eq!(found.worst.name, expected["worst"]["name"]);
        for figure in ["/overall/kept", "/overall/noise", "/worst/kept", "/worst/noise"] {
            let [found, expected] =
                [&json!(found), expected].map(|it| it.pointer(figure).unwrap().as_f64().unwrap());
            assert!(
                (found - expected).abs() <= 2e-3 * expected.abs().max(0.1),
                "{weights} {figure}: {found}, not {expected}"
            );
        }
    }
    assert_eq!(verdicts, [false, false, true, true]);
}
