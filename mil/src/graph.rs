//! A MIL function with its names resolved.

use std::collections::{BTreeMap, HashMap};

use crate::proto::{self, Bound, Elements};
use crate::{DataType, TensorType};

/// An index into [`Graph::vars`].
pub type VarId = usize;

/// A function's values and operations in program order, those of nested blocks included.
#[derive(Debug, Default)]
pub struct Graph {
    pub vars: Vec<Var>,
    /// Every operation but `const`, whose value is held by its [`Var`].
    pub nodes: Vec<Node>,
    pub inputs: Vec<VarId>,
    pub outputs: Vec<VarId>,
    /// Undefined or repeated names and malformed constants. A graph with any must not run.
    pub faults: Vec<String>,
}

#[derive(Debug)]
pub struct Var {
    /// For a literal argument, its operation's and parameter's names.
    pub name: String,
    pub is_literal: bool,
    /// `None` unless it is a tensor of fixed shape.
    pub kind: Option<TensorType>,
    /// Set for constants.
    pub data: Option<Data>,
    /// The index of the node that computes it.
    pub producer: Option<usize>,
}

/// Where a constant's elements are.
#[derive(Debug, PartialEq)]
pub enum Data {
    /// Packed and little-endian, exactly as long as the type says.
    Inline(Vec<u8>),
    /// `offset` is that of the record, not of the data.
    Blob {
        file: String,
        offset: u64,
    },
    Strings(Vec<String>),
    /// A list, tuple or dictionary.
    Other,
}

#[derive(Debug)]
pub struct Node {
    pub op: String,
    pub parameters: BTreeMap<String, Vec<VarId>>,
    pub outputs: Vec<VarId>,
    pub has_blocks: bool,
}

impl Node {
    /// The value bound to `name`, if exactly one is.
    pub fn parameter(&self, name: &str) -> Option<VarId> {
        self.parameters.get(name).and_then(|ids| <[VarId; 1]>::try_from(&ids[..]).ok()).map(|[id]| id)
    }

    /// Every value read.
    pub fn arguments(&self) -> impl Iterator<Item = VarId> {
        self.parameters.values().flatten().copied()
    }

    /// Whether the result is a constant that Core ML expands when it loads the model.
    pub fn is_constexpr(&self) -> bool {
        self.op.starts_with("constexpr_")
    }
}

type Scope<'a> = HashMap<&'a str, VarId>;

impl Graph {
    /// Resolves `function`, noting what is wrong with it in [`Self::faults`].
    pub fn of_function(function: &proto::Function) -> Self {
        let mut graph = Self::default();
        let mut scope = Scope::new();
        graph.inputs = function.inputs.iter().map(|input| graph.define(input, &mut scope)).collect();
        match function.blocks.get(&function.opset) {
            Some(block) => graph.outputs = graph.add_block(block, &mut scope),
            None => {
                graph.faults.push(format!("the function has no block for its opset {:?}", function.opset))
            }
        }
        graph
    }

    /// The node that computes `id`.
    pub fn producer(&self, id: VarId) -> Option<&Node> {
        self.vars[id].producer.map(|index| &self.nodes[index])
    }

    /// Whether `id` is known when the model loads.
    pub fn is_constant(&self, id: VarId) -> bool {
        self.vars[id].data.is_some() || self.producer(id).is_some_and(Node::is_constexpr)
    }

    /// An operation as messages name it: its type and its first output.
    pub fn describe(&self, node: &Node) -> String {
        node.outputs
            .first()
            .map_or_else(|| node.op.clone(), |&id| format!("{} `{}`", node.op, self.vars[id].name))
    }

    fn add_block<'a>(&mut self, block: &'a proto::Block, scope: &mut Scope<'a>) -> Vec<VarId> {
        for input in &block.inputs {
            self.define(input, scope);
        }
        for operation in &block.operations {
            self.add_operation(operation, scope);
        }
        block.outputs.iter().map(|name| self.look_up(name, "the block's output list", scope)).collect()
    }

    fn add_operation<'a>(&mut self, operation: &'a proto::Operation, scope: &mut Scope<'a>) {
        let name = operation.outputs.first().map_or("", |output| &output.name);
        if operation.op == "const" {
            let ([output], Some(value)) = (&operation.outputs[..], operation.attributes.get("val")) else {
                return self.faults.push(format!("const `{name}` needs one output and a value"));
            };
            let id = self.define(output, scope);
            if TensorType::from_proto(value.kind.as_ref()) != self.vars[id].kind {
                let fault = format!("const `{name}` is declared with another type than its value has");
                return self.faults.push(fault);
            }
            return self.set_data(id, value);
        }
        let mut parameters = BTreeMap::new();
        for (parameter, argument) in &operation.inputs {
            let ids = argument.bindings.iter().map(|binding| match &binding.bound {
                Some(Bound::Value(value)) => self.add_literal(format!("{name}.{parameter}"), value),
                Some(Bound::Name(used)) => self.look_up(used, name, scope),
                None => self.look_up("", name, scope),
            });
            parameters.insert(parameter.clone(), ids.collect());
        }
        // Before iOS 18, constexpr operations held their data as attributes.
        if operation.op.starts_with("constexpr_") {
            for (parameter, value) in operation.attributes.iter().filter(|(key, _)| *key != "name") {
                let id = self.add_literal(format!("{name}.{parameter}"), value);
                parameters.insert(parameter.clone(), vec![id]);
            }
        }
        for block in &operation.blocks {
            let first = self.vars.len();
            self.add_block(block, scope);
            for var in &self.vars[first..] {
                scope.remove(var.name.as_str());
            }
        }
        let outputs: Vec<_> = operation.outputs.iter().map(|output| self.define(output, scope)).collect();
        outputs.iter().for_each(|&id| self.vars[id].producer = Some(self.nodes.len()));
        let has_blocks = !operation.blocks.is_empty();
        self.nodes.push(Node { op: operation.op.clone(), parameters, outputs, has_blocks });
    }

    fn push(&mut self, name: String, is_literal: bool, kind: Option<&proto::ValueType>) -> VarId {
        let kind = TensorType::from_proto(kind);
        self.vars.push(Var { name, is_literal, kind, data: None, producer: None });
        self.vars.len() - 1
    }

    fn define<'a>(&mut self, named: &'a proto::NamedType, scope: &mut Scope<'a>) -> VarId {
        let id = self.push(named.name.clone(), false, named.kind.as_ref());
        if scope.insert(&named.name, id).is_some() {
            self.faults.push(format!("`{}` is defined twice", named.name));
        }
        id
    }

    fn look_up(&mut self, name: &str, user: &str, scope: &Scope) -> VarId {
        scope.get(name).copied().unwrap_or_else(|| {
            self.faults.push(format!("`{name}` is an undefined name, used by `{user}`"));
            self.push(name.into(), true, None)
        })
    }

    fn add_literal(&mut self, name: String, value: &proto::Value) -> VarId {
        let id = self.push(name, true, value.kind.as_ref());
        self.set_data(id, value);
        id
    }

    fn set_data(&mut self, id: VarId, value: &proto::Value) {
        let var = &mut self.vars[id];
        let elements =
            value.immediate.as_ref().and_then(|immediate| immediate.tensor.as_ref()?.elements.as_ref());
        var.data = match (&value.blob, elements, &var.kind) {
            (Some(blob), _, Some(_)) => {
                Some(Data::Blob { file: blob.file_name.clone(), offset: blob.offset })
            }
            (None, Some(elements), Some(kind)) => inline_data(elements, kind),
            (None, None, None) => Some(Data::Other),
            (None, None, Some(kind)) if kind.elements() == 0 => Some(Data::Inline(Vec::new())),
            _ => None,
        };
        if var.data.is_none() {
            self.faults.push(format!("the constant `{}` does not hold what its type says", var.name));
        }
    }
}

fn inline_data(elements: &Elements, kind: &TensorType) -> Option<Data> {
    let bytes: Vec<u8> = match (elements, kind.data_type) {
        (Elements::Strings(strings), DataType::STRING) => {
            return (strings.values.len() == kind.elements()).then(|| Data::Strings(strings.values.clone()));
        }
        (Elements::Floats(floats), DataType::F32) => {
            floats.values.iter().flat_map(|value| value.to_le_bytes()).collect()
        }
        (Elements::Doubles(doubles), DataType::F64) => {
            doubles.values.iter().flat_map(|value| value.to_le_bytes()).collect()
        }
        (Elements::Bools(bools), DataType::BOOL) => bools.values.iter().map(|&value| value.into()).collect(),
        (Elements::Ints(ints), narrow) if narrow.float().is_none() => {
            let width = (narrow.bits / 8) as usize;
            ints.values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(width)).collect()
        }
        (Elements::Longs(longs), wide) if wide.float().is_none() => {
            longs.values.iter().flat_map(|value| value.to_le_bytes()).collect()
        }
        (Elements::Bytes(bytes), _) => bytes.values.clone(),
        _ => return None,
    };
    (bytes.len() as u64 == kind.bytes()).then_some(Data::Inline(bytes))
}
