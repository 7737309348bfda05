//! Reading a node's parameters.

use d3pack_base::Error;

use super::resolved::{Refusal, known, require};
use crate::limits::MAX_AXES;
use crate::{Data, DataType, Graph, Node, Package, TensorType, VarId};

pub struct Arguments<'a> {
    pub package: &'a Package,
    pub graph: &'a Graph,
    pub node: &'a Node,
}

impl<'a> Arguments<'a> {
    pub fn has(&self, name: &str) -> bool {
        self.node.parameters.contains_key(name)
    }

    pub fn kind(&self, id: VarId) -> Result<&'a TensorType, Refusal> {
        self.graph.vars[id].kind.as_ref().ok_or(Refusal::Unknown)
    }

    /// Core ML does not fill in defaults, so a missing parameter is a fault.
    pub fn tensor(&self, name: &str) -> Result<(VarId, &'a TensorType), Refusal> {
        let missing = || Error::input(format!("it needs one value for `{name}`"));
        let id = self.node.parameter(name).ok_or_else(missing)?;
        Ok((id, self.kind(id)?))
    }

    pub fn constant(&self, name: &str) -> Result<(VarId, &'a TensorType), Refusal> {
        let (id, kind) = self.tensor(name)?;
        require(self.graph.is_constant(id), || format!("`{name}` must be a constant"))?;
        Ok((id, kind))
    }

    fn bytes(&self, name: &str) -> Result<(&'a [u8], &'a TensorType), Refusal> {
        let (id, kind) = self.constant(name)?;
        Ok((self.package.constant(&self.graph.vars[id])?, kind))
    }

    pub fn integers(&self, name: &str) -> Result<Vec<i64>, Refusal> {
        let (bytes, kind) = self.bytes(name)?;
        require(kind.data_type.float().is_none(), || format!("`{name}` must hold integers"))?;
        known(kind.data_type == DataType::I32)?;
        // No parameter has more than two values for each axis, or one for each output.
        require(kind.elements() <= self.node.outputs.len().max(2 * MAX_AXES), || {
            format!("`{name}` cannot be {kind}")
        })?;
        Ok(bytes.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes).into()).collect())
    }

    /// Integers that a graph may also compute as it runs, which d3pack does not implement.
    pub fn fixed_integers(&self, name: &str) -> Result<Vec<i64>, Refusal> {
        known(self.graph.is_constant(self.tensor(name)?.0))?;
        self.integers(name)
    }

    pub fn integer(&self, name: &str) -> Result<i64, Refusal> {
        match self.integers(name)?[..] {
            [value] => Ok(value),
            _ => Err(Error::input(format!("`{name}` must be one integer")).into()),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        match self.bytes(name)? {
            (&[value], kind) if kind.data_type == DataType::BOOL => Ok(value != 0),
            _ => Err(Error::input(format!("`{name}` must be one boolean")).into()),
        }
    }

    pub fn float(&self, name: &str) -> Result<f32, Refusal> {
        let (bytes, kind) = self.bytes(name)?;
        let float = kind.data_type.float().filter(|_| kind.elements() == 1);
        let mut value = [0.0];
        float.ok_or_else(|| Error::input(format!("`{name}` must be one float")))?.decode(bytes, &mut value);
        Ok(value[0])
    }

    pub fn string(&self, name: &str) -> Result<&'a str, Refusal> {
        match &self.graph.vars[self.constant(name)?.0].data {
            Some(Data::Strings(strings)) if strings.len() == 1 => Ok(&strings[0]),
            _ => Err(Error::input(format!("`{name}` must be one string")).into()),
        }
    }
}

/// An axis counted from either end.
pub fn axis(index: i64, kind: &TensorType) -> Result<usize, Refusal> {
    let rank = kind.shape.len() as i64;
    require((-rank..rank).contains(&index), || format!("{kind} has no axis {index}"))?;
    Ok(index.rem_euclid(rank) as usize)
}
