//! A graph as a PyTorch module.

use itertools::Itertools;

use crate::error::CaseError;
use crate::frontend::Draft;
use crate::ir::python::{self, block, function};
use crate::ir::torch::{self, Spelling};
use crate::ir::{Engine, Flow, Framework, Graph, Node, Op, Rounding, Site, ValueId, require};
use crate::target::Container;

/// The statements of one module class.
#[derive(Default)]
struct Class {
    members: Vec<String>,
    forward: Vec<String>,
}

impl Class {
    fn source(self, name: &str, parameters: &[ValueId], returned: &str) -> String {
        let init = function(
            "__init__(self)",
            ["super().__init__()".into()].into_iter().chain(self.members.into_iter().unique()),
        );
        let signature = format!("forward(self, {})", parameters.iter().join(", "));
        let forward = function(&signature, self.forward.into_iter().chain([format!("return {returned}")]));
        block(&format!("class {name}(nn.Module):"), [init, String::new(), forward])
    }
}

impl Draft<'_> {
    fn flow(&self) -> Flow {
        self.options.flow
    }

    fn has_quantized_tensors(&self) -> bool {
        self.dialect.framework == Framework::Torch
    }

    fn array(&self, value: ValueId) -> Option<String> {
        self.graph.constant(value).map(|constant| python::array(&constant.data, &self.types[value]))
    }

    fn name(&self, value: ValueId) -> String {
        if self.graph.constant(value).is_some() { format!("self.{value}") } else { value.to_string() }
    }

    /// Makes the constants among `values` buffers of `class`.
    fn hold(&self, class: &mut Class, values: &[ValueId]) -> Result<(), String> {
        for (value, array) in values.iter().filter_map(|value| Some((value, self.array(*value)?))) {
            require!(
                !(self.has_quantized_tensors() && self.types[*value].is_quantized()),
                "only a weight can be a quantized constant"
            );
            class.members.push(format!("self.register_buffer(\"{value}\", torch.tensor({array}))"));
        }
        Ok(())
    }

    /// Marks a module for `prepare`, if `convert` is to make it quantized.
    fn observed(&self, node: &Node, module: String) -> String {
        let is_stub = matches!((&node.op, self.flow()), (Op::Dequantize(_), Flow::Eager | Flow::Qat));
        let quant = self.types[if is_stub { node.inputs[0] } else { node.outputs[0] }].quant();
        let Some((scale, zero_point)) = quant.filter(|_| self.flow() != Flow::Direct).map(python::parameters) else {
            return module;
        };
        format!(
            "observed({module}, {scale}, {zero_point}{})",
            if self.flow() == Flow::Qat { ", fake=True" } else { "" }
        )
    }

    /// FX would merge a quantize with the dequantize before it, or with another of the same float.
    fn check_in_fx(&self, node: &Node) -> Result<(), String> {
        let graph = self.graph;
        require!(!node.nested, "FX flattens submodules");
        if let Op::Quantize(_) = node.op {
            let follows_dequantize = graph.producer(node.inputs[0]).is_some_and(|at| graph.nodes[at].op.is_boundary());
            let quantizes = graph.consumers(node.inputs[0]).filter(|other| other.op.is_boundary()).count();
            require!(!follows_dequantize && quantizes == 1, "FX gives a tensor one scale only");
        }
        Ok(())
    }

    /// Whether the node alone reads its first operand, and that is fresh from a kernel, not a view.
    fn is_sole_reader(&self, node: &Node) -> bool {
        let (graph, x) = (self.graph, node.inputs[0]);
        let is_fresh = |op: &Op| op.is_boundary() || op.rounding() == Rounding::Bias;
        graph.producer(x).is_some_and(|at| is_fresh(&graph.nodes[at].op))
            && graph.nodes.iter().flat_map(|node| &node.inputs).chain(&graph.outputs).filter(|read| **read == x).count()
                == 1
    }

    fn write(&self, class: &mut Class, node: &Node) -> Result<(), String> {
        require!(!node.runtime_params, "only ONNX takes its parameters at run time");
        if self.flow() == Flow::Fx {
            self.check_in_fx(node)?;
        }
        if let Some(weight) = self.in_torchao(node) {
            let name = node.outputs[0];
            class.members.push(format!("self.{name} = {weight}"));
            class.forward.push(format!(
                "{name} = self.{name}{}",
                if self.is_linear_weight(name) { "" } else { ".dequantize()" }
            ));
            return Ok(());
        }
        let (operands, results) = (&self.types.of(&node.inputs), &self.types.of(&node.outputs));
        let inputs = node.inputs.iter().map(|value| self.name(*value)).collect_vec();
        let constants = node.inputs.iter().map(|value| self.array(*value)).collect();
        let site = Site { dialect: self.dialect, x: operands[0] };
        let in_fx = self.flow() == Flow::Fx && operands[0].is_quantized();
        let owns_operand = self.is_sole_reader(node);
        let written = torch::Node { site, inputs: inputs.clone(), constants, operands, results, owns_operand };
        let spelling = match self.in_pt2e(node, &inputs[0]) {
            Some(expression) => Spelling::Expression(expression?),
            None => node.op.torch(&written)?,
        };
        let is_module = matches!(spelling, Spelling::Module(_));
        self.hold(class, if is_module { &node.inputs[..1] } else { &node.inputs })?;
        let arguments = if is_module { inputs[0].clone() } else { inputs.iter().unique().join(", ") };
        let (first, outputs) = (node.outputs[0], node.outputs.iter().join(", "));
        let module = match spelling {
            Spelling::Expression(expression) if !in_fx => {
                class.forward.push(format!("{outputs} = {expression}"));
                return Ok(());
            }
            Spelling::Expression(body) | Spelling::Functional(body) => format!("Call(lambda ops, {arguments}: {body})"),
            Spelling::Module(module) => module,
        };
        class.members.push(format!("self.{first} = {}", self.observed(node, module)));
        class.forward.push(format!("{outputs} = self.{first}({arguments})"));
        Ok(())
    }

    /// Puts the nested nodes in a class of their own, and makes `model` call it.
    fn submodule(&self, inner: Class, model: &mut Class) -> Result<String, CaseError> {
        let graph = self.graph;
        let (nested, outer): (Vec<&Node>, Vec<&Node>) = graph.nodes.iter().partition(|node| node.nested);
        if graph.nodes[..nested.len()].iter().any(|node| !node.nested) {
            return Err(CaseError::new("graph.nodes", "the nested nodes must come first"));
        }
        let reads = |nodes: &[&Node], value: &ValueId| nodes.iter().any(|node| node.inputs.contains(value));
        let parameters = graph.inputs.iter().map(|input| input.id).filter(|value| reads(&nested, value)).collect_vec();
        let results = nested.iter().flat_map(|node| &node.outputs);
        let results = results.filter(|value| reads(&outer, value) || graph.outputs.contains(value)).collect_vec();
        let returned = match (results.iter().join(", "), self.options.returns) {
            (names, Container::List) => format!("[{names}]"),
            (names, Container::Tuple) => names,
        };
        model.members.insert(0, "self.backbone = Backbone()".into());
        model.forward.insert(0, format!("{returned} = self.backbone({})", parameters.iter().join(", ")));
        Ok(inner.source("Backbone", &parameters, &returned))
    }
}

/// The definitions of the class `Model`, and of its submodule if it has one.
pub fn classes(draft: &Draft) -> Result<Vec<String>, CaseError> {
    let Draft { graph, types, .. } = *draft;
    let is_quantized = |value: ValueId| draft.has_quantized_tensors() && types[value].is_quantized();
    if graph.inputs.iter().any(|input| is_quantized(input.id)) {
        return Err(CaseError::new("graph.inputs", "a PyTorch model takes floats, and quantizes them itself"));
    }
    let (mut model, mut inner) = (Class::default(), Class::default());
    for (position, node) in graph.nodes.iter().enumerate() {
        let written = draft.write(if node.nested { &mut inner } else { &mut model }, node);
        written.map_err(|reason| CaseError::at_node(position, node, reason))?;
    }
    draft.hold(&mut model, &graph.outputs).map_err(|reason| CaseError::new("graph.outputs", reason))?;
    let mut classes = vec![];
    if !inner.forward.is_empty() {
        classes.push(draft.submodule(inner, &mut model)?);
    }
    // FX dequantizes the outputs itself.
    let suffix = |value| if is_quantized(value) && draft.flow() != Flow::Fx { ".dequantize()" } else { "" };
    let returned = graph.outputs.iter().map(|value| draft.name(*value) + suffix(*value)).join(", ");
    classes.push(model.source("Model", &graph.inputs.iter().map(|input| input.id).collect_vec(), &returned));
    Ok(classes)
}

/// The module, or a copy of it if a call changes its buffers, so that TVM starts from the same ones.
pub fn own_state(graph: &Graph, module: &str) -> String {
    if graph.state_writers().is_empty() { module.into() } else { format!("copy.deepcopy({module})") }
}

pub fn select_engine(engine: Engine) -> String {
    format!("torch.backends.quantized.engine = \"{}\"", if engine == Engine::Qnnpack { "qnnpack" } else { "fbgemm" })
}

/// The members of a pack are all built before any runs, and PyTorch has one quantized engine at a time.
pub fn select_engine_again(engine: Engine) -> String {
    function("reference(model, make=reference)", [select_engine(engine), "return make(model)".into()])
}
