//! The generator's ranges and ratios. A list is picked from evenly, so repeats are weights.

use crate::ir::DType;

/// Operators in a graph. Compile time grows with them, and few bugs need more than two.
pub const OPERATORS: &[usize] = &[1, 2, 2, 1, 2, 3, 3, 4, 6, 0];
/// Operators added to a graph that is being mutated.
pub const ADDED_OPERATORS: &[usize] = &[1, 1, 2, 3];
/// On a GPU each kernel is scheduled and emulated apart, so a longer chain only costs more.
pub const MOST_OPERATORS_ON_GPU: usize = 3;
/// A larger tensor is not built upon.
pub const MAX_ELEMENTS: usize = 240;
/// The same on a GPU, where a tensor must be larger than a tile.
pub const MAX_GPU_ELEMENTS: usize = 1100;
/// These run in a group of hundreds of threads for each row, however short, so their tensors must be small.
pub const ROWS: &[&str] = &["reduce_max", "argmax", "prod", "softmax", "log_softmax", "layer_norm", "rms_norm"];
pub const MOST_IN_ROWS: usize = 130;
/// These get about as many threads as they have terms.
pub const SUMS: &[&str] = &["sum", "sum", "mean"];
/// Operators that exist for quantization alone. They are drawn whichever form is preferred.
pub const QUANTIZING: &[&str] = &["dynamic_linear", "dynamic_quantize", "matmul_integer", "conv_integer", "requantize"];

/// Operators that are drawn more often: they fit only images, and have the most attributes.
pub const FAVOURED: &[&str] = &["conv2d", "conv2d", "conv_transpose2d", "avg_pool2d", "max_pool2d"];

/// Those that are favoured in TFLite besides, since its models are made of them.
pub const FAVOURED_IN_TFLITE: &[&str] = &["conv2d", "conv2d", "linear", "linear", "add", "concat", "resize"];

pub const RANKS: &[usize] = &[4, 2, 4, 3, 1, 4, 2, 4, 3, 1, 5, 0];
pub const BATCHES: &[usize] = &[1, 1, 2];
pub const CHANNELS: &[usize] = &[2, 1, 3, 4];
/// Mostly odd, since even sizes hide mistakes in padding and strides.
pub const SIZES: &[usize] = &[3, 4, 5, 2, 5, 1, 7];
pub const WIDE_SIZES: &[usize] = &[3, 4, 5, 2, 8, 1, 16];

/// The percentage of operators that read quantized values and not floats, for a whole graph.
pub const RELAX_QUANTIZED: &[u8] = &[0, 0, 0, 15, 50];
pub const RELAY_QUANTIZED: &[u8] = &[100, 100, 100, 50, 0];
pub const TORCH_QUANTIZED: &[u8] = &[100, 100, 100, 75];
pub const TFLITE_QUANTIZED: &[u8] = &[100, 100, 85, 60, 30];
/// The type of a TFLite graph's quantized values.
pub const TFLITE_TYPES: &[DType] = &[DType::Int8, DType::Uint8, DType::Int8, DType::Uint8, DType::Int8, DType::Int16];
/// The percentage of TFLite's weights that are inputs of the model.
pub const COMPUTED_WEIGHTS: u8 = 6;
/// The percentage of graphs with kernels that the framework gets wrong. A crash can still be found on them.
pub const WITH_UNSOUND_KERNELS: u8 = 3;
/// The percentage of TFLite graphs with a transposed convolution that are converted to NCHW. TVM 0.27 crashes
/// on one in NHWC, which hides all else.
pub const CONVERTED_TO_NCHW: u8 = 85;
/// The percentage of PyTorch models that are quantized dynamically.
pub const DYNAMIC_MODELS: u8 = 18;
/// The percentage of float results that are quantized at once, for a whole graph.
pub const REQUANTIZING: &[u8] = &[100, 75, 50];

/// A scale as a multiple of the one that just covers the data. Below 1 the ends saturate.
pub const HEADROOM: &[f64] = &[1.0, 0.7, 1.4, 1.0, 2.5, 0.4];
/// A kernel whose results span fewer of its input's steps than this keeps the input's qparams.
pub const NARROWEST_STEPS: f64 = 8.0;
/// How far a zero point may stray from the one that suits the data, as a share of the range.
pub const ZERO_POINT_DRIFT: f64 = 0.12;
/// The magnitude of a float input that no scale describes.
pub const INPUT_SPAN: f64 = 4.0;
/// Multiples of `INPUT_SPAN` that an input's quantized range may cover.
pub const INPUT_STRETCH: &[f64] = &[1.0, 2.0, 0.25, 3.0];
/// The percentage of ONNX inputs that are `int32` values, as accumulators are.
pub const INT32_INPUTS: u8 = 4;
/// The magnitude of `int32` values.
pub const INT32_SPAN: f64 = 30_000.0;
/// The greatest magnitude of a weight's quantized value.
pub const WEIGHT_MAGNITUDES: &[f64] = &[127.0, 127.0, 20.0, 3.0];
/// Without VNNI, fbgemm and ONNX Runtime add two products of bytes in `int16`. With weights of
/// this magnitude that cannot saturate.
pub const UNSATURATING_WEIGHT: f64 = 63.0;

/// What a graph is about. Without one, the operators that belong together would seldom meet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Theme {
    /// Quantized convolutions, pools and dense layers.
    Layers,
    Transformer,
    /// Arithmetic on quantized values, as low-bit weights need.
    Integers,
    /// Linear layers whose weights torchao holds.
    WeightOnly,
}

/// What a graph on each TVM is about. The newer operators would crowd out Relay's quantized kernels.
pub const RELAX_THEMES: &[Theme] = {
    use Theme::*;
    &[Layers, Layers, Layers, Layers, Layers, Transformer, Transformer, Transformer, Integers, Integers]
};
/// The percentage of other graphs that may hold a transformer's operators.
pub const OTHER_TRANSFORMERS: u8 = 8;
/// Where no more operators than this are allowed, a theme rules none out.
pub const FEW_OPERATORS: usize = 33;
/// The percentage of a transformer's steps that are a whole idiom, and of an integer graph's that work on integers.
pub const IDIOMS: u8 = 25;
pub const ON_INTEGERS: u8 = 80;
/// Operators that are drawn more often in transformers and on integers, for their many forms.
pub const MANY_FORMS: &[&str] =
    &["gather", "gather", "div", "div", "sub", "pow", "where", "slice", "expand", "reshape"];
/// The types in which integers are worked on. Low-bit weights come packed in bytes.
pub const INTEGER_TYPES: &[DType] = {
    use DType::*;
    &[Uint8, Int8, Int32, Int64, Uint8, Int8, Int32, Int64, Int16, Bool]
};
pub const CASTS_OF_FLOATS: &[DType] = {
    use DType::*;
    &[Int32, Float16, Int32, Int64, Int16, Int8, Bool]
};
pub const CASTS_OF_INTEGERS: &[DType] = {
    use DType::*;
    &[Float32, Int32, Float32, Int64, Int8, Uint8, Int16, Float16, Bool]
};
