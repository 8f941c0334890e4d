//! What every operator must say about itself.

use serde::{Deserialize, Serialize};

use crate::ir::{DType, Dice, Element, Evaluation, Interval, Intervals, Shape, TensorType, Usage, onnx, torch};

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
    Lite,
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

    /// Whether the operand is what quantized kernels take: bytes on one grid.
    pub fn is_codes(&self) -> bool {
        self.x.dtype().is_byte() && self.x.element.grid().is_some()
    }

    pub fn onnx_codes(&self) -> bool {
        self.is_onnx() && self.is_codes()
    }

    pub fn torch_codes(&self) -> bool {
        self.dialect.framework == Framework::Torch && self.is_codes()
    }

    pub fn qnnpack_codes(&self) -> bool {
        self.torch_codes() && self.dialect.engine == Engine::Qnnpack
    }

    /// Whether an operator with both a float and a quantized form in each framework fits.
    pub fn is_float_or_codes(&self) -> bool {
        self.is_float() || self.onnx_codes() || self.torch_codes()
    }

    /// As `is_float_or_codes`, for an operator with weights: PyTorch's take `quint8` only.
    pub fn takes_weights(&self) -> bool {
        self.is_float_or_codes() && !(self.torch_codes() && self.x.dtype() == DType::Int8)
    }

    /// Whether PyTorch's `prepare` and `convert` make the model.
    pub fn is_converted(&self) -> bool {
        self.torch_codes() && self.dialect.flow != Flow::Direct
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

/// An operand after the first, for the generator to supply.
#[derive(Clone, Debug)]
pub enum Operand {
    /// Another activation of the first operand's kind.
    Peer(Shape),
    /// An activation or a constant with just the first operand's type, scale and zero point.
    Alike(Shape),
    /// A weight, which may have a scale for each index along `axis`.
    Weight { shape: Shape, axis: Option<usize> },
    /// A bias to go with the weight before it.
    Bias(usize),
    /// A constant with reals in this range. It is a float, but for a quantized kernel of TFLite's.
    Constant { shape: Shape, low: f64, high: f64 },
    /// A quantized weight, whatever the first operand is.
    QuantizedWeight(Shape),
    /// Constant bytes without a grid.
    Bytes(Shape),
    /// As `Bytes`, but never signed.
    UnsignedBytes(Shape),
    /// Constant integers without a grid.
    Integers { shape: Shape, dtype: DType, low: f64, high: f64 },
    /// Another activation, of this type and without a grid.
    Plain(Shape, DType),
    /// Truth values.
    Mask(Shape),
    /// A zero point for the operand at position `of`.
    ZeroPoint { of: usize, shape: Shape },
}

/// What a node says about its types.
pub struct Signature<'a> {
    pub framework: Framework,
    pub operands: &'a [&'a TensorType],
    /// The element type that the node asks for.
    pub declared: Option<&'a Element>,
}

impl Signature<'_> {
    /// The results' type under the common rule: the first operand's, unless a kernel that takes
    /// its own output grid declares another.
    pub fn inherited(&self, has_own_grid: bool) -> Result<Element, String> {
        let x = &self.operands[0].element;
        let Some(declared) = self.declared.filter(|declared| *declared != x) else {
            return Ok(x.clone());
        };
        require!(has_own_grid && x.quant.is_some(), "its result is {x}, not {declared}");
        require!(
            declared.dtype == x.dtype && declared.grid().is_some(),
            "its result is {} with one scale, not {declared}",
            x.dtype
        );
        Ok(declared.clone())
    }
}

/// Where an operator may round when a float region is rewritten in integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Nowhere: it moves or compares codes.
    Never,
    /// Its result, once.
    Once,
    /// Its result, a bound or a fill value, to the grid of its input.
    ToInputGrid,
    /// As `ToInputGrid`, and each operand apart.
    EachOperand,
    /// Only its bias, to the grid of the products that it sums.
    Bias,
}

pub trait Operator {
    /// Whether the operator can be written at `site`.
    fn fits(site: &Site) -> bool
    where
        Self: Sized;

    /// Draws attributes and further operands that are valid at a site that fits.
    fn draw(_dice: &mut Dice, _site: &Site) -> (Self, Vec<Operand>)
    where
        Self: Sized + Default,
    {
        (Self::default(), vec![])
    }

    /// The shapes of the results, or why the operands are wrong. There is at least one operand.
    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        Ok(vec![x.shape.clone()])
    }

    /// Whether the quantized kernel takes an output scale and zero point.
    fn has_own_grid(&self, _framework: Framework) -> bool {
        false
    }

    /// The element type of the result at `position`.
    fn element(&self, signature: &Signature, _position: usize) -> Result<Element, String> {
        signature.inherited(self.has_own_grid(signature.framework))
    }

    /// Whether `evaluate` wants the stored codes of quantized operands, not the reals they mean.
    fn reads_codes(&self, _operands: usize) -> bool {
        false
    }

    /// The values within which the generator keeps the operand at `position`, so that the result is defined.
    fn domain(&self, _position: usize, _dtype: DType) -> Option<Interval> {
        None
    }

    /// The legal real results, float error included, before they are rounded to codes.
    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals>;

    fn rounding(&self) -> Rounding {
        Rounding::Once
    }

    fn usages(&self, _operands: &[&TensorType]) -> Vec<Usage> {
        vec![]
    }

    fn onnx(&self, _node: &mut onnx::Node) -> Result<(), String> {
        Err("ONNX has no such operator".into())
    }

    fn torch(&self, _node: &torch::Node) -> Result<torch::Spelling, String> {
        Err("PyTorch has no such operator".into())
    }
}

pub fn exactly<'a, const N: usize>(operands: &[&'a TensorType]) -> Result<[&'a TensorType; N], String> {
    operands.try_into().map_err(|_| format!("it takes {N} operand(s), not {}", operands.len()))
}

/// Splits off the input, weight and optional bias.
pub fn weighted<'a>(
    operands: &[&'a TensorType],
) -> Result<(&'a TensorType, &'a TensorType, Option<&'a TensorType>), String> {
    require!(matches!(operands.len(), 2 | 3), "it takes an input, a weight and an optional bias");
    Ok((operands[0], operands[1], operands.get(2).copied()))
}

/// Resolves an axis that may count from the back.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize, String> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    require!((0..rank as i64).contains(&resolved), "axis {axis} is outside rank {rank}");
    Ok(resolved as usize)
}

/// As `axis_of`, for an axis that `shapes` has accepted.
pub fn valid_axis(axis: i64, rank: usize) -> usize {
    axis.rem_euclid(rank as i64) as usize
}
