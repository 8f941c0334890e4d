//! The ranges and ratios of TFLite graphs. A list is picked from evenly, so repeats are weights.

use crate::tensor::DType::{self, Int8, Int16, Uint8};

/// The codes of a whole graph.
pub const CODES: &[DType] = &[Int8, Uint8, Int8, Uint8, Int8, Int16];
/// The percentage of operators that read floats though they could read codes, for a whole graph.
pub const FLOATS: &[u8] = &[0, 0, 0, 15, 60];
/// The percentage of operators that read codes though TVM refuses that form, or LiteRT gets it wrong.
pub const CODES_ANYWAY: u8 = 3;
/// The operators whose quantized form TVM 0.27 refuses.
pub const REFUSED: &[&str] =
    &["matmul", "gelu", "prelu", "argmax", "gather", "squeeze", "unsqueeze", "transpose", "slice", "split", "pad"];
/// Operators that are drawn more often: real models are made of them, and they have the most options.
pub const FAVOURED: &[&str] = &[
    "conv2d",
    "conv2d",
    "conv2d",
    "conv2d",
    "linear",
    "linear",
    "avg_pool2d",
    "max_pool2d",
    "add",
    "concat",
    "resize",
];
/// The percentage of operators with a fused activation, among those that can have one.
pub const FUSED: u8 = 45;
/// The percentage of weights that are inputs of the model, and of float ones that are dequantized.
pub const COMPUTED_WEIGHTS: u8 = 6;
/// The percentage of graphs with a transposed convolution that are first converted to NCHW. In NHWC
/// TVM 0.27 cannot build it, which hides all else.
pub const CONVERTED_TO_NCHW: u8 = 85;

/// No generated float comes near this, so a bound beyond it need not be kept.
pub const FAR: f64 = 1e5;
pub const KERNELS: &[usize] = &[2, 3, 1, 3, 4];
pub const STRIDES: &[usize] = &[2, 1, 2, 3];
pub const MULTIPLIERS: &[usize] = &[1, 2, 1, 3];
/// The factor and the divisor of a resized axis.
pub const RATIOS: &[(usize, usize)] = &[(2, 1), (1, 1), (3, 2), (1, 2), (3, 1), (3, 4), (5, 2)];
pub const BETAS: &[f64] = &[1.0, 0.5, 2.0];
