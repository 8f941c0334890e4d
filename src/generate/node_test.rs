//! Places one of ONNX's own node tests between dequantizes and quantizes.
//!
//! That reaches the long tail of operators for which `ir` has no formula. The node is opaque, so it is judged against
//! ONNX Runtime.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Constraints, constraints};
use crate::case::{Case, Sample};
use crate::ir::{
    Attributes, Choices, Constant, DType, Data, Dequantize, Element, Graph, Input, Name, Node, Op, Opaque, QParams,
    Quantize, Shape, Slot, ValueId,
};
use crate::target::{Key, Options, Tvm};

/// The percentage of tests whose operands are all constants, which an importer may fold by itself.
const FOLDED: u8 = 15;
/// Up to this many integers are taken for a shape, axes or the like.
const LONGEST_PARAMETER: usize = 8;
/// Many tests count axes from the back, which came with this opset.
const OLDEST_OPSET: usize = 11;
/// The greatest quantized value of a result. It is no round number, so that ties are rare.
const TOP: f64 = 121.3;

/// What becomes of a test's `float32` inputs.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    AsGiven,
    Scalar,
    /// Those of two or more axes lose their first one's elements.
    Empty,
    Halves,
    Integers,
}

/// Which test of an operator to take, and how.
#[derive(Serialize)]
pub struct Variation {
    number: u32,
    form: Form,
    /// In order of preference, since most tests exist only from some opset on.
    opsets: [usize; 2],
}

impl Variation {
    pub fn draw(choices: &mut Choices) -> Self {
        use Form::*;
        let form = choices.pick(&[AsGiven, AsGiven, AsGiven, AsGiven, Scalar, Empty, Halves, Integers]);
        let newest = Tvm::Relax.newest_opset().into();
        Self { number: choices.seed(), form, opsets: [choices.between(OLDEST_OPSET, newest), newest] }
    }
}

#[derive(Deserialize)]
struct Tensor {
    dtype: DType,
    shape: Shape,
    values: Vec<f64>,
    /// The scale with which `int8` values give just these floats.
    scale: Option<f64>,
}

/// A test as `python/model/qf_node_test.py` describes it.
#[derive(Deserialize)]
pub struct NodeTest {
    op: Name,
    opset: u8,
    inputs: Vec<Option<Tensor>>,
    attributes: Attributes,
    omitted: Vec<usize>,
    outputs: Vec<Tensor>,
}

/// A tensor of the graph, with its type unless it is empty.
type Typed = (ValueId, Option<Slot>);

#[derive(Default)]
struct Draft {
    graph: Graph,
    sample: Sample,
}

fn integers(values: &[usize]) -> Value {
    json!({"array": values, "dtype": "int64", "shape": [values.len()]})
}

impl Tensor {
    fn slot(&self) -> Option<Slot> {
        (!self.values.is_empty()).then(|| Slot { shape: self.shape.clone(), element: Element::plain(self.dtype) })
    }

    fn literal(&self) -> Value {
        let number = |x: &f64| if self.dtype.is_float() { json!(x) } else { json!(*x as i64) };
        json!({"array": self.values.iter().map(number).collect_vec(), "dtype": self.dtype, "shape": self.shape})
    }

    /// Whether it is more likely to say how the operator works than to be its data.
    fn is_parameter(&self) -> bool {
        self.shape.len() <= 1 && self.values.len() <= if self.dtype.is_float() { 1 } else { LONGEST_PARAMETER }
    }
}

impl Draft {
    fn given(&mut self, Slot { shape, element }: Slot, values: Vec<f64>, is_constant: bool) -> ValueId {
        let (id, data) = (self.graph.unused_id(), Data::Values(values.into()));
        if is_constant {
            self.graph.constants.push(Constant { id, shape, element, data });
        } else {
            self.graph.inputs.push(Input::new(id, shape, element));
            self.sample.insert(id, data);
        }
        id
    }

    fn boundary(&mut self, op: Op, x: ValueId, element: Option<Element>) -> ValueId {
        let result = self.graph.unused_id();
        self.graph.nodes.push(Node::new(op, vec![x], vec![result], element));
        result
    }

    fn opaque(&mut self, mut node: Opaque, operands: Vec<Typed>) -> Vec<ValueId> {
        let untyped = || Slot { shape: vec![], element: Element::FLOAT };
        let inputs;
        (inputs, node.operands) = operands.into_iter().map(|(id, slot)| (id, slot.unwrap_or_else(untyped))).unzip();
        let results = (self.graph.unused_id().0..).map(ValueId).take(node.results.len()).collect_vec();
        self.graph.nodes.push(Node::new(Op::Opaque(node.into()), inputs, results.clone(), None));
        results
    }

    /// A node that only takes a tensor from or to a form that a case has.
    fn added(&mut self, op: &str, x: Typed, more: Vec<Value>, result: Option<Slot>) -> ValueId {
        let (name, arguments) = (Name::new(op).expect("it is a name"), [vec![json!({"operand": 0})], more].concat());
        self.opaque(Opaque { name, arguments, results: vec![result], added: true, ..Opaque::default() }, vec![x])[0]
    }

    /// An empty tensor that is known only at run time: none of the rows of an input.
    fn empty(&mut self, tensor: &Tensor) -> ValueId {
        let shape: Shape = tensor.shape.iter().map(|size| *size.max(&1)).collect();
        let (zeros, slot) = (vec![0.0; shape.iter().product()], Slot { shape, element: Element::plain(tensor.dtype) });
        let axes = tensor.shape.iter().positions(|size| *size == 0).collect_vec();
        let (whole, none) = (self.given(slot.clone(), zeros, false), integers(&vec![0; axes.len()]));
        self.added("Slice", (whole, Some(slot)), vec![none.clone(), none, integers(&axes)], None)
    }

    fn operand(&mut self, tensor: &Tensor, is_constant: bool, is_quantized: bool) -> Typed {
        let Some(slot) = tensor.slot() else { return (self.empty(tensor), None) };
        let Some(scale) = tensor.scale.filter(|_| is_quantized) else {
            return (self.given(slot.clone(), tensor.values.clone(), is_constant), Some(slot));
        };
        let quantized = Slot { element: Element::quantized(DType::Int8, QParams::new(scale, 0)), ..slot.clone() };
        let quantized = self.given(quantized, tensor.values.iter().map(|x| x / scale).collect(), is_constant);
        (self.boundary(Op::Dequantize(Dequantize::default()), quantized, None), Some(slot))
    }

    /// A result as the graph returns it: a float quantized, and an empty tensor by its shape.
    fn returned(&mut self, result: ValueId, tensor: &Tensor) -> ValueId {
        if tensor.values.is_empty() {
            let shape = Slot { shape: vec![tensor.shape.len()], element: Element::plain(DType::Int64) };
            return self.added("Shape", (result, None), vec![], Some(shape));
        }
        let largest = tensor.values.iter().fold(0.0, |largest, x| x.abs().max(largest));
        let element = tensor.scale.map(|_| Element::quantized(DType::Int8, QParams::new(largest / TOP, 0)));
        element.map_or(result, |element| self.boundary(Op::Quantize(Quantize::default()), result, Some(element)))
    }
}

impl Constraints {
    /// Whether the user leaves room for node tests. A pass may move values further than an opaque node allows.
    pub fn admits_node_tests(&self) -> bool {
        let is_free = ![Key::Passes, Key::Opset].into_iter().any(|key| self.fixed.has(key));
        self.route == crate::route::Route::OnnxRelax && self.ops.is_none() && is_free && !self.fixed.emulates()
    }
}

impl NodeTest {
    /// The case of this test, unless a case cannot hold it. Each operand is an input or a constant.
    pub fn case(self, choices: &mut Choices, constraints: &Constraints) -> Option<Case> {
        let (mut draft, is_folded) = (Draft::default(), choices.chance(FOLDED));
        let (mut arguments, mut operands) = (vec![], vec![]);
        for (at, tensor) in self.inputs.iter().enumerate() {
            arguments.push(match tensor {
                None => Value::Null,
                Some(tensor) if at > 0 && tensor.is_parameter() && !choices.rarely() => tensor.literal(),
                Some(tensor) if tensor.values.is_empty() && is_folded => tensor.literal(),
                Some(tensor) => {
                    let is_constant = is_folded || (at > 0 && choices.sometimes());
                    operands.push(draft.operand(tensor, is_constant, !is_folded));
                    json!({"operand": operands.len() - 1})
                }
            });
        }
        if draft.graph.inputs.is_empty() {
            // A case needs an input, even if no node reads it.
            let slot = Slot { shape: vec![1], element: Element::FLOAT };
            operands.push((draft.given(slot.clone(), vec![0.0], false), Some(slot)));
        }
        let Self { op: name, opset, attributes, omitted, outputs, .. } = self;
        let results = outputs.iter().map(Tensor::slot).collect();
        let node = Opaque { name, arguments, attributes, omitted, results, ..Opaque::default() };
        let results = draft.opaque(node, operands).into_iter().zip(&outputs);
        draft.graph.outputs = results.map(|(result, tensor)| draft.returned(result, tensor)).collect();
        let mut options = Options { opset, passes: vec![], ..constraints::options(choices, constraints) };
        options.fast_codegen |= constraints.leaves_level_open();
        let case = Case::new(constraints.route, options, draft.graph, vec![draft.sample]);
        case.check().is_ok().then_some(case)
    }
}
