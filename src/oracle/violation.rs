//! An output that is not what it should be.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::limits::LIMITS;
use crate::case::Case;
use crate::ir::{DType, Graph, Interval, Intervals, Op, Tensor, ValueId, number, unravel};

/// The kind of error. Two bugs in one operator are told apart by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    /// A legal difference from the framework.
    Drift,
    /// The wrong neighbour of an exact tie.
    Tie,
    /// At most one quantized value outside the legal ones.
    OneStep,
    /// Further off than that, or a float outside its bounds.
    Value,
    Dtype,
    Shape,
    OutputCount,
    /// `relay.quantize` took no notice of its calibration data.
    Calibration,
    /// One step of the model that `relay.quantize` made is off, on the scales that it chose.
    Realization,
}

impl Kind {
    /// Whether a bug that shows as `self` may show as `other` on milder inputs.
    pub fn includes(self, other: Self) -> bool {
        self == other || (Self::Tie <= other && other <= self && self <= Self::Value)
    }

    /// This error in words, for an operator. `side` says which way one step is off.
    pub fn title(self, op: &str, side: &str) -> String {
        match self {
            Self::Drift => format!("{op} differs from the framework, legally"),
            Self::Tie => format!("{op} rounds an exact tie the wrong way"),
            Self::OneStep => format!("{op} is one step {side}"),
            Self::Value => format!("{op} gives a wrong value"),
            Self::Dtype => format!("{op} gives the wrong type"),
            Self::Shape => format!("{op} gives the wrong shape"),
            Self::OutputCount => "the model has the wrong number of outputs".into(),
            Self::Calibration => "relay.quantize ignores its calibration data".into(),
            Self::Realization => format!("relay.quantize is off in {op}, on its own scales"),
        }
    }

    pub fn is_structural(self) -> bool {
        matches!(self, Self::Dtype | Self::Shape | Self::OutputCount)
    }
}

/// On which side of the legal values a wrong one lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Low,
    High,
}

impl Side {
    pub fn of(legal: Interval, actual: f64) -> Self {
        if actual < legal.lo { Self::Low } else { Self::High }
    }
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub kind: Kind,
    pub value: ValueId,
    /// The position of the output among those of the program.
    pub output: usize,
    pub sample: usize,
    /// The row-major offset of the worst element.
    pub offset: usize,
    /// The legal values, as the tensor stores them: quantized values, if it is quantized.
    pub legal: Intervals,
    pub actual: Tensor,
    pub actual_dtype: String,
    /// The type in which the program should return the output.
    pub dtype: DType,
    pub reference: Option<Tensor>,
    /// The nodes between the value and the nearest observed tensors, in order of execution.
    pub region: Vec<usize>,
    /// The operator of an earlier guilty step that feeds this one, and may be the true cause.
    pub inherited_from: Option<&'static str>,
}

/// The nodes that compute `value`, back to the tensors for which `stops` holds.
pub fn upstream(graph: &Graph, value: ValueId, stops: impl Fn(ValueId) -> bool) -> Vec<usize> {
    let mut wanted = BTreeSet::from([value]);
    let mut nodes = vec![];
    for (position, node) in graph.nodes.iter().enumerate().rev() {
        if node.outputs.iter().any(|output| wanted.contains(output)) {
            nodes.push(position);
            wanted.extend(node.inputs.iter().filter(|input| !stops(**input)));
        }
    }
    nodes.reverse();
    nodes
}

impl Violation {
    /// A write in place, the last operator of the region, or its last node if it only quantizes and dequantizes.
    pub fn blamed(&self, graph: &Graph) -> Option<usize> {
        let operator = self.region.iter().rev().find(|at| !graph.nodes[**at].op.is_boundary());
        let writer = self.region.iter().rfind(|at| matches!(&graph.nodes[**at].op, Op::Opaque(node) if node.writes()));
        writer.or(operator).or(self.region.last()).copied()
    }

    fn worst(&self) -> Option<(Interval, f64)> {
        Some((*self.legal.iter().nth(self.offset)?, *self.actual.iter().nth(self.offset)?))
    }

    /// Which way it is off, if by one step. Truncating and rounding up are two bugs.
    pub fn side(&self) -> Option<Side> {
        self.worst().filter(|_| self.kind == Kind::OneStep).map(|(legal, actual)| Side::of(legal, actual))
    }

    pub fn title(&self, graph: &Graph) -> String {
        let op = self.blamed(graph).map_or("a returned input", |at| graph.nodes[at].op.name());
        self.kind.title(op, &self.side().map(|side| side.to_string()).unwrap_or_default())
    }

    /// What is wrong with the tensor that is called `name`, in the implementation that `place` names.
    pub fn describe(&self, name: &str, place: &str, framework: &str) -> String {
        match (self.kind, self.worst()) {
            (Kind::Dtype, _) => format!("{name} is {}, not {}", self.actual_dtype, self.dtype),
            (Kind::Shape, _) => format!("{name} is {:?}, not {:?}", self.actual.shape(), self.legal.shape()),
            (Kind::Realization, Some((_, error))) => LIMITS[self.offset].describe(&number(error)),
            (Kind::Calibration, _) | (_, None) => "the scales that it chooses do not follow the data".into(),
            (kind, Some((legal, actual))) => {
                let reference = self.reference.as_ref().and_then(|reference| reference.iter().nth(self.offset));
                let reference =
                    reference.map(|value| format!(" and {} in {framework}", number(*value))).unwrap_or_default();
                let legal = if kind == Kind::Drift { String::new() } else { format!("; legal is {legal}") };
                let index = unravel(self.offset, self.legal.shape());
                format!("{name}{index:?} is {}{place}{reference}{legal}", number(actual))
            }
        }
    }

    pub fn detail(&self, case: &Case) -> String {
        match self.kind {
            Kind::OutputCount => format!("there are {}, not {}", self.output, case.graph.outputs.len()),
            _ => self.describe(&self.value.to_string(), " in TVM", case.route.reference()),
        }
    }
}
