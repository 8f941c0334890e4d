//! The reference interpreter: the legal values of every tensor of a graph.

mod regions;
mod rounding;

use std::borrow::Cow;
use std::collections::BTreeMap;

use self::regions::Slack;
pub use rounding::Rounding;

use crate::ir::{DType, Evaluation, Graph, Interval, Intervals, Op, Rules, Tensor, TensorType, Types, ValueId, array};

pub type Values = BTreeMap<ValueId, Intervals>;

/// The legal values of one result.
pub struct Legal {
    /// As the tensor stores them: quantized values, if it is quantized.
    pub stored: Intervals,
    /// The reals from which a quantized result is rounded.
    pub unrounded: Option<Intervals>,
}

pub fn points(tensor: &Tensor) -> Intervals {
    tensor.mapv(|value| if value.is_finite() { Interval::point(value) } else { Interval::ANY })
}

/// The roundoff with which quantized values are read and written, and what becomes of a real between there and the
/// operator.
fn boundary(eval: &Evaluation) -> (f64, impl Fn(Interval) -> Interval) {
    let is_in_half = eval.is_kernel_in_half();
    let roundoff = if is_in_half { DType::Float32.roundoff() } else { eval.roundoff() };
    (roundoff, move |x| if is_in_half { eval.rules.in_half(x) } else { x })
}

fn decode<'a>(eval: &Evaluation, stored: &'a Intervals, ty: &TensorType) -> Cow<'a, Intervals> {
    let Some(quant) = ty.quant() else { return Cow::Borrowed(stored) };
    let (roundoff, hand_over) = boundary(eval);
    let reals = stored.iter().zip(quant.each(&ty.shape));
    Cow::Owned(array(
        &ty.shape,
        reals.map(|(quantized, qparams)| hand_over(eval.rules.decode(*quantized, qparams, roundoff))),
    ))
}

fn encode(eval: &Evaluation, real: Intervals, ty: &TensorType) -> Legal {
    let dtype = ty.dtype();
    let Some(quant) = ty.quant() else {
        let ((min, max), underflow) = (dtype.range(), dtype.underflow());
        let store = |x: Interval| match x.lo >= min && x.hi <= max {
            // No specification says what an overflow gives.
            false => Interval::ANY,
            true if x.is_point() || dtype.is_float8() => x,
            true if dtype.is_float() => x.widen(underflow),
            true => Interval::new(x.lo.ceil(), x.hi.floor()),
        };
        return Legal {
            stored: real.mapv_into(|x| store(if dtype.is_float() { eval.rules.in_half(x) } else { x })),
            unrounded: None,
        };
    };
    let (roundoff, hand_over) = boundary(eval);
    let real = real.mapv_into(hand_over);
    let quantized = real.iter().zip(quant.each(&ty.shape));
    let quantized = quantized.map(|(real, qparams)| eval.rules.encode(*real, qparams, dtype, roundoff));
    Legal { stored: array(&ty.shape, quantized), unrounded: Some(real) }
}

/// The legal results of one operator on stored operands.
pub fn apply(op: &Op, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Legal> {
    apply_with(op, eval, operands, Slack::default())
}

fn apply_with(op: &Op, eval: &Evaluation, operands: &[&Intervals], slack: Slack) -> Vec<Legal> {
    let held: Vec<_> = operands.iter().zip(eval.operands).map(|(values, ty)| eval.rules.held(values, ty)).collect();
    let operands = &held.iter().map(Cow::as_ref).collect::<Vec<_>>();
    if !operands.iter().all(|operand| operand.iter().all(|x| x.is_bounded())) {
        let anything = |ty: &&TensorType| Intervals::from_elem(&ty.shape[..], Interval::ANY);
        return eval.results.iter().map(|ty| Legal { stored: anything(ty), unrounded: None }).collect();
    }
    let reads_quantized = op.reads_quantized(operands.len());
    let reals: Vec<_> = (operands.iter().zip(eval.operands))
        .map(|(stored, ty)| if reads_quantized { Cow::Borrowed(*stored) } else { decode(eval, stored, ty) })
        .collect();
    let results = op.evaluate(eval, &reals.iter().map(Cow::as_ref).collect::<Vec<_>>());
    let widened = |real: Intervals| real.mapv_into(|x| slack.allow(x));
    results.into_iter().zip(eval.results).map(|(real, ty)| encode(eval, widened(real), ty)).collect()
}

pub struct Interpreter<'a> {
    graph: &'a Graph,
    types: &'a Types,
    rules: Rules,
    slack: Vec<Slack>,
    /// The constants, and what is computed from constants alone.
    fixed: Values,
}

impl<'a> Interpreter<'a> {
    pub fn new(graph: &'a Graph, types: &'a Types, rules: Rules) -> Self {
        let slack = if rules.integer_regions {
            regions::slack(graph, types)
        } else {
            vec![Slack::default(); graph.nodes.len()]
        };
        let constants = graph.constants.iter().map(|c| (c.id, points(&c.data.tensor(&types[c.id]))));
        let mut interpreter = Self { graph, types, rules, slack, fixed: constants.collect() };
        for (position, node) in graph.nodes.iter().enumerate() {
            if node.inputs.iter().all(|value| interpreter.fixed.contains_key(value)) {
                let results = interpreter.step(position, &Values::new());
                interpreter
                    .fixed
                    .extend(node.outputs.iter().copied().zip(results.into_iter().map(|legal| legal.stored)));
            }
        }
        interpreter
    }

    fn step(&self, position: usize, values: &Values) -> Vec<Legal> {
        let node = &self.graph.nodes[position];
        let operands: Vec<_> = node.inputs.iter().map(|id| values.get(id).unwrap_or_else(|| &self.fixed[id])).collect();
        let (operand_types, result_types) = (self.types.of(&node.inputs), self.types.of(&node.outputs));
        let eval = Evaluation { rules: &self.rules, operands: &operand_types, results: &result_types };
        apply_with(&node.op, &eval, &operands, self.slack[position])
    }

    /// The legal values of the inputs, the outputs and all between, carried end to end.
    pub fn run(&self, inputs: &[Tensor]) -> Values {
        self.run_observed(inputs, |_, _| None)
    }

    /// As `run`, with the constants and what is computed from them alone.
    pub fn into_all(self, inputs: &[Tensor]) -> Values {
        let mut values = self.run(inputs);
        values.extend(self.fixed);
        values
    }

    /// As `run`, but `observe` sees each tensor's legal values, and may give the values that later
    /// steps are to read in their place.
    pub fn run_observed(
        &self,
        inputs: &[Tensor],
        mut observe: impl FnMut(ValueId, &Legal) -> Option<Intervals>,
    ) -> Values {
        let mut values = Values::new();
        let mut record = |values: &mut Values, id, legal: Legal| {
            values.insert(id, observe(id, &legal).unwrap_or(legal.stored));
        };
        for (input, tensor) in self.graph.inputs.iter().zip(inputs) {
            record(&mut values, input.id, Legal { stored: points(tensor), unrounded: None });
        }
        for id in &self.graph.outputs {
            if let Some(stored) = self.fixed.get(id) {
                record(&mut values, *id, Legal { stored: stored.clone(), unrounded: None });
            }
        }
        for (position, node) in self.graph.nodes.iter().enumerate() {
            if !self.fixed.contains_key(&node.outputs[0]) {
                for (id, legal) in node.outputs.iter().zip(self.step(position, &values)) {
                    record(&mut values, *id, legal);
                }
            }
        }
        values
    }
}
