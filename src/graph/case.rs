use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use super::{Graph, Options, Route, ValueId};
use crate::ops::Dialect;
use crate::tensor::{Data, Tensor};

/// The newest version of the case format, and the one that is written.
pub const VERSION: u32 = 1;

/// One value for each input of a graph.
pub type Sample = BTreeMap<ValueId, Data>;

/// What a run of a case showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// TVM agrees with the framework: codes exactly, and floats within float error.
    Match,
    /// TVM differs from the framework, within what is legal.
    Rounding,
    /// TVM gave an illegal value, shape, type or number of outputs.
    WrongResult,
    /// TVM raised an error or died of a signal.
    Crash,
    /// TVM ran past the time limit.
    Timeout,
    /// TVM says that it does not support the case.
    Unsupported,
    /// The framework rejected the case or gave an illegal result, so TVM was not judged.
    ReferenceFault,
    /// None of the others could be shown.
    Undecided,
}

impl Verdict {
    pub(crate) const ALL: [Self; 8] = {
        use Verdict::*;
        [Match, Rounding, WrongResult, Crash, Timeout, Unsupported, ReferenceFault, Undecided]
    };

    /// Whether this is a bug in TVM.
    pub fn is_bug(self) -> bool {
        matches!(self, Self::WrongResult | Self::Crash | Self::Timeout)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a stored case gave when it was recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// What a campaign compares to recognize the bug without running this case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symptom: Option<String>,
    /// The campaign ended before it could reduce the case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreduced: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_seen_s: Option<f64>,
    /// The version of TVM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tvm: Option<String>,
}

/// A self-contained test: a graph with its weights and inputs, a route, and compile options.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub(crate) version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) comment: Option<String>,
    pub(crate) route: Route,
    #[serde(default, serialize_with = "only_chosen")]
    pub(crate) options: Options,
    pub(crate) graph: Graph,
    pub(crate) samples: Vec<Sample>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expected: Option<Expected>,
}

fn only_chosen<S: Serializer>(options: &Options, serializer: S) -> Result<S::Ok, S::Error> {
    options.chosen().serialize(serializer)
}

impl Case {
    pub(crate) fn new(route: Route, options: Options, graph: Graph, samples: Vec<Sample>) -> Self {
        Self { version: VERSION, comment: None, route, options, graph, samples, expected: None }
    }

    pub fn route(&self) -> Route {
        self.route
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.options.dialect(self.route)
    }

    /// The tensors of one sample, in the order of the graph's inputs.
    pub(crate) fn tensors(&self, sample: usize) -> Vec<Tensor> {
        let sample = &self.samples[sample];
        self.graph.inputs.iter().map(|input| sample[&input.id].tensor(&input.ty())).collect()
    }

    /// This case with one of its samples, and no record of an earlier run.
    pub(crate) fn with_sample(&self, sample: usize) -> Self {
        Self::new(self.route, self.options.clone(), self.graph.clone(), vec![self.samples[sample].clone()])
    }

    /// Removes all that no output depends on.
    pub(crate) fn prune(&mut self) {
        self.graph.prune();
        for sample in &mut self.samples {
            sample.retain(|id, _| self.graph.inputs.iter().any(|input| input.id == *id));
        }
    }

    /// Numbers the tensors from zero.
    pub(crate) fn renumber(&mut self) {
        let names = self.graph.renumber();
        for sample in &mut self.samples {
            *sample = std::mem::take(sample).into_iter().map(|(id, data)| (names[&id], data)).collect();
        }
    }
}
