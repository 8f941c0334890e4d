//! Judges a case that has opaque nodes: as one step, against its framework.

use itertools::Itertools;

use super::audit::Auditor;
use super::compare::Comparison;
use super::ruling::{Precision, agrees, typical};
use super::tolerance::{Departure, Pair, Seen, Tolerance};
use super::violation::{Violation, upstream};
use super::{Judgement, Stop};
use crate::case::Verdict;
use crate::ir::{Argument, Attributes, Node, Op, Tensor, ValueId, array};
use crate::runner::Batch;

impl Auditor<'_> {
    /// The value of an input or a constant, and whether it holds floats.
    fn leaf(&self, value: ValueId, sample: usize) -> Option<(Tensor, bool)> {
        let (graph, ty) = (&self.case.graph, &self.types[value]);
        let input = graph.inputs.iter().position(|input| input.id == value).map(|at| self.samples[sample][at].clone());
        let tensor = input.or_else(|| Some(graph.constant(value)?.data.tensor(ty)))?;
        Some((tensor, ty.dtype().is_float()))
    }

    /// A case returns `bfloat16` as `float32`.
    fn precision(&self, output: usize) -> Option<Precision> {
        let graph = &self.case.graph;
        let is_coarse = graph.nodes.iter().any(|node| matches!(&node.op, Op::Opaque(node) if node.casts_to_bfloat16()));
        let own = Precision::of(self.types[graph.outputs[output]].dtype().name())?;
        Some(if is_coarse { Precision::Bfloat16 } else { own })
    }

    /// The first element of an output that is too far from the framework's, and any doubt that it proves TVM wrong.
    fn departure(
        &self,
        output: usize,
        sample: usize,
        tvm: &Batch,
        reference: &Batch,
    ) -> Option<(Violation, Option<&str>)> {
        let (graph, none) = (&self.case.graph, &Attributes::new());
        let value = graph.outputs[output];
        let seen = |at: usize| {
            let Node { op, inputs, .. } = &graph.nodes[at];
            let leaf = |operand: usize| self.leaf(*inputs.get(operand)?, sample);
            let Op::Opaque(opaque) = op else {
                return Seen { op: op.name(), attributes: none, operands: (0..inputs.len()).map(leaf).collect() };
            };
            let known = opaque.in_order().into_iter().map(|argument| match argument? {
                Argument::Operand(operand) => leaf(operand),
                Argument::Numbers(numbers) => Some((array(&[numbers.len()], numbers), false)),
            });
            Seen { op: op.name(), attributes: &opaque.attributes, operands: known.collect() }
        };
        let tolerance = Tolerance { nodes: upstream(graph, value, |_| false).into_iter().map(seen).collect() };
        let ty = &self.types[value];
        let [actual, expected] = [tvm, reference].map(|batch| self.stored(output, batch, sample));
        let float = self.precision(output);
        let pair = &Pair { actual: &actual, expected: &expected, float, is_quantized: ty.is_quantized() };
        // A biased node is only ever cut out of a model in which its ties were set aside.
        let Departure { kind, offset, legal, doubt } = tolerance.rule(pair, || Ok(Some([].into()))).ok()??;
        let has_bounds = legal.iter().nth(offset)?.is_bounded();
        let doubt = doubt.or((!has_bounds).then_some("a repro would have no bounds to hold it against"));
        let mut violation = self.violation(kind, output, tvm, legal);
        // What goes wrong only after other samples is laid to what those wrote.
        let writers = graph.state_writers().into_iter().filter(|_| sample > 0);
        violation.region = violation.region.into_iter().chain(writers).sorted().dedup().collect();
        Some((Violation { sample, offset, actual, reference: Some(expected), ..violation }, doubt))
    }

    fn agrees(&self, output: usize, sample: usize, tvm: &Batch, reference: &Batch) -> bool {
        let expected = reference.values(sample);
        let (float, size) = (self.precision(output), typical(expected.iter().copied()));
        tvm.values(sample).iter().zip(expected).all(|(actual, expected)| agrees(float, *actual, *expected, size))
    }

    /// Why the case is not judged, if its opaque nodes record other results than the framework gives.
    pub fn misrecorded(&self, reference: &[Batch]) -> Option<Stop> {
        let note = || format!("{} does not give the results that the case records", self.case.route.reference());
        let is_wrong = self.case.graph.has_opaque() && !self.malformed(reference).is_empty();
        is_wrong.then(|| Stop::Unjudged(Verdict::ReferenceFault, note()))
    }

    pub fn compare_opaque(&self, tvm: &[Batch], reference: &[Batch]) -> Comparison {
        let done = |judgement| Comparison {
            judgement: Judgement { executions: self.samples.len(), ..judgement },
            is_inconclusive: false,
        };
        if let Some(stop) = self.misrecorded(reference) {
            return done(Judgement::noting(stop.verdict(), stop.reason()));
        }
        let mut violations = self.malformed(tvm);
        let samples = || 0..self.samples.len();
        if violations.is_empty() {
            let first = |at: usize| samples().find_map(|sample| self.departure(at, sample, &tvm[at], &reference[at]));
            let (proven, open): (Vec<_>, Vec<_>) =
                (0..tvm.len()).filter_map(first).partition(|(_, doubt)| doubt.is_none());
            if let ([], [(violation, Some(doubt)), ..]) = (&proven[..], &open[..]) {
                return done(Judgement::noting(
                    Verdict::Undecided,
                    format!("{}, but {doubt}", violation.detail(self.case)),
                ));
            }
            violations.extend(proven.into_iter().map(|(violation, _)| violation));
        }
        let all_agree = || {
            (0..tvm.len())
                .cartesian_product(samples())
                .all(|(at, sample)| self.agrees(at, sample, &tvm[at], &reference[at]))
        };
        done(match violations.is_empty() {
            true if all_agree() => Judgement::new(Verdict::Match),
            true => Judgement::noting(
                Verdict::Rounding,
                format!("TVM is within rounding of {}", self.case.route.reference()),
            ),
            false => {
                let bugs = violations.into_iter().map(|violation| self.bug(violation)).collect();
                Judgement { bugs, ..Judgement::new(Verdict::WrongResult) }
            }
        })
    }
}
