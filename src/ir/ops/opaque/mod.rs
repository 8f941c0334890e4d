//! A node of a user's file, kept as it stands there.
//!
//! Nothing is known of what it computes, so a case that has one is judged against its framework. It
//! records the types of its operands and results, and is valid on those alone.

mod literal;
mod name;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::literal::Argument;
use self::literal::Scope;
pub use self::name::Name;
use crate::ir::attributes::{Attributes, attributes};
use crate::ir::{
    Element, Evaluation, Framework, Graph, Interval, Intervals, Node, NodeTypes, Op, Operator, Shape, Site, TensorType,
    ValueId, onnx, require, torch,
};

/// The type of an operand or a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slot {
    pub shape: Shape,
    #[serde(rename = "type")]
    pub element: Element,
}

impl From<&TensorType> for Slot {
    fn from(ty: &TensorType) -> Self {
        Self { shape: ty.shape.clone(), element: ty.element.clone() }
    }
}

attributes!(Opaque {
    /// The framework's name for the operator: `Reshape`, `aten::div`.
    name: Name = Name::default(),
    /// ONNX's domain, PyTorch's overload, or TFLite's table of options.
    variant: String = String::new(),
    /// What it is called on, as `literal.rs` has it. An operand that none names only has to come first.
    arguments: Vec<Value> = vec![],
    attributes: Attributes = Attributes::new(),
    /// The positions of ONNX's optional outputs that are left out.
    omitted: Vec<usize> = vec![],
    operands: Vec<Slot> = vec![],
    /// None for what a case has no type for, such as a sequence. Only an opaque node may read that.
    results: Vec<Option<Slot>> = vec![],
    /// The file has no such node. It only takes a tensor from or to a form that a case has.
    added: bool = false,
    /// A model file in base64, if the node is all of that. Its name is then that of the operator to blame.
    file: String = String::new(),
});

impl Opaque {
    /// ONNX's number for that type.
    pub const ONNX_BFLOAT16: u8 = 16;
    /// The variants of a file that needs an `adapter`. The second computes in `bfloat16`.
    pub const ADAPTED: &str = "adapted";
    pub const OF_BFLOAT16: &str = "bfloat16";

    pub fn is_boundary(&self) -> bool {
        ["QuantizeLinear", "DequantizeLinear", "aten::quantize_per_tensor", "aten::dequantize"]
            .contains(&self.name.get())
            && self.file.is_empty()
            || self.added
    }

    /// Whether it makes a tensor of `bfloat16`, for which a case has no type.
    pub fn casts_to_bfloat16(&self) -> bool {
        self.added && self.attributes.values().any(|to| *to == Self::ONNX_BFLOAT16 || to["torch"] == "bfloat16")
            || self.variant == Self::OF_BFLOAT16
    }

    /// The Python expression of the file's bytes.
    pub fn content(&self) -> Result<String, String> {
        require!(STANDARD.decode(&self.file).is_ok(), "its file is not in base64");
        Ok(format!("base64.b64decode(\"{}\")", self.file))
    }

    /// For a file that takes or returns what a case has no type for, the Python function from a case's inputs to its.
    pub fn adapter(&self) -> Result<Option<String>, String> {
        let operands = (0..self.operands.len()).map(|at| format!("inputs[{at}]")).collect_vec();
        let scope = Scope { operands: &operands, is_torch: false };
        let input =
            |argument| scope.operand(argument)?.map_or_else(|| literal::array(argument), |name| Ok(name.clone()));
        let inputs: Vec<_> = self.arguments.iter().map(input).try_collect()?;
        Ok((!self.variant.is_empty()).then(|| format!("lambda inputs: [{}]", inputs.join(", "))))
    }

    /// Whether it is one of PyTorch's operators that work in place.
    pub fn writes(&self) -> bool {
        self.name.get().ends_with('_') && !self.name.get().ends_with("__")
    }

    /// Its arguments by position, then the operands that it takes by name.
    pub fn in_order(&self) -> Vec<Option<Argument>> {
        let named =
            self.attributes.values().map(Argument::of).filter(|named| matches!(named, Some(Argument::Operand(_))));
        self.arguments.iter().map(Argument::of).chain(named).collect()
    }

    /// Its attributes and the arguments that are no operands, for a reader.
    pub fn shown(&self) -> Attributes {
        // A case has no type for an empty tensor, so it slices one off an input.
        if self.added && self.name.get() == "Slice" {
            return [("empty".to_string(), true.into())].into_iter().collect();
        }
        let arguments = self.arguments.iter().enumerate().map(|(at, value)| (format!("input{at}"), value));
        let all = arguments.chain(self.attributes.iter().map(|(key, value)| (key.clone(), value)));
        let file = (!self.file.is_empty()).then(|| ("own_file".into(), true.into()));
        all.filter_map(|(key, value)| Some((key, literal::shown(value)?))).chain(file).collect()
    }

    /// This node without the attributes that `shown` no longer has; none if that differs in another way.
    pub fn keeping(&self, shown: &Attributes) -> Option<Self> {
        let mut kept = self.clone();
        kept.attributes.retain(|key, value| shown.contains_key(key) || literal::shown(value).is_none());
        (kept.shown() == *shown).then_some(kept)
    }

    /// The Python expression of the node as a TFLite operator.
    pub fn tflite(&self, operands: &[String], results: &[String]) -> Result<String, String> {
        let (scope, op) = (Scope { operands, is_torch: false }, name::identifier(self.name.get())?);
        require!(op == op.to_uppercase() && !["CUSTOM", "DELEGATE"].contains(&op), "{op} is not built into TFLite");
        require!(self.attributes.keys().all(|key| !key.starts_with('_')), "TFLite has no such option");
        let input = |argument: &Value| match scope.operand(argument)? {
            Some(name) => Ok(format!("{name:?}")),
            None if argument.is_null() => Ok("None".into()),
            None => literal::array(argument),
        };
        let inputs: Vec<_> = self.arguments.iter().map(input).try_collect()?;
        let table =
            if self.variant.is_empty() { String::new() } else { format!(", {:?}", name::identifier(&self.variant)?) };
        Ok(format!("lite_operator({op:?}, [{}], {results:?}{table}{})", inputs.join(", "), self.keywords(&scope)?))
    }

    fn keywords(&self, scope: &Scope) -> Result<String, String> {
        let keyword = |(key, value): (&String, _)| Ok(format!(", {}={}", name::identifier(key)?, scope.spell(value)?));
        self.attributes.iter().map(keyword).collect()
    }
}

impl Graph {
    /// The node that holds a piece of a user's file, if there is one.
    pub fn file(&self) -> Option<&Opaque> {
        self.nodes.iter().find_map(|node| match &node.op {
            Op::Opaque(opaque) if !opaque.file.is_empty() => Some(&**opaque),
            _ => None,
        })
    }

    /// Whether a value is a tensor of the type that the case gives it, and not a sequence or an empty one.
    pub fn has_type(&self, value: ValueId) -> bool {
        let node = self.producer(value).map(|at| &self.nodes[at]);
        let Some(Node { op: Op::Opaque(opaque), outputs, .. }) = node else { return true };
        outputs.iter().zip(&opaque.results).all(|(own, slot)| *own != value || slot.is_some())
    }

    /// The positions of the nodes that write into a constant, which is then state that the next sample reads.
    pub fn state_writers(&self) -> Vec<usize> {
        let source = |value: &ValueId| Some(self.nodes[self.producer(*value)?].inputs[0]);
        let is_held = |value| std::iter::successors(Some(value), source).any(|value| self.constant(value).is_some());
        let writes = |node: &Node| matches!(&node.op, Op::Opaque(opaque) if opaque.writes()) && is_held(node.inputs[0]);
        self.nodes.iter().positions(writes).collect()
    }
}

impl Operator for Opaque {
    fn fits(site: &Site) -> bool {
        site.dialect.framework != Framework::Float
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        require!(operands.iter().map(|ty| Slot::from(*ty)).eq(self.operands.clone()), "it records other operands");
        require!(!self.results.is_empty(), "it records no result");
        require!(self.omitted.iter().all(|at| *at < self.results.len() + self.omitted.len()), "it has no such output");
        self.attributes.keys().try_for_each(|key| name::identifier(key).map(drop))?;
        Ok(self.results.iter().map(|slot| slot.as_ref().map(|slot| slot.shape.clone()).unwrap_or_default()).collect())
    }

    fn element(&self, _: &NodeTypes, position: usize) -> Result<Element, String> {
        Ok(self.results[position].as_ref().map_or(Element::FLOAT, |slot| slot.element.clone()))
    }

    fn evaluate(&self, eval: &Evaluation, _: &[&Intervals]) -> Vec<Intervals> {
        eval.results.iter().map(|ty| Intervals::from_elem(&ty.shape[..], Interval::ANY)).collect()
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let scope = Scope { operands: &node.inputs, is_torch: false };
        let mut inputs = vec![];
        for (at, argument) in self.arguments.iter().enumerate() {
            inputs.push(match scope.operand(argument)? {
                Some(name) => name.clone(),
                None if argument.is_null() => String::new(),
                None => {
                    let name = format!("{}_input{at}", node.outputs[0]);
                    node.script.constants.push((name.clone(), literal::array(argument)?));
                    name
                }
            });
        }
        let mut outputs = node.outputs.clone();
        self.omitted.iter().sorted().for_each(|at| outputs.insert(outputs.len().min(*at), String::new()));
        let (op, domain) = name::in_onnx(self.name, &self.variant)?;
        node.script.nodes.push(format!("node({op:?}, {inputs:?}, {outputs:?}{domain}{})", self.keywords(&scope)?));
        Ok(())
    }

    fn torch(&self, node: &torch::Node) -> Result<torch::Spelling, String> {
        let scope = Scope { operands: &node.inputs, is_torch: true };
        let [first] = &self.arguments[..] else { return Err("all its arguments but the first go by name".into()) };
        let function = name::in_torch(self.name, &self.variant)?;
        Ok(torch::Spelling::Expression(format!("{function}({}{})", scope.spell(first)?, self.keywords(&scope)?)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::case::Case;

    /// Why a case of this one node cannot be spelled, if it cannot.
    fn refusal(route: &str, mut node: Value) -> Option<String> {
        let slot = json!({"shape": [2], "type": {"dtype": "float32"}});
        (node["operands"], node["results"], node["arguments"]) =
            (json!([slot]), json!([slot]), json!([{"operand": 0}]));
        let graph = json!({
            "inputs": [{"id": "v0", "shape": [2], "type": {"dtype": "float32"}}],
            "nodes": [{"op": {"foreign": node}, "inputs": ["v0"], "outputs": ["v1"]}],
            "outputs": ["v1"],
        });
        let case = json!({"version": 2, "route": route, "graph": graph, "samples": [{"v0": [1, 2]}]});
        Case::from_json(&case.to_string()).and_then(|case| case.check()).err().map(|error| error.to_string())
    }

    #[test]
    fn a_case_can_name_an_operator_and_nothing_else() {
        assert_eq!(refusal("onnx-relax", json!({"name": "Elu", "attributes": {"alpha": 0.5}})), None);
        assert_eq!(refusal("torch-relax", json!({"name": "aten::__and__", "variant": "Scalar"})), None);
        let with = |value| json!({"name": "aten::elu", "attributes": {"alpha": value}});
        let refused = [
            ("onnx-relax", json!({"name": "Elu\"), print(\""})),
            ("onnx-relax", json!({"name": "Elu", "variant": "some.library"})),
            ("onnx-relax", json!({"name": "Elu", "attributes": {"a=print(1), b": 1}})),
            ("onnx-relax", json!({"name": "If", "attributes": {"b": {"graph": "[\"location\": \"x\"]", "outer": []}}})),
            ("torch-relax", json!({"name": "aten::from_file"})),
            ("torch-relax", json!({"name": "aten::__class__"})),
            ("torch-relax", json!({"name": "prim::PythonOp"})),
            ("torch-relax", json!({"name": "aten::elu", "variant": "__call__"})),
            ("torch-relax", with(json!({"torch": "load"}))),
            ("torch-relax", with(json!({"float": "print(1)"}))),
            ("torch-relax", with(json!({"operand": 7}))),
            ("torch-relax", with(json!("/etc/passwd"))),
            ("torch-relax", with(json!({"array": [1], "dtype": "O", "shape": [1]}))),
        ];
        for (route, node) in refused {
            assert!(refusal(route, node.clone()).is_some(), "{node}");
        }
    }
}
