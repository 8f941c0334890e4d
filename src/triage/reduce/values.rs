//! Passes over the data of constants and inputs.

use super::order::zero;
use super::sizes::rewrite_leaf;
use super::{Edit, edit};
use crate::case::Case;
use crate::ir::{DType, ValueId, array};

/// A longer input is simplified in this many runs of elements.
const MOST_PARTS: usize = 48;

/// Replaces the elements in `range`. `f` takes an offset and a distance from zero, and gives one.
fn rewrite(id: ValueId, range: std::ops::Range<usize>, f: fn(usize, f64) -> f64) -> Edit {
    edit(move |case| {
        let ty = case.graph.values().any(|value| value == id).then(|| case.types().ok())??[id].clone();
        // These are shapes and indices, which an opaque node's recorded results depend on.
        if ty.dtype() == DType::Int64 && case.graph.has_opaque() {
            return None;
        }
        let change = |(i, x): (usize, &f64)| {
            if range.contains(&i) { ty.dtype().nearest(zero(&ty) + f(i, x - zero(&ty))) } else { *x }
        };
        rewrite_leaf(case, id, |_| (), |tensor| array(&ty.shape, tensor.iter().enumerate().map(change)));
        Some(())
    })
}

pub fn plain_constants(case: &Case) -> Vec<Edit> {
    let fills: [fn(usize, f64) -> f64; 3] = [|_, _| 1.0, |i, _| (i % 5 + 1) as f64, |_, x| (x * 100.0).round() / 100.0];
    itertools::iproduct!(fills, &case.graph.constants)
        .map(|(fill, constant)| rewrite(constant.id, 0..usize::MAX, fill))
        .collect()
}

pub fn plain_inputs(case: &Case) -> Vec<Edit> {
    let changes: [fn(usize, f64) -> f64; 7] = [
        |_, _| 0.0,
        |_, _| 1.0,
        |_, x| (x / 2.0).round(),
        |_, x| x.round(),
        |_, x| x - x.signum() * 2.0,
        |_, x| (x * 10.0).round() / 10.0,
        |_, x| (x * 100.0).round() / 100.0,
    ];
    let parts = case.graph.inputs.iter().flat_map(|input| {
        let size = input.ty().size();
        let length = size.div_ceil(MOST_PARTS);
        (0..size).step_by(length).map(move |start| (input.id, start..start + length))
    });
    itertools::iproduct!(changes, parts.collect::<Vec<_>>())
        .map(|(change, (id, range))| rewrite(id, range, change))
        .collect()
}
