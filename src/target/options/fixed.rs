//! The options that the user asks for.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Cpu, Device, Fq2i, Key, Options, Processor, Script, Target};

/// The options that change a model before a build script sees it.
const BEFORE_A_SCRIPT: [Key; 4] = [Key::Passes, Key::KeepParams, Key::Fq2i, Key::Canonicalize];
/// The options whose choices are made for a CPU that LLVM compiles for.
const FOR_LLVM: [Key; 3] = [Key::FastCodegen, Key::Pipeline, Key::Compiled];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fixed {
    values: BTreeMap<Key, Value>,
    /// Whether code runs on an RPC server, whatever its target.
    is_remote: bool,
    /// Whether code runs on an emulated GPU, whichever that is.
    emulates: bool,
}

impl Fixed {
    /// Fixes an option, if there is a value for it.
    pub fn set(&mut self, key: Key, value: Option<impl Serialize>) {
        self.values.extend(value.map(|value| (key, json!(value))));
    }

    /// Fixes what code is compiled for, and whether it runs on an RPC server or an emulated GPU.
    pub fn aim(&mut self, processor: Option<&Processor>, is_remote: bool, emulates: bool) {
        (self.is_remote, self.emulates) = (is_remote, emulates);
        let target = match processor {
            Some(Processor::Local(cpu)) if !is_remote => return self.set(Key::Cpu, Some(cpu)),
            Some(Processor::Local(cpu)) => Some(Target::of(cpu)),
            Some(Processor::Other(target)) => Some(target.clone()),
            None => None,
        };
        self.set(Key::Device, target.map(|target| Device { target, rpc: is_remote, emulated: emulates }));
    }

    pub fn emulates(&self) -> bool {
        self.emulates
    }

    /// These options on any emulated GPU, unless they say how or where to compile.
    pub fn on_emulated_gpus(&self) -> Option<Self> {
        let is_free = !self.is_remote && !self.emulates && self.beyond(&[Key::KeepParams]).is_none();
        is_free.then(|| Self { emulates: true, ..self.clone() })
    }

    pub fn has(&self, key: Key) -> bool {
        self.values.contains_key(&key)
    }

    /// The first of these options that is not among `keys`.
    pub fn beyond(&self, keys: &[Key]) -> Option<Key> {
        self.values.keys().copied().find(|key| !keys.contains(key))
    }

    /// Whether another of these options takes this one's place.
    fn displaces(&self, key: Key) -> bool {
        match key {
            Key::Device => self.has(Key::Cpu),
            Key::Cpu => self.has(Key::Device) || self.is_remote || self.emulates,
            _ => self.has(Key::Build) && Script::REPLACES.contains(&key),
        }
    }

    /// Whether a generated graph keeps this option's default, unless it is fixed.
    pub fn forbids_drawing(&self, key: Key) -> bool {
        let is_for_llvm =
            !self.emulates && self.values.get(&Key::Device).is_none_or(|device| device["target"]["kind"] == "llvm");
        // A mutant must not inherit a stored case's script or device, or a way of compiling that TVM forbids.
        matches!(key, Key::Build | Key::SkipLegalize)
            || (key == Key::Device && !self.emulates)
            || self.displaces(key)
            || (self.has(Key::Build) && BEFORE_A_SCRIPT.contains(&key))
            || (!is_for_llvm && FOR_LLVM.contains(&key))
    }

    /// Sets one option, if it is fixed. `strict` stays, since it is the same pass as `on`.
    pub fn apply_to(&self, key: Key, options: &mut Options) {
        match self.values.get(&key) {
            Some(_) if key == Key::Fq2i && options.fq2i == Fq2i::Strict => {}
            Some(value) => {
                *options = options.with(key, Some(value.clone())).expect("the value is of the option's own type")
            }
            None if key == Key::Device && self.is_remote => {
                let cpu = std::mem::replace(&mut options.cpu, Cpu::generic());
                let target = options.device.take().map_or_else(|| Target::of(&cpu), |device| device.target);
                options.device = Some(Device { target, rpc: true, emulated: false });
            }
            None if key == Key::Device && self.emulates => {
                let own = options.device.take().filter(|device| device.emulated || device.target.is_gpu());
                options.device = Some(own.map_or_else(Device::plainest_gpu, |device| Device::emulating(device.target)));
            }
            None if key == Key::Compiled && self.emulates => options.compiled = false,
            None if key == Key::Passes => options.keep_passes_of_device(),
            None if self.displaces(key) => key.reset(options),
            None => {}
        }
    }

    /// `options` with these set.
    pub fn over(&self, mut options: Options) -> Options {
        Key::ALL.iter().for_each(|key| self.apply_to(*key, &mut options));
        options
    }
}
