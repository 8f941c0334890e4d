//! What is chosen once for a whole case: which operators and features it may use.

use super::{Constraints, config};
use crate::ir::{
    Choices, DType, Dialect, Element, Flow, Framework, KINDS, OpKind, QParams, Site, Tag, TensorType, onnx, ops,
};
use crate::route::Route;
use crate::target::{Fq2i, KernelEngine, Options, Tvm};

/// The percentage of Relax graphs with layers in `float16`.
const WITH_HALF_LAYERS: u8 = 8;
/// The percentage of graphs, among those whose opset allows it, that use what TVM mostly fails to import.
const WITH_NARROW_TYPES: u8 = 16;
const WITH_BLOCKS: u8 = 3;
/// The percentage of graphs for a GPU whose scales may have many digits.
const WITH_LONG_SCALES: u8 = 10;
/// The percentage of graphs that open with a packed layer, where it is on offer.
const WITH_PACKED_LAYER: u8 = 3;
const NARROW_TYPES: &[DType] = {
    use DType::*;
    &[Int4, Int4, Uint4, Int2, Uint2, Float8E4m3fn, Float8E4m3fn, Float8E5m2, Float8E4m3fnuz, Float8E5m2fnuz]
};

/// How scales are rounded. Round ones make ties common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scales {
    OneDigit,
    PowersOfTwo,
    Any,
}

/// A random subset of what a graph may hold. Leaving things out makes what is left meet more often.
pub struct Style {
    pub dialect: Dialect,
    pub kinds: Vec<&'static OpKind>,
    /// The operators that the user allows, of which `kinds` may be a few.
    pub allowed: Vec<&'static OpKind>,
    /// The operators that a graph should begin with; any, if there are none.
    pub openers: &'static [&'static str],
    /// The percentage of operators that read quantized values.
    pub quantized: u8,
    /// The percentage of float results that are quantized at once.
    pub requantizing: u8,
    pub scales: Scales,
    /// The types of activations' quantized values.
    pub dtypes: Vec<DType>,
    pub per_axis: bool,
    /// Sources and results may be `float16`, so every scale must be one.
    pub half: bool,
    /// Some layers compute in `float16`.
    pub half_layers: bool,
    /// A narrow type that some tensors pass through.
    pub narrow: Option<DType>,
    /// Some tensors have a scale for each block.
    pub blocks: bool,
    /// Optional inputs are omitted, and axes and scales are spelled in the less usual way.
    pub odd_spellings: bool,
    /// Whether a dynamic quantize may lead into an integer product.
    pub dynamic_products: bool,
    /// Whether operators read quantized values on which the framework itself is wrong.
    pub unsound_kernels: bool,
    /// Whether the graph is for a GPU, and what runs its kernels if that is emulated.
    pub is_on_gpu: bool,
    pub engine: Option<KernelEngine>,
}

impl Style {
    /// Whether images have their channels last, and operators are TFLite's builtins.
    pub fn is_tflite(&self) -> bool {
        self.dialect.framework == Framework::Tflite
    }

    /// Whether any float operator may stand between a dequantize and a quantize, with any scales.
    pub fn is_qdq(&self) -> bool {
        matches!(self.dialect.framework, Framework::Onnx | Framework::Aten)
    }

    /// Whether there are quantized kernels for quantized values of this type.
    pub fn has_kernels(&self, dtype: DType) -> bool {
        dtype.is_byte() || (self.is_tflite() && dtype == DType::Int16)
    }

    pub fn has_float16(&self) -> bool {
        self.engine != Some(KernelEngine::Oclgrind)
    }

    /// WGSL has no bytes, so only a packed weight is quantized there.
    pub fn has_bytes(&self) -> bool {
        self.engine != Some(KernelEngine::Wgpu)
    }

    /// Without what the GPU lacks, and without what only an importer gets wrong: a CPU shows that for less.
    fn on_gpu(self, choices: &mut Choices) -> Self {
        let (has_bytes, half_layers) = (self.has_bytes(), self.has_float16() && self.is_qdq() && choices.sometimes());
        Self {
            quantized: if has_bytes && !self.is_qdq() { self.quantized } else { 0 },
            requantizing: if has_bytes && choices.evenly() { self.requantizing } else { 0 },
            // TVM writes only seven digits of a scale into a kernel's source, which would hide all else.
            scales: if choices.chance(WITH_LONG_SCALES) { self.scales } else { Scales::OneDigit },
            // Each scale takes choices, and an axis may be long.
            per_axis: self.per_axis && choices.sometimes(),
            half: self.half && self.has_float16(),
            half_layers,
            narrow: None,
            blocks: false,
            odd_spellings: false,
            ..self
        }
    }

    pub fn draw(choices: &mut Choices, constraints: &Constraints, options: &Options) -> Self {
        let dialect = constraints.route.dialect(options);
        let is_onnx = dialect.framework == Framework::Onnx;
        let allows = |name| ops::kind(name).is_some_and(|kind| constraints.allows(kind));
        let allowed: Vec<_> = KINDS
            .iter()
            .filter(|kind| !(kind.plain)().is_boundary())
            .filter(|kind| constraints.allows(kind) && is_offered(kind, constraints.route, dialect))
            .collect();
        // A dynamically quantized model has float operators between its dynamic linears.
        let may_be_dynamic = dialect.framework == Framework::Torch && dialect.flow != Flow::Fx;
        let is_dynamic = may_be_dynamic
            && allowed.iter().any(|kind| kind.name == "dynamic_linear")
            && choices.chance(config::DYNAMIC_MODELS);
        let mut swarm = fastrand::Rng::with_seed(choices.seed().into());
        let is_usual = |kind: &&OpKind| !kind.has(Tag::RelaxOnly) || constraints.ops.is_some();
        let usual: Vec<_> = allowed.iter().copied().filter(is_usual).collect();
        let few: Vec<_> = usual.iter().copied().filter(|_| swarm.u8(..100) < Choices::SOMETIMES).collect();
        let packed = allowed.iter().find(|kind| !is_usual(kind)).filter(|_| swarm.u8(..100) < WITH_PACKED_LAYER);
        let mut dtypes = choices.pick(&[vec![DType::Uint8], vec![DType::Int8], vec![DType::Uint8, DType::Int8]]);
        // `FakeQuantizationToInteger` leaves a region alone if any part of it is unusual, so most of its
        // graphs are as a quantizer writes them: bytes around each operator.
        let is_as_quantized = options.fq2i != Fq2i::Off && !choices.rarely();
        let half = is_onnx && dialect.opset >= 19 && !is_as_quantized && choices.sometimes();
        match dialect.framework {
            _ if is_as_quantized => {}
            Framework::Onnx if dialect.opset >= 21 && choices.evenly() => dtypes.extend([DType::Uint16, DType::Int16]),
            Framework::Tflite => dtypes = vec![choices.pick(config::TFLITE_TYPES)],
            Framework::Aten if choices.rarely() => dtypes.push(DType::Int16),
            Framework::Torch if dialect.flow != Flow::Direct || dialect.is_exported || !choices.rarely() => {
                dtypes = vec![DType::Uint8]
            }
            _ => {}
        }
        let is_modern = is_onnx && constraints.route.tvm() == Tvm::Relax;
        let narrow = Some(choices.pick(NARROW_TYPES)).filter(|dtype| onnx::first_opset(*dtype) <= dialect.opset);
        let narrow = narrow.filter(|_| is_modern && choices.chance(WITH_NARROW_TYPES));
        let blocks = is_modern
            && dialect.opset >= 21
            && choices.chance(if narrow.is_some() { Choices::RARELY } else { WITH_BLOCKS });
        let kinds = if few.len() > 2 && !is_dynamic && choices.evenly() { few } else { usual };
        let more = config::FAVOURED_IN_TFLITE.iter().filter(|_| dialect.framework == Framework::Tflite);
        let favoured =
            config::FAVOURED.iter().chain(more).filter_map(|name| kinds.iter().find(|kind| kind.name == *name));
        let style = Self {
            dialect,
            kinds: kinds.iter().chain(favoured).chain(packed).copied().collect(),
            openers: match dialect.framework {
                _ if packed.is_some() => &["packed_linear"],
                // `relay.quantize` leaves alone all that comes before the first layer with weights.
                Framework::Float => &["conv2d", "conv1d", "linear"],
                _ if is_dynamic => &["dynamic_linear"],
                _ => &[],
            },
            allowed,
            quantized: match dialect.framework {
                Framework::Onnx if options.fq2i != Fq2i::Off => 0,
                Framework::Onnx if constraints.route.tvm() == Tvm::Relay => choices.pick(config::RELAY_QUANTIZED),
                Framework::Onnx => choices.pick(config::RELAX_QUANTIZED),
                Framework::Torch if is_dynamic => 0,
                Framework::Torch => choices.pick(config::TORCH_QUANTIZED),
                Framework::Tflite => choices.pick(config::TFLITE_QUANTIZED),
                Framework::Aten | Framework::Float => 0,
            },
            requantizing: match dialect.framework {
                _ if is_as_quantized => 100,
                Framework::Onnx | Framework::Aten | Framework::Tflite => choices.pick(config::REQUANTIZING),
                Framework::Torch | Framework::Float => 0,
            },
            scales: choices.pick(&[Scales::OneDigit, Scales::PowersOfTwo, Scales::Any]),
            dtypes,
            per_axis: (!is_onnx || dialect.opset >= 13) && choices.evenly(),
            half,
            half_layers: (is_modern || dialect.framework == Framework::Aten) && choices.chance(WITH_HALF_LAYERS),
            narrow,
            blocks,
            odd_spellings: is_onnx && choices.sometimes(),
            dynamic_products: allows("dynamic_linear") || allows("matmul_integer"),
            unsound_kernels: dialect.framework == Framework::Tflite && choices.chance(config::WITH_UNSOUND_KERNELS),
            is_on_gpu: options.is_on_gpu(),
            engine: options.kernel_engine(),
        };
        if style.is_on_gpu { style.on_gpu(choices) } else { style }
    }
}

fn is_offered(kind: &OpKind, route: Route, dialect: Dialect) -> bool {
    match dialect.framework {
        _ if kind.has(Tag::RelaxOnly) => route == Route::OnnxRelax,
        _ if dialect.is_exported => kind.has(Tag::Exportable),
        Framework::Float => kind.has(Tag::Layers),
        Framework::Torch => !kind.has(Tag::Indices),
        Framework::Tflite => (kind.plain)().is_boundary() || ops::tflite::builtin(kind.name).is_some(),
        _ => true,
    }
}

impl Constraints {
    pub fn has_operators(&self) -> bool {
        KINDS.iter().any(|kind| self.allows(kind) && available(kind, self.route))
    }
}

/// Whether the generator can put this operator on this route.
pub fn available(kind: &OpKind, route: Route) -> bool {
    let dialects = [false, true].map(|via_onnx| {
        let mut options = Options { via_onnx, opset: route.tvm().newest_opset(), ..Options::default() };
        options.keep(&route.options());
        route.dialect(&options)
    });
    let mut elements = vec![Element::FLOAT, Element::quantized(DType::Uint8, QParams::new(1.0, 0))];
    // Plain integers are worked on in Relax alone.
    elements.extend((route.tvm() == Tvm::Relax).then_some(Element::plain(DType::Uint8)));
    itertools::iproduct!(dialects, elements, 1..=4).any(|(dialect, element, rank)| {
        let exists = element.quant.is_none() || dialect.framework != Framework::Float;
        exists
            && is_offered(kind, route, dialect)
            && kind.fits(&Site { dialect, x: &TensorType::new(vec![2; rank], element) })
    })
}
