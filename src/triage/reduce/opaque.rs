//! The pass that makes the tensors of a case with opaque nodes smaller. Only the framework knows what shapes
//! such a node then gives, so the predicate is asked for them.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use ndarray::Axis;
use serde_json::{Value, json};

use super::sizes::{leaves, rewrite_leaf};
use super::{Edit, edit};
use crate::case::Case;
use crate::error::Result;
use crate::ir::{Op, Opaque, Shape, Slot, ValueId};

/// Changes a node's own mentions of a size: a new shape, or a scale for each channel.
fn rewrite(value: &mut Value, size: usize, kept: &Range<usize>) {
    match value {
        Value::Object(array) if array.get("dtype").is_some_and(|dtype| dtype == "int64") => {
            rewrite(&mut array["array"], size, kept)
        }
        Value::Object(array) if array.get("shape") == Some(&json!([size])) => {
            array["array"] = array["array"].as_array().map(|values| values[kept.clone()].to_vec()).into();
            array["shape"] = json!([kept.len()]);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(item, size, kept)),
        // Small numbers are more often axes or strides.
        Value::Number(number) if size > 4 && number.as_u64() == Some(size as u64) => *value = kept.len().into(),
        _ => {}
    }
}

/// Keeps a part of some axes of one size. With `is_everywhere`, the nodes' mentions of that size change too.
fn crop(axes: Vec<(ValueId, usize)>, size: usize, kept: Range<usize>, is_everywhere: bool) -> Edit {
    edit(move |case| {
        for &(id, axis) in &axes {
            leaves(case).find(|(leaf, shape)| *leaf == id && shape[axis] == size)?;
            rewrite_leaf(case, id, |_| {}, |tensor| tensor.slice_axis(Axis(axis), kept.clone().into()).to_owned());
        }
        for node in opaque_nodes(case).filter(|_| is_everywhere) {
            node.arguments.iter_mut().chain(node.attributes.values_mut()).for_each(|own| rewrite(own, size, &kept));
        }
        Some(())
    })
}

/// The longest axes first: all of a size together, then pairs, as a product sums over, then each alone.
pub fn crops(case: &Case) -> Vec<Edit> {
    let axes = leaves(case).flat_map(|(id, shape)| shape.iter().zip(0..).map(move |(size, axis)| (*size, (id, axis))));
    // A file states the sizes of its inputs itself.
    let is_cropped = case.graph.has_opaque() && case.graph.file().is_none();
    let by_size = axes.filter(|(size, _)| *size > 1 && is_cropped).into_group_map();
    let each = by_size.into_iter().sorted().rev().flat_map(|(size, axes)| {
        let pairs = axes.iter().copied().combinations(2).filter(|_| axes.len() <= 4);
        let some = pairs.chain(axes.iter().map(|axis| vec![*axis])).map(|set| (set, false));
        let (sets, half) = ([(axes.clone(), true)].into_iter().chain(some).collect_vec(), size.div_ceil(2));
        let parts = [0..1, 0..2, 0..half, size - half..size, 0..size.min(8) - 1].into_iter().unique();
        let crops = iproduct!(sets, parts).filter(move |(_, kept)| kept.len() < size);
        crops.map(move |((axes, is_everywhere), kept)| crop(axes, size, kept, is_everywhere))
    });
    each.collect()
}

fn opaque_nodes(case: &mut Case) -> impl Iterator<Item = &mut Opaque> {
    let ops = case.graph.nodes.iter_mut().map(|node| &mut node.op);
    ops.filter_map(|op| if let Op::Opaque(opaque) = op { Some(&mut **opaque) } else { None })
}

/// Has each opaque node record the operands that it now has.
fn settle(case: &mut Case) -> Option<()> {
    for at in 0..case.graph.nodes.len() {
        let mut front = case.graph.clone();
        front.nodes.truncate(at);
        front.outputs = case.graph.nodes[at].inputs.clone();
        let types = front.types(case.dialect()).ok()?;
        if let Op::Opaque(opaque) = &mut case.graph.nodes[at].op {
            opaque.operands = types.of(&front.outputs).into_iter().map(Slot::from).collect();
        }
    }
    Some(())
}

/// The case with the shapes that the framework gives its opaque nodes, unless that rejects them.
pub fn retyped(mut case: Case, shapes: impl FnOnce(&Case) -> Result<Option<Vec<Shape>>>) -> Result<Option<Case>> {
    let Some(()) = settle(&mut case) else { return Ok(None) };
    let mut exposed = case.clone();
    let typed = case.graph.nodes.iter().flat_map(|node| {
        let slots = if let Op::Opaque(opaque) = &node.op { &opaque.results[..] } else { &[] };
        node.outputs.iter().zip(slots).filter(|(_, slot)| slot.is_some()).map(|(id, _)| *id)
    });
    exposed.graph.outputs = typed.collect();
    let Some(shapes) = shapes(&exposed)? else { return Ok(None) };
    let slots = opaque_nodes(&mut case).flat_map(|opaque| opaque.results.iter_mut().flatten());
    slots.zip(shapes).for_each(|(slot, shape)| slot.shape = shape);
    Ok(settle(&mut case).map(|()| case))
}
