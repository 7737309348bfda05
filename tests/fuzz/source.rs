//! A checkpoint's headers and configs, through opening it and answering.

use std::path::Path;

use d3pack_base::Result;
use d3pack_runtime::Model;

use crate::bundle::ask;
use crate::harness::{Sample, fuzz};
use crate::sandbox::Sandbox;

pub fn open_and_ask(file: &Path) -> Result<()> {
    ask(Model::open_checkpoint(file.parent().unwrap())?)
}

fn samples(sandbox: &Sandbox, is_wanted: impl Fn(&str) -> bool) -> Vec<Sample> {
    let paths =
        sandbox.decoys.iter().filter(|name| is_wanted(name)).map(|name| sandbox.join("source").join(name));
    paths.filter(|path| path.exists()).map(Sample::read).collect()
}

#[test]
fn safetensors() {
    let sandbox = Sandbox::new();
    let samples = samples(&sandbox, |name| name.ends_with(".safetensors"));
    fuzz("safetensors", 300, &sandbox, &samples, |it, bytes| it.safetensors(bytes), open_and_ask);
}

#[test]
fn configs() {
    let sandbox = Sandbox::new();
    let samples = samples(&sandbox, |name| name.ends_with("config.json") || name.ends_with("index.json"));
    fuzz("configs", 50, &sandbox, &samples, |it, bytes| it.json(bytes), open_and_ask);
}
