//! Passes that make tensors smaller.
//!
//! Only inputs and constants have shapes of their own. Which of their axes must shrink together is
//! found by trying, since validation is cheap, so operators need no rules for it.

use std::ops::Range;

use itertools::Itertools;
use ndarray::Axis;

use super::{Edit, edit};
use crate::case::Case;
use crate::ir::{Data, Element, QParams, Shape, Tensor, TensorType, ValueId};

/// With more axes of one size than this, only pairs and the whole set are tried together.
const MANY_AXES: usize = 10;
const LONGEST_SEARCHED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    /// An axis of an input or a constant.
    Axis(ValueId, usize),
    /// The list of scales that a node declares.
    Scales(ValueId),
}

pub fn leaves(case: &Case) -> impl Iterator<Item = (ValueId, &Shape)> {
    let inputs = case.graph.inputs.iter().map(|input| (input.id, &input.shape));
    inputs.chain(case.graph.constants.iter().map(|constant| (constant.id, &constant.shape)))
}

/// Every slot, with its size.
fn slots(case: &Case) -> Vec<(Slot, usize)> {
    let axes = leaves(case)
        .flat_map(|(id, shape)| shape.iter().enumerate().map(move |(axis, size)| (Slot::Axis(id, axis), *size)));
    let scales = case.graph.nodes.iter().filter_map(|node| {
        let quant = node.element.as_ref()?.quant.as_ref().filter(|quant| quant.axis.is_some())?;
        Some((Slot::Scales(node.outputs[0]), quant.params.len()))
    });
    axes.chain(scales).collect()
}

/// Changes the type and the data of an input or a constant.
pub fn rewrite_leaf(case: &mut Case, id: ValueId, retype: impl Fn(&mut Element), change: impl Fn(Tensor) -> Tensor) {
    let rewrite = |shape: &mut Shape, element: &mut Element, data: Vec<&mut Data>| {
        let ty = TensorType::new(shape.clone(), element.clone());
        for data in data {
            let tensor = change(data.tensor(&ty));
            (*shape, *data) = (tensor.shape().to_vec(), Data::of(&tensor));
        }
        retype(element);
    };
    if let Some(input) = case.graph.inputs.iter_mut().find(|input| input.id == id) {
        rewrite(
            &mut input.shape,
            &mut input.element,
            case.samples.iter_mut().filter_map(|sample| sample.get_mut(&id)).collect(),
        );
    } else if let Some(constant) = case.graph.constants.iter_mut().find(|constant| constant.id == id) {
        rewrite(&mut constant.shape, &mut constant.element, vec![&mut constant.data]);
    }
}

fn crop(case: &Case, slots: &[Slot], kept: Range<usize>) -> Option<Case> {
    let keep = |params: &mut Vec<QParams>| *params = params.iter().copied().take(kept.end).skip(kept.start).collect();
    let mut case = case.clone();
    for slot in slots {
        match *slot {
            Slot::Axis(id, axis) => rewrite_leaf(
                &mut case,
                id,
                |element| {
                    element
                        .quant
                        .iter_mut()
                        .filter(|quant| quant.axis == Some(axis))
                        .for_each(|quant| keep(&mut quant.params))
                },
                |tensor| tensor.slice_axis(Axis(axis), kept.clone().into()).to_owned(),
            ),
            Slot::Scales(result) => {
                let at = case.graph.producer(result)?;
                keep(&mut case.graph.nodes[at].element.as_mut()?.quant.as_mut()?.params);
            }
        }
    }
    case.types().is_ok().then_some(case)
}

/// Shrinks `slot`, with as few others of the same size as keep the case valid.
fn shrink(slot: Slot, part: impl Fn(usize) -> Range<usize> + 'static) -> Edit {
    Box::new(move |case| {
        let all = slots(case);
        let (_, size) = *all.iter().find(|(other, _)| *other == slot)?;
        let wanted = Some(part(size)).filter(|wanted| (1..size).contains(&wanted.len()))?;
        let others =
            all.iter().filter(|(other, same)| *other != slot && *same == size).map(|(other, _)| *other).collect_vec();
        let most = if others.len() > MANY_AXES { 1 } else { 3 };
        let sets = (0..=most).flat_map(|count| others.iter().copied().combinations(count)).chain([others.clone()]);
        // Broadcasting would let one operand shrink alone, and make a case of another kind.
        let plain = crate::case::features(case, &case.types().ok()?, &case.graph.nodes);
        let is_alike = |candidate: &Case| {
            candidate
                .types()
                .is_ok_and(|types| crate::case::features(candidate, &types, &candidate.graph.nodes).is_subset(&plain))
        };
        sets.filter_map(|set| crop(case, &[&set[..], &[slot]].concat(), wanted.clone())).find(is_alike)
    })
}

pub fn shrink_to_one(case: &Case) -> Vec<Edit> {
    slots(case).into_iter().filter(|(_, size)| *size > 1).map(|(slot, _)| shrink(slot, |_| 0..1)).collect()
}

pub fn shrink_partly(case: &Case) -> Vec<Edit> {
    let sizes: [fn(usize) -> usize; 4] =
        [|_| 2, |_| 3, |size| size / 2, |size| if size <= 8 { size - 1 } else { size - size / 4 }];
    let slots = slots(case).into_iter().filter(|(_, size)| *size > 2);
    itertools::iproduct!(sizes, slots.collect_vec())
        .map(|(to, (slot, _))| shrink(slot, move |size| 0..to(size)))
        .collect()
}

/// Keeps the back half, since the one channel or value that matters may lie there. A short input needs
/// no such edit: the search for other samples moves its values.
pub fn drop_fronts(case: &Case) -> Vec<Edit> {
    let is_worthwhile = |(slot, size): &(Slot, usize)| match slot {
        Slot::Axis(id, _) if case.graph.constant(*id).is_none() => *size > LONGEST_SEARCHED,
        _ => *size > 1,
    };
    slots(case).into_iter().filter(is_worthwhile).map(|(slot, _)| shrink(slot, |size| size / 2..size)).collect()
}

/// If a changed attribute has made the case invalid, crops one axis so that it is valid again.
pub fn repair(case: &mut Case) -> Option<()> {
    if case.types().is_err() {
        let slots = slots(case);
        let sizes = slots.iter().map(|(_, size)| *size).unique().collect_vec();
        let crops = itertools::iproduct!(&slots, sizes).filter(|((_, size), smaller)| smaller < size);
        *case = crops.take(MANY_AXES * MANY_AXES).find_map(|((slot, _), size)| crop(case, &[*slot], 0..size))?;
    }
    Some(())
}

/// Makes scalar inputs vectors, so that only a bug that needs a scalar keeps one.
pub fn lift_scalars(_: &Case) -> Vec<Edit> {
    vec![edit(|case| {
        case.graph.inputs.iter_mut().filter(|input| input.shape.is_empty()).for_each(|input| input.shape.push(1));
        Some(())
    })]
}

/// The inputs and constants that lose an axis together.
#[derive(Clone, Copy)]
enum Losers {
    Inputs,
    /// As an image and the weight of its convolution.
    OfRank(usize),
    Only(ValueId),
}

/// Removes an axis of size 1 from some inputs and constants.
pub fn drop_axes(case: &Case) -> Vec<Edit> {
    let drop = |losers: Losers, which: usize| {
        edit(move |case| {
            let chosen = leaves(case).filter(|(_, shape)| shape.len() > 1).filter(|(id, shape)| match losers {
                Losers::Inputs => case.graph.constant(*id).is_none(),
                Losers::OfRank(rank) => shape.len() == rank,
                Losers::Only(only) => only == *id,
            });
            let axes = chosen
                .filter_map(|(id, shape)| Some((id, shape.iter().positions(|size| *size == 1).nth(which)?)))
                .collect_vec();
            let shift = |element: &mut Element, dropped: usize| {
                element
                    .quant
                    .iter_mut()
                    .for_each(|quant| quant.axis = quant.axis.map(|axis| axis - usize::from(axis > dropped)));
            };
            for &(id, axis) in &axes {
                rewrite_leaf(case, id, |element| shift(element, axis), |tensor| tensor.remove_axis(Axis(axis)));
                for input in case.graph.inputs.iter_mut().filter(|input| input.id == id) {
                    input.symbolic.retain(|symbolic| symbolic.axis != axis);
                    input.symbolic.iter_mut().for_each(|symbolic| symbolic.axis -= usize::from(symbolic.axis > axis));
                }
            }
            let (_, dropped) = *axes.first()?;
            case.graph
                .nodes
                .iter_mut()
                .filter_map(|node| node.element.as_mut())
                .for_each(|element| shift(element, dropped));
            Some(())
        })
    };
    let rank = leaves(case).map(|(_, shape)| shape.len()).max().unwrap_or(0);
    let owners = [Losers::Inputs, Losers::OfRank(rank)].into_iter().chain(leaves(case).map(|(id, _)| Losers::Only(id)));
    itertools::iproduct!(owners.collect_vec(), (0..rank).rev()).map(|(losers, which)| drop(losers, which)).collect()
}
