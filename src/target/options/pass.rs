//! The passes that a user may apply to a model that Relax has imported.
//!
//! Each is declared once: its name, its place in an order, how it is called, the pattern that makes it
//! fire, and what it may do to values.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::ir::Choices;

/// A legal order runs through these from first to last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// It needs the operators that `DecomposeOpsForInference` takes apart.
    Whole,
    /// It rewrites Relax's own operators.
    Operators,
    /// It leaves no operators where the passes before it would look for them.
    Last,
    /// What it decides holds only for the graph as it then stands.
    InPlace,
    Lifting,
    Bundling,
    /// It works on kernels, so `LegalizeOps` goes before it.
    Kernels,
    /// It schedules kernels for a CPU.
    Schedules,
    /// It is one of dlight's rules that a GPU's default pipeline leaves out.
    GpuRules,
}

/// A kind of kernel that dlight has a rule for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Product,
    /// A product with a packed weight.
    Packed,
    Reduction,
    Image,
    Transpose,
    Norm,
}

/// What makes a pass fire. The generator builds it, with its near misses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motif {
    /// Any graph.
    Any,
    /// One of these operators, and whatever follows it.
    After(&'static [&'static str]),
    ParallelProducts,
    ChainedProducts,
    ProductOfSum,
    ProductOfGather,
    ProductOfTranspose,
    ConcatOfTransposes,
    /// An elementwise operator on a tensor that dies there, or on an alias of one that does not.
    DyingOperand,
    NormalizedConvolution,
    Reshapes,
    /// The same operator twice on the same operands.
    Repetition,
    /// Operators on weights alone.
    Constants,
    Kernel(Kernel),
}

/// What a pass may do to values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// At most it orders sums and products otherwise.
    Reassociates,
    CastsToHalf,
    Approximates,
}

struct Declaration {
    name: &'static str,
    phase: Phase,
    /// The Python expression of the new module, if it is not `relax.transform.NAME()(mod)`.
    call: Option<&'static str>,
    motif: Motif,
    effect: Effect,
    /// How often it is drawn.
    weight: usize,
}

const fn pass(name: &'static str, phase: Phase, motif: Motif, weight: usize) -> Declaration {
    Declaration { name, phase, call: None, motif, effect: Effect::Reassociates, weight }
}

const IMAGES: Motif = Motif::After(&["conv2d", "conv2d", "conv2d", "conv_transpose2d"]);
const LAYERS: Motif = Motif::After(&["matmul", "linear", "conv2d"]);
const SUMS: Motif = Motif::After(&["matmul", "linear", "conv2d", "mean", "softmax", "layer_norm"]);

static PASSES: &[Declaration] = {
    use Motif::*;
    use Phase::*;
    &[
        pass("FoldBatchnormToConv2D", Whole, NormalizedConvolution, 2),
        pass("CombineParallelMatmul", Operators, ParallelProducts, 6),
        pass("AdjustMatmulOrder", Operators, ChainedProducts, 4),
        pass("ExpandMatmulOfSum", Operators, ProductOfSum, 3),
        pass("ReorderTakeAfterMatmul", Operators, ProductOfGather, 3),
        pass("ReorderPermuteDimsAfterConcat", Operators, ConcatOfTransposes, 3),
        pass("FuseTransposeMatmul", Operators, ProductOfTranspose, 6),
        Declaration {
            call: Some(r#"convert_layout(mod, "NHWC", "OHWI")"#),
            ..pass("ConvertLayout", Operators, IMAGES, 6)
        },
        Declaration {
            call: Some(r#"convert_layout(mod, "NCHW", "OIHW")"#),
            ..pass("ConvertLayoutToNCHW", Operators, IMAGES, 2)
        },
        pass("OptimizeLayoutTransform", Operators, IMAGES, 1),
        Declaration {
            effect: Effect::CastsToHalf,
            ..pass("ToMixedPrecision", Operators, After(&["matmul", "conv2d", "linear", "matmul_integer"]), 5)
        },
        Declaration {
            effect: Effect::Approximates,
            ..pass("FastMathTransform", Operators, After(&["softmax", "tanh", "exp", "erf", "gelu"]), 3)
        },
        Declaration { call: Some("fuse_by_patterns(mod)"), ..pass("FuseOpsByPattern", Last, LAYERS, 3) },
        Declaration { call: Some("convert_to_blocks(mod)"), ..pass("ConvertLayoutToBlocks", Last, IMAGES, 2) },
        pass("FoldConstant", Operators, Constants, 3),
        pass("EliminateCommonSubexpr", Operators, Repetition, 2),
        pass("RemoveRedundantReshape", Operators, Reshapes, 2),
        pass("CanonicalizeBindings", Operators, Any, 1),
        pass("DeadCodeElimination", Operators, Any, 1),
        pass("TopologicalSort", Operators, Any, 1),
        pass("Normalize", Operators, Any, 0),
        pass("ConvertToDataflow", Operators, Any, 0),
        pass("DecomposeOpsForInference", Operators, Any, 0),
        pass("DataflowUseInplaceCalls", InPlace, DyingOperand, 6),
        pass("LiftTransformParams", Lifting, Constants, 3),
        pass("BundleModelParams", Bundling, Any, 1),
        pass("LegalizeOps", Kernels, Any, 0),
        pass("AnnotateTIROpPattern", Kernels, Any, 0),
        Declaration {
            call: Some("relax.transform.FuseOps()(relax.transform.AnnotateTIROpPattern()(mod))"),
            ..pass("FuseOps", Kernels, Any, 2)
        },
        pass("FuseTIR", Kernels, Any, 0),
        pass("RewriteDataflowReshape", Kernels, Reshapes, 1),
        pass("InlinePrivateFunctions", Kernels, Any, 1),
        pass("RemoveUnusedOutputs", Kernels, Any, 1),
        pass("RemoveUnusedParameters", Kernels, Any, 1),
        pass("ExpandTupleArguments", Kernels, Any, 1),
        Declaration {
            call: Some("dlight.ApplyDefaultSchedule(dlight.cpu.GEMV(), dlight.cpu.Reduction())(mod)"),
            ..pass("ApplyDefaultSchedule", Schedules, SUMS, 2)
        },
        Declaration { call: Some("random_schedules(mod)"), ..pass("MetaSchedule", Schedules, SUMS, 1) },
        pass("LowBatchGEMV", GpuRules, Kernel(self::Kernel::Packed), 5),
        pass("Transpose", GpuRules, Kernel(self::Kernel::Transpose), 1),
        pass("RMSNorm", GpuRules, Kernel(self::Kernel::Norm), 1),
    ]
};

/// The percentage of Relax graphs that have passes.
const WITH_PASSES: u8 = 45;
/// The percentage of graphs for a GPU that have one of dlight's optional rules.
const WITH_GPU_RULE: u8 = 20;

/// A pass, by TVM's own name for it.
#[derive(Clone, Copy, PartialEq, Eq, DeserializeFromStr, SerializeDisplay)]
pub struct Pass(usize);

impl Pass {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..PASSES.len()).map(Self)
    }

    /// Those that move the channels of images to one end.
    pub fn layouts() -> impl Iterator<Item = Self> {
        Self::all().filter(|pass| ["ConvertLayout", "ConvertLayoutToNCHW"].contains(&pass.name()))
    }

    pub fn name(self) -> &'static str {
        PASSES[self.0].name
    }

    pub fn phase(self) -> Phase {
        PASSES[self.0].phase
    }

    pub fn motif(self) -> Motif {
        PASSES[self.0].motif
    }

    pub fn effect(self) -> Effect {
        PASSES[self.0].effect
    }

    /// The Python expression of what it makes of `mod`.
    pub fn call(self) -> String {
        match PASSES[self.0].call {
            Some(call) => call.into(),
            None if self.phase() == Phase::GpuRules => format!("scheduled_by(dlight.gpu.{self}(), mod)"),
            None => format!("relax.transform.{self}()(mod)"),
        }
    }

    /// Whether it is defined for symbolic sizes. MetaSchedule tiles by the sizes themselves.
    pub fn takes_symbolic_dims(self) -> bool {
        self.name() != "MetaSchedule"
    }

    /// Each of the rules for a GPU, or each other pass, as often as its weight says.
    fn weighted(is_gpu_rule: bool) -> Vec<Self> {
        let passes = Self::all().filter(|pass| (pass.phase() == Phase::GpuRules) == is_gpu_rule);
        passes.flat_map(|pass| std::iter::repeat_n(pass, PASSES[pass.0].weight)).collect()
    }

    /// None or one. A CPU shows the bugs of the other passes for less.
    pub fn draw_gpu_rule(choices: &mut Choices) -> Vec<Self> {
        Vec::from_iter(choices.chance(WITH_GPU_RULE).then(|| choices.pick(&Self::weighted(true))))
    }

    /// None, or a few in a legal order.
    pub fn draw(choices: &mut Choices) -> Vec<Self> {
        let weighted = Self::weighted(false);
        let count = if choices.chance(WITH_PASSES) { choices.mostly(&[1, 2, 2, 3, 4]) } else { 0 };
        let mut passes = (0..count).map(|_| choices.pick(&weighted)).unique_by(|pass| pass.0).collect_vec();
        if let Some(at) = passes.iter().position(|pass| pass.name() == "FuseOps").filter(|_| choices.usually()) {
            passes.splice(at + 1..at + 1, "FuseTIR".parse());
        }
        passes.sort_by_key(|pass| pass.phase());
        passes
    }
}

/// Checks that the passes come in a legal order.
pub fn check_order(passes: &[Pass]) -> Result<(), String> {
    // Cleaning up and folding suit any phase, and a pass that finds nothing to rewrite does no harm.
    let is_ordered = |pass: &&Pass| matches!(pass.phase(), Phase::Lifting | Phase::Bundling);
    match passes.iter().filter(is_ordered).tuple_windows().find(|(first, then)| first.phase() >= then.phase()) {
        Some((first, then)) => Err(format!("{then} cannot follow {first}")),
        None => Ok(()),
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Pass {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let pass = Self::all().find(|pass| pass.name().eq_ignore_ascii_case(name));
        pass.ok_or_else(|| format!("there is no pass {name:?}; Relax's are {}", Self::all().join(", ")))
    }
}
