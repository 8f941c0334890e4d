//! Devices: what code is generated for, and where it runs.

use crate::options::{Executor, Key, Options};

/// The options that choose the target.
pub const OPTIONS: &[Key] = &[Key::Cpu, Key::FastCodegen];

/// The statement that defines `target`.
pub fn target(options: &Options) -> String {
    let cpu = match options.cpu.name() {
        "generic" => String::new(),
        "host" => ", \"mcpu\": tvm.target.codegen.llvm_get_system_cpu()".into(),
        name => format!(", \"mcpu\": \"{name}\""),
    };
    match cpu + if options.fast_codegen { ", \"opt-level\": 0" } else { "" } {
        plain if plain.is_empty() => "target = tvm.target.Target(\"llvm\")".into(),
        settings => format!("target = tvm.target.Target({{\"kind\": \"llvm\"{settings}}})"),
    }
}

/// Whether the code is for a processor whose instructions the one that runs it may lack.
pub fn may_lack_instructions(options: &Options) -> bool {
    !matches!(options.cpu.name(), "generic" | "host")
}

/// The runner of the Relax executable that the expression `compiled` gives. `weights` are the further
/// arguments of `weights_runner`, if the model takes its weights as arguments.
pub fn relax_runner(options: &Options, compiled: &str, weights: Option<&str>) -> String {
    let loaded = if options.fast_codegen { format!("linked({compiled})") } else { compiled.into() };
    weights.map_or(format!("relax_runner({loaded})"), |weights| format!("weights_runner({loaded}, {weights})"))
}

/// The runner of the Relay module `mod`, built with `params`.
pub fn relay_runner(options: &Options) -> String {
    let runner = if options.executor == Executor::Vm { "vm_runner" } else { "graph_runner" };
    format!("{runner}(mod, params, target, [name for name, _, _ in INPUTS])")
}
