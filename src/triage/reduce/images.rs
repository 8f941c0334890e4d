//! Moves a window over one or three axes to two, so that only a bug that needs those keeps them.

use itertools::Itertools;
use ndarray::Axis;
use serde_json::{Value, json};

use super::sizes::rewrite_leaf;
use super::{Edit, edit};
use crate::case::Case;
use crate::ir::{Attributes, Element, Tensor, Variant};

const DEPTH: usize = 2;
const HEIGHT: usize = 3;

/// Gives each input and constant of this rank the rank 4, by adding `axis` or by taking its first index.
fn flatten(case: &mut Case, rank: usize, axis: usize) {
    let shift = |element: &mut Element| {
        for own in element.quant.iter_mut().filter_map(|quant| quant.axis.as_mut()).filter(|own| **own >= axis) {
            *own = *own + 4 - rank;
        }
    };
    let change = |tensor: Tensor| match rank {
        3 => tensor.insert_axis(Axis(axis)),
        _ => tensor.index_axis(Axis(axis), 0).to_owned(),
    };
    let inputs = case.graph.inputs.iter().map(|input| (input.id, input.shape.len()));
    let leaves = inputs.chain(case.graph.constants.iter().map(|constant| (constant.id, constant.shape.len())));
    for (id, _) in leaves.filter(|(_, own)| *own == rank).collect_vec() {
        rewrite_leaf(case, id, shift, change);
    }
    for symbolic in
        case.graph.inputs.iter_mut().filter(|input| input.shape.len() == 4).flat_map(|input| &mut input.symbolic)
    {
        symbolic.axis =
            if symbolic.axis < axis { symbolic.axis } else { (symbolic.axis + 4 - rank).clamp(DEPTH, HEIGHT) };
    }
    case.graph.nodes.iter_mut().filter_map(|node| node.element.as_mut()).for_each(shift);
}

/// Takes the depth out of a window, and moves it to the height if the height is the axis that went.
fn without_depth(mut attributes: Attributes, gone: usize) -> Attributes {
    let of_pool = attributes.remove("depth").map(|depth| [0, 1, 2].map(|at| depth[at].clone()));
    let of_layer = attributes.remove("depth_stride").zip(attributes.remove("depth_pad"));
    let depth = of_pool.or(of_layer.map(|(stride, pad)| [Value::Null, stride, pad]));
    if let Some([kernel, stride, pad]) = depth.filter(|_| gone == HEIGHT) {
        let places = [("kernel", 0, kernel), ("stride", 0, stride), ("pads", 0, pad.clone()), ("pads", 2, pad)];
        for (name, at, value) in places.into_iter().chain([("dilation", 0, json!(1)), ("output_padding", 0, json!(0))])
        {
            attributes.entry(name).and_modify(|list| list[at] = value);
        }
    }
    attributes
}

pub fn to_planes(case: &Case) -> Vec<Edit> {
    let Ok(types) = case.types() else { return vec![] };
    let variants = case.graph.nodes.iter().flat_map(|node| node.op.variants(&types.of(&node.inputs))).collect_vec();
    let moves = [(Variant::In1d, 3, DEPTH), (Variant::In3d, 5, DEPTH), (Variant::In3d, 5, HEIGHT)];
    let to_plane = |(_, rank, axis)| {
        edit(move |case| {
            flatten(case, rank, axis);
            for node in &mut case.graph.nodes {
                node.op = node.op.with(without_depth(node.op.attributes(), axis))?;
            }
            Some(())
        })
    };
    moves.into_iter().filter(|(variant, ..)| variants.contains(variant)).map(to_plane).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(shape: &[usize], attributes: Value) -> Case {
        let input = json!({"id": "v0", "shape": shape, "type": {"dtype": "float32"}});
        let node = json!({"op": {"max_pool2d": attributes}, "inputs": ["v0"], "outputs": ["v1"]});
        let (graph, values) = (json!({"inputs": [input], "nodes": [node], "outputs": ["v1"]}), [1, 2, 3]);
        let case = json!({"version": 2, "route": "onnx-relax", "graph": graph, "samples": [{"v0": values}]});
        Case::from_json(&case.to_string()).unwrap()
    }

    #[test]
    fn a_line_gains_a_height_and_a_depth_becomes_one() {
        let moved = |case: Case| to_planes(&case).iter().filter_map(|edit| edit(&case)).collect_vec();
        assert_eq!(
            moved(pool(&[1, 1, 3], json!({"kernel": [1, 2]}))),
            [pool(&[1, 1, 1, 3], json!({"kernel": [1, 2]}))]
        );
        let upright = pool(&[1, 1, 3, 1], json!({"kernel": [2, 1], "stride": [2, 1], "pads": [1, 0, 1, 0]}));
        assert!(moved(pool(&[1, 1, 3, 1, 1], json!({"depth": [2, 2, 1]}))).contains(&upright));
    }
}
