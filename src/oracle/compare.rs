//! Turns the outputs of TVM and of the framework into a judgement.

use std::cell::LazyCell;

use itertools::Itertools;

use super::audit::{Audit, Auditor, Party};
use super::ruling::{Precision, agreement, typical};
use super::violation::{Kind, Violation};
use super::{Assessment, Bug, Judgement, Ruling, Symptom};
use crate::case::Verdict;
use crate::ir::{Interpreter, Interval, ValueId, array};
use crate::runner::Batch;

/// A difference inside a wider interval than this, in steps, may hide a bug of one step.
const INCONCLUSIVE_WIDTH: f64 = 3.0;

pub struct Comparison {
    pub judgement: Judgement,
    /// TVM differs from the framework where the intervals are too wide to say much.
    pub is_inconclusive: bool,
}

impl Assessment for Comparison {
    fn verdict(&self) -> Verdict {
        self.judgement.verdict
    }

    fn is_inconclusive(&self) -> bool {
        self.is_inconclusive
    }
}

impl Auditor<'_> {
    pub fn bug(&self, violation: Violation) -> Bug {
        Bug {
            target: None,
            case: self.case.with_sample(violation.sample),
            earlier: self.case.samples[..violation.sample].to_vec(),
            symptom: Symptom::Wrong(Box::new(Violation { sample: 0, ..violation })),
        }
    }

    /// Why the framework's outputs are no reference, if they are not.
    pub fn blame_framework(&self, name: &str, audit: &Audit) -> Option<String> {
        let fault = audit.violations.first()?;
        let detail = fault.detail(self.case).replace("in TVM", "there");
        Some(format!("in {name}, {}: {detail}", fault.title(&self.case.graph)))
    }

    /// The first legal difference, the share of the last output that differs, and whether any
    /// difference lies in too wide an interval.
    fn differences(&self, tvm: &[Batch], reference: &[Batch], audit: &Audit) -> (Option<Violation>, f64, bool) {
        let graph = &self.case.graph;
        let rules = self.case.ideal_rules();
        let ideal = LazyCell::new(|| Interpreter::new(graph, self.types, rules));
        let outputs = (0..tvm.len()).sorted_by_key(|output| graph.producer(graph.outputs[*output])).collect_vec();
        let (mut first, mut differing, mut is_inconclusive) = (None::<(usize, Violation)>, 0, false);
        for (sample, inputs) in self.samples.iter().enumerate() {
            let float_error = LazyCell::new(|| ideal.run(inputs));
            // A small result may be what is left of large terms, so the size is that of any float before it.
            let size = LazyCell::new(|| {
                let floats = float_error.iter().filter(|(value, _)| self.types[**value].dtype().is_float());
                floats.map(|(_, ideal)| typical(ideal.iter().map(|x| x.mid()))).fold(0.0, f64::max)
            });
            for (place, &output) in outputs.iter().enumerate() {
                let value = graph.outputs[output];
                if tvm[output].values(sample) == reference[output].values(sample) {
                    continue;
                }
                let [actual, expected] = [tvm, reference].map(|batches| self.stored(output, &batches[output], sample));
                let around = |(i, x): (usize, &f64)| match self.types[value].dtype() {
                    // The bound on float error grows with depth, until it would cover any drift.
                    dtype if dtype.is_float() => {
                        let bound = float_error[&value].as_slice().map_or(0.0, |ideal| ideal[i].width());
                        Interval::point(*x).widen(bound.min(agreement(Precision::of(dtype.name()), *x, *size)))
                    }
                    _ => Interval::point(*x),
                };
                let agreeing = expected.iter().enumerate().map(around).collect_vec();
                let offsets =
                    actual.iter().zip(&agreeing).positions(|(x, agreeing)| agreeing.excess(*x) > 0.0).collect_vec();
                let width = audit.widths.get(&(output, sample)).copied().unwrap_or(0.0);
                is_inconclusive |=
                    width.is_infinite() || (!offsets.is_empty() && width > INCONCLUSIVE_WIDTH * self.unit(value));
                // Where the specification gives no answer there is nothing to agree on.
                let has_answer = || width.is_finite() || float_error[&value].iter().all(|ideal| ideal.is_bounded());
                let Some(&offset) = offsets.first().filter(|_| has_answer()) else { continue };
                differing += if place + 1 == outputs.len() { offsets.len() } else { 0 };
                if first.as_ref().is_none_or(|(earliest, _)| place < *earliest) {
                    let drift = self.violation(Kind::Drift, output, &tvm[output], array(actual.shape(), agreeing));
                    first = Some((place, Violation { sample, offset, actual, reference: Some(expected), ..drift }));
                }
            }
        }
        let last = &self.types[graph.outputs[outputs[outputs.len() - 1]]];
        (first.map(|(_, flip)| flip), differing as f64 / (last.size() * self.samples.len()) as f64, is_inconclusive)
    }

    /// Whether the tolerance that test suites commonly use would pass the final outputs.
    fn is_close(&self, tvm: &[Batch], reference: &[Batch]) -> bool {
        let graph = &self.case.graph;
        let mut finals = graph.outputs.iter().positions(|value| graph.consumers(*value).next().is_none());
        let is_close = |(actual, expected): (&f64, &f64)| (actual - expected).abs() <= 1e-3 + 1e-2 * expected.abs();
        tvm.len() == reference.len()
            && finals.all(|output| {
                let (actual, expected) = (&tvm[output], &reference[output]);
                let pairs = |sample| actual.values(sample).iter().zip(expected.values(sample));
                actual.shape == expected.shape && (0..self.samples.len()).flat_map(pairs).all(is_close)
            })
    }

    /// `exported` holds ONNX Runtime's outputs for a model that was exported before TVM saw it.
    pub fn compare(&self, tvm: &[Batch], reference: &[Batch], exported: Option<&[Batch]>) -> Comparison {
        let audit = self.audit(Party::Tvm, tvm);
        let export = if self.case.options.via_onnx { "the export to ONNX" } else { "the exported program" };
        let others = [(self.case.route.reference(), Some(reference)), (export, exported)];
        let others = others.map(|(name, batches)| {
            let batches = batches.filter(|batches| *batches != tvm || !audit.violations.is_empty());
            (name, batches.map(|batches| self.audit(Party::Framework, batches)).unwrap_or_default())
        });
        // What follows a wrong shape or type in the framework has no reference either.
        let faults = others.iter().flat_map(|(_, audit)| &audit.violations).collect_vec();
        let mut excused =
            self.downstream(faults.iter().filter(|fault| fault.kind.is_structural()).map(|fault| fault.value));
        excused.extend(faults.iter().map(|fault| fault.value));
        let ruling = |value: &ValueId| {
            Ruling::of(audit.violations.iter().all(|violation| violation.value != *value), !excused.contains(value))
        };
        let is_comparable = self.malformed(reference).is_empty();
        let bugs =
            audit.violations.iter().filter(|violation| ruling(&violation.value) == Ruling::Guilty).map(|violation| {
                let output =
                    reference.get(violation.output).filter(|_| is_comparable && violation.kind != Kind::OutputCount);
                let reference = output.map(|batch| self.stored(violation.output, batch, violation.sample));
                self.bug(Violation { reference, ..violation.clone() })
            });
        let rulings = self.case.graph.outputs.iter().map(ruling).collect_vec();
        let is_legal = Ruling::verdict(&rulings, false).is_correct();
        let differences = is_legal.then(|| self.differences(tvm, reference, &audit));
        let (flip, differing, is_inconclusive) = differences.map_or((None, None, false), |(a, b, c)| (a, Some(b), c));
        let judgement = Judgement {
            bugs: bugs.collect(),
            executions: self.samples.len(),
            note: others.iter().find_map(|(name, audit)| self.blame_framework(name, audit)),
            is_close: is_comparable.then(|| self.is_close(tvm, reference)),
            differing,
            ..Judgement::new(Ruling::verdict(&rulings, flip.is_some()))
        };
        Comparison { judgement: Judgement { flip: flip.map(|flip| self.bug(flip)), ..judgement }, is_inconclusive }
    }
}
