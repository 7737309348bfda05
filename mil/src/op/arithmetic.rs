//! Type inference for the operations that compute.

use d3pack_base::Error;
use d3pack_kernels::NIBBLE_BLOCK;

use super::arguments::{Arguments, axis};
use super::resolved::{Binary, Inferred, Op, Refusal, Unary, known, require};
use crate::{DataType, TensorType};

pub fn dequantise(arguments: &Arguments) -> Inferred {
    let (_, values) = arguments.constant("data")?;
    let (_, scales) = arguments.constant("scale")?;
    let divides = |(size, blocks): (&usize, &usize)| *blocks > 0 && size.is_multiple_of(*blocks);
    require(
        values.shape.len() == scales.shape.len() && values.shape.iter().zip(&scales.shape).all(divides),
        || format!("scales of {scales} do not divide data of {values} into blocks"),
    )?;
    if arguments.has("offset") {
        let (_, offsets) = arguments.constant("offset")?;
        require(offsets.shape == scales.shape, || {
            format!("offsets of {offsets} do not match scales of {scales}")
        })?;
    }
    let is_readable = match (values.data_type, &values.shape[..], &scales.shape[..]) {
        (DataType::I8, &[rows, _], scaled) => scaled == [rows, 1] && scales.data_type.float().is_some(),
        (DataType::I4, &[rows, columns], &[scaled, blocks]) => {
            (scaled, blocks.saturating_mul(NIBBLE_BLOCK), scales.data_type) == (rows, columns, DataType::F16)
        }
        _ => false,
    };
    known(is_readable && !arguments.has("offset"))?;
    Ok((Op::Dequantise, vec![TensorType::new(scales.data_type, &values.shape[..])]))
}

pub fn cast(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let target = DataType::from_name(arguments.string("dtype")?).ok_or(Refusal::Unknown)?;
    Ok((Op::Cast(x), vec![TensorType::new(target, &kind.shape[..])]))
}

pub fn unary(arguments: &Arguments, function: Unary) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    Ok((Op::Unary(function, x), vec![kind.clone()]))
}

pub fn binary(arguments: &Arguments, function: Binary) -> Inferred {
    let (x, left) = arguments.tensor("x")?;
    let (y, right) = arguments.tensor("y")?;
    require(left.data_type == right.data_type, || format!("it mixes {left} and {right}"))?;
    let shape = broadcast(&left.shape, &right.shape)?;
    Ok((Op::Binary(function, x, y), vec![TensorType::new(left.data_type, shape)]))
}

fn broadcast(left: &[usize], right: &[usize]) -> Result<Vec<usize>, Error> {
    let rank = left.len().max(right.len());
    let size =
        |shape: &[usize], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(1, |axis| shape[axis]);
    let sizes = (0..rank).map(|axis| match (size(left, axis), size(right, axis)) {
        (1, size) | (size, 1) => Ok(size),
        (a, b) if a == b => Ok(a),
        _ => Err(Error::input(format!("shapes {left:?} and {right:?} do not broadcast"))),
    });
    sizes.collect()
}

fn only_last_axis(axes: &[i64], kind: &TensorType) -> Result<usize, Refusal> {
    let axes = axes.iter().map(|&index| axis(index, kind)).collect::<Result<Vec<_>, _>>()?;
    known(axes.len() == 1 && axes[0] + 1 == kind.shape.len())?;
    Ok(axes[0])
}

pub fn reduce(arguments: &Arguments, mean: bool) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let keep = arguments.flag("keep_dims")?;
    known(arguments.has("axes"))?;
    let last = only_last_axis(&arguments.integers("axes")?, kind)?;
    let shape: Vec<_> = kind.shape[..last].iter().copied().chain(keep.then_some(1)).collect();
    Ok((Op::Reduce { x, mean }, vec![TensorType::new(kind.data_type, shape)]))
}

pub fn softmax(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    only_last_axis(&[arguments.integer("axis")?], kind)?;
    Ok((Op::Softmax(x), vec![kind.clone()]))
}

pub fn layer_norm(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let epsilon = arguments.float("epsilon")?;
    known(["axes", "gamma", "beta"].into_iter().all(|name| arguments.has(name)))?;
    let last = only_last_axis(&arguments.integers("axes")?, kind)?;
    let (gain, gains) = arguments.constant("gamma")?;
    let (bias, biases) = arguments.constant("beta")?;
    require(gains.shape == kind.shape[last..] && biases.shape == gains.shape, || {
        format!("a gain of {gains} and a bias of {biases} do not fit {kind}")
    })?;
    Ok((Op::LayerNorm { x, gain, bias, epsilon }, vec![kind.clone()]))
}

pub fn linear(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let (weight, weights) = arguments.constant("weight")?;
    known(arguments.has("bias"))?;
    let (bias, biases) = arguments.constant("bias")?;
    let fits = weights.shape.len() == 2
        && kind.shape.last() == weights.shape.last()
        && biases.shape == weights.shape[..1];
    require(fits, || format!("weights of {weights} and a bias of {biases} do not fit {kind}"))?;
    let shape = [&kind.shape[..kind.shape.len() - 1], &weights.shape[..1]].concat();
    Ok((Op::Linear { x, weight, bias }, vec![TensorType::new(kind.data_type, shape)]))
}

pub fn matmul(arguments: &Arguments) -> Inferred {
    let (x, left) = arguments.tensor("x")?;
    let (y, right) = arguments.tensor("y")?;
    let transpose_x = arguments.flag("transpose_x")?;
    let transpose_y = arguments.flag("transpose_y")?;
    if left.data_type != right.data_type {
        // From iOS 17 a constant operand may have another type.
        let has_constant = arguments.graph.is_constant(x) || arguments.graph.is_constant(y);
        require(has_constant, || format!("it mixes {left} and {right}"))?;
        return Err(Refusal::Unknown);
    }
    let (left_batch, &[a, b]) = left.shape.split_last_chunk().ok_or(Refusal::Unknown)?;
    let (right_batch, &[c, d]) = right.shape.split_last_chunk().ok_or(Refusal::Unknown)?;
    let (rows, inner) = if transpose_x { (b, a) } else { (a, b) };
    let (depth, columns) = if transpose_y { (d, c) } else { (c, d) };
    require(inner == depth, || format!("{left} and {right} have different inner sizes"))?;
    let shape = [broadcast(left_batch, right_batch)?, vec![rows, columns]].concat();
    Ok((Op::MatMul { x, y, transpose_x, transpose_y }, vec![TensorType::new(left.data_type, shape)]))
}

pub fn conv(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let (weight, weights) = arguments.tensor("weight")?;
    let pad_type = arguments.string("pad_type")?;
    let pad = arguments.integers("pad")?;
    let groups = arguments.integer("groups")?;
    let dense = arguments.integers("strides")? == [1] && arguments.integers("dilations")? == [1];
    let (&[batch, channels, length], &[filters, 1, taps], &[left, right]) =
        (&kind.shape[..], &weights.shape[..], &pad[..])
    else {
        return Err(Refusal::Unknown);
    };
    known(dense && pad_type == "custom" && filters == channels && !arguments.has("bias"))?;
    require(groups == channels as i64, || format!("{groups} groups of {weights} do not fit {kind}"))?;
    let padded = length.saturating_add(left as usize).saturating_add(right as usize);
    require(left >= 0 && right >= 0 && (1..=padded).contains(&taps), || {
        format!("{taps} taps do not fit {kind} padded by {pad:?}")
    })?;
    let output = TensorType::new(kind.data_type, [batch, channels, padded - taps + 1]);
    Ok((Op::DepthwiseConv { x, weight, left_pad: left as usize }, vec![output]))
}
