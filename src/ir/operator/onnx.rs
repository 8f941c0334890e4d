//! What an operator writes its ONNX spelling with.

use std::fmt::Debug;

use serde::Serialize;

use crate::ir::{DType, Site, TensorType, python};

/// Each type's number in `TensorProto.DataType`, and the first opset that casts or quantizes to it.
const TYPES: [(DType, i64, u8); 17] = [
    (DType::Float32, 1, 1),
    (DType::Uint8, 2, 1),
    (DType::Int8, 3, 1),
    (DType::Uint16, 4, 1),
    (DType::Int16, 5, 1),
    (DType::Int32, 6, 1),
    (DType::Int64, 7, 1),
    (DType::Bool, 9, 1),
    (DType::Float16, 10, 1),
    (DType::Float8E4m3fn, 17, 19),
    (DType::Float8E4m3fnuz, 18, 19),
    (DType::Float8E5m2, 19, 19),
    (DType::Float8E5m2fnuz, 20, 19),
    (DType::Uint4, 21, 21),
    (DType::Int4, 22, 21),
    (DType::Uint2, 25, 25),
    (DType::Int2, 26, 25),
];

fn row(dtype: DType) -> (DType, i64, u8) {
    TYPES.into_iter().find(|(known, ..)| *known == dtype).expect("ONNX has every type")
}

pub fn type_number(dtype: DType) -> i64 {
    row(dtype).1
}

pub fn numbered(number: i64) -> Option<DType> {
    TYPES.into_iter().find_map(|(dtype, known, _)| (known == number).then_some(dtype))
}

pub fn first_opset(dtype: DType) -> u8 {
    row(dtype).2
}

/// The statements of a model's `build` function.
#[derive(Default)]
pub struct Script {
    pub nodes: Vec<String>,
    /// Initializers: a name and a NumPy expression.
    pub constants: Vec<(String, String)>,
}

/// One graph node, being written as one or more ONNX nodes.
pub struct Node<'a> {
    pub site: Site<'a>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub operands: &'a [&'a TensorType],
    pub results: &'a [&'a TensorType],
    pub script: &'a mut Script,
}

/// An ONNX node that is not yet part of the script.
#[must_use]
pub struct Call {
    op_type: &'static str,
    inputs: Vec<String>,
    attributes: String,
}

impl Call {
    pub fn new(op_type: &'static str, inputs: impl IntoIterator<Item = String>) -> Self {
        Self { op_type, inputs: inputs.into_iter().collect(), attributes: String::new() }
    }

    /// A node of ONNX Runtime's own domain.
    pub fn microsoft(op_type: &'static str, inputs: impl IntoIterator<Item = String>) -> Self {
        Self::new(op_type, inputs).set("domain", "com.microsoft")
    }

    /// Sets an attribute. Rust's debug form of numbers, lists and static strings is valid Python.
    pub fn set(mut self, name: &str, value: impl Debug) -> Self {
        self.attributes += &format!(", {name}={value:?}");
        self
    }

    /// Sets an attribute unless it has ONNX's default, which importers must then supply.
    pub fn unless<T: Debug + PartialEq>(self, name: &str, value: T, default: T) -> Self {
        if value == default { self } else { self.set(name, value) }
    }

    /// As `unless`, for a choice whose name in JSON is ONNX's.
    pub fn choice<T: Serialize>(self, name: &str, value: T, default: T) -> Self {
        let text = |choice: T| serde_json::json!(choice).as_str().unwrap_or_default().to_string();
        self.unless(name, text(value), text(default))
    }

    pub fn flag(self, name: &str, value: bool) -> Self {
        self.unless(name, u8::from(value), 0)
    }

    pub fn line(mut self, outputs: &[String]) -> String {
        while self.inputs.last().is_some_and(String::is_empty) {
            self.inputs.pop();
        }
        format!("node({:?}, {:?}, {outputs:?}{})", self.op_type, self.inputs, self.attributes)
    }
}

impl Node<'_> {
    pub fn opset(&self) -> u8 {
        self.site.dialect.opset
    }

    pub fn is_quantized(&self) -> bool {
        self.site.x.is_quantized()
    }

    pub fn check_types(&self, dtypes: &[DType]) -> Result<(), String> {
        match dtypes.iter().find(|dtype| first_opset(**dtype) > self.opset()) {
            Some(dtype) => Err(format!("{dtype} needs opset {}", first_opset(*dtype))),
            None => Ok(()),
        }
    }

    pub fn input(&self, position: usize) -> String {
        self.inputs.get(position).cloned().unwrap_or_default()
    }

    /// A standard node on all the operands.
    pub fn call(&self, op_type: &'static str) -> Call {
        Call::new(op_type, self.inputs.clone())
    }

    /// Writes the node that gives the results.
    pub fn finish(&mut self, call: Call) -> Result<(), String> {
        self.script.nodes.push(call.line(&self.outputs));
        Ok(())
    }

    /// Writes a node that gives an intermediate tensor, and returns that tensor's name.
    pub fn intermediate(&mut self, role: &str, call: Call) -> String {
        let name = format!("{}_{role}", self.outputs[0]);
        self.script.nodes.push(call.line(std::slice::from_ref(&name)));
        name
    }

    fn define(&mut self, name: String, expression: String) -> String {
        if !self.script.constants.iter().any(|(known, _)| *known == name) {
            self.script.constants.push((name.clone(), expression));
        }
        name
    }

    /// A constant that belongs to this node.
    pub fn constant(&mut self, role: &str, values: &[f64], shape: &[usize]) -> String {
        let name = format!("{}_{role}", self.outputs[0]);
        self.define(name, python::literal(values, shape, DType::Float32))
    }

    pub fn scalar(&mut self, role: &str, value: f64) -> String {
        self.constant(role, &[value], &[])
    }

    pub fn integers(&mut self, role: &str, values: impl Debug) -> String {
        let name = format!("{}_{role}", self.outputs[0]);
        self.define(name, format!("np.array({values:?}, \"int64\")"))
    }

    /// The scale and zero point of a quantized tensor, as constants named after `owner`.
    pub fn parameters(
        &mut self,
        owner: &str,
        ty: &TensorType,
        scale_dtype: DType,
        as_vector: bool,
    ) -> Result<[String; 2], String> {
        let quant = ty.quant().ok_or_else(|| format!("{owner} must be quantized"))?;
        let (mut scale, mut zero) = python::parameters(quant);
        if as_vector && quant.axis.is_none() {
            (scale, zero) = (format!("[{scale}]"), format!("[{zero}]"));
        }
        let reshape = quant.block.map(|_| format!(".reshape({:?})", quant.shape(&ty.shape))).unwrap_or_default();
        let scale = format!("np.array({scale}, \"{scale_dtype}\"){reshape}");
        let zero = format!("np.array({zero}, \"{}\"){reshape}", ty.dtype());
        Ok([self.define(format!("{owner}_scale"), scale), self.define(format!("{owner}_zero"), zero)])
    }

    /// An operand with its scale and zero point, as a QOperator takes it.
    pub fn triple(&mut self, position: usize) -> Result<Vec<String>, String> {
        let (name, ty) = (self.input(position), self.operands[position]);
        crate::ir::require!(ty.dtype().is_byte(), "{name} must have an 8-bit type");
        let [scale, zero] = self.parameters(&format!("{}_in{position}", self.outputs[0]), ty, DType::Float32, false)?;
        Ok(vec![name, scale, zero])
    }

    /// The first `count` operands as triples, then the result's scale and zero point.
    pub fn quantized_inputs(&mut self, count: usize) -> Result<Vec<String>, String> {
        let mut inputs = vec![];
        for position in 0..count {
            inputs.extend(self.triple(position)?);
        }
        let (name, ty) = (self.outputs[0].clone(), self.results[0]);
        inputs.extend(self.parameters(&name, ty, DType::Float32, false)?);
        Ok(inputs)
    }

    /// The float operator, or on a quantized operand its counterpart from ONNX Runtime's domain.
    pub fn either(&mut self, float: &'static str, quantized: &'static str) -> Result<Call, String> {
        if self.is_quantized() {
            Ok(Call::microsoft(quantized, self.quantized_inputs(self.operands.len())?))
        } else {
            Ok(self.call(float))
        }
    }
}

/// An operator whose axes were an attribute until opset 13, and are an input since.
pub fn with_axes(node: &mut Node, op_type: &'static str, role: &str, x: String, axes: &[i64]) -> Call {
    match node.opset() {
        _ if axes.is_empty() => Call::new(op_type, [x]),
        13.. => Call::new(op_type, [x, node.integers(role, axes)]),
        _ => Call::new(op_type, [x]).set("axes", axes),
    }
}
