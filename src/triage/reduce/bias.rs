//! Keeps a graph faithful: quantizers give an integer bias the scale of the products that it is added to.

use itertools::Itertools;

use crate::case::Case;
use crate::ir::{DType, Node, Op, QParams, Quant, Scale, TensorType, Types, ValueId};

/// The constant behind a layer's bias, and the scales that it has if it is faithful.
fn expected(case: &Case, types: &Types, layer: &Node) -> Option<(ValueId, Quant)> {
    let quantized = |value: &ValueId| match case.graph.producer(*value).map(|at| &case.graph.nodes[at]) {
        Some(node) if matches!(node.op, Op::Dequantize(_)) => node.inputs[0],
        _ => *value,
    };
    let [x, weight, bias] = layer.inputs.iter().map(quantized).collect_array()?;
    let is_integer = |ty: &TensorType| ty.dtype() == DType::Int32 && ty.is_quantized() && ty.rank() == 1;
    case.graph.constant(bias).filter(|bias| is_integer(&bias.ty()))?;
    let (step, weight) = (types[x].element.qparams()?.scale.get(), types[weight].quant()?);
    let params =
        weight.params.iter().map(|qparams| QParams { scale: Scale::near(step * qparams.scale.get()), zero_point: 0 });
    let params = params.collect_vec();
    Some((bias, if weight.axis.is_some() { Quant::along(0, params) } else { Quant::per_tensor(params[0]) }))
}

fn all(case: &Case) -> Vec<(ValueId, Quant)> {
    let Ok(types) = case.types() else { return vec![] };
    case.graph.operators().filter_map(|layer| expected(case, &types, layer)).collect()
}

/// Gives each bias that is faithful in `before` the scale that makes it so in `after`.
pub fn keep_faithful(before: &Case, after: &mut Case) {
    let is_near =
        |(a, b): (&QParams, &QParams)| a.zero_point == 0 && (a.scale.get() / b.scale.get() - 1.0).abs() < 1e-6;
    let faithful = all(before).into_iter().filter(|(bias, expected)| {
        let own = before.graph.constant(*bias).and_then(|bias| bias.element.quant.as_ref());
        own.is_some_and(|own| {
            own.params.len() == expected.params.len() && own.params.iter().zip(&expected.params).all(is_near)
        })
    });
    let faithful = faithful.map(|(bias, _)| bias).collect_vec();
    let now = if faithful.is_empty() { vec![] } else { all(after) };
    for (bias, quant) in now.into_iter().filter(|(bias, _)| faithful.contains(bias)) {
        after
            .graph
            .constants
            .iter_mut()
            .filter(|constant| constant.id == bias)
            .for_each(|bias| bias.element.quant = Some(quant.clone()));
    }
}
