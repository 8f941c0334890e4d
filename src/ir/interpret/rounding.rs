//! Where each operator may round when `FakeQuantizationToInteger` rewrites its region in integers.

use crate::ir::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// Nowhere: it moves or compares quantized values.
    Never,
    /// Its result, once.
    Once,
    /// Its result, a bound or a fill value, to the scale of its input.
    ToInputScale,
    /// As `ToInputScale`, and each operand apart.
    EachOperand,
    /// Only its bias, to the scale of the products that it sums.
    Bias,
}

impl Op {
    pub fn rounding(&self) -> Rounding {
        use Op::*;
        match self {
            Dequantize(_) | Relu(_) | Compare(_) | Argmax(_) | Gather(_) | Slice(_) | Split(_) => Rounding::Never,
            MaxPool2d(_) | GlobalMaxPool2d(_) | ReduceMax(_) | ReduceMin(_) => Rounding::Never,
            Reshape(_) | Flatten(_) | Transpose(_) | Expand(_) | Squeeze(_) | Unsqueeze(_) => Rounding::Never,
            Resize(resize) if resize.only_copies() => Rounding::Never,
            Relu6(_) | Clip(_) | Mul(_) | MulScalar(_) => Rounding::ToInputScale,
            AvgPool2d(_) | Mean(_) | Pad(_) | Resize(_) => Rounding::ToInputScale,
            Linear(_) | Matmul(_) | Conv1d(_) | Conv2d(_) | ConvTranspose2d(_) => Rounding::Bias,
            Gemm(gemm) if gemm.alpha == 1.0 && gemm.beta == 1.0 => Rounding::Bias,
            Add(_) | Sub(_) | AddScalar(_) | Maximum(_) | Minimum(_) | Where(_) => Rounding::EachOperand,
            Gemm(_) | LeakyRelu(_) | Prelu(_) | BatchNorm(_) | GlobalAvgPool2d(_) => Rounding::EachOperand,
            _ => Rounding::Once,
        }
    }
}
