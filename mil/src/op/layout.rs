//! Type inference for the operations that only move elements.

use d3pack_base::Error;

use super::arguments::{Arguments, axis};
use super::resolved::{Inferred, Op, known, require};
use crate::TensorType;

pub fn identity(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    Ok((Op::Reshape(x), vec![kind.clone()]))
}

pub fn reshape(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let sizes = arguments.fixed_integers("shape")?;
    // A zero copies an input dimension, by rules that differ between opsets.
    known(!sizes.contains(&0))?;
    let mut output =
        TensorType::new(kind.data_type, sizes.iter().map(|&size| size.max(1) as usize).collect::<Vec<_>>());
    if let Some(free) = sizes.iter().position(|&size| size == -1) {
        output.shape[free] = kind.elements() / output.elements();
    }
    let well_formed = sizes.iter().filter(|&&size| size < 0).map(|size| -size).sum::<i64>() <= 1;
    require(well_formed && output.elements() == kind.elements(), || {
        format!("{kind} cannot take the shape {sizes:?}")
    })?;
    Ok((Op::Reshape(x), vec![output]))
}

pub fn transpose(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let indices = arguments.integers("perm")?;
    let order = indices.into_iter().map(|index| axis(index, kind)).collect::<Result<Vec<_>, _>>()?;
    let mut sorted = order.clone();
    sorted.sort_unstable();
    require(sorted.into_iter().eq(0..kind.shape.len()), || {
        format!("{order:?} is no order of the axes of {kind}")
    })?;
    let output =
        TensorType::new(kind.data_type, order.iter().map(|&axis| kind.shape[axis]).collect::<Vec<_>>());
    Ok((Op::Transpose { x, order }, vec![output]))
}

pub fn split(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let axis = axis(arguments.integer("axis")?, kind)?;
    let sizes = if arguments.has("split_sizes") {
        arguments.fixed_integers("split_sizes")?
    } else {
        let parts = arguments.integer("num_splits")?;
        let declared = arguments.node.outputs.len();
        require(parts > 0 && parts == declared as i64, || {
            format!("it makes {parts} parts, but declares {declared}")
        })?;
        vec![(kind.shape[axis] / declared) as i64; declared]
    };
    let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size.try_into().ok()?));
    require(total == Some(kind.shape[axis]), || {
        format!("parts of {sizes:?} do not make up axis {axis} of {kind}")
    })?;
    let outputs = sizes.into_iter().map(|size| resized(kind, axis, size as usize)).collect();
    Ok((Op::Split { x, axis }, outputs))
}

pub fn concat(arguments: &Arguments) -> Inferred {
    let values = arguments.node.parameters.get("values").cloned().unwrap_or_default();
    let kinds = values.iter().map(|&id| arguments.kind(id)).collect::<Result<Vec<_>, _>>()?;
    let first = *kinds.first().ok_or_else(|| Error::input("it needs `values`"))?;
    let index = arguments.integer("axis")?;
    let interleave = arguments.flag("interleave")?;
    known(!interleave && !first.shape.is_empty())?;
    let axis = axis(index, first)?;
    let mut total = 0usize;
    for kind in kinds {
        let size = kind.shape.get(axis).copied().unwrap_or_default();
        require(*kind == resized(first, axis, size), || {
            format!("{first} and {kind} cannot be joined on axis {axis}")
        })?;
        total = total.saturating_add(size);
    }
    Ok((Op::Concat { values, axis }, vec![resized(first, axis, total)]))
}

pub fn tile(arguments: &Arguments) -> Inferred {
    let (x, kind) = arguments.tensor("x")?;
    let repeats = arguments.fixed_integers("reps")?;
    let fits = repeats.len() == kind.shape.len() && repeats.iter().all(|&count| count > 0);
    require(fits, || format!("{kind} cannot be repeated {repeats:?} times"))?;
    let repeats: Vec<_> = repeats.into_iter().map(|count| count as usize).collect();
    let shape: Vec<_> =
        kind.shape.iter().zip(&repeats).map(|(size, count)| size.saturating_mul(*count)).collect();
    Ok((Op::Tile { x, repeats }, vec![TensorType::new(kind.data_type, shape)]))
}

fn resized(kind: &TensorType, axis: usize, size: usize) -> TensorType {
    let mut resized = kind.clone();
    resized.shape[axis] = size;
    resized
}
