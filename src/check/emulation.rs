//! Whether a model is small enough for an emulated GPU.

use std::time::Duration;

use crate::frontend::{Model, Node};
use crate::oracle::is_sum;
use crate::target::KernelEngine;

/// The CPU seconds that an engine takes for one product or one element, as measured on convolutions and products.
fn seconds_per_step(engine: KernelEngine) -> f64 {
    match engine {
        KernelEngine::Oclgrind => 1e-5,
        KernelEngine::Wgpu => 5e-8,
    }
}

/// The products that a node sums, or else the elements that it touches.
fn steps(model: &Model, node: &Node) -> f64 {
    let size = |name: &String| model.tensors.get(name).map_or(0.0, |tensor| tensor.size() as f64);
    let mut sizes: Vec<f64> = node.operands().map(size).collect();
    sizes.sort_by(|a, b| b.total_cmp(a));
    let result: f64 = node.results().map(size).sum();
    // This is exact for a product of matrices. For a convolution it is short by the side of the kernel.
    let products = if let ([a, b, ..], true) = (&sizes[..], is_sum(&node.op)) { (a * b * result).sqrt() } else { 0.0 };
    products.max(result).max(sizes.first().copied().unwrap_or(0.0))
}

/// Why the model would outlast the time limit for one input, if it would.
pub fn excess(model: &Model, engine: KernelEngine, limit: Duration) -> Option<String> {
    let steps: f64 = model.nodes.iter().map(|node| steps(model, node)).sum();
    let (seconds, limit) = (steps * seconds_per_step(engine), limit.as_secs_f64());
    let other = if engine == KernelEngine::Oclgrind { ", use the faster --target webgpu" } else { "" };
    (seconds > limit).then(|| {
        format!(
            "the model is too large to emulate: its {:.1} million operations would take about {seconds:.0} s for each \
             input as {engine}, and the limit is {limit:.0} s. Check a part of it or a smaller --shape{other}, or raise \
             --timeout",
            steps / 1e6
        )
    })
}
