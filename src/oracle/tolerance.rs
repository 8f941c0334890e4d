//! How far TVM may be from the framework on nodes that have no legal intervals.
//!
//! Each element has a bound of its own. `docs/triage.md` gives the formulas and their reasons.

use std::collections::BTreeSet;

use itertools::Itertools;
use ndarray::{Axis, Zip};

use super::ruling::{Precision, typical};
use super::violation::Kind;
use crate::error::Result;
use crate::ir::{Attributes, Interval, Intervals, Tensor, holding};

/// Libraries approximate a function differently, and sum in other orders. In roundings of `float32`
/// and of a 16-bit float, both are far less than one step of 8-bit quantization.
const ROUNDINGS: [f64; 2] = [2048.0, 8.0];

/// Parts of the names of operators that add many terms.
const SUMS: &str = "attention conv cum det dft dot einsum gemm grid gru inv linear lrn lstm matmul mean mm norm \
    pool reduce resize rnn roi softmax std sum trace upsample var";
/// PyTorch does not say which of several equal values these give the index of.
const UNORDERED: [&str; 6] = ["topk", "sort", "argsort", "kthvalue", "median", "mode"];

/// If this many legal flips each went either way, they would pass for a bias three times in a million.
const FEWEST_BIASED: usize = 24;

/// One node, with what is known of its operands.
pub struct Seen<'a> {
    pub op: &'a str,
    pub attributes: &'a Attributes,
    /// By position; none for one that was not seen. The flag says that it holds floats.
    pub operands: Vec<Option<(Tensor, bool)>>,
}

impl Seen<'_> {
    fn name(&self) -> String {
        self.op.rsplit("::").next().unwrap_or_default().to_lowercase()
    }

    fn quantizes(&self) -> bool {
        self.name().starts_with("quantize")
    }

    fn dequantizes(&self) -> bool {
        self.name().starts_with("dequantize")
    }

    fn sums(&self) -> bool {
        !self.quantizes() && !self.dequantizes() && is_sum(self.op)
    }

    fn operand(&self, position: usize) -> Option<&Tensor> {
        Some(&self.operands.get(position)?.as_ref()?.0)
    }

    /// The coarsest scale of a quantize or a dequantize.
    fn scale(&self) -> f64 {
        self.operand(1).into_iter().flatten().fold(0.0, |largest, scale| scale.max(largest))
    }

    fn integer(&self, names: [&str; 2]) -> Option<i64> {
        names.iter().find_map(|name| self.attributes.get(*name)?.as_i64())
    }

    /// Whether its results may come in any order along their axis.
    fn is_shuffled(&self) -> bool {
        self.name() == "topk" && self.attributes.get("sorted").is_some_and(|sorted| *sorted == false || *sorted == 0)
    }

    fn has_free_ties(&self) -> bool {
        let is_stable = self.attributes.get("stable").is_some_and(|stable| *stable == true);
        self.is_shuffled() || (self.op.starts_with("aten::") && UNORDERED.contains(&&*self.name()) && !is_stable)
    }
}

/// Whether an operator, by its framework's name for it, adds many terms.
pub fn is_sum(op: &str) -> bool {
    let name = op.to_lowercase();
    !name.contains("quantizelinear") && SUMS.split_whitespace().any(|part| name.contains(part))
}

/// The nodes of one step, in order of execution.
pub struct Tolerance<'a> {
    pub nodes: Vec<Seen<'a>>,
}

/// A result of the step, as TVM and the framework give it. They have one shape.
pub struct Pair<'a> {
    pub actual: &'a Tensor,
    pub expected: &'a Tensor,
    /// None if it holds integers.
    pub float: Option<Precision>,
    /// It is one of PyTorch's quantized tensors.
    pub is_quantized: bool,
}

/// An element that is further from the framework's than rounding explains.
pub struct Departure {
    pub kind: Kind,
    pub offset: usize,
    /// The values that each element may have.
    pub legal: Intervals,
    /// Why it does not prove TVM wrong, if it does not.
    pub doubt: Option<&'static str>,
}

impl Tolerance<'_> {
    /// Rules on one result. If it looks biased, `ties` is asked for the offsets at which the framework met a tie.
    pub fn rule(
        &self,
        pair: &Pair,
        ties: impl FnOnce() -> Result<Option<BTreeSet<usize>>>,
    ) -> Result<Option<Departure>> {
        let mut legal = self.legal(pair);
        if let Some(offset) = Self::departure(pair, &legal) {
            let floats = self.nodes.iter().flat_map(|node| node.operands.iter().flatten()).filter(|(_, is)| *is);
            let is_undefined =
                floats.flat_map(|(x, _)| x).any(|x| x.is_nan() || x.is_infinite() && pair.float.is_none());
            let doubt = holding([
                ("it reads NaN or an infinity, for which no answer is agreed", is_undefined),
                ("one legal flip inside the operator may explain that", self.rounds_inside()),
            ]);
            return Ok(Some(Departure { kind: Kind::Value, offset, legal, doubt: doubt.first().copied() }));
        }
        if self.rounds_inside() || self.bias(pair, |_| false).is_none() {
            return Ok(None);
        }
        let ties = ties()?;
        Ok(self.bias(pair, |at| ties.as_ref().is_some_and(|ties| ties.contains(&at))).map(|offset| {
            legal.zip_mut_with(pair.expected, |legal, expected| *legal = Interval::point(*expected));
            Departure { kind: Kind::OneStep, offset, legal, doubt: ties.is_none().then_some("those may all be ties") }
        }))
    }

    /// How many steps apart the two may round a result that holds integers.
    fn steps(&self, is_quantized: bool) -> f64 {
        let Some(last) = self.nodes.last() else { return 0.0 };
        let rounds =
            is_quantized || last.op.contains("Quantize") || last.op.starts_with("QLinear") || last.op == "QGemm";
        if self.nodes.len() == 1 || !last.quantizes() || last.scale() == 0.0 {
            return f64::from(rounds || last.quantizes());
        }
        // In an integer region, each operator may round once more to the input's scale.
        let input = self.nodes.iter().filter(|node| node.dequantizes()).map(Seen::scale).fold(0.0, f64::max);
        let operators = self.nodes.iter().filter(|node| !node.quantizes() && !node.dequantizes()).count();
        1.0 + 0.5 * operators as f64 * input / last.scale()
    }

    /// The error of a float with this value.
    fn float_error(&self, dtype: Precision, expected: &Tensor) -> impl Fn(f64) -> f64 + use<> {
        let summed = self.nodes.iter().filter(|node| node.sums()).flat_map(|node| node.operands.iter().flatten());
        let summed = summed.map(|(tensor, is_float)| (tensor, *is_float)).collect_vec();
        let usual = typical(expected.iter().copied());
        // A sum may cancel, and its error then goes with its terms. Elsewhere only a library's absolute error is left.
        let terms = summed.iter().filter(|(tensor, is_float)| *is_float && tensor.len() > expected.len());
        let least = match self.nodes.iter().any(Seen::sums) {
            true => terms.map(|(tensor, _)| typical(tensor.iter().copied())).fold(usual, f64::max),
            false => usual.min(1.0),
        };
        let lengths =
            summed.iter().flat_map(|(x, _)| x.shape().iter().copied().chain([x.len() / expected.len().max(1)]));
        let roundings = match dtype {
            Precision::Float32 => ROUNDINGS[0],
            _ => ROUNDINGS[1] + lengths.max().unwrap_or(0) as f64,
        };
        move |value| roundings * dtype.roundoff() * value.abs().max(least) + dtype.underflow()
    }

    /// Whether TVM's result is another right answer of a sort, which differs only among ties.
    fn is_reordering(&self, Pair { actual, expected, float, .. }: &Pair) -> Option<bool> {
        let node = self.nodes.last().filter(|node| node.has_free_ties())?;
        let x = node.operand(0).filter(|x| x.ndim() > 0)?;
        let axis = Axis(node.integer(["dim", "axis"]).unwrap_or(-1).rem_euclid(x.ndim() as i64) as usize);
        let [actual, expected] =
            [actual, expected].map(|y| if y.ndim() < x.ndim() { y.view().insert_axis(axis) } else { y.view() });
        let is_alike =
            actual.ndim() == x.ndim() && actual.lanes(axis).into_iter().len() == x.lanes(axis).into_iter().len();
        let mut lanes = itertools::izip!(x.lanes(axis), is_alike.then_some(&actual)?.lanes(axis), expected.lanes(axis));
        Some(lanes.all(|(x, actual, expected)| {
            let [ours, theirs] = [&actual, &expected].map(|lane| {
                let value = |y: &f64| {
                    if float.is_some() { Some(*y) } else { x.get(*y as usize).copied().filter(|_| *y >= 0.0) }
                };
                let values = lane.iter().map(value).collect::<Option<Vec<_>>>()?;
                Some(if node.is_shuffled() { values.into_iter().sorted_by(f64::total_cmp).collect() } else { values })
            });
            ours.is_some() && ours == theirs && (float.is_some() || actual.iter().map(|y| y.to_bits()).all_unique())
        }))
    }

    /// The values that each element of TVM's may have.
    fn legal(&self, pair: &Pair) -> Intervals {
        if self.is_reordering(pair) == Some(true) {
            return Zip::from(pair.actual)
                .and(pair.expected)
                .map_collect(|a, b| Interval::point(*a).hull(Interval::point(*b)));
        }
        let (error, steps) =
            (pair.float.map(|dtype| self.float_error(dtype, pair.expected)), self.steps(pair.is_quantized));
        pair.expected.mapv(|value| match &error {
            _ if !value.is_finite() => Interval::ANY,
            Some(error) => Interval::point(value).widen(error(value)),
            None => Interval::point(value).widen(steps.floor()),
        })
    }

    /// The offset of the first element outside its legal values, or else of one that only the framework has not finite.
    fn departure(pair: &Pair, legal: &Intervals) -> Option<usize> {
        let is_lost = |(a, b): (&f64, &f64)| !b.is_finite() && a != b && !(a.is_nan() && b.is_nan());
        let outside = legal.iter().zip(pair.actual).position(|(legal, actual)| legal.excess(*actual) > 0.0);
        outside.or_else(|| pair.actual.iter().zip(pair.expected).position(is_lost))
    }

    /// The offset of an element that shows a bias: TVM is a step off on a large share of a lone operator's
    /// results, and always the same way, or always towards or away from one value. Rounding in another order errs
    /// both ways, and another rule for ties moves only what the framework rounded to one parity. Elements
    /// for which `is_tie` holds do not count.
    fn bias(&self, pair: &Pair, is_tie: impl Fn(usize) -> bool) -> Option<usize> {
        let operators = self.nodes.iter().filter(|node| !node.quantizes() && !node.dequantizes()).count();
        let (least, most) = pair.expected.iter().minmax().into_option()?;
        // The ends may be saturated, and are then right however they were rounded.
        let elements = itertools::izip!(0.., pair.actual, pair.expected)
            .filter(|(at, _, expected)| ![least, most].contains(expected) && !is_tie(*at))
            .collect_vec();
        let off = elements.iter().filter(|(_, actual, expected)| actual != expected).collect_vec();
        let signs = off.iter().sorted_by(|a, b| a.2.total_cmp(b.2)).map(|(_, actual, expected)| actual < expected);
        let (even, odd): (Vec<&&(usize, &f64, &f64)>, Vec<_>) =
            off.iter().partition(|(.., expected)| *expected % 2.0 == 0.0);
        let rarer = if even.len() < odd.len() { even } else { odd };
        let values = rarer.iter().map(|(.., expected)| **expected as i64).unique().count();
        let is_common = off.len() >= FEWEST_BIASED && 4 * off.len() >= elements.len();
        let is_biased = is_common && 4 * rarer.len() >= off.len() && values >= 3 && signs.dedup().count() <= 2;
        (is_biased && pair.float.is_none() && operators <= 1).then(|| rarer[0].0)
    }

    /// Whether the step chooses a scale and computes on with what it has quantized, so that a legal flip may
    /// move its results by any amount.
    fn rounds_inside(&self) -> bool {
        self.nodes.iter().enumerate().any(|(at, node)| {
            let (op, is_last) = (node.op.to_lowercase(), at + 1 == self.nodes.len());
            let only_quantizes = node.quantizes() || op == "dynamicquantizelinear";
            op.contains("dynamic") && op.contains("quantize") && !(is_last && only_quantizes)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::array;

    fn departure(op: &str, x: &[f64], float: Option<Precision>, [actual, expected]: [&[f64]; 2]) -> Option<usize> {
        let vector = |values: &[f64]| array(&[values.len()], values.iter().copied());
        let attributes = &Attributes::new();
        let tolerance = Tolerance { nodes: vec![Seen { op, attributes, operands: vec![Some((vector(x), true))] }] };
        let pair = Pair { actual: &vector(actual), expected: &vector(expected), float, is_quantized: false };
        tolerance.rule(&pair, || Ok(None)).unwrap().map(|departure| departure.offset)
    }

    #[test]
    fn truncating_is_a_bias_and_no_rule_for_ties_or_second_rounding_is() {
        let attributes = &Attributes::new();
        let tolerance = Tolerance { nodes: vec![Seen { op: "QLinearPool", attributes, operands: vec![] }] };
        let is_biased = |window: f64, round: fn(f64) -> f64, is_tie: &dyn Fn(f64) -> bool| {
            let exact = array(&[400], (-200..200).map(|sum| f64::from(sum) / window));
            let (actual, expected) = (&exact.mapv(round), &exact.mapv(f64::round_ties_even));
            tolerance
                .bias(&Pair { actual, expected, float: None, is_quantized: false }, |at| is_tie(exact[at]))
                .is_some()
        };
        let is_tie = |x: f64| x.fract().abs() == 0.5;
        assert!(is_biased(27.0, f64::floor, &is_tie) && is_biased(8.0, f64::trunc, &is_tie));
        assert!(!is_biased(2.0, |x| (x + 0.5).floor(), &|_| false) && !is_biased(2.0, f64::floor, &is_tie));
        assert!(!is_biased(27.0, |x| ((x * 0.7).round() + (x * 0.3).round()).round(), &is_tie));
    }

    #[test]
    fn only_dynamic_quantization_rounds_inside() {
        let attributes = &Attributes::new();
        let rounds = |op| Tolerance { nodes: vec![Seen { op, attributes, operands: vec![] }] }.rounds_inside();
        let ops =
            ["quantized::linear_dynamic", "DynamicQuantizeMatMul", "DynamicQuantizeLinear", "DYNAMIC_UPDATE_SLICE"];
        assert_eq!(ops.map(rounds), [true, true, false, false]);
    }

    #[test]
    fn a_mask_does_not_set_the_bound_of_its_neighbours() {
        let (actual, expected) = ([-1e9, -1e9, -1e9, 2.01], [-1e9, -1e9, -1e9, 2.0]);
        for op in ["Where", "CumSum"] {
            assert_eq!(departure(op, &expected, Some(Precision::Float32), [&actual, &expected]), Some(3));
        }
    }

    #[test]
    fn a_sum_in_float16_has_a_rounding_for_each_term() {
        let sums: [&[f64]; 2] = [&[102.0], &[100.0]];
        assert_eq!(departure("ReduceSum", &[1.0; 100], Some(Precision::Float16), sums), None);
        assert_eq!(departure("ReduceSum", &[50.0; 2], Some(Precision::Float16), sums), Some(0));
        assert_eq!(departure("ReduceSum", &[1.0; 100], Some(Precision::Float32), sums), Some(0));
    }

    #[test]
    fn only_pytorchs_sorts_may_order_ties_as_they_like() {
        let indices = |op, actual: &[f64]| departure(op, &[5.0, 1.0, 5.0], None, [actual, &[0.0, 2.0]]);
        assert_eq!(indices("aten::topk", &[2.0, 0.0]), None);
        assert_eq!(indices("aten::topk", &[0.0, 0.0]), Some(1));
        assert_eq!(indices("aten::topk", &[0.0, 1.0]), Some(1));
        assert_eq!(indices("TopK", &[2.0, 0.0]), Some(0));
    }
}
