//! Options: how a model is written, and how TVM compiles it.
//!
//! Each is declared once, in `table.rs`, with how it is drawn, shrunk, blamed and shown. A source, a
//! compiler or a device lists the [`Key`]s that it takes.

mod fixed;
mod pass;
mod script;
mod table;
mod target;
mod values;

use serde_json::Value;

pub use fixed::Fixed;
pub use pass::{Effect, Kernel, Motif, Pass, Phase};
pub use script::Script;
pub use table::{Key, Options};
pub use target::{Device, Processor, Target};
pub use values::{Calibration, Container, Cpu, Executor, Fq2i, Pipeline, Toolkit, Tvm};

use crate::ir::attributes::{self, Attributes};
use crate::ir::require;
use crate::target::KernelEngine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is part of the model or of its quantization, so a mutant keeps it.
    Model,
    /// It chooses passes or a target. A mutant may draw it anew, and blame reruns a bug without it.
    Compilation,
    /// As `Compilation`, but its default compiles more slowly, so reduction resets it last.
    TimeSaver,
}

/// How an option's values relate. That gives its features, and the steps by which it shrinks.
#[derive(Clone, Copy, Debug)]
pub enum Ladder {
    /// Each value is a feature of its own.
    Flat,
    /// Every value but the default is one feature, with this name.
    AnyOther(&'static str),
    /// The first value does all that the second does, and more.
    Implies(&'static str, &'static str),
    /// A list, of which each item is a feature.
    Each,
    /// A number, of which only the side of these thresholds matters.
    Thresholds { below: &'static [u8], from: &'static [u8] },
}

/// What a route offers to draw from.
pub struct Offer<'a> {
    /// In the order in which they are drawn.
    pub keys: &'a [Key],
    pub tvm: Tvm,
}

impl Key {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|key| key.name() == name)
    }

    /// Values that are nearer to the default than `value` may be.
    pub fn milder(self, value: &Value) -> Vec<Value> {
        match self.ladder() {
            Ladder::Implies(more, less) if value == more => vec![less.into()],
            Ladder::Thresholds { below, from } => below.iter().rev().chain(from).map(|at| (*at).into()).collect(),
            Ladder::Each => {
                let items = value.as_array().map_or(&[][..], Vec::as_slice);
                (0..items.len()).map(|at| [&items[..at], &items[at + 1..]].concat().into()).collect()
            }
            Ladder::Flat | Ladder::AnyOther(_) | Ladder::Implies(..) => vec![],
        }
    }
}

/// Whether the pass makes a function that takes all the weights as one argument.
fn takes_a_tuple(pass: Pass) -> bool {
    matches!(pass.phase(), Phase::Lifting | Phase::Bundling)
}

impl Options {
    /// The options that differ from their defaults.
    pub fn chosen(&self) -> Attributes {
        attributes::chosen(self)
    }

    /// As `chosen`, by key.
    pub fn each_chosen(&self) -> impl Iterator<Item = (Key, Value)> + use<> {
        self.chosen().into_iter().filter_map(|(name, value)| Some((Key::named(&name)?, value)))
    }

    /// These options with another value for one, or with `None` its default.
    pub fn with(&self, key: Key, value: Option<Value>) -> Option<Self> {
        let mut chosen = self.chosen();
        chosen.remove(key.name());
        chosen.extend(value.map(|value| (key.name().into(), value)));
        attributes::parse(chosen)
    }

    /// Whether Relax imports the weights as arguments.
    pub fn keeps_params(&self) -> bool {
        self.keep_params || self.passes.iter().copied().any(takes_a_tuple)
    }

    /// What runs the kernels, if the device is an emulated GPU.
    pub fn kernel_engine(&self) -> Option<KernelEngine> {
        self.device.as_ref()?.engine()
    }

    pub fn is_emulated(&self) -> bool {
        self.kernel_engine().is_some()
    }

    pub fn is_on_gpu(&self) -> bool {
        self.device.as_ref().is_some_and(|device| device.emulated || device.target.is_gpu())
    }

    /// Why a pass does not go with the device, if it does not.
    fn misfit(&self, pass: Pass) -> Option<String> {
        match (pass.phase(), self.is_on_gpu()) {
            _ if self.device.is_some() && takes_a_tuple(pass) => {
                Some(format!("after {pass} the weights are one tuple, which cannot be sent to a device"))
            }
            (Phase::GpuRules, false) => Some(format!("{pass} is a schedule rule for a GPU --target")),
            (Phase::Schedules, true) => Some(format!("{pass} schedules for a CPU")),
            _ => None,
        }
    }

    /// Drops the passes that do not go with the device.
    fn keep_passes_of_device(&mut self) {
        self.passes = self.passes.iter().copied().filter(|pass| self.misfit(*pass).is_none()).collect();
    }

    /// These options on this machine's generic CPU. In place of an emulated GPU it fuses kernels, as that does.
    pub fn on_cpu(&self) -> Self {
        let pipeline = if self.is_emulated() { Pipeline::Zero } else { self.pipeline };
        let mut options = Self { device: None, pipeline, ..self.clone() };
        options.keep_passes_of_device();
        options
    }

    /// Resets all but these.
    pub fn keep(&mut self, keys: &[Key]) {
        Key::ALL.iter().filter(|key| !keys.contains(key)).for_each(|key| key.reset(self));
    }

    /// Checks that the values go together, where `keys` are on offer.
    pub fn check(&self, keys: &[Key]) -> Result<(), String> {
        require!(self.opt_level <= 3, "opt_level is 0 to 3");
        require!(self.opt_level > 0 || self.executor == Executor::Graph, "the VM needs opt_level 1");
        let has_qnn = keys.contains(&Key::Canonicalize);
        require!(self.opt_level > 0 || self.canonicalize || !has_qnn, "opt_level 0 needs canonicalize");
        require!(!self.stray_key || self.calibration != Calibration::GlobalScale, "stray_key needs a calibration");
        require!(self.device.is_none() || self.cpu == Cpu::generic(), "a device's target names its own cpu");
        let is_emulable = keys.contains(&Key::Pipeline) && !self.compiled;
        require!(!self.is_emulated() || is_emulable, "a GPU is emulated only for Relax, with its VM interpreted");
        require!(self.device.as_ref().is_none_or(|own| !own.rpc || !own.emulated), "no server emulates a GPU");
        if let Some(reason) = self.passes.iter().find_map(|pass| self.misfit(*pass)) {
            return Err(reason);
        }
        let mut replaced = Script::REPLACES.iter().filter(|_| self.build.is_some());
        if let Some(key) = replaced.find(|key| self.chosen().contains_key(key.name())) {
            return Err(format!("a build script chooses its own {}", key.name()));
        }
        require!(!self.via_onnx || self.toolkit == Toolkit::Aten, "a toolkit goes with torch.export, not via_onnx");
        pass::check_order(&self.passes)
    }
}
