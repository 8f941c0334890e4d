//! Makes sizes symbolic, and parameters inputs of the model.

use itertools::Itertools;

use super::cost::is_affordable;
use super::inputs;
use crate::case::Case;
use crate::ir::{Choices, Framework, SymbolicDim};
use crate::target::{Kernel, Motif, Tvm};

/// The percentage of Relax graphs with symbolic sizes, and of ONNX ones with run-time parameters.
const WITH_SYMBOLIC_DIMS: u8 = 30;
const WITH_RUNTIME_PARAMETERS: u8 = 7;
const NAMES: [&str; 3] = ["n", "h", "w"];
/// A run at another size may have this many times the elements.
const MOST_GROWTH: usize = 12;

/// An axis of the input at some position.
type Axis = (usize, usize);

/// The model as TVM gets it, if the case is valid.
fn spelling(case: &Case) -> Option<Vec<String>> {
    case.route.frontend().spell(&case.draft(&case.graph.types(case.dialect()).ok()?)).ok()
}

/// The case at another size of `name`, if its own `model` takes that. Its samples are left to be drawn.
fn resized(case: &Case, model: &[String], name: &str, size: usize) -> Option<Case> {
    let mut resized = Case::new(case.route, case.options.clone(), case.graph.clone(), vec![]);
    for input in &mut resized.graph.inputs {
        input
            .symbolic
            .iter()
            .filter(|symbolic| symbolic.name == name)
            .for_each(|symbolic| input.shape[symbolic.axis] = size);
    }
    (spelling(&resized)? == model).then_some(resized)
}

/// The case with these axes symbolic, if they can take other sizes together. Two must do, since one
/// may pass by broadcasting.
fn with_symbols(case: &Case, axes: &[Axis], name: &str) -> Option<Case> {
    let mut with_symbols = case.clone();
    let size = case.graph.inputs[axes[0].0].shape[axes[0].1];
    for &(input, axis) in axes {
        with_symbols.graph.inputs[input].symbolic.push(SymbolicDim { axis, name: name.into(), traced: size.max(2) });
    }
    let (model, larger) = (spelling(&with_symbols)?, [size + 1, size + 2, 2 * size + 2, 3 * size + 3]);
    larger.into_iter().filter_map(|size| resized(&with_symbols, &model, name, size)).nth(1).map(|_| with_symbols)
}

/// An axis alone, then with the other inputs' axes that are likely to be tied to it.
fn groups(case: &Case, (input, axis): Axis) -> [Vec<Axis>; 3] {
    let inputs = &case.graph.inputs;
    let (size, back) = (inputs[input].shape[axis], inputs[input].shape.len() - axis);
    let with = |counterpart: &dyn Fn(usize) -> Option<usize>| {
        let others = inputs.iter().enumerate().filter(|(at, _)| *at != input).filter_map(|(at, other)| {
            let axis = counterpart(other.shape.len())?;
            (other.shape.get(axis) == Some(&size) && other.symbolic.iter().all(|symbolic| symbolic.axis != axis))
                .then_some((at, axis))
        });
        [(input, axis)].into_iter().chain(others).collect()
    };
    [vec![(input, axis)], with(&|rank| rank.checked_sub(back)), with(&|_| Some(axis))]
}

fn symbolic_dims(choices: &mut Choices, case: &mut Case) {
    let input = choices.between(0, case.graph.inputs.len() - 1);
    let shape = case.graph.inputs[input].shape.clone();
    // PyTorch takes a size of 1 for fixed.
    let least = if case.dialect().framework == Framework::Aten { 2 } else { 1 };
    let all = choices.evenly();
    let axes = (0..shape.len()).filter(|axis| shape[*axis] >= least && (all || choices.evenly())).collect_vec();
    let mut names = NAMES.into_iter().peekable();
    for axis in axes {
        let Some(name) = names.peek() else { return };
        if let Some(with_symbols) =
            groups(case, (input, axis)).iter().dedup().find_map(|axes| with_symbols(case, axes, name))
        {
            *case = with_symbols;
            names.next();
        }
    }
}

/// Makes the longest leading axis of the first input symbolic, if it can be.
fn symbolic_batch(case: &mut Case) {
    let shape = &case.graph.inputs[0].shape;
    let least = if case.dialect().framework == Framework::Aten { 2 } else { 1 };
    let axis = (0..shape.len().saturating_sub(1)).filter(|axis| shape[*axis] >= least).max_by_key(|axis| shape[*axis]);
    let tied = axis.into_iter().flat_map(|axis| groups(case, (0, axis)));
    if let Some(with_symbols) = tied.filter_map(|axes| with_symbols(case, &axes, NAMES[0])).next() {
        *case = with_symbols;
    }
}

/// Makes one node take its parameters at run time, if it has any.
fn runtime_parameters(choices: &mut Choices, case: &mut Case) {
    let count = case.graph.nodes.len();
    let first = choices.between(0, count.saturating_sub(1));
    let order = (first..count).chain(0..first);
    // Every graph has scales, so the other parameters go first.
    let prefers_operators = choices.usually();
    for at in order.sorted_by_key(|at| prefers_operators && case.graph.nodes[*at].op.is_boundary()) {
        case.graph.nodes[at].runtime_params = true;
        if spelling(case).is_some_and(|functions| !functions[0].starts_with("RUNTIME_PARAMS = {\n}")) {
            return;
        }
        case.graph.nodes[at].runtime_params = false;
    }
}

pub fn draw(choices: &mut Choices, case: &mut Case) {
    let framework = case.dialect().framework;
    if case.route.tvm() != Tvm::Relax || framework == Framework::Torch {
        return;
    }
    // `LowBatchGEMV` takes a product with just one symbolic axis, which is how a language model has its batch.
    let has_rule = case.options.passes.iter().any(|pass| pass.motif() == Motif::Kernel(Kernel::Packed));
    let takes_symbols = case.options.passes.iter().all(|pass| pass.takes_symbolic_dims());
    if has_rule || (case.graph.has_packed() && takes_symbols && choices.evenly()) {
        symbolic_batch(case);
    } else if choices.chance(WITH_SYMBOLIC_DIMS) && takes_symbols {
        symbolic_dims(choices, case);
    }
    if choices.chance(WITH_RUNTIME_PARAMETERS) && framework == Framework::Onnx && !case.options.is_on_gpu() {
        runtime_parameters(choices, case);
    }
}

/// The case at other sizes, which its compiled program takes too: each symbolic size as small as it can
/// be, and each a little larger. They have one sample each.
pub fn other_sizes(case: &Case) -> Vec<Case> {
    let Some(model) = case.graph.is_symbolic().then(|| spelling(case)).flatten() else { return vec![] };
    let symbols =
        case.graph.symbolic_axes().map(|(symbolic, size)| (symbolic.name.clone(), size)).unique().collect_vec();
    let limit = case.types().map_or(0, |types| MOST_GROWTH * types.elements());
    let at = |sizes: &dyn Fn(usize, usize) -> Vec<usize>| {
        let mut other = case.clone();
        for (place, (name, size)) in symbols.iter().enumerate() {
            let is_small =
                |other: &Case| other.graph.types(other.dialect()).is_ok_and(|types| types.elements() <= limit);
            let mut tried = sizes(place, *size).into_iter().filter_map(|size| resized(&other, &model, name, size));
            other = tried.find(|other| is_small(other) && is_affordable(other)).unwrap_or(other);
        }
        other.samples = vec![inputs::first(&other.graph)];
        (other.graph != case.graph).then_some(other)
    };
    let smallest = at(&|_, size| (1..size).collect());
    let odd = at(&|place, size| (size + 1 + 2 * place..size + 9).collect());
    let even = at(&|_, size| (size + 2..size + 9).collect());
    [smallest, odd, even].into_iter().flatten().dedup_by(|a, b| a.graph == b.graph).collect()
}
