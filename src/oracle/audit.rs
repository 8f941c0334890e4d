//! Checks one implementation's outputs against the legal intervals.
//!
//! Each output is judged given the outputs upstream of it. With only the final ones that is judging
//! end to end; with every tensor exposed it is judging stepwise.

use std::collections::{BTreeMap, BTreeSet};

use super::violation::{Kind, Side, Violation, upstream};
use crate::case::Case;
use crate::ir::{
    DType, Interpreter, Interval, Intervals, Legal, Op, Rules, Tensor, TensorType, Types, ValueId, points,
};
use crate::runner::Batch;

/// The rounding error of a distance measured in steps.
const STEP_NOISE: f64 = 1e-3;

/// A case with its types and its samples as tensors.
pub struct Auditor<'a> {
    pub case: &'a Case,
    pub types: &'a Types,
    pub samples: &'a [Vec<Tensor>],
    /// Whether quantized outputs come as quantized values, and not as the case's program returns them.
    are_quantized: bool,
}

/// Whose outputs are audited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Tvm,
    Framework,
}

#[derive(Clone, Default)]
pub struct Audit {
    /// The worst for each guilty output, in order of execution. One that is a step off both ways has two.
    pub violations: Vec<Violation>,
    /// For each output and sample, the widest interval.
    pub widths: BTreeMap<(usize, usize), f64>,
}

impl Audit {
    /// Whether every element had an agreed answer.
    pub fn is_bounded(&self) -> bool {
        self.widths.values().all(|width| width.is_finite())
    }
}

/// What a float tensor may hold where it is computed again. An illegal element stays as it is.
fn recomputed(actual: &Tensor, legal: &Intervals) -> Intervals {
    let mut values = points(actual);
    values.zip_mut_with(legal, |value, legal| {
        if legal.is_bounded() && value.is_point() && legal.excess(value.lo) <= 0.0 {
            *value = *legal;
        }
    });
    values
}

impl<'a> Auditor<'a> {
    pub fn new(case: &'a Case, types: &'a Types, samples: &'a [Vec<Tensor>]) -> Self {
        Self { case, types, samples, are_quantized: false }
    }

    /// For outputs whose quantized tensors are already quantized values.
    pub fn of_quantized(case: &'a Case, types: &'a Types, samples: &'a [Vec<Tensor>]) -> Self {
        Self { case, types, samples, are_quantized: true }
    }

    fn returned_dtype(&self, ty: &TensorType) -> DType {
        if self.are_quantized { ty.dtype() } else { self.case.returned_dtype(ty) }
    }

    /// One sample of an output as its tensor stores it: dequantized outputs go back to quantized values.
    pub fn stored(&self, output: usize, batch: &Batch, sample: usize) -> Tensor {
        let ty = &self.types[self.case.graph.outputs[output]];
        let tensor = batch.tensor(sample);
        let Some(qparams) = ty.element.qparams().filter(|_| self.returned_dtype(ty).is_float()) else {
            return tensor;
        };
        tensor.mapv_into(|real| qparams.quantize(real))
    }

    /// What one step amounts to in a tensor's stored values; zero for a float that has no scale.
    pub fn unit(&self, value: ValueId) -> f64 {
        let graph = &self.case.graph;
        match graph.producer(value).map(|at| &graph.nodes[at]) {
            _ if !self.types[value].dtype().is_float() => 1.0,
            Some(node) if matches!(node.op, Op::Dequantize(_)) && !graph.outputs.contains(&node.inputs[0]) => {
                graph.producer(node.inputs[0]).map_or(0.0, |_| self.types[node.inputs[0]].element.step())
            }
            _ => 0.0,
        }
    }

    pub fn violation(&self, kind: Kind, output: usize, batch: &Batch, legal: Intervals) -> Violation {
        let graph = &self.case.graph;
        let value = graph.outputs[output];
        Violation {
            kind,
            value,
            output,
            sample: 0,
            offset: 0,
            legal,
            actual: batch.tensor(0),
            actual_dtype: batch.dtype.clone(),
            dtype: self.returned_dtype(&self.types[value]),
            reference: None,
            region: upstream(graph, value, |value| graph.outputs.contains(&value)),
            inherited_from: None,
        }
    }

    /// The outputs whose number, shape or type is wrong.
    pub fn malformed(&self, batches: &[Batch]) -> Vec<Violation> {
        let outputs = &self.case.graph.outputs;
        let anything = |output: usize| Intervals::from_elem(&self.types[outputs[output]].shape[..], Interval::ANY);
        if batches.len() != outputs.len() {
            let (last, nothing) = (outputs.len() - 1, Batch::empty());
            let violation = self.violation(Kind::OutputCount, last, &nothing, anything(last));
            return vec![Violation {
                output: batches.len(),
                region: (0..self.case.graph.nodes.len()).collect(),
                ..violation
            }];
        }
        let check = |(output, batch): (usize, &Batch)| {
            let ty = &self.types[outputs[output]];
            let has_wrong_dtype = batch.dtype != self.returned_dtype(ty).name();
            let kind = if batch.shape != ty.shape { Kind::Shape } else { has_wrong_dtype.then_some(Kind::Dtype)? };
            Some(self.violation(kind, output, batch, anything(output)))
        };
        batches.iter().enumerate().filter_map(check).collect()
    }

    /// All that is computed from `values`, themselves aside.
    pub fn downstream(&self, values: impl IntoIterator<Item = ValueId>) -> BTreeSet<ValueId> {
        let (sources, mut reached) = (BTreeSet::from_iter(values), BTreeSet::new());
        for node in &self.case.graph.nodes {
            if node.inputs.iter().any(|value| sources.contains(value) || reached.contains(value)) {
                reached.extend(&node.outputs);
            }
        }
        reached
    }

    /// The first offset in `actual` of each kind of error, and for one step of each side.
    fn errors(&self, value: ValueId, legal: &Legal, actual: &Tensor) -> BTreeMap<(Kind, Option<Side>), usize> {
        let mut errors = BTreeMap::new();
        for (offset, (interval, value_there)) in legal.stored.iter().zip(actual).enumerate() {
            let excess = interval.excess(*value_there);
            if excess <= 0.0 {
                continue;
            }
            let is_tie = || {
                let ty = &self.types[value];
                let qparams = ty.quant()?.each(&ty.shape).nth(offset)?;
                let real = legal.unrounded.as_ref()?.as_slice()?[offset];
                Some(real.is_point() && (qparams.position(real.lo) - actual.as_slice()?[offset]).abs() == 0.5)
            };
            let error = match excess <= self.unit(value) * (1.0 + STEP_NOISE) {
                false => return [((Kind::Value, None), offset)].into(),
                true if is_tie() == Some(true) => (Kind::Tie, None),
                true => (Kind::OneStep, Some(Side::of(*interval, *value_there))),
            };
            errors.entry(error).or_insert(offset);
        }
        errors
    }

    /// With `recomputes`, a step may read any legal value of a float operand, not only the one that
    /// was returned.
    fn audit_under(&self, rules: Rules, batches: &[Batch], recomputes: bool) -> Audit {
        let graph = &self.case.graph;
        let mut malformed = self.malformed(batches);
        if batches.len() != graph.outputs.len() {
            return Audit { violations: malformed, ..Audit::default() };
        }
        // What follows a wrong shape or type cannot be judged.
        let spoilt = self.downstream(malformed.iter().map(|violation| violation.value));
        malformed.retain(|violation| !spoilt.contains(&violation.value));
        let mut found = malformed;
        let is_judged = |output: &usize| {
            found.iter().all(|other| other.output != *output) && !spoilt.contains(&graph.outputs[*output])
        };
        let judged: Vec<usize> = (0..batches.len()).filter(is_judged).collect();

        let (interpreter, mut widths) = (Interpreter::new(graph, self.types, rules), BTreeMap::new());
        for (sample, inputs) in self.samples.iter().enumerate() {
            interpreter.run_observed(inputs, |value, legal| {
                let mut observed = None;
                for &output in judged.iter().filter(|output| graph.outputs[**output] == value) {
                    let actual = self.stored(output, &batches[output], sample);
                    widths.insert((output, sample), legal.stored.fold(0.0, |widest, x| x.width().max(widest)));
                    observed.get_or_insert_with(|| {
                        let is_loose = recomputes && self.types[value].dtype().is_float();
                        if is_loose { recomputed(&actual, &legal.stored) } else { points(&actual) }
                    });
                    if found.iter().any(|other| other.output == output && other.kind == Kind::Value) {
                        continue;
                    }
                    for ((kind, side), offset) in self.errors(value, legal, &actual) {
                        found.retain(|other| other.output != output || other.kind >= kind);
                        if !found
                            .iter()
                            .any(|other| other.output == output && (other.kind > kind || other.side() == side))
                        {
                            let violation = self.violation(kind, output, &batches[output], legal.stored.clone());
                            found.push(Violation { sample, offset, actual: actual.clone(), ..violation });
                        }
                    }
                }
                observed
            });
        }
        let mut violations = found;
        violations.sort_by_key(|violation| (graph.producer(violation.value), violation.output, violation.side()));
        for earlier in 0..violations.len() {
            let reached = self.downstream([violations[earlier].value]);
            let cause = violations[earlier].blamed(graph).map(|at| graph.nodes[at].op.name());
            for later in violations.iter_mut().filter(|later| reached.contains(&later.value)) {
                later.inherited_from = cause;
            }
        }
        Audit { violations, widths }
    }

    /// The audit under whichever of the route's alternatives suits the outputs best.
    pub fn audit(&self, party: Party, batches: &[Batch]) -> Audit {
        let graph = &self.case.graph;
        let is_inner_float = |value: &ValueId| {
            self.types[*value].dtype().is_float()
                && graph.producer(*value).is_some()
                && graph.consumers(*value).next().is_some()
        };
        let under = |rules| {
            let audit = self.audit_under(rules, batches, false);
            // A compiler may fold a float operator into its reader, and return a copy computed apart.
            if audit.violations.is_empty() || !graph.outputs.iter().any(is_inner_float) {
                return audit;
            }
            Audit { violations: self.audit_under(rules, batches, true).violations, ..audit }
        };
        let alternatives = match party {
            Party::Tvm => self.case.alternatives(),
            Party::Framework => self.case.route.frontend().reference_alternatives(graph, &self.case.options),
        };
        let audits = alternatives.into_iter().map(under);
        audits.min_by_key(|audit| audit.violations.len()).expect("a route has rules")
    }
}
