//! Finds the guilty operator inside a region, where no tensor can be exposed without undoing the rewrite.

use itertools::Itertools;

use super::lower::Piece;
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::inputs;
use crate::ir::{Element, Node, Op, Quantize};
use crate::oracle::{Depth, Harness};

/// How many inputs a shorter region is tried on, if it has at most this many elements.
const SAMPLES: usize = 16;
const LARGEST_SEARCHED: usize = 100_000;

/// The region up to the node at `position`, closed by a quantize to `qparams`.
fn closed(region: &Case, position: usize, qparams: &Element) -> Option<Case> {
    let mut case = region.clone();
    let (reals, quantized) = (case.graph.nodes[position].outputs[0], case.graph.unused_id());
    case.graph.nodes.truncate(position + 1);
    case.graph.nodes.push(Node::new(
        Op::Quantize(Quantize::default()),
        vec![reals],
        vec![quantized],
        Some(qparams.clone()),
    ));
    case.graph.outputs = vec![quantized];
    case.prune();
    case.check().is_ok().then_some(case)
}

/// The position of the first operator that is wrong without those after it, and the piece that shows this.
/// There is none if only the last one is.
pub fn first_wrong(harness: &mut Harness, region: &Piece) -> Result<Option<(usize, Piece)>> {
    let graph = &region.case.graph;
    let ends = graph.outputs.iter().copied().chain(graph.inputs.iter().map(|input| input.id));
    // The output's scale may be too coarse to show the error, or too narrow.
    let params =
        ends.map(|id| &region.types[id].element).filter(|element| element.qparams().is_some()).dedup().collect_vec();
    let mut operators = graph.nodes.iter().positions(|node| !node.op.is_boundary()).collect_vec();
    operators.pop();
    for (position, qparams) in operators.into_iter().cartesian_product(params) {
        let Some(mut case) = closed(&region.case, position, qparams) else { continue };
        if case.types()?.elements() <= LARGEST_SEARCHED {
            inputs::fill(&mut case, SAMPLES);
        }
        let bugs = harness.examine(&case, Depth::AsItIs, |_| true)?.bugs;
        if let Some(bug) = bugs.into_iter().find(|bug| bug.verdict() == Verdict::WrongResult) {
            return Ok(Some((position, Piece { types: bug.case.types()?, case: bug.case, ..region.clone() })));
        }
    }
    Ok(None)
}
