//! Judges `relay.quantize`, which has no exact answer.
//!
//! TVM can simulate in floats the rounding and clipping that its own scales cause. The integer
//! model of each frontend may differ from that simulation only by rounding the other way. End to end
//! that is a loose bound, so each integer step is also held to the float step on its own operands.

use super::Judgement;
use super::audit::{Auditor, Party};
use super::compare::Comparison;
use super::limits::LIMITS;
use super::violation::{Kind, Violation};
use crate::case::Verdict;
use crate::ir::{DType, Interpreter, Interval, Rules, array, points};
use crate::runner::Batch;

impl Auditor<'_> {
    /// The first kind of step that is further off than it may be.
    fn check_steps(&self, errors: &Batch, output: usize) -> Option<Violation> {
        let (offset, sample) = itertools::iproduct!(0..LIMITS.len(), 0..self.samples.len())
            .find(|(offset, sample)| errors.values(*sample)[*offset] > LIMITS[*offset].most)?;
        let legal = array(&[LIMITS.len()], LIMITS.iter().map(|limit| Interval { lo: 0.0, hi: limit.most }));
        let region = (0..self.case.graph.nodes.len()).collect();
        let violation = self.violation(Kind::Realization, 0, errors, legal);
        Some(Violation { output, sample, offset, region, actual: errors.tensor(sample), ..violation })
    }

    /// For each output, how far it can move if every activation is off by `step`.
    ///
    /// Clipping takes the simulation along other values than the float model's, so this is the
    /// widest over all elements and samples.
    fn reach(&self, step: f64) -> Vec<f64> {
        let graph = &self.case.graph;
        let interpreter = Interpreter::new(graph, self.types, Rules::SPECIFIED);
        let mut filled = self.case.clone();
        crate::generate::inputs::fill(&mut filled, self.samples.len() + 12);
        let mut reach = vec![0.0; graph.outputs.len()];
        for sample in 0..filled.samples.len() {
            let values = interpreter
                .run_observed(&filled.tensors(sample), |_, legal| Some(legal.stored.mapv(|x| x.widen(step))));
            for (reach, output) in reach.iter_mut().zip(&graph.outputs) {
                *reach = values[output].fold(*reach, |widest, x| x.width().max(widest));
            }
        }
        reach
    }

    /// Checks the integer outputs that begin at `first_output` against those that begin at `standard`.
    fn check_frontend(&self, tvm: &[Batch], first_output: usize, standard: usize) -> Option<Violation> {
        let count = self.case.graph.outputs.len();
        let (real, simulated) = (&tvm[first_output..][..count], &tvm[standard..][..count]);
        let step = tvm[first_output + 2 * count].values(0)[0];
        let placed = |violation: Violation| Violation { output: first_output + violation.output, ..violation };
        if let Some(violation) = self.malformed(real).into_iter().next() {
            return Some(placed(violation));
        }
        let reach = self.reach(step);
        itertools::iproduct!(0..count, 0..self.samples.len()).find_map(|(output, sample)| {
            let actual = real[output].tensor(sample);
            let legal = points(&simulated[output].tensor(sample))
                .mapv(|x| x.blur(DType::Float32.roundoff()).widen(reach[output]));
            let offset = legal.iter().zip(&actual).position(|(legal, actual)| legal.excess(*actual) > 0.0)?;
            Some(placed(Violation {
                sample,
                offset,
                actual,
                ..self.violation(Kind::Value, output, &real[output], legal)
            }))
        })
    }

    /// The first frontend whose integer model strays from its simulation.
    fn check_frontends(&self, tvm: &[Batch], reference: &[Batch]) -> Option<Violation> {
        let count = self.case.graph.outputs.len();
        let [onnx, torch] = [0, 2 * count + 1];
        let own = |first| self.check_frontend(tvm, first, first + count);
        own(onnx).or_else(|| {
            // Frontends with the same scales share the first one's simulation, which may be the wrong one.
            let stray = own(torch)?;
            let (output, sample, offset) = (stray.output - torch, stray.sample, stray.offset);
            let error = |first: usize| {
                (tvm[first + output].values(sample)[offset] - reference[output].values(sample)[offset]).abs()
            };
            let is_onnx_worse =
                stray.kind == Kind::Value && self.malformed(reference).is_empty() && error(onnx) > error(torch);
            is_onnx_worse.then(|| self.check_frontend(tvm, onnx, torch)).flatten().or(Some(stray))
        })
    }

    pub fn compare_autoquant(&self, tvm: &[Batch], reference: &[Batch]) -> Comparison {
        let mut judgement = Judgement { executions: self.samples.len(), ..Judgement::new(Verdict::Rounding) };
        let each = 2 * self.case.graph.outputs.len() + 1;
        let [errors, counts] = [2 * each, 2 * each + 1];
        let violation = if tvm.len() != counts + 1 {
            self.malformed(&[]).pop()
        } else if tvm[counts].values(0) == [0.0] {
            let violation = self.violation(Kind::Calibration, 0, &tvm[counts], array(&[], [Interval::point(1.0)]));
            Some(Violation { output: counts, region: (0..self.case.graph.nodes.len()).collect(), ..violation })
        } else {
            self.check_frontends(tvm, reference).or_else(|| self.check_steps(&tvm[errors], errors))
        };
        judgement.note = self.blame_framework(self.case.route.reference(), &self.audit(Party::Framework, reference));
        if judgement.note.is_some() {
            judgement.verdict = Verdict::ReferenceFault;
        } else if let Some(violation) = violation {
            judgement.verdict = Verdict::WrongResult;
            judgement.bugs.push(self.bug(violation));
        } else {
            judgement.note = Some("the scales that TVM chose explain its error".into());
        }
        Comparison { judgement, is_inconclusive: false }
    }
}
