//! Where an operator stands: in which framework, and on which operands.

use serde::{Deserialize, Serialize};

use crate::ir::{DType, Element, TensorType};

/// Returns the formatted reason as an error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($reason)+));
        }
    };
}
pub(crate) use require;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    Onnx,
    /// PyTorch's quantized tensors and kernels.
    Torch,
    /// PyTorch, with quantization written out in core ATen operators.
    Aten,
    /// TFLite, whose images have their channels last.
    Tflite,
    /// No quantized tensor at all, in operators that ONNX and PyTorch both have.
    Float,
}

/// How a PyTorch model gets its quantized modules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flow {
    /// They are constructed, with their parameters set directly.
    Direct,
    /// `prepare` and `convert`.
    Eager,
    /// `prepare_qat` and `convert`.
    Qat,
    /// `prepare_fx` and `convert_fx`.
    Fx,
}

/// The library behind PyTorch's quantized kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Fbgemm,
    Qnnpack,
}

/// The language in which a whole graph is written.
#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub framework: Framework,
    pub opset: u8,
    pub flow: Flow,
    pub engine: Engine,
    /// The PyTorch model is exported to ONNX before TVM sees it.
    pub is_exported: bool,
}

/// A place for an operator: the dialect, and the type of the first operand.
pub struct Site<'a> {
    pub dialect: Dialect,
    pub x: &'a TensorType,
}

impl Site<'_> {
    pub fn is_onnx(&self) -> bool {
        self.dialect.framework == Framework::Onnx
    }

    /// Whether the operator must have a spelling in ONNX.
    pub fn needs_onnx(&self) -> bool {
        matches!(self.dialect.framework, Framework::Onnx | Framework::Float)
    }

    pub fn is_float(&self) -> bool {
        self.x.dtype() == DType::Float32
    }

    /// Whether the operand is what quantized kernels take: bytes with one scale and zero point.
    pub fn is_quantized_byte(&self) -> bool {
        self.x.dtype().is_byte() && self.x.element.qparams().is_some()
    }

    pub fn is_onnx_quantized(&self) -> bool {
        self.is_onnx() && self.is_quantized_byte()
    }

    pub fn is_torch_quantized(&self) -> bool {
        self.dialect.framework == Framework::Torch && self.is_quantized_byte()
    }

    pub fn is_qnnpack_quantized(&self) -> bool {
        self.is_torch_quantized() && self.dialect.engine == Engine::Qnnpack
    }

    /// Whether an operator with both a float and a quantized form in each framework fits.
    pub fn is_float_or_quantized(&self) -> bool {
        self.is_float() || self.is_onnx_quantized() || self.is_torch_quantized()
    }

    /// As `is_float_or_quantized`, for an operator with weights: PyTorch's take `quint8` only.
    pub fn takes_weights(&self) -> bool {
        self.is_float_or_quantized() && !(self.is_torch_quantized() && self.x.dtype() == DType::Int8)
    }

    /// Whether PyTorch's `prepare` and `convert` make the model.
    pub fn is_converted(&self) -> bool {
        self.is_torch_quantized() && self.dialect.flow != Flow::Direct
    }

    /// Whether the graph is not in ONNX or has at least this opset.
    pub fn has_opset(&self, opset: u8) -> bool {
        !self.needs_onnx() || self.dialect.opset >= opset
    }

    pub fn rank(&self) -> usize {
        self.x.rank()
    }

    pub fn shape(&self) -> &[usize] {
        &self.x.shape
    }
}

/// What a node says about its types.
pub struct NodeTypes<'a> {
    pub framework: Framework,
    pub operands: &'a [&'a TensorType],
    /// The element type that the node asks for.
    pub declared: Option<&'a Element>,
}

impl NodeTypes<'_> {
    /// The results' type under the common rule: the first operand's, unless a kernel that takes
    /// its own output qparams declares another.
    pub fn inherited(&self, has_own_qparams: bool) -> Result<Element, String> {
        let x = &self.operands[0].element;
        let Some(declared) = self.declared.filter(|declared| *declared != x) else {
            return Ok(x.clone());
        };
        require!(has_own_qparams && x.quant.is_some(), "its result is {x}, not {declared}");
        require!(
            declared.dtype == x.dtype && declared.qparams().is_some(),
            "its result is {} with one scale, not {declared}",
            x.dtype
        );
        Ok(declared.clone())
    }
}
