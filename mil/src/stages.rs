//! Models that are more than one ML Program: pipelines, and Core ML's other kinds of model.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

/// The fields of `Model` from here on say what kind of model it is.
const FIRST_KIND: u32 = 200;
const ML_PROGRAM: u32 = 502;
const PIPELINE: u32 = 202;
const MAX_DEPTH: usize = 16;

/// One model that holds no other.
pub enum Stage<'a> {
    /// The bytes of a model that is an ML Program.
    Program(&'a [u8]),
    /// Another kind, by its field's number in Apple's `Model.proto`.
    Other(u32),
}

/// The models that `model` runs, in order. None if it is cut off, or is no model.
pub fn stages(model: &[u8]) -> Option<Vec<Stage<'_>>> {
    within(model, MAX_DEPTH).filter(|stages| !stages.is_empty())
}

fn within(model: &[u8], depth: usize) -> Option<Vec<Stage<'_>>> {
    let pipeline = match messages(model)?.into_iter().rfind(|(field, _)| *field >= FIRST_KIND)? {
        (ML_PROGRAM, _) => return Some(vec![Stage::Program(model)]),
        (PIPELINE, pipeline) => pipeline,
        // A classifier or a regressor, whose only field is a pipeline.
        (FIRST_KIND..PIPELINE, wrapper) => messages(wrapper)?.first()?.1,
        (other, _) => return Some(vec![Stage::Other(other)]),
    };
    let mut stages = Vec::new();
    for (_, inner) in messages(pipeline)?.into_iter().filter(|(field, _)| *field == 1) {
        stages.extend(within(inner, depth.checked_sub(1)?)?);
    }
    Some(stages)
}

/// Each field that is a message or a string. A declared type would drop the kinds that it does not list.
fn messages(mut bytes: &[u8]) -> Option<Vec<(u32, &[u8])>> {
    let mut found = Vec::new();
    while !bytes.is_empty() {
        match decode_key(&mut bytes).ok()? {
            (field, WireType::LengthDelimited) => {
                let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                found.push((field, bytes.split_off(..length)?));
            }
            (field, wire_type) => skip_field(wire_type, field, &mut bytes, DecodeContext::default()).ok()?,
        }
    }
    Some(found)
}
