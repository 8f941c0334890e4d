//! Devices: what code is generated for, and where it runs.
//!
//! Code for this machine's processor runs in the worker itself. For any other target a program has a
//! `Device` (`python/prelude/devices.py`), which links a library and runs it through TVM's RPC, or for an emulated
//! GPU an `Emulator`.

mod deployment;
pub mod emulator;
pub mod gpu;

pub use deployment::{Deployment, Patience};

use crate::target::{Device, Executor, Key, Options, Tvm};

/// The options that every route takes: the target, and whose code compiles for it.
pub const OPTIONS: &[Key] = &[Key::Device, Key::Build, Key::Cpu, Key::FastCodegen];

/// The classes of the errors by which a program says that neither TVM nor the model is at fault.
pub const DEVICE_ERROR: &str = "DeviceError";
pub const CONNECTION_LOST: &str = "ConnectionLost";
pub const LACKS_INSTRUCTION: &str = "this processor lacks an instruction that the target has";

const INPUT_NAMES: &str = "[name for name, _, _ in INPUTS]";

/// The statement that defines `target`.
pub fn target(options: &Options) -> String {
    if let Some(device) = &options.device {
        return format!("target = tvm.target.Target({})", device.target.literal(options.fast_codegen));
    }
    let cpu = match options.cpu.name() {
        "generic" => String::new(),
        "host" => ", \"mcpu\": tvm.target.codegen.llvm_get_system_cpu()".into(),
        name => format!(", \"mcpu\": \"{name}\""),
    };
    match cpu + if options.fast_codegen { ", \"opt-level\": 0" } else { "" } {
        plain if plain.is_empty() => "target = tvm.target.Target(\"llvm\")".into(),
        attributes => format!("target = tvm.target.Target({{\"kind\": \"llvm\"{attributes}}})"),
    }
}

/// The target as the case records it, for where no TVM has said how it understands it.
pub fn target_name(options: &Options) -> String {
    match (&options.device, options.cpu.name()) {
        (Some(device), _) => device.target.to_string(),
        (None, "generic") => "llvm".into(),
        (None, "host") => "host".into(),
        (None, name) => format!("llvm -mcpu={name}"),
    }
}

/// The head of a block in which TVM compiles code that it runs itself, as a calibration does.
pub fn own_scope(options: &Options) -> &'static str {
    if options.device.is_some() { "with tvm.target.Target(\"llvm\"):" } else { "with target:" }
}

/// Whether the code is for a processor whose instructions the one that runs it may lack.
pub fn may_lack_instructions(options: &Options) -> bool {
    options.device.is_some() || !matches!(options.cpu.name(), "generic" | "host")
}

/// The runner that loads what the expression `compiled` gives on the device, and calls `start` with it.
fn runner_on(device: &Device, tvm: Tvm, compiled: &str, start: &str) -> String {
    let place = if device.rpc { "None".into() } else { format!("\"{}\"", emulator::folder(tvm)) };
    format!("Device(target, emulator={place}).runner({compiled}, {start})")
}

/// The runner of the Relax executable that the expression `compiled` gives. `weights` are the further
/// arguments of `weights_runner`, if the model takes its weights as arguments.
pub fn relax_runner(options: &Options, compiled: &str, weights: Option<&str>) -> String {
    if options.is_emulated() {
        return format!(
            "emulator.runner({compiled}{})",
            if weights.is_some() { ", params.get(\"main\", [])" } else { "" }
        );
    }
    if let Some(device) = &options.device {
        let start = if weights.is_some() { "start_relax, params.get(\"main\", [])" } else { "start_relax" };
        return runner_on(device, Tvm::Relax, compiled, start);
    }
    let loaded = if options.fast_codegen { format!("linked({compiled})") } else { compiled.into() };
    weights.map_or(format!("relax_runner({loaded})"), |weights| format!("weights_runner({loaded}, {weights})"))
}

/// The runner of what the expression `built` gives, as `relay.build` does.
pub fn library_runner(options: &Options, built: &str) -> String {
    match &options.device {
        Some(device) => runner_on(device, Tvm::Relay, built, &format!("library_runner, {INPUT_NAMES}")),
        None => format!("library_runner({built}, tvm.cpu(), {INPUT_NAMES})"),
    }
}

/// The runner of the Relay module `mod`, built with `params`.
pub fn relay_runner(options: &Options) -> String {
    match (&options.device, options.executor) {
        (None, Executor::Graph) => format!("graph_runner(mod, params, target, {INPUT_NAMES})"),
        (None, Executor::Vm) => format!("vm_runner(mod, params, target, {INPUT_NAMES})"),
        (Some(_), Executor::Graph) => library_runner(options, "relay.build(mod, target=target, params=params)"),
        (Some(device), Executor::Vm) => {
            let compiled = "relay.vm.compile(mod, target, params=params).mod";
            runner_on(device, Tvm::Relay, compiled, &format!("start_relay_vm, mod, {INPUT_NAMES}"))
        }
    }
}
