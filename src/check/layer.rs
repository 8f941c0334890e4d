//! Rules on one step of a model, from the operands that TVM gave it.

use std::collections::BTreeSet;

use itertools::{Itertools, izip};
use serde::Serialize;

use super::difference::{Difference, ElementPair};
use super::lower::{Lowering, Piece};
use super::steps::{Plan, Step};
use crate::error::{Error, Result};
use crate::frontend::{State, Stored};
use crate::ir::unravel;
use crate::oracle::{
    Audit, Auditor, CaseSubject, Departure, Kind, Pair, Party, Precision, Ruling, Seen, Tolerance, is_sum,
};
use crate::runner::{Batch, room};

/// How many float operators before a step a compiler is taken to fold into it.
const MOST_FOLDED: usize = 3;
/// A sum that is rounded once to `float16` keeps some 70 dB. Below this it was rounded at each term.
const ROUNDED_ONCE_DB: f64 = 62.0;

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
    /// Why it has no legal values, if it is only held against the framework.
    pub unknown: Option<String>,
    /// It is a sum in `float16` that is legal, but less exact than the framework's.
    pub sums_in_float16: bool,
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
    /// The state whose write the step loses, if that is its fault.
    #[serde(skip)]
    pub(super) lost: Option<State>,
}

/// Why a result is not what it should be.
#[derive(Debug)]
struct Fault {
    kind: Kind,
    detail: String,
}

type Ruled = (Ruling, Option<Fault>);

impl Piece {
    /// Holds these results of the step against its legal values.
    pub fn audit(&self, party: Party, results: &[Batch]) -> Audit {
        Auditor::of_quantized(&self.case, &self.types, &[self.case.tensors(0)]).audit(party, results)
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

/// Gives the framework's first result of a step under slightly other scales, which shows its ties.
pub type Nudged<'a> = &'a mut dyn FnMut() -> Result<Option<Vec<Stored>>>;

/// The offsets at which a result moves with its scales; none if those cannot be moved.
fn ties(result: &Stored, nudged: Nudged) -> Result<Option<BTreeSet<usize>>> {
    let (own, runs): (_, Vec<_>) = (result.read()?, nudged()?.iter().flatten().map(Stored::read).try_collect()?);
    let moved = runs.iter().flat_map(|run| run.iter().zip(&own).positions(|(a, b)| a != b));
    Ok((!runs.is_empty()).then(|| moved.collect()))
}

/// Rules on the steps of one run of TVM.
pub struct LayerJudge<'a> {
    /// Its tensors are TVM's, and the framework's where TVM returned none.
    pub lowering: Lowering<'a>,
    pub plan: &'a Plan<'a>,
    pub framework: &'a str,
    /// Whether a step spans the model, so that legal flips may grow inside it without bound.
    pub is_end_to_end: bool,
}

impl LayerJudge<'_> {
    fn tolerance(&self, step: &Step) -> Result<Tolerance<'_>> {
        let Lowering { model, tensors, .. } = self.lowering;
        let read = |stored: &Stored| Ok((stored.reals()?, stored.is_float()));
        let seen = step.nodes(model).map(|node| {
            let operands =
                node.inputs.iter().map(|name| tensors.get(name).map(read).transpose()).collect::<Result<_>>()?;
            Ok(Seen { op: &node.op, attributes: &node.attributes, operands })
        });
        Ok(Tolerance { nodes: seen.collect::<Result<_>>()? })
    }

    /// The ruling on a step that has no legal values, by its first result that is too far from the framework's.
    fn by_framework(&self, step: &Step, actual: &[Stored], expected: &[Stored], nudged: Nudged) -> Result<Ruled> {
        // A legal flip inside such a step may move its results by any amount, and so may a random number.
        let is_long =
            self.is_end_to_end || step.nodes(self.lowering.model).any(|node| node.composite || node.is_arbitrary);
        for (at, name, tvm, theirs) in izip!(0.., &step.results, actual, expected) {
            if let Some(fault) = malformed(name, tvm, theirs) {
                return Ok((Ruling::Guilty, Some(fault)));
            }
            if tvm.equals(theirs)? {
                continue;
            }
            let (actual, expected) = (&tvm.read()?, &theirs.read()?);
            let pair =
                Pair { actual, expected, float: Precision::of(theirs.dtype()), is_quantized: theirs.is_quantized() };
            let departure =
                self.tolerance(step)?.rule(&pair, || if at == 0 { ties(theirs, nudged) } else { Ok(None) })?;
            let Some(Departure { kind, offset, doubt, .. }) = departure else { continue };
            let index = unravel(offset, &theirs.shape);
            let place = ElementPair { tvm: actual[&index[..]], framework: expected[&index[..]], index };
            let bias = if kind == Kind::OneStep { ", and many elements are off in the same way" } else { "" };
            let but = doubt.map(|doubt| format!(", but {doubt}")).unwrap_or_default();
            let detail = format!("{}{bias}{but}", place.describe(name, self.framework));
            let ruling = if is_long || doubt.is_some() { Ruling::Undecided } else { Ruling::Guilty };
            return Ok((ruling, Some(Fault { kind, detail })));
        }
        Ok((Ruling::Legal, None))
    }

    /// Whether the results are legal if the float operators before the step were folded into it. The
    /// step may then read any legal value of their results, not only the one that was returned.
    fn is_legal_if_folded(&self, step: &Step, results: &[Batch]) -> bool {
        let wider = std::iter::successors(self.plan.through_floats(step), |step| self.plan.through_floats(step));
        let mut pieces = wider.take(MOST_FOLDED).map_while(|step| self.lowering.piece(&step).ok());
        pieces.any(|piece| {
            let audit = piece.audit(Party::Tvm, results);
            audit.violations.is_empty() && audit.is_bounded()
        })
    }

    /// The ruling by the legal values, or why the step has none.
    fn by_intervals(&self, step: &Step, actual: &[Stored], expected: &[Stored]) -> Result<Result<Ruled, String>> {
        let piece = match self.lowering.piece(step) {
            Ok(piece) => piece,
            Err(reason) => return Ok(Err(reason)),
        };
        room::check(CaseSubject::bytes(&piece.case, &piece.types))
            .map_err(|lack| Error::Input(format!("a layer is too large to judge here: {lack}")))?;
        let (results, theirs) = (batches(actual)?, batches(expected)?);
        let audit = piece.audit(Party::Tvm, &results);
        let is_same = results == theirs && audit.violations.is_empty();
        let theirs = if is_same { None } else { first_fault(step, &piece.audit(Party::Framework, &theirs)) };
        let own = first_fault(step, &audit);
        let own = own.filter(|fault| fault.kind.is_structural() || !self.is_legal_if_folded(step, &results));
        Ok(Ok(match Ruling::of(own.is_none(), theirs.is_none()) {
            Ruling::Legal if !audit.is_bounded() => {
                let (_, fault) = self.by_framework(step, actual, expected, &mut || Ok(None))?;
                let fault = fault.map(|own| Fault { detail: own.detail + ", and no answer is agreed there", ..own });
                (if fault.is_some() { Ruling::Undecided } else { Ruling::Legal }, fault)
            }
            ruling => (ruling, theirs.or(own)),
        }))
    }

    /// `expected` holds the framework's results on TVM's operands, if it took them.
    pub fn layer(&self, step: &Step, expected: Option<&[Stored]>, nudged: Nudged) -> Result<Layer> {
        let Lowering { model, tensors, .. } = self.lowering;
        let actual = step.results.iter().map(|name| tensors[name].clone()).collect_vec();
        let mut operands = step.operands(model).into_iter().filter_map(|name| tensors.get(name));
        let are_representable =
            operands.try_fold(true, |all, operand| operand.is_representable().map(|is_on| all && is_on))?;
        let mut unknown = None;
        let (basis, (status, fault)) = match expected.filter(|_| are_representable) {
            Some(expected) => match self.by_intervals(step, &actual, expected)? {
                Ok(ruled) => (Basis::Intervals, ruled),
                Err(reason) => {
                    unknown = Some(reason);
                    (Basis::Framework, self.by_framework(step, &actual, expected, nudged)?)
                }
            },
            None => {
                let detail = format!("its operands in TVM are not valid in {}", self.framework);
                (Basis::Nothing, (Ruling::Undecided, Some(Fault { kind: Kind::Value, detail })))
            }
        };
        let (node, tensor) = (self.plan.blamed(step), &step.results[0]);
        let against = |other: &Stored| Difference::between(&actual[0], other);
        let own = expected.map(|expected| against(&expected[0])).transpose()?.flatten();
        let is_half_sum = actual[0].dtype() == "float16" && node.is_some_and(|node| is_sum(&node.op));
        let is_coarse = status == Ruling::Legal && own.as_ref().is_some_and(|own| own.sqnr_db < ROUNDED_ONCE_DB);
        Ok(Layer {
            name: node.map_or(tensor, |node| &node.name).clone(),
            op: node.map_or("a returned input", |node| &node.op).into(),
            basis,
            unknown,
            sums_in_float16: is_half_sum && is_coarse,
            status,
            kind: fault.as_ref().map(|fault| fault.kind).filter(|_| status == Ruling::Guilty),
            detail: fault.map(|fault| fault.detail),
            own,
            total: against(&model.tensors[tensor])?,
            tensor: tensor.clone(),
            step: step.clone(),
            lost: None,
        })
    }
}

impl Layer {
    /// What the step does wrong, or that it differs legally.
    pub fn title(&self) -> String {
        match self.lost {
            Some(_) => format!("the write of {} is lost between two calls", self.op),
            None => self.kind.unwrap_or(Kind::Drift).title(&self.op, "off"),
        }
    }
}
