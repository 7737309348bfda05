//! `model.mlmodel`: decoding any, and encoding ours canonically.

use std::collections::BTreeMap;

use d3pack_base::{Error, Result, files};
use prost::Message;

use crate::{Graph, VarId, proto};

/// macOS 15 and iOS 18, the first to have blockwise quantised constants.
pub(crate) const SPECIFICATION_VERSION: i32 = 9;
pub(crate) const OPSET: &str = "CoreML8";
pub(crate) const MAIN: &str = "main";

/// Parses the model file called `name`, which must be an ML Program.
pub fn decode_model(bytes: &[u8], name: &str) -> Result<proto::Model> {
    if let Some(error) = files::impostor_error(bytes, name) {
        return Err(error);
    }
    let model = proto::Model::decode(bytes)
        .map_err(|cause| Error::input(format!("`{name}` is cut off or is not a Core ML model ({cause})")))?;
    if model.program.is_none() {
        let message = format!("`{name}` holds no ML Program: it is cut off, or another kind of model");
        return Err(Error::input(message));
    }
    Ok(model)
}

/// The same bytes for the same model, in any process.
pub fn encode_model(model: &proto::Model) -> Vec<u8> {
    model.encode_to_vec()
}

/// Wraps a serialised MIL function as a model, describing its interface from the function itself.
pub fn model_from_function(function: &[u8], short_description: &str) -> Result<proto::Model> {
    let function = proto::Function::decode(function)
        .map_err(|cause| Error::check(format!("the graph builder returned no MIL function: {cause}")))?;
    let graph = Graph::of_function(&function);
    let features = |ids: &[VarId]| ids.iter().map(|&id| feature(&graph, id)).collect::<Result<Vec<_>>>();
    let description = proto::ModelDescription {
        inputs: features(&graph.inputs)?,
        outputs: features(&graph.outputs)?,
        metadata: Some(proto::Metadata { short_description: short_description.into(), ..Default::default() }),
        ..Default::default()
    };
    let functions = BTreeMap::from([(MAIN.into(), function)]);
    let program = proto::Program { version: 1, functions, ..Default::default() };
    Ok(proto::Model {
        specification_version: SPECIFICATION_VERSION,
        description: Some(description),
        program: Some(program),
    })
}

fn feature(graph: &Graph, id: VarId) -> Result<proto::Feature> {
    let var = &graph.vars[id];
    let array = var.kind.as_ref().and_then(|kind| {
        let shape = kind.shape.iter().map(|&size| size as i64).collect();
        Some(proto::ArrayType { shape, data_type: kind.data_type.feature_code? })
    });
    if array.is_none() {
        return Err(Error::check(format!("`{}` has a type that a model's interface cannot have", var.name)));
    }
    Ok(proto::Feature { name: var.name.clone(), kind: Some(proto::FeatureType { array }) })
}
