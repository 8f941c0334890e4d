//! Passes over element types, scales and zero points.

use itertools::Itertools;

use super::order::ROUND_SCALES;
use super::sizes::rewrite_leaf;
use super::{Edit, edit};
use crate::case::Case;
use crate::ir::{DType, Element, QParams, Quant, Scale, ValueId};

/// Each tensor that states its own element type, with that type.
fn declared(case: &Case) -> Vec<(ValueId, Element)> {
    let graph = &case.graph;
    let inputs = graph.inputs.iter().map(|input| (input.id, input.element.clone()));
    let constants = graph.constants.iter().map(|constant| (constant.id, constant.element.clone()));
    let nodes = graph.nodes.iter().filter_map(|node| Some((node.outputs[0], node.element.clone()?)));
    inputs.chain(constants).chain(nodes).collect()
}

/// Changes the type of each chosen tensor, and adds `shift` to its data.
fn retype(case: &mut Case, is_chosen: impl Fn(ValueId, &Element) -> bool, shift: f64, change: impl Fn(&mut Element)) {
    for (id, old) in declared(case).into_iter().filter(|(id, element)| is_chosen(*id, element)) {
        let mut new = old.clone();
        change(&mut new);
        match case.graph.producer(id) {
            Some(at) => case.graph.nodes[at].element = Some(new),
            None if new == old => {}
            None => rewrite_leaf(case, id, &change, |tensor| tensor.mapv_into(|x| new.dtype.nearest(x + shift))),
        }
    }
}

/// Changes the qparams of all tensors, or of those quantized like `like`.
fn requantize(like: Option<ValueId>, change: impl Fn(&mut Quant) + 'static) -> Edit {
    edit(move |case| {
        let model = like.and_then(|like| declared(case).into_iter().find(|(id, _)| *id == like));
        let is_chosen =
            |_, element: &Element| like.is_none() || model.as_ref().is_some_and(|(_, model)| model == element);
        retype(case, is_chosen, 0.0, |element| element.quant.iter_mut().for_each(&change));
        Some(())
    })
}

/// One tensor of each distinct quantized type.
fn quantized(case: &Case) -> Vec<ValueId> {
    let quantized = declared(case).into_iter().filter(|(_, element)| element.quant.is_some());
    quantized.unique_by(|(_, element)| element.to_string()).map(|(id, _)| id).collect()
}

/// Converts the weights, or the activations, or one tensor, from one type to another.
fn convert(from: DType, to: DType, weights: bool, only: Option<ValueId>) -> Edit {
    edit(move |case| {
        let activations = case.graph.activations();
        let is_chosen = |id, element: &Element| {
            element.dtype == from && only.map_or(activations.contains(&id) != weights, |only| only == id)
        };
        let shift = if from.is_byte() { to.range().0 - from.range().0 } else { 0.0 };
        retype(case, is_chosen, shift, |element| {
            element.dtype = to;
            for qparams in element.quant.iter_mut().flat_map(|quant| &mut quant.params) {
                // A zero point of 0 stays, since an operator may have omitted it.
                let moved = f64::from(qparams.zero_point) + if qparams.zero_point == 0 { 0.0 } else { shift };
                qparams.zero_point = to.nearest(moved) as i32;
            }
        });
        Some(())
    })
}

/// Moves to `uint8` activations, `int8` weights, `float32` and one scale for a tensor.
pub fn plainer_types(case: &Case) -> Vec<Edit> {
    use DType::*;
    let per_tensor = |quant: &mut Quant| *quant = Quant::per_tensor(quant.params[0]);
    let mut edits = quantized(case).into_iter().map(|id| requantize(Some(id), per_tensor)).collect_vec();
    edits.push(convert(Float16, Float32, false, None));
    // The operands of a layer change together.
    edits.push(edit(|case| {
        *case = convert(Float16, Float32, true, None)(&convert(Float16, Float32, false, None)(case)?)?;
        Some(())
    }));
    edits.extend([Int8, Uint16, Int16, Int32].map(|from| convert(from, Uint8, false, None)));
    edits.push(convert(Uint8, Int8, true, None));
    // A narrow type becomes a byte, or else the commonest of its family.
    for from in declared(case).into_iter().map(|(_, element)| element.dtype).filter(|dtype| dtype.is_narrow()).unique()
    {
        let commonest = if from.is_float8() { Float8E4m3fn } else { Int4 };
        let moves = [(Uint8, false), (Int8, true), (commonest, false), (commonest, true)];
        edits.extend(moves.map(|(to, weights)| convert(from, to, weights, None)));
    }
    // Plain integers become floats, or else the commonest integers.
    let plain = declared(case).into_iter().filter(|(_, element)| element.quant.is_none() && !element.dtype.is_float());
    for (from, to) in plain.map(|(_, element)| element.dtype).unique().cartesian_product([Float32, Int32]) {
        edits.push(edit(move |case| {
            retype(case, |_, element| *element == Element::plain(from), 0.0, |element| element.dtype = to);
            Some(())
        }));
    }
    // The operands of an integer product change together with their zero points.
    edits.push(edit(|case| {
        *case = convert(Int8, Uint8, true, None)(&convert(Int8, Uint8, false, None)(case)?)?;
        Some(())
    }));
    let activations = case.graph.activations();
    let unusual =
        declared(case).into_iter().filter(|(id, element)| activations.contains(id) && element.quant.is_some());
    edits.extend(unusual.map(|(id, element)| convert(element.dtype, Uint8, false, Some(id))));
    edits
}

pub fn zero_points(case: &Case) -> Vec<Edit> {
    let set = |like, zero_point: i32| {
        requantize(like, move |quant| quant.params.iter_mut().for_each(|qparams| qparams.zero_point = zero_point))
    };
    let mut edits = vec![set(None, 0)];
    // Qparams that differ only in their zero points may as well differ only in their scales.
    edits.push(edit(|case| {
        let (activations, types) = (case.graph.activations(), declared(case));
        let distinct = quantized(case).into_iter().filter(|id| activations.contains(id));
        for (id, scale) in distinct.zip(ROUND_SCALES.into_iter().cycle()) {
            let (_, model) = types.iter().find(|(other, _)| *other == id)?;
            let is_chosen = |id, _: &Element| types.iter().any(|(other, element)| *other == id && element == model);
            retype(case, is_chosen, 0.0, |element| {
                element.quant.iter_mut().for_each(|quant| quant.params.fill(QParams::new(scale, 0)))
            });
        }
        Some(())
    }));
    // Giving all activations one type shows whether the bug needs them to differ.
    let activations = case.graph.activations();
    for model in quantized(case).into_iter().filter(|id| activations.contains(id)).take(2) {
        edits.push(edit(move |case| {
            let (activations, (_, model)) =
                (case.graph.activations(), declared(case).into_iter().find(|(id, _)| *id == model)?);
            let is_chosen = |id, element: &Element| {
                activations.contains(&id) && element.qparams().is_some() && element.dtype == model.dtype
            };
            retype(case, is_chosen, 0.0, |element| *element = model.clone());
            Some(())
        }));
    }
    edits.extend(itertools::iproduct!([0, 100], quantized(case)).map(|(zero_point, id)| set(Some(id), zero_point)));
    edits
}

pub fn round_scales(case: &Case) -> Vec<Edit> {
    let set = |like, scale: fn(usize, f64) -> f64| {
        requantize(like, move |quant| {
            quant
                .params
                .iter_mut()
                .enumerate()
                .for_each(|(i, qparams)| qparams.scale = Scale::near(scale(i, qparams.scale.get())));
        })
    };
    let one_digit = |_, scale: f64| format!("{scale:.0e}").parse().unwrap_or(scale);
    let scales: [fn(usize, f64) -> f64; 4] =
        [|_, _| ROUND_SCALES[0], |i, _| ROUND_SCALES[(i + 1) % 2], |_, _| ROUND_SCALES[2], one_digit];
    let each = itertools::iproduct!(scales, quantized(case)).map(|(scale, id)| set(Some(id), scale));
    [set(None, scales[0])].into_iter().chain(each).collect()
}
