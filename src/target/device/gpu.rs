//! Emulated GPUs. TVM schedules for the GPU, and `python/prelude/emulation.py` runs the kernels in an engine.

use crate::digest;
use crate::ir::Choices;
use crate::target::{Device, Processor, Target};

/// wgpu and the packages that it needs.
pub const WGPU_PINS: &str = include_str!("../../../python/pins/webgpu-pypi.txt");

/// The targets that a campaign draws. dlight has tiles or rules of its own for each.
const DRAWN: [&str; 8] = ["opencl", "cuda", "metal", "android", "vulkan", "cuda", "opencl", "qcom/adreno-opencl"];

/// The classes in `python/prelude/kernel_faults.py` by which an emulator says that a kernel misuses memory.
pub const MEMORY_FAULTS: [&str; 4] = [INVALID_ACCESS, "DataRace", "UnwrittenElement", "KernelOnHost"];
pub const INVALID_ACCESS: &str = "InvalidAccess";

/// The name of wgpu's folder in the cache.
pub fn wgpu_folder() -> String {
    format!("wgpu-{}", digest(WGPU_PINS))
}

/// What runs the kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum KernelEngine {
    /// It sees invalid accesses and races, and has no `float16`.
    #[strum(to_string = "OpenCL in Oclgrind")]
    Oclgrind,
    /// It has `float16`, and WGSL has no bytes.
    #[strum(to_string = "WGSL through wgpu")]
    Wgpu,
}

impl KernelEngine {
    /// TVM's function that generates its code.
    pub fn generator(self) -> &'static str {
        match self {
            Self::Oclgrind => "target.build.opencl",
            Self::Wgpu => "target.build.webgpu",
        }
    }

    /// The Python expression of its emulator.
    pub fn emulator(self) -> String {
        match self {
            Self::Oclgrind => "Emulator(Oclgrind)".into(),
            Self::Wgpu => format!("Emulator(Wgpu, \"{}\")", wgpu_folder()),
        }
    }
}

impl Device {
    pub fn emulating(target: Target) -> Self {
        Self { target, rpc: false, emulated: true }
    }

    fn emulating_named(name: &str) -> Self {
        let Ok(Processor::Other(target)) = name.parse() else { unreachable!("{name} is a GPU") };
        Self::emulating(target)
    }

    /// The GPU that is emulated as it is, since its own code is OpenCL.
    pub fn plainest_gpu() -> Self {
        Self::emulating_named(DRAWN[0])
    }

    pub fn draw_gpu(choices: &mut Choices) -> Self {
        Self::emulating_named(choices.pick(&DRAWN))
    }

    pub fn engine(&self) -> Option<KernelEngine> {
        self.emulated.then(|| if self.target.is_webgpu() { KernelEngine::Wgpu } else { KernelEngine::Oclgrind })
    }

    pub fn schedule(&self) -> String {
        format!("the schedule of {}", self.target.short_name())
    }

    /// Which schedule an emulated GPU runs, and as what code.
    pub fn emulation(&self) -> Option<String> {
        Some(format!("{} as {}", self.schedule(), self.engine()?))
    }

    /// Whether its elementary functions are approximations: TVM compiles CUDA with `--use_fast_math`, and WGSL
    /// specifies no more. Oclgrind's are the C library's.
    pub fn approximates(&self) -> bool {
        self.target.is_webgpu() || (self.target.is_cuda() && !self.emulated)
    }
}
