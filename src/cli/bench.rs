use std::num::NonZeroU16;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{Output, ToolchainArguments};
use crate::campaign::bench;
use crate::route::Route;

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Generate, evaluate and emit
    Generate,
    /// Generate and convert
    Screen,
    /// Judge a model, and one ten times its size
    Stepwise,
}

#[derive(Args)]
pub struct Arguments {
    benchmark: Benchmark,
    #[arg(long, default_value = "onnx-relax")]
    route: Route,
    /// How many graphs, or layers
    #[arg(long, default_value = "100")]
    count: NonZeroU16,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (toolchains, route, count) =
        (&arguments.toolchain.toolchains()?, arguments.route, arguments.count.get().into());
    let figures = match arguments.benchmark {
        Benchmark::Generate => bench::generate(route, count),
        Benchmark::Screen => bench::screen(toolchains, route, count),
        Benchmark::Stepwise => bench::stepwise(count),
    }?;
    Output::new(&figures, format!("{figures:#}"), false)
}
