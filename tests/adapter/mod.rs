//! `--adapter`, against what PEFT makes of the adapters in `fixtures/adapters`.

mod bundles;
mod checks;
mod merging;
mod refusals;
mod unmerged;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use d3pack_base::{Result, Silent, files};
use d3pack_checkpoint::{Adapter, Checkpoint};
use d3pack_testkit::cli::{Run, Scratch, d3pack};
use d3pack_testkit::{Recipe, fixtures_dir};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const SMALL: &str = "--buckets 64 --patches none --check none";

type Tensors = BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>;

fn fixture(name: &str) -> PathBuf {
    fixtures_dir().with_file_name("adapters").join(name)
}

fn recorded(name: &str) -> Value {
    files::read_json(&fixture(&format!("{name}.expected.json"))).unwrap()
}

/// The adapters' base, and a copy of one of them in `tuned`.
fn scratch(name: &str) -> Scratch {
    let scratch = Scratch::with_checkpoint(&Recipe::named("uneven"));
    copy_adapter(name, &scratch.join("tuned"));
    scratch
}

fn copy_adapter(name: &str, to: &Path) {
    fs::remove_dir_all(to).ok();
    fs::create_dir(to).unwrap();
    for file in [CONFIG, WEIGHTS] {
        fs::write(to.join(file), fs::read(fixture(name).join(file)).unwrap()).unwrap();
    }
}

fn inside(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = d3pack();
    command.current_dir(scratch.join("")).args(arguments.split_whitespace());
    command
}

fn adapted(scratch: &Scratch) -> Result<Checkpoint> {
    let adapter = Adapter::open(&scratch.join("tuned"), &Silent)?;
    Checkpoint::open_folder(&scratch.checkpoint())?.with_adapter(Some(adapter))
}

fn configure(scratch: &Scratch, key: &str, value: Value) {
    let path = scratch.join("tuned").join(CONFIG);
    let mut config: Value = files::read_json(&path).unwrap();
    config[key] = value;
    fs::write(path, config.to_string()).unwrap();
}

fn write_tensors(path: &Path, tensors: &Tensors) {
    let views = tensors
        .iter()
        .map(|(name, (dtype, shape, bytes))| (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap()));
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

fn edit_tensors(scratch: &Scratch, edit: impl FnOnce(&mut Tensors)) {
    let path = scratch.join("tuned").join(WEIGHTS);
    let bytes = fs::read(&path).unwrap();
    let views = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let mut tensors =
        views.map(|(name, view)| (name, (view.dtype(), view.shape().into(), view.data().into()))).collect();
    edit(&mut tensors);
    write_tensors(&path, &tensors);
}

fn filled(shape: &[usize], value: f32) -> (Dtype, Vec<usize>, Vec<u8>) {
    (Dtype::F32, shape.into(), value.to_le_bytes().repeat(shape.iter().product()))
}
