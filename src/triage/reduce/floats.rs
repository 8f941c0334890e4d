//! A case without its quantization.

use itertools::Itertools;

use super::Edit;
use crate::case::Case;
use crate::ir::{Data, Element, Flow, Framework, Tensor, TensorType, array};
use crate::target::Fq2i;

fn reals(data: &Data, ty: &TensorType) -> Data {
    let stored: Tensor = data.tensor(ty);
    let Some(quant) = ty.quant() else { return Data::of(&stored) };
    let reals =
        stored.iter().zip(quant.each(&ty.shape)).map(|(q, qparams)| Element::FLOAT.dtype.nearest(qparams.real(*q)));
    Data::of(&array(&ty.shape, reals))
}

/// The same operators on floats, if the case has any quantization.
pub fn as_floats(case: &Case) -> Option<Case> {
    let (mut float, types) = (case.clone(), case.types().ok()?);
    for (id, data) in float.samples.iter_mut().flatten() {
        *data = reals(data, &types[*id]);
    }
    let graph = &mut float.graph;
    for constant in &mut graph.constants {
        (constant.data, constant.element) = (reals(&constant.data, &types[constant.id]), Element::FLOAT);
    }
    graph.inputs.iter_mut().for_each(|input| input.element = Element::FLOAT);
    graph.nodes.iter_mut().for_each(|node| node.element = None);
    for at in graph.nodes.iter().positions(|node| node.op.is_boundary()).collect_vec() {
        graph.redirect(graph.nodes[at].outputs[0], graph.nodes[at].inputs[0]);
    }
    (float.options.fq2i, float.options.flow) = (Fq2i::Off, Flow::Direct);
    float.prune();
    let is_quantized = case.graph.values().any(|value| types[value].is_quantized());
    (is_quantized && !float.graph.nodes.is_empty() && !case.route.compiler().quantizes()).then_some(float)
}

/// TFLite's quantized and float kernels share their converters, so a bug in both is told on floats.
pub fn unquantize(case: &Case) -> Vec<Edit> {
    if case.dialect().framework == Framework::Tflite { vec![Box::new(as_floats)] } else { vec![] }
}
