//! The measurements of speed that `docs/benchmarks.md` reports.

use std::hint::black_box;
use std::time::Instant;

use itertools::Itertools;
use serde_json::{Value, json};

use super::Steering;
use crate::case::{Case, program};
use crate::error::Result;
use crate::generate::Constraints;
use crate::ir::{Interpreter, Rules};
use crate::oracle::{Array, Harness};
use crate::route::Route;
use crate::runner::{Coverage, Toolchains};

fn steering(route: Route) -> Steering {
    Steering::new(Constraints::new(route), 1, &[], &[])
}

/// Graphs a second that are generated, evaluated on one input, and written as a program.
pub fn generate(route: Route, count: usize) -> Result<Value> {
    let (mut steering, start) = (steering(route), Instant::now());
    for case in (0..count).map(|_| steering.unguided()) {
        let types = case.types()?;
        black_box(Interpreter::new(&case.graph, &types, case.alternatives()[0]).run(&case.tensors(0)));
        black_box(program::standalone(&program::functions(&case, &types)?));
    }
    Ok(json!({"graphs_per_s": count as f64 / start.elapsed().as_secs_f64()}))
}

/// Graphs a second that are generated and screened.
pub fn screen(toolchains: &Toolchains, route: Route, count: usize) -> Result<Value> {
    let (mut harness, mut steering) = (Harness::new(toolchains.clone()), steering(route));
    harness.coverage = Coverage::New;
    harness.prepare(&[route])?;
    let start = Instant::now();
    (0..count).try_for_each(|_| harness.screen(&steering.unguided()).map(drop))?;
    Ok(json!({"graphs_per_s": count as f64 / start.elapsed().as_secs_f64()}))
}

/// Seconds to judge a chain of requantized ReLUs stepwise.
fn judging_seconds(layers: usize, elements: usize) -> Result<f64> {
    let quantized = json!({"dtype": "uint8", "scale": 0.1, "zero_point": 3});
    let ops = ["dequantize", "relu", "quantize"].into_iter().cycle().take(3 * layers).zip(0..);
    let nodes = ops.map(|(op, at)| {
        let ty = (op == "quantize").then_some(&quantized);
        json!({"op": {op: {}}, "inputs": [format!("v{at}")], "outputs": [format!("v{}", at + 1)], "type": ty})
    });
    let (input, outputs) = (json!({"id": "v0", "shape": [elements], "type": quantized}), 1..=3 * layers);
    let graph = json!({"inputs": [input], "nodes": nodes.collect_vec(), "outputs": outputs.map(|at| format!("v{at}")).collect_vec()});
    let samples = json!([{"v0": {"seed": 1, "low": 0, "high": 255}}]);
    let case =
        Case::from_json(&json!({"version": 1, "route": "onnx-relax", "graph": graph, "samples": samples}).to_string())?;
    let types = case.types()?;
    let ideal = Interpreter::new(&case.graph, &types, Rules::NOMINAL).run(&case.tensors(0));
    let outputs = case.graph.outputs.iter().map(|value| {
        let dtype = types[*value].dtype();
        let values = ideal[value].iter().map(|legal| dtype.nearest(legal.mid())).collect();
        Array { dtype: dtype.name().into(), shape: vec![elements], values }
    });
    let (outputs, start) = (outputs.collect_vec(), Instant::now());
    assert!(!case.judge(&outputs, Some(&outputs))?.verdict.is_bug());
    Ok(start.elapsed().as_secs_f64())
}

/// How stepwise judging grows with ten times the layers, and with ten times the elements.
pub fn stepwise(layers: usize) -> Result<Value> {
    const ELEMENTS: usize = 10_000;
    let base = judging_seconds(layers, ELEMENTS)?;
    let (deeper, wider) = (judging_seconds(10 * layers, ELEMENTS)?, judging_seconds(layers, 10 * ELEMENTS)?);
    Ok(json!({"seconds": base, "with_10_times_the_layers": deeper / base, "with_10_times_the_elements": wider / base}))
}
