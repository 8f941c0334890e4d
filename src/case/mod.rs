//! A case is a graph with all else that a test needs: the route into TVM, the options and the inputs.

mod expected;
mod features;
mod json;
mod life;
pub mod program;
mod text;
mod verdict;

use std::collections::BTreeMap;

pub use expected::Expected;
pub use features::*;
pub use json::pretty;
pub use life::*;
pub use verdict::Verdict;

use crate::error::CaseError;
use crate::frontend::Draft;
use crate::ir::{DType, Data, Dialect, Framework, Graph, MAX_ELEMENTS, Rules, Tensor, TensorType, Types, ValueId};
use crate::route::Route;
use crate::target::{Device, Options};

/// The newest version of the case format.
pub const VERSION: u32 = 3;
/// The version that a new case has until it records a finding, which is all that version 3 adds to.
const GRAPH_VERSION: u32 = 2;
const MAX_SAMPLES: usize = 4096;

/// One value for each input of a graph.
pub type Sample = BTreeMap<ValueId, Data>;

/// A self-contained test: a graph with its weights and inputs, a route, and compile options.
#[derive(Clone, PartialEq)]
pub struct Case {
    pub(crate) version: u32,
    pub(crate) comment: Option<String>,
    pub(crate) route: Route,
    pub(crate) options: Options,
    pub(crate) graph: Graph,
    pub(crate) samples: Vec<Sample>,
    pub(crate) expected: Option<Expected>,
}

impl Case {
    pub(crate) fn new(route: Route, options: Options, graph: Graph, samples: Vec<Sample>) -> Self {
        Self { version: GRAPH_VERSION, comment: None, route, options, graph, samples, expected: None }
    }

    pub fn route(&self) -> Route {
        self.route
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.route.dialect(&self.options)
    }

    /// Validates the whole case.
    pub(crate) fn types(&self) -> Result<Types, CaseError> {
        self.route.check(&self.options).map_err(|reason| CaseError::new("options", reason))?;
        // An opaque node is spelled for the opset of its file, however old.
        if self.options.opset < 10 && !self.graph.has_opaque() {
            return Err(CaseError::new("options", "quantization came with opset 10"));
        }
        if self.graph.has_packed() && self.route != Route::OnnxRelax {
            return Err(CaseError::new("graph", "only onnx-relax has packed_linear"));
        }
        let types = self.graph.types(self.dialect())?;
        let count = self.samples.len();
        let size: usize = self.graph.inputs.iter().map(|input| types[input.id].size()).sum();
        if !(1..=MAX_SAMPLES).contains(&count) || count * size > MAX_ELEMENTS {
            let reason = format!("give 1 to {MAX_SAMPLES}, of at most {MAX_ELEMENTS} elements in all");
            return Err(CaseError::new("samples", reason));
        }
        for (i, sample) in self.samples.iter().enumerate() {
            for input in &self.graph.inputs {
                let data = sample.get(&input.id).ok_or_else(|| "it is missing".to_string());
                let checked = data.and_then(|data| data.check(&types[input.id]));
                checked.map_err(|reason| CaseError::new(format!("samples[{i}].{}", input.id), reason))?;
            }
            if sample.len() > self.graph.inputs.len() {
                return Err(CaseError::new(format!("samples[{i}]"), "it names a tensor that is not an input"));
            }
        }
        Ok(types)
    }

    pub(crate) fn draft<'a>(&'a self, types: &'a Types) -> Draft<'a> {
        Draft { graph: &self.graph, types, options: &self.options, dialect: self.dialect() }
    }

    /// As `types`, down to whether the route can spell each node.
    pub(crate) fn check(&self) -> Result<Types, CaseError> {
        let types = self.types()?;
        self.route.frontend().spell(&self.draft(&types))?;
        Ok(types)
    }

    /// The sets of choices under which TVM's result is legal. It must be legal under one of them whole.
    pub(crate) fn alternatives(&self) -> Vec<Rules> {
        let alternatives = self.route.frontend().alternatives(&self.graph, &self.options);
        let gpu_intrinsics = self.options.device.as_ref().is_some_and(Device::approximates);
        let widen = |rules| self.route.compiler().widen(Rules { gpu_intrinsics, ..rules }, &self.options);
        alternatives.into_iter().map(widen).collect()
    }

    /// The rules of an ideal implementation, with float error only.
    pub(crate) fn ideal_rules(&self) -> Rules {
        Rules {
            nominal: true,
            integer_regions: false,
            ..self.route.frontend().alternatives(&self.graph, &self.options)[0]
        }
    }

    /// The type in which the program returns a tensor. PyTorch's quantized tensors are dequantized.
    pub(crate) fn returned_dtype(&self, ty: &TensorType) -> DType {
        if self.dialect().framework == Framework::Torch && ty.is_quantized() { DType::Float32 } else { ty.dtype() }
    }

    /// The case with its intermediate tensors as further outputs, or only those that are no floats.
    pub(crate) fn exposing(&self, types: &Types, only_quantized: bool) -> Self {
        let activations = self.graph.activations();
        let is_exposable = |value: &ValueId| {
            let dtype = types[*value].dtype();
            activations.contains(value) && !dtype.is_narrow() && !(only_quantized && dtype.is_float())
        };
        let mut exposed = self.clone();
        if !self.route.compiler().quantizes() {
            let more = self.graph.results().filter(is_exposable).filter(|value| !self.graph.outputs.contains(value));
            exposed.graph.outputs.extend(more);
        }
        exposed
    }

    /// The case with all the tensors as outputs that can be judged apart. Where TVM runs a region in
    /// integers, an exposed float would be computed apart from them, and look innocent.
    pub(crate) fn exposed(&self, types: &Types) -> Self {
        self.exposing(types, self.alternatives()[0].integer_regions)
    }

    /// Whether it holds a quantized tensor, or TVM is to quantize it.
    pub(crate) fn is_quantized(&self) -> bool {
        let has_qparams = |types: Types| self.graph.values().any(|value| types[value].is_quantized());
        self.route.compiler().quantizes()
            || self.graph.nodes.iter().any(|node| node.op.is_boundary())
            || self.graph.types(self.dialect()).is_ok_and(has_qparams)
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

    /// The same graph on another route, with those of its options that the route has.
    pub(crate) fn on(&self, route: Route) -> Self {
        let mut case = Self { route, ..self.clone() };
        case.options.keep(&route.options());
        case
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
