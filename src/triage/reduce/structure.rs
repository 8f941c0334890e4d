//! Passes that remove nodes and outputs.

use itertools::Itertools;

use super::{Edit, edit};
use crate::case::Case;
use crate::generate::other_sizes;
use crate::ir::{
    Constant, Data, Element, Framework, Input, Interpreter, Intervals, Node, Op, Quantize, SymbolicDim, Tensor,
    TensorType, ValueId, ops,
};

/// The axes of a result that follow the graph's symbolic sizes, each under a name of its own.
fn symbolic_axes(case: &Case, value: ValueId) -> Vec<SymbolicDim> {
    let shape = |case: &Case| Some(case.types().ok()?[value].shape.clone());
    let Some(own) = shape(case) else { return vec![] };
    let others = other_sizes(case).iter().filter_map(shape).filter(|other| other.len() == own.len()).collect_vec();
    let taken = case.graph.symbolic_axes().map(|(symbolic, _)| symbolic.name.clone()).collect_vec();
    let names = ('a'..='z').map(String::from).filter(|name| !taken.contains(name));
    let axes = (0..own.len()).filter(|axis| others.iter().any(|other| other[*axis] != own[*axis]));
    axes.zip(names).map(|(axis, name)| SymbolicDim { axis, name, traced: own[axis].max(2) }).collect()
}

fn nearest(legal: &Intervals, ty: &TensorType) -> Tensor {
    legal.mapv(|x| if x.is_bounded() { ty.dtype().nearest(x.mid()) } else { 0.0 })
}

/// Makes a constant of a result that only constants lead to.
fn fold(case: &mut Case, value: ValueId) -> Option<()> {
    // A weight keeps its dequantize, as in a real model.
    let is_operator = !case.graph.nodes[case.graph.producer(value)?].op.is_boundary();
    let is_foldable = is_operator && !case.graph.activations().contains(&value);
    let types = case.types().ok().filter(|_| is_foldable)?;
    let recorded = Interpreter::new(&case.graph, &types, case.ideal_rules()).into_all(&case.tensors(0));
    let (id, TensorType { shape, element }) = (case.graph.unused_id(), types[value].clone());
    let data = Data::of(&nearest(recorded.get(&value)?, &types[value]));
    case.graph.constants.push(Constant { id, shape, element, data });
    case.graph.redirect(value, id);
    Some(())
}

/// Makes `values` inputs, with what they held in the first sample.
fn cut(case: &mut Case, values: &[ValueId]) -> Option<()> {
    let types = case.types().ok()?;
    let rules = case.ideal_rules();
    let recorded = Interpreter::new(&case.graph, &types, rules).into_all(&case.tensors(0));
    case.samples.truncate(1);
    for &value in values {
        // An earlier edit of the pass may have removed the tensor.
        let (legal, ty) = (recorded.get(&value)?, &types[value]);
        let input = Input {
            symbolic: symbolic_axes(case, value),
            ..Input::new(case.graph.unused_id(), ty.shape.clone(), ty.element.clone())
        };
        case.samples[0].insert(input.id, Data::of(&nearest(legal, ty)));
        case.graph.redirect(value, input.id);
        case.graph.inputs.push(input);
    }
    with_float_inputs(case);
    Some(())
}

/// A PyTorch model takes floats only, so each quantized input becomes a float and a quantize before its first reader.
pub fn with_float_inputs(case: &mut Case) {
    for at in 0..if case.dialect().framework == Framework::Torch { case.graph.inputs.len() } else { 0 } {
        let (input, quantized) = (case.graph.inputs[at].clone(), case.graph.unused_id());
        let Some(qparams) = input.element.qparams() else { continue };
        let reals = case.samples[0][&input.id].tensor(&input.ty()).mapv_into(|q| (qparams.real(q) as f32).into());
        case.samples[0].insert(input.id, Data::of(&reals));
        case.graph.inputs[at].element = Element::FLOAT;
        case.graph.redirect(input.id, quantized);
        let reader = case.graph.nodes.iter().position(|node| node.inputs.contains(&quantized));
        let nested = reader.is_some_and(|reader| case.graph.nodes[reader].nested);
        let quantize =
            Node::new(Op::Quantize(Quantize::default()), vec![input.id], vec![quantized], Some(input.element));
        case.graph.nodes.insert(reader.unwrap_or(case.graph.nodes.len()), Node { nested, ..quantize });
    }
}

/// Keeps only the node that computes `result`, and if `wrapped` the dequantizes before it and the
/// quantize after it.
fn keep_alone(case: &mut Case, result: ValueId, wrapped: bool) -> Option<()> {
    let graph = &case.graph;
    let node = &graph.nodes[graph.producer(result)?];
    let source = |value: &ValueId| match graph.producer(*value).map(|at| &graph.nodes[at]) {
        Some(before) if wrapped && matches!(before.op, Op::Dequantize(_)) => before.inputs.clone(),
        _ => vec![*value],
    };
    let activations = graph.activations();
    let is_computed = |value: &ValueId| activations.contains(value) && graph.producer(*value).is_some();
    let mut cuts = node.inputs.iter().flat_map(source).filter(is_computed).unique().collect_vec();
    // An operator on constants alone needs an input to stand on its own.
    cuts.extend(source(&node.inputs[0]).first().filter(|_| !activations.contains(&result)));
    let sink = |value: &ValueId| {
        let quantize = graph.consumers(*value).find(|next| wrapped && matches!(next.op, Op::Quantize(_)));
        quantize.map_or(*value, |quantize| quantize.outputs[0])
    };
    case.graph.outputs = node.outputs.iter().map(sink).collect();
    cut(case, &cuts)
}

pub fn isolate(case: &Case) -> Vec<Edit> {
    // Under an integer rewrite an operator means little without its dequantize and quantize.
    let wrappings: &[bool] = if case.alternatives()[0].integer_regions { &[true] } else { &[false, true] };
    let nodes = case.graph.nodes.iter().sorted_by_key(|node| node.op.is_boundary());
    let choices = itertools::iproduct!(wrappings, nodes.map(|node| node.outputs[0]).collect_vec());
    choices.map(|(&wrapped, result)| edit(move |case| keep_alone(case, result, wrapped))).collect()
}

pub fn drop_outputs(case: &Case) -> Vec<Edit> {
    let drop = |value| {
        edit(move |case| {
            let at = case.graph.outputs.iter().rposition(|output| *output == value)?;
            case.graph.outputs.remove(at);
            Some(())
        })
    };
    case.graph.outputs.iter().rev().copied().map(drop).collect()
}

/// Makes the readers of `result` read one of its node's operands. No weight takes an activation's place.
fn bypass(case: &mut Case, result: ValueId, operand: usize) -> Option<()> {
    let source = *case.graph.nodes[case.graph.producer(result)?].inputs.get(operand)?;
    let activations = case.graph.activations();
    (activations.contains(&source) == activations.contains(&result)).then(|| case.graph.redirect(result, source))
}

/// Bypasses a quantize together with the dequantize that undoes it, or the reverse.
fn bypass_pair(case: &mut Case, result: ValueId) -> Option<()> {
    let graph = &case.graph;
    let second = &graph.nodes[graph.producer(result)?];
    let first = &graph.nodes[graph.producer(second.inputs[0])?];
    let source = (first.op.is_boundary() && second.op.is_boundary()).then_some(first.inputs[0])?;
    case.graph.redirect(result, source);
    Some(())
}

/// Replaces an output by the operands of its node.
fn retreat(case: &mut Case, result: ValueId) -> Option<()> {
    let graph = &mut case.graph;
    let (at, activations) = (graph.outputs.iter().position(|output| *output == result)?, graph.activations());
    let operands = graph.nodes[graph.producer(result)?].inputs.iter().filter(|value| activations.contains(value));
    let operands = operands.copied().unique().filter(|value| !graph.outputs.contains(value)).collect_vec();
    graph.outputs.splice(at..=at, operands);
    Some(())
}

pub fn cut_and_bypass(case: &Case) -> Vec<Edit> {
    let results = case.graph.results().collect_vec();
    let each = |change: fn(&mut Case, ValueId) -> Option<()>| {
        results.iter().rev().map(move |&result| edit(move |case| change(case, result)))
    };
    each(retreat)
        .chain(each(fold))
        .chain(each(|case, result| cut(case, &[result])))
        .chain(each(|case, result| bypass(case, result, 0)))
        .chain(each(bypass_pair))
        .chain(each(|case, result| bypass(case, result, 1)))
        .collect()
}

/// Operators that compilers lower through the same code as another. A bug that both show is the
/// second one's.
const KIN: [(&str, &str); 3] = [("tanh", "sigmoid"), ("abs", "sigmoid"), ("sub", "add")];

pub fn plainer_kin(name: &str) -> Option<&'static str> {
    KIN.iter().find(|(own, _)| *own == name).map(|(_, plainer)| *plainer)
}

pub fn substitute(case: &Case) -> Vec<Edit> {
    let replace = |result| {
        edit(move |case| {
            let at = case.graph.producer(result)?;
            let op = &mut case.graph.nodes[at].op;
            *op = (ops::kind(plainer_kin(op.name())?)?.plain)().with(op.chosen())?;
            Some(())
        })
    };
    case.graph.operators().map(|node| replace(node.outputs[0])).collect()
}

/// The case without its nodes of one operator, and with all others. There is none if no other is left.
pub fn without_operator(case: &Case, op: &str) -> Option<Case> {
    let (mut rest, graph) = (case.clone(), &case.graph);
    let (removed, kept): (Vec<_>, Vec<_>) = graph.nodes.iter().partition(|node| node.op.name() == op);
    let is_read = |value: &ValueId| kept.iter().any(|node| node.inputs.contains(value));
    let results = kept.iter().flat_map(|node| node.outputs.iter().copied());
    let activations = graph.activations();
    rest.graph.outputs = results
        .filter(|value| graph.outputs.contains(value) || (!is_read(value) && activations.contains(value)))
        .collect();
    cut(&mut rest, &removed.iter().flat_map(|node| node.outputs.iter().copied()).filter(is_read).collect_vec())?;
    rest.prune();
    rest.check().is_ok().then_some(rest)
}

fn last_operator(case: &Case) -> Option<usize> {
    case.graph.nodes.iter().rposition(|node| !node.op.is_boundary())
}

/// The case up to its last operator, with all that comes before that as outputs.
pub fn without_last_operator(case: &Case) -> Option<Case> {
    front(case, last_operator(case)?)
}

/// The same up to the quantizes and dequantizes after its last operator, if there are any.
pub fn without_last_boundaries(case: &Case) -> Option<Case> {
    front(case, last_operator(case).map(|last| last + 1).filter(|end| *end < case.graph.nodes.len())?)
}

fn front(case: &Case, nodes: usize) -> Option<Case> {
    let mut front = case.clone();
    front.graph.nodes.truncate(nodes);
    let activations = front.graph.activations();
    front.graph.outputs = front.graph.results().filter(|value| activations.contains(value)).collect();
    front.prune();
    front.check().is_ok().then_some(front)
}
