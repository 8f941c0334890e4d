//! What a graph costs to compile, and to run on an emulated GPU.

use super::config::{ROWS, SUMS};
use crate::case::Case;
use crate::ir::{Framework, Node, Op, TensorType, Types, holding};
use crate::target::{Calibration, Phase, Pipeline, Toolkit, Tvm};

// These are rough, from profiles of campaigns. The unit is the time that one more node takes.
/// What every graph costs.
const PER_GRAPH: f64 = 2.0;
/// A node on constants alone, where it is folded: that takes a library of its own.
const PER_FOLD: f64 = 2.0;
/// How many times as much a graph costs that cannot share a pack, and one whose kernels are scheduled.
const UNPACKED: f64 = 2.0;
const SCHEDULED: f64 = 1.5;
/// The same for one with symbolic sizes, which runs at several.
const SYMBOLIC: f64 = 1.2;
/// The same for one that PyTorch has to trace, and for one with PT2E's operators, which it runs in Python.
const TRACED: f64 = 2.5;
const IN_PYTHON: f64 = 1.3;
/// The same for a calibration on data, which builds the model several times more, and for its search of a threshold.
const CALIBRATED: f64 = 2.0;
const SEARCHED: f64 = 2.0;

/// An estimate of how long it takes to compile and judge a case, beside others of its route.
pub fn compile_cost(case @ Case { route, options, graph, .. }: &Case) -> f64 {
    let folds = match route.tvm() {
        Tvm::Relax => options.pipeline != Pipeline::Default && !options.keeps_params(),
        Tvm::Relay => options.opt_level > 1,
    };
    let activations = graph.activations();
    let folded = graph.nodes.iter().filter(|node| folds && !activations.contains(&node.outputs[0])).count();
    let is_scheduled = options.passes.iter().any(|pass| pass.phase() == Phase::Schedules);
    let is_traced =
        (graph.is_symbolic() || options.toolkit == Toolkit::Torchao) && case.dialect().framework == Framework::Aten;
    let factors = [
        (UNPACKED, options.compiled),
        (SCHEDULED, is_scheduled),
        (SYMBOLIC, graph.is_symbolic()),
        (TRACED, is_traced),
        (IN_PYTHON, options.toolkit == Toolkit::Pt2e),
        (CALIBRATED, options.calibration != Calibration::GlobalScale),
        (SEARCHED, options.calibration == Calibration::KlDivergence),
    ];
    (PER_GRAPH + graph.nodes.len() as f64 + PER_FOLD * folded as f64) * holding(factors).into_iter().product::<f64>()
}

/// The CPU seconds that Oclgrind takes, as measured: for a product in a tile, a row, a sum and any other element.
const SECONDS: [f64; 4] = [4e-6, 8e-3, 1e-3, 2e-5];
/// What the runs of one graph may take together, and what one of them may.
const SECONDS_FOR_RUNS: f64 = 0.3;
const SECONDS_FOR_ONE: f64 = 0.55;

fn seconds(node: &Node, types: &Types) -> f64 {
    let ([product, row, sum, element], name) = (SECONDS, node.op.name());
    let (x, result) = (&types[node.inputs[0]], &types[node.outputs[0]]);
    let last = |ty: &TensorType| ty.shape.last().copied().unwrap_or(1);
    // A schedule pads a product to whole tiles, of which these are the largest.
    let tiled = |count: usize, columns: usize, depth: usize| {
        let rows = (result.size() / columns / count).max(1);
        (count * rows.next_multiple_of(32) * columns.next_multiple_of(64) * depth.next_multiple_of(16)) as f64 * product
    };
    match node.inputs.get(1).map(|weight| &types[*weight]) {
        Some(weight) if name.starts_with("conv") => {
            let channels = if matches!(node.op, Op::Tflite(_)) { last(result) } else { result.shape[1] };
            tiled(1, channels, weight.size().div_ceil(channels))
        }
        Some(right) if ["matmul", "linear", "gemm"].iter().any(|part| name.contains(part)) => {
            let count: usize = right.shape.iter().rev().skip(2).product();
            let is_vector = right.rank() == 1 || result.size() == count * last(result);
            if is_vector { result.size() as f64 * sum } else { tiled(count, last(result), last(x)) }
        }
        _ if ROWS.contains(&name) || name == "reduce_min" => {
            let axis = node.op.attributes().get("axis").and_then(|axis| axis.as_i64());
            let length = axis.and_then(|axis| x.shape.get(axis.rem_euclid(x.rank().max(1) as i64) as usize));
            result.size().min(x.size() / length.unwrap_or(&1)) as f64 * row
        }
        _ if SUMS.contains(&name) || name.contains("pool") => result.size() as f64 * sum,
        _ => result.size() as f64 * element,
    }
}

/// An estimate of how long one run of a case takes on an emulated GPU.
fn seconds_to_emulate(case: &Case) -> f64 {
    let types = case.graph.types(case.dialect());
    types.map_or(0.0, |types| case.graph.nodes.iter().map(|node| seconds(node, &types)).sum())
}

/// Whether a campaign can afford to run it where it is to run.
pub fn is_affordable(case: &Case) -> bool {
    !case.options.is_emulated() || seconds_to_emulate(case) <= SECONDS_FOR_ONE
}

/// How many inputs a case gets on an emulated GPU. What breaks a schedule is a size and not a value, so one may do.
pub fn samples(case: &Case) -> usize {
    ((SECONDS_FOR_RUNS / seconds_to_emulate(case)) as usize).clamp(1, 8)
}
