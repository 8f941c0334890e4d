use anyhow::Result;
use clap::Args;
use serde_json::{Map, json};

use super::{Output, ToolchainArguments};
use crate::options::Tvm;
use crate::report::terminal;
use crate::worker::{Versions, Worker};

#[derive(Args)]
pub struct Arguments {
    /// The toolchains [default: both]
    toolchains: Vec<Tvm>,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let toolchains = arguments.toolchain.toolchains()?;
    let (mut described, mut rows) = (Map::new(), vec![]);
    for name in Tvm::ALL.into_iter().filter(|tvm| arguments.toolchains.is_empty() || arguments.toolchains.contains(tvm))
    {
        let toolchain = toolchains.get(name)?;
        let python = toolchain.python.display().to_string();
        let Versions { tvm, torch, onnxruntime } =
            Worker::start(toolchain, vec!["tvm", "torch", "onnx", "onnxruntime"])?.versions;
        described.insert(
            name.to_string(),
            json!({"python": python, "tvm": tvm, "torch": torch, "onnxruntime": onnxruntime}),
        );
        rows.push(vec![name.to_string(), tvm, torch.unwrap_or_default(), onnxruntime.unwrap_or_default(), python]);
    }
    let table = terminal::table(["toolchain", "TVM", "PyTorch", "ONNX Runtime", "Python"], rows);
    Output::new(&json!({"toolchains": described}), table, false)
}
