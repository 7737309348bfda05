//! One run of a graph: the live values, and each operation's step.

use d3pack_base::{Error, Result};
use d3pack_kernels::{Matrix, Rounding, Stored};

use super::elementwise::{self, for_pieces};
use super::movement;
use super::products::{self, Operand, Weights};
use super::repeats::Repeats;
use super::storage::{Pool, Tensor, zeros};
use super::view::View;
use crate::blob::WeightFile;
use crate::op::{Binary, Op};
use crate::{DataType, Graph, Node, Package, TensorType, VarId};

/// How a `linear` may stray from the file, for a quick check. By default it does not.
#[derive(Clone, Copy, Default)]
pub struct Shortcuts {
    /// After this many rows, one that is within 1% of the last one computed takes that one's result.
    pub exact_rows: Option<usize>,
    /// Whether int8 weights meet rows that are rounded to 16-bit integers, and are not rounded to fp16 themselves.
    pub integer_products: bool,
}

pub struct Run<'a> {
    pub package: &'a Package,
    pub graph: &'a Graph,
    pub rounding: Rounding,
    pub shortcuts: Shortcuts,
    pub values: Vec<Option<Tensor>>,
    pub pool: Pool,
}

impl<'a> Run<'a> {
    pub fn kind(&self, id: VarId) -> &'a TensorType {
        self.graph.vars[id].kind.as_ref().expect("preparing a graph checks that its values are tensors")
    }

    fn shape(&self, id: VarId) -> &'a [usize] {
        &self.kind(id).shape
    }

    fn width(&self, id: VarId) -> usize {
        self.shape(id).last().copied().unwrap_or(1)
    }

    pub fn rounding_of(&self, id: VarId) -> Rounding {
        if self.kind(id).data_type == DataType::F16 { self.rounding } else { Rounding::None }
    }

    /// A constant as it lies in the file.
    fn stored(&self, id: VarId) -> Result<Stored<'a>> {
        let bytes = |id: VarId| self.package.constant(&self.graph.vars[id]);
        let float = self.kind(id).data_type.float();
        let float = float.ok_or_else(|| {
            Error::input(format!("`{}` is not an fp16 or fp32 tensor", self.graph.vars[id].name))
        })?;
        match self.graph.producer(id).and_then(|node| node.parameter("data").zip(node.parameter("scale"))) {
            Some((data, scale)) if self.kind(data).data_type == DataType::I4 => {
                Ok(Stored::nibbles(bytes(data)?, bytes(scale)?, self.width(id)))
            }
            Some((data, scale)) => Ok(Stored::scaled(bytes(data)?, float, bytes(scale)?)),
            None => Ok(Stored::floats(float, bytes(id)?, self.width(id))),
        }
    }

    /// A computed value, or a constant decoded for this one use.
    pub fn read(&self, id: VarId) -> Result<Tensor> {
        if let Some(tensor) = &self.values[id] {
            return Ok(tensor.clone());
        }
        let mut values = self.stored(id)?.to_vec();
        self.rounding_of(id).apply(&mut values);
        Ok(Tensor::new(values))
    }

    pub fn step(&mut self, op: &Op, node: &Node, dying: &[VarId]) -> Result<()> {
        let Some(&id) = node.outputs.first() else { return Ok(()) };
        let shape = self.shape(id);
        let rounding = self.rounding_of(id);
        let width = self.width(id);
        let result = match *op {
            // Products decode weights as they go, so nothing is expanded here.
            Op::Dequantise => return Ok(()),
            Op::Split { x, axis } => return self.split(x, axis, &node.outputs),
            Op::Reshape(x) => self.read(x)?,
            Op::Cast(x) if rounding == Rounding::None => self.read(x)?,
            Op::Cast(x) => self.update(x, id, 1, dying, |_, _| {})?,
            Op::Unary(function, x) => {
                self.update(x, id, 1, dying, |_, piece| elementwise::unary(function, piece))?
            }
            Op::Softmax(x) => {
                self.update(x, id, width, dying, |_, piece| elementwise::softmax(piece, width))?
            }
            Op::LayerNorm { x, gain, bias, epsilon } => {
                let gain = self.read(gain)?;
                let bias = self.read(bias)?;
                self.update(x, id, width, dying, |_, piece| {
                    elementwise::layer_norm(piece, &gain, &bias, epsilon)
                })?
            }
            Op::Binary(function, x, y) => {
                let reusable = |id| dying.contains(&id) && self.shape(id) == shape;
                let swap = matches!(function, Binary::Add | Binary::Mul) && !reusable(x) && reusable(y);
                let (x, y) = if swap { (y, x) } else { (x, y) };
                let right = self.read(y)?;
                let view = View::broadcast(self.shape(y), shape);
                self.update(x, id, 1, dying, |start, piece| {
                    elementwise::binary(function, &view, &right, start, piece)
                })?
            }
            Op::Reduce { x, mean } => {
                let input = self.read(x)?;
                self.fresh(id, |output| elementwise::reduce(&input, mean, output, rounding))?
            }
            Op::Linear { x, weight, bias } => {
                let input = self.read(x)?;
                let bias = self.read(bias)?;
                let input = Matrix::new(&input, self.width(x));
                let stored = self.stored(weight)?;
                let weights = match self.shortcuts.integer_products && stored.is_quantised() {
                    true => Weights::Int8(stored),
                    false => Weights::Float(stored, self.rounding_of(weight)),
                };
                let exact_rows = self.shortcuts.exact_rows.unwrap_or(usize::MAX);
                let output = if input.rows() <= exact_rows {
                    self.fresh(id, |output| products::linear(input, weights, &bias, output, rounding))?
                } else {
                    let repeats = Repeats::find(input, exact_rows);
                    let distinct = Matrix::new(&repeats.distinct, input.columns());
                    let mut own = zeros(distinct.rows() * width)?;
                    products::linear(distinct, weights, &bias, &mut own, rounding);
                    self.fresh(id, |output| repeats.spread(Matrix::new(&own, width), output))?
                };
                self.package.weight_files().values().for_each(WeightFile::release);
                output
            }
            Op::MatMul { x, y, transpose_x, transpose_y } => {
                let left = self.read(x)?;
                let right = self.read(y)?;
                let left = Operand { values: &left, shape: self.shape(x), transposed: transpose_x };
                let right = Operand { values: &right, shape: self.shape(y), transposed: transpose_y };
                self.fresh(id, |output| products::batched(left, right, shape, output, rounding))?
            }
            Op::DepthwiseConv { x, weight, left_pad } => {
                let input = self.read(x)?;
                let shape = self.shape(x);
                let filters = self.read(weight)?;
                self.fresh(id, |output| {
                    products::depthwise(&input, shape, &filters, left_pad, output, rounding)
                })?
            }
            Op::Transpose { x, ref order } => {
                let input = self.read(x)?;
                let shape = self.shape(x);
                self.fresh(id, |output| movement::transpose(&input, shape, order, output))?
            }
            Op::Tile { x, ref repeats } => {
                let input = self.read(x)?;
                let shape = self.shape(x);
                self.fresh(id, |output| movement::tile(&input, shape, repeats, output))?
            }
            Op::Concat { ref values, axis } => {
                let parts = values.iter().map(|&part| self.read(part)).collect::<Result<Vec<_>>>()?;
                self.fresh(id, |output| movement::concat(&parts, shape[..axis].iter().product(), output))?
            }
        };
        self.values[id] = Some(result);
        Ok(())
    }

    fn fresh(&mut self, id: VarId, fill: impl FnOnce(&mut [f32])) -> Result<Tensor> {
        let mut output = self.pool.take(self.kind(id).elements())?;
        fill(&mut output);
        Ok(Tensor::new(output))
    }

    /// Applies `work` to `x` broadcast to the shape of `id`: in place if `x` dies here, else on a copy.
    fn update(
        &mut self,
        x: VarId,
        id: VarId,
        width: usize,
        dying: &[VarId],
        work: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<Tensor> {
        let mut input = self.read(x)?;
        let rounding = self.rounding_of(id);
        if dying.contains(&x) && input.len() == self.kind(id).elements() {
            self.values[x] = None;
            match input.into_buffer() {
                Ok(mut buffer) => {
                    for_pieces(&mut buffer, width, rounding, work);
                    return Ok(Tensor::new(buffer));
                }
                Err(shared) => input = shared,
            }
        }
        let view = View::broadcast(self.shape(x), self.shape(id));
        let output = self.fresh(id, |output| {
            for_pieces(output, width, rounding, |start, piece| {
                elementwise::gather(&view, &input, start, piece);
                work(start, piece);
            });
        })?;
        self.pool.release(input);
        Ok(output)
    }

    fn split(&mut self, x: VarId, axis: usize, outputs: &[VarId]) -> Result<()> {
        let input = self.read(x)?;
        let outer = self.shape(x)[..axis].iter().product::<usize>();
        let mut start = 0;
        for &id in outputs {
            let width = self.kind(id).elements() / outer;
            let view = View::new([(outer, input.len() / outer), (width, 1)]);
            self.values[id] = Some(match outer {
                1 => input.part(start..start + width),
                _ => self.fresh(id, |output| movement::copy(&view, &input[start..], output))?,
            });
            start += width;
        }
        Ok(())
    }
}
