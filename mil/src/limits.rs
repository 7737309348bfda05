//! The most that a package may ask for. Each limit is far above real use, and is applied before the work that it bounds.

use d3pack_base::{Error, Result, text};

use crate::{Graph, proto};

/// Core ML fails to load a tensor of this size, so no valid graph has one.
pub const TENSOR_BYTES_LIMIT: u64 = 1 << 31;
/// The tensors that the executor may have to hold at once: sixteen of the largest.
const MAX_LIVE_BYTES: u64 = 16 * TENSOR_BYTES_LIMIT;
/// Protobuf's own limit.
pub const MAX_MODEL_BYTES: u64 = (1 << 31) - 1;
/// Names and shapes are copied for each use, so without these two limits the work could grow with the file's square.
const MAX_NAME_BYTES: usize = 1024;
/// Core ML computes on five axes, and its look-up tables have two more.
pub const MAX_AXES: usize = 32;

pub fn check_names(function: &proto::Function) -> Result<()> {
    let inputs = function.inputs.iter().map(|input| &input.name);
    inputs.chain([&function.opset]).try_for_each(check_name)?;
    function.blocks.values().try_for_each(check_block)
}

fn check_block(block: &proto::Block) -> Result<()> {
    block.inputs.iter().try_for_each(|input| check_name(&input.name))?;
    block.operations.iter().try_for_each(|operation| {
        let outputs = operation.outputs.iter().map(|output| &output.name);
        outputs.chain(operation.inputs.keys()).chain([&operation.op]).try_for_each(check_name)?;
        operation.blocks.iter().try_for_each(check_block)
    })
}

fn check_name(name: impl AsRef<str>) -> Result<()> {
    match name.as_ref() {
        name if name.len() > MAX_NAME_BYTES => Err(Error::input(format!(
            "the name that starts {:?} has {} bytes, over the limit of {MAX_NAME_BYTES}",
            &name[..name.floor_char_boundary(40)],
            name.len()
        ))),
        _ => Ok(()),
    }
}

pub fn check_axes(graph: &Graph) -> Result<()> {
    graph.vars.iter().try_for_each(|var| match var.kind.as_ref().map_or(0, |kind| kind.shape.len()) {
        axes if axes > MAX_AXES => {
            Err(Error::input(format!("`{}` has {axes} axes, over the limit of {MAX_AXES}", var.name)))
        }
        _ => Ok(()),
    })
}

/// Refuses a graph that is too large to run.
pub fn check_sizes(graph: &Graph) -> Result<()> {
    let refuse =
        |message| Err(Error::input(message).with_hint("convert the model again with smaller buckets"));
    for var in &graph.vars {
        if let Some(kind) = var.kind.as_ref().filter(|kind| kind.bytes() >= TENSOR_BYTES_LIMIT) {
            return refuse(format!("`{}` is {kind}, and a tensor must be under 2 GiB", var.name));
        }
    }
    match graph.peak_live_bytes() {
        ..=MAX_LIVE_BYTES => Ok(()),
        bytes => refuse(format!(
            "the graph holds {} of tensors at once, over the limit of {} GiB",
            text::size(bytes),
            MAX_LIVE_BYTES >> 30
        )),
    }
}
