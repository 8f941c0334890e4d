use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Map, json};

use super::{Output, ToolchainArguments, say};
use crate::report::terminal;
use crate::route::Route;
use crate::runner::toolchain::emulator;
use crate::runner::{Versions, Worker};
use crate::target::Tvm;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    Relax,
    Relay,
    /// The runtimes for `--target aarch64`, of the toolchains named or of both
    Aarch64,
    /// wgpu, for `--target webgpu`, with the toolchain of Relax
    Webgpu,
}

#[derive(Args)]
pub struct Arguments {
    /// What to set up [default: relax and relay]
    #[arg(value_name = "TOOLCHAINS")]
    parts: Vec<Part>,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let toolchains = arguments.toolchain.toolchains()?;
    let (mut described, mut rows) = (Map::new(), vec![]);
    let wgpu = arguments
        .parts
        .contains(&Part::Webgpu)
        .then(|| emulator::ensure_wgpu(&toolchains.get(Tvm::Relax)?.python))
        .transpose()?;
    let is_named = |tvm: &Tvm| match tvm {
        Tvm::Relax => arguments.parts.contains(&Part::Relax) || wgpu.is_some(),
        Tvm::Relay => arguments.parts.contains(&Part::Relay),
    };
    let is_usual = |tvm: &Tvm| !Tvm::ALL.iter().any(is_named) && toolchains.lacking_tvm(*tvm).is_none();
    for name in Tvm::ALL.into_iter().filter(|tvm| is_named(tvm) || is_usual(tvm)) {
        let aarch64 = arguments.parts.contains(&Part::Aarch64).then(|| emulator::ensure(name)).transpose()?;
        let toolchain = toolchains.get(name)?;
        let python = toolchain.python.display().to_string();
        let Versions { tvm, torch, onnxruntime, .. } =
            Worker::start(toolchain, toolchains.present(&["tvm", "torch", "onnx", "onnxruntime"]))?.versions.clone();
        described.insert(
            name.to_string(),
            json!({"python": python, "tvm": tvm, "torch": torch, "onnxruntime": onnxruntime, "aarch64": aarch64}),
        );
        rows.push(vec![name.to_string(), tvm, torch.unwrap_or_default(), onnxruntime.unwrap_or_default(), python]);
    }
    let lacks = Route::ALL.into_iter().filter_map(|route| toolchains.lack(route)).collect::<Vec<_>>();
    lacks.iter().for_each(|lack| say(lack));
    let table = terminal::table(["toolchain", "TVM", "PyTorch", "ONNX Runtime", "Python"], rows);
    Output::new(&json!({"toolchains": described, "lacks": lacks, "wgpu": wgpu}), table, false)
}
