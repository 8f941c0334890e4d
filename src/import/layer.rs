//! Rules on one step of a model, from the operands that TVM gave it.

use itertools::{Itertools, izip};
use serde::Serialize;

use super::difference::{Difference, Tolerance, magnitude};
use super::lower::{Lowering, Piece};
use super::steps::{Plan, Step};
use crate::error::{Error, Result};
use crate::judge::{Audit, Auditor, Kind, Party, Ruling, Trial};
use crate::model::{Node, Stored};
use crate::tensor::Tensor;
use crate::worker::{Batch, room};

/// How many float operators before a step a compiler is taken to fold into it.
const MOST_FOLDED: usize = 3;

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

#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    pub name: String,
    pub op: String,
    pub basis: Basis,
    pub status: Ruling,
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
struct Fault {
    kind: Kind,
    detail: String,
}

impl Piece {
    /// Holds these results of the step against its legal values.
    pub fn audit(&self, party: Party, results: &[Batch]) -> Audit {
        Auditor::of_codes(&self.case, &self.types, &[self.case.tensors(0)]).audit(party, results)
    }
}

pub fn batches(results: &[Stored]) -> Result<Vec<Batch>> {
    let batch = |stored: &Stored| Ok(Batch::of(stored.dtype(), &stored.shape, stored.read()?.into_iter().collect()));
    results.iter().map(batch).collect()
}

fn first_fault(step: &Step, audit: &Audit) -> Option<Fault> {
    let violation = audit.violations.first()?;
    Some(Fault { kind: violation.kind, detail: violation.describe(&step.results[violation.output], "", "") })
}

fn malformed(name: &str, actual: &Stored, expected: &Stored) -> Option<Fault> {
    if actual.shape != expected.shape {
        let detail = format!("{name} is {:?}, not {:?}", actual.shape, expected.shape);
        return Some(Fault { kind: Kind::Shape, detail });
    }
    let detail = format!("{name} is {}, not {}", actual.dtype(), expected.dtype());
    (actual.dtype() != expected.dtype()).then_some(Fault { kind: Kind::Dtype, detail })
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

/// Rules on the steps of one run of TVM.
pub struct Bench<'a> {
    /// Its tensors are TVM's, and the framework's where TVM returned none.
    pub lowering: Lowering<'a>,
    pub plan: &'a Plan<'a>,
    pub framework: &'static str,
    /// Whether a step spans the model, so that legal flips may grow inside it without bound.
    pub is_end_to_end: bool,
}

impl Bench<'_> {
    /// The first result that is further from the framework's than rounding explains.
    fn departure(&self, step: &Step, actual: &[Stored], expected: &[Stored]) -> Result<Option<Fault>> {
        for (name, actual, expected) in izip!(&step.results, actual, expected) {
            if let Some(fault) = malformed(name, actual, expected) {
                return Ok(Some(fault));
            }
            let terms = largest_term(&self.lowering, step, expected)?;
            let tolerance = Tolerance::Unknown { steps: allowed_steps(&self.lowering, step, expected)?, terms };
            if let Some(place) = Difference::between(actual, expected, tolerance)?.and_then(|gap| gap.first) {
                return Ok(Some(Fault { kind: Kind::Value, detail: place.describe(name, self.framework) }));
            }
        }
        Ok(None)
    }

    /// Whether the results are legal if the float operators before the step were folded into it. The
    /// step may then read any legal value of their results, not only the one that was returned.
    fn is_legal_if_folded(&self, step: &Step, results: &[Batch]) -> bool {
        let wider = std::iter::successors(self.plan.through_floats(step), |step| self.plan.through_floats(step));
        let mut pieces = wider.take(MOST_FOLDED).map_while(|step| self.lowering.piece(&step));
        pieces.any(|piece| {
            let audit = piece.audit(Party::Tvm, results);
            audit.violations.is_empty() && audit.is_bounded()
        })
    }

    /// The ruling by the legal values; none if the step has none.
    fn by_intervals(
        &self,
        step: &Step,
        actual: &[Stored],
        expected: &[Stored],
    ) -> Result<Option<(Ruling, Option<Fault>)>> {
        let Some(piece) = self.lowering.piece(step) else { return Ok(None) };
        room::check(Trial::bytes(&piece.case, &piece.types))
            .map_err(|lack| Error::Input(format!("a layer is too large to judge here: {lack}")))?;
        let (results, theirs) = (batches(actual)?, batches(expected)?);
        let audit = piece.audit(Party::Tvm, &results);
        let is_same = results == theirs && audit.violations.is_empty();
        let theirs = if is_same { None } else { first_fault(step, &piece.audit(Party::Framework, &theirs)) };
        let own = first_fault(step, &audit);
        let own = own.filter(|fault| fault.kind.is_structural() || !self.is_legal_if_folded(step, &results));
        Ok(Some(match Ruling::of(own.is_none(), theirs.is_none()) {
            Ruling::Legal if !audit.is_bounded() => match self.departure(step, actual, expected)? {
                Some(Fault { kind, detail }) => (
                    Ruling::Undecided,
                    Some(Fault { kind, detail: format!("{detail}, and no answer is agreed there") }),
                ),
                None => (Ruling::Legal, None),
            },
            ruling => (ruling, theirs.or(own)),
        }))
    }

    /// Whether an operand holds a value for which the step has no agreed answer: NaN, or an infinity
    /// on its way to an integer.
    fn reads_undefined(&self, step: &Step, results: &[Stored]) -> Result<bool> {
        let gives_integers = !results.iter().all(Stored::is_float);
        let is_undefined = |tensor: Tensor| tensor.iter().any(|x| x.is_nan() || (gives_integers && x.is_infinite()));
        let operands =
            step.operands(self.lowering.model).into_iter().filter_map(|name| self.lowering.tensors.get(name));
        operands.filter(|operand| operand.is_float()).try_fold(false, |any, x| Ok(any || is_undefined(x.read()?)))
    }

    fn by_framework(&self, step: &Step, actual: &[Stored], expected: &[Stored]) -> Result<(Ruling, Option<Fault>)> {
        // A legal flip inside such a step may move its results by any amount.
        let rounds_inside = |node: &Node| node.composite || node.op.to_lowercase().contains("dynamic");
        let is_opaque = self.is_end_to_end || step.nodes(self.lowering.model).any(rounds_inside);
        Ok(match self.departure(step, actual, expected)? {
            None => (Ruling::Legal, None),
            Some(fault) if fault.kind.is_structural() => (Ruling::Guilty, Some(fault)),
            Some(Fault { kind, detail }) if self.reads_undefined(step, expected)? => {
                let detail = format!("{detail}, but it reads NaN or an infinity, for which no answer is agreed");
                (Ruling::Undecided, Some(Fault { kind, detail }))
            }
            Some(fault) => (if is_opaque { Ruling::Undecided } else { Ruling::Guilty }, Some(fault)),
        })
    }

    /// `expected` holds the framework's results on TVM's operands, if it took them.
    pub fn layer(&self, step: &Step, expected: Option<&[Stored]>) -> Result<Layer> {
        let Lowering { model, tensors, .. } = self.lowering;
        let actual = step.results.iter().map(|name| tensors[name].clone()).collect_vec();
        let mut operands = step.operands(model).into_iter().filter_map(|name| tensors.get(name));
        let are_on_grids = operands.try_fold(true, |all, operand| operand.is_on_grid().map(|is_on| all && is_on))?;
        let (basis, (status, fault)) = match expected.filter(|_| are_on_grids) {
            Some(expected) => match self.by_intervals(step, &actual, expected)? {
                Some(ruled) => (Basis::Intervals, ruled),
                None => (Basis::Framework, self.by_framework(step, &actual, expected)?),
            },
            None => {
                let detail = format!("its operands in TVM are not valid in {}", self.framework);
                (Basis::Nothing, (Ruling::Undecided, Some(Fault { kind: Kind::Value, detail })))
            }
        };
        let (node, tensor) = (step.main_node(model), &step.results[0]);
        let against = |other: &Stored| Difference::between(&actual[0], other, Tolerance::Agreement);
        Ok(Layer {
            name: node.map_or(tensor, |node| &node.name).clone(),
            op: node.map_or("a returned input", |node| &node.op).into(),
            basis,
            status,
            kind: fault.as_ref().map(|fault| fault.kind).filter(|_| status == Ruling::Guilty),
            detail: fault.map(|fault| fault.detail),
            own: expected.map(|expected| against(&expected[0])).transpose()?.flatten(),
            total: against(&model.tensors[tensor])?,
            tensor: tensor.clone(),
            step: step.clone(),
        })
    }
}

impl Layer {
    /// What the step does wrong, or that it differs legally.
    pub fn title(&self) -> String {
        self.kind.unwrap_or(Kind::Drift).title(&self.op, "off")
    }
}
