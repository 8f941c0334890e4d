//! Judges one step of a model, on the operands that TVM gave it.

use itertools::{Itertools, izip};
use serde::Serialize;

use super::difference::{Difference, Tolerance, magnitude};
use super::lower::{Lowering, Piece};
use super::steps::Step;
use crate::error::Result;
use crate::interpret::Interpreter;
use crate::judge::Kind;
use crate::model::Node;
use crate::model::Stored;
use crate::tensor::{Interval, Intervals, Tensor, number, unravel};

/// What a step's results were held against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The reference interpreter's legal values.
    Intervals,
    /// The framework's results on the same operands.
    Framework,
    /// An earlier step left it operands that are not valid.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Legal,
    Guilty,
    /// TVM's results are legal and the framework's are not.
    ReferenceFault,
    Undecided,
}

#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    pub name: String,
    pub op: String,
    pub basis: Basis,
    pub status: Status,
    /// The kind of error, in a guilty step.
    pub kind: Option<Kind>,
    /// Why the step is not simply legal.
    pub detail: Option<String>,
    /// From the framework on the same operands: what this step adds.
    pub own: Option<Difference>,
    /// From the framework's own run of the whole model.
    pub total: Option<Difference>,
    /// The result that the differences are of.
    pub tensor: String,
    #[serde(skip)]
    pub(super) step: Step,
}

/// Why a result is not what it should be.
#[derive(Debug)]
pub struct Fault {
    kind: Kind,
    detail: String,
}

fn malformed(name: &str, actual: &Stored, shape: &[usize], dtype: &str) -> Option<Fault> {
    if actual.shape != shape {
        return Some(Fault { kind: Kind::Shape, detail: format!("{name} is {:?}, not {shape:?}", actual.shape) });
    }
    let detail = format!("{name} is {}, not {dtype}", actual.dtype());
    (actual.dtype() != dtype).then_some(Fault { kind: Kind::Dtype, detail })
}

/// The element furthest outside its interval.
fn illegal(name: &str, actual: &Tensor, legal: &Intervals, in_steps: bool) -> Option<Fault> {
    let excess = |(legal, actual): (&Interval, &f64)| legal.excess(*actual);
    let excesses = legal.iter().zip(actual).map(excess).enumerate().filter(|(_, excess)| *excess > 0.0);
    let (offset, excess) = excesses.reduce(|worst, other| if other.1 > worst.1 { other } else { worst })?;
    let index = unravel(offset, legal.shape());
    let detail = format!("{name}{index:?} is {}; legal is {}", number(actual[&index[..]]), legal[&index[..]]);
    Some(Fault { kind: if in_steps && excess <= 1.0 { Kind::OneStep } else { Kind::Value }, detail })
}

/// The legal values of a step's results, under each of the route's alternatives.
pub struct Oracle<'a> {
    piece: &'a Piece,
    alternatives: Vec<Vec<Intervals>>,
}

impl<'a> Oracle<'a> {
    pub fn new(piece: &'a Piece) -> Self {
        let Piece { case, types, .. } = piece;
        let legal = |rules| {
            let values = Interpreter::new(&case.graph, types, rules).run(&case.tensors(0));
            case.graph.outputs.iter().map(|output| values[output].clone()).collect()
        };
        Self { piece, alternatives: case.alternatives().into_iter().map(legal).collect() }
    }

    /// What is wrong with these values of the results, unless some alternative allows them all.
    pub fn value_fault(&self, names: &[String], results: &[Tensor]) -> Option<Fault> {
        let types = self.piece.types.of(&self.piece.case.graph.outputs);
        let under = |legal: &Vec<Intervals>| {
            izip!(names, results, legal, &types)
                .find_map(|(name, actual, legal, ty)| illegal(name, actual, legal, !ty.dtype().is_float()))
        };
        self.alternatives.iter().map(under).collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    pub fn fault(&self, names: &[String], results: &[Stored]) -> Result<Option<Fault>> {
        let types = self.piece.types.of(&self.piece.case.graph.outputs);
        let structural = izip!(names, results, types)
            .find_map(|(name, actual, ty)| malformed(name, actual, &ty.shape, ty.dtype().name()));
        if structural.is_some() {
            return Ok(structural);
        }
        Ok(self.value_fault(names, &results.iter().map(Stored::read).collect::<Result<Vec<_>>>()?))
    }
}

/// How many steps apart TVM and the framework may round a result of this step.
fn allowed_steps(lowering: &Lowering, step: &Step, result: &Stored) -> Result<f64> {
    let nodes = step.nodes(lowering.model).collect_vec();
    let Some(last) = nodes.last() else { return Ok(0.0) };
    let rounds =
        result.is_quantized() || last.op.contains("Quantize") || last.op.starts_with("QLinear") || last.op == "QGemm";
    if !rounds || nodes.len() == 1 || !last.is_quantize() {
        return Ok(f64::from(rounds));
    }
    let scale = |node: &Node| -> Result<f64> {
        let scales = node.inputs.get(1).and_then(|name| lowering.tensors.get(name)).map(Stored::read).transpose()?;
        Ok(scales.into_iter().flatten().fold(0.0, f64::max))
    };
    // In an integer region, each operator may round once more to the input's grid.
    let inputs: Vec<f64> = nodes.iter().filter(|node| node.is_dequantize()).map(|node| scale(node)).try_collect()?;
    let operators = nodes.iter().filter(|node| !node.is_boundary()).count() as f64;
    Ok(1.0 + 0.5 * operators * inputs.into_iter().fold(0.0, f64::max) / scale(last)?.max(f64::MIN_POSITIVE))
}

/// A result with fewer elements than an operand may be a sum that cancels, whose error goes with its
/// terms. This is the largest of them.
fn largest_term(lowering: &Lowering, step: &Step, result: &Stored) -> Result<f64> {
    let operands = step.operands(lowering.model).into_iter().filter_map(|name| lowering.tensors.get(name));
    let mut summed = operands.filter(|operand| operand.is_float() && operand.size() > result.size());
    summed.try_fold(0.0, |largest, operand| Ok(magnitude(&operand.read()?).max(largest)))
}

/// Judges the steps of one run of TVM.
pub struct Judge<'a> {
    /// Its tensors are TVM's, and the framework's where TVM returned none.
    pub lowering: Lowering<'a>,
    pub framework: &'static str,
    /// Whether a step spans the model, so that legal flips may grow inside it without bound.
    pub is_end_to_end: bool,
}

impl Judge<'_> {
    /// The first result that is further from the framework's than rounding explains.
    fn departure(&self, step: &Step, actual: &[Stored], expected: &[Stored]) -> Result<Option<Fault>> {
        for (name, actual, expected) in izip!(&step.results, actual, expected) {
            if let Some(fault) = malformed(name, actual, &expected.shape, expected.dtype()) {
                return Ok(Some(fault));
            }
            let terms = largest_term(&self.lowering, step, expected)?;
            let tolerance = Tolerance::unknown(allowed_steps(&self.lowering, step, expected)?, terms);
            if let Some(place) = Difference::between(actual, expected, tolerance)?.and_then(|gap| gap.first) {
                return Ok(Some(Fault { kind: Kind::Value, detail: place.describe(name, self.framework) }));
            }
        }
        Ok(None)
    }

    fn decide(&self, layer: &mut Layer, actual: &[Stored], expected: &[Stored]) -> Result<(Status, Option<Fault>)> {
        let step = &layer.step;
        let mut illegal = None;
        if let Some(piece) = self.lowering.piece(step) {
            let oracle = Oracle::new(&piece);
            layer.basis = Basis::Intervals;
            match (oracle.fault(&step.results, actual)?, oracle.fault(&step.results, expected)?) {
                (None, None) => return Ok((Status::Legal, None)),
                (None, theirs) => return Ok((Status::ReferenceFault, theirs)),
                (own, None) if !actual.iter().all(Stored::is_float) => return Ok((Status::Guilty, own)),
                // TVM is excused if the framework makes the same error. A float is excused by float error
                // too, since its operand may have been folded into it, and returned as a copy.
                (own, _) => illegal = own,
            }
        }
        // A legal flip inside such a step may move its results by any amount.
        let rounds_inside = |node: &Node| node.composite || node.op.to_lowercase().contains("dynamic");
        let is_opaque = self.is_end_to_end || step.nodes(self.lowering.model).any(rounds_inside);
        let departure = self.departure(step, actual, expected)?;
        if departure.is_some() && illegal.is_some() {
            return Ok((Status::Guilty, illegal));
        }
        layer.basis = Basis::Framework;
        Ok(match departure {
            None => (Status::Legal, None),
            Some(fault) if is_opaque && !fault.kind.is_structural() => (Status::Undecided, Some(fault)),
            Some(fault) => (Status::Guilty, Some(fault)),
        })
    }

    /// `expected` holds the framework's results on TVM's operands, if it took them.
    pub fn layer(&self, step: &Step, expected: Option<&[Stored]>) -> Result<Layer> {
        let Lowering { model, tensors, .. } = self.lowering;
        let actual = step.results.iter().map(|name| tensors[name].clone()).collect_vec();
        let (node, tensor) = (step.main_node(model), &step.results[0]);
        let against = |other: &Stored| Difference::between(&actual[0], other, Tolerance::AGREEMENT);
        let mut layer = Layer {
            name: node.map_or(tensor, |node| &node.name).clone(),
            op: node.map_or("a returned input", |node| &node.op).into(),
            basis: Basis::Nothing,
            status: Status::Undecided,
            kind: None,
            detail: Some(format!("its operands in TVM are not valid in {}", self.framework)),
            own: expected.map(|expected| against(&expected[0])).transpose()?.flatten(),
            total: against(&model.tensors[tensor])?,
            tensor: tensor.clone(),
            step: step.clone(),
        };
        let mut operands = step.operands(model).into_iter().filter_map(|name| tensors.get(name));
        let are_on_grids = operands.try_fold(true, |all, operand| operand.is_on_grid().map(|is_on| all && is_on))?;
        if let Some(expected) = expected.filter(|_| are_on_grids) {
            let (status, fault) = self.decide(&mut layer, &actual, expected)?;
            layer.kind = fault.as_ref().map(|fault| fault.kind).filter(|_| status == Status::Guilty);
            (layer.status, layer.detail) = (status, fault.map(|fault| fault.detail));
        }
        Ok(layer)
    }
}

impl Layer {
    /// What the step does wrong, or that it differs legally.
    pub fn title(&self) -> String {
        let what = match self.kind {
            Some(Kind::Shape) => "gives the wrong shape",
            Some(Kind::Dtype) => "gives the wrong type",
            Some(Kind::OneStep) => "is one step off",
            Some(_) => "gives a wrong value",
            None => "differs from the framework, legally",
        };
        format!("{} {what}", self.op)
    }
}
