//! The measurements of speed that `docs/benchmarks.md` reports.

use std::hint::black_box;
use std::io::{Seek, Write};
use std::time::Instant;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Steering, graphs_per_round};
use crate::case::{Case, program};
use crate::error::{Error, Result};
use crate::generate::{Settings, inputs};
use crate::ir::{Interpreter, Rules};
use crate::oracle::{Array, Harness};
use crate::route::Route;
use crate::runner::{Coverage, Toolchains};

const BARE_LOOP: &str = include_str!("../../python/bench/bare_loop.py");

fn steering(route: Route) -> Steering {
    Steering::new(Settings::new(route), 1, &[], &[])
}

/// A harness as a campaign has it.
fn harness(toolchains: &Toolchains, route: Route) -> Result<Harness> {
    let mut harness = Harness::new(toolchains.clone());
    harness.coverage = Coverage::New;
    harness.prepare(&[route]).map(|()| harness)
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
    let (mut harness, mut steering) = (harness(toolchains, route)?, steering(route));
    let start = Instant::now();
    (0..count).try_for_each(|_| harness.screen(&steering.unguided()).map(drop))?;
    Ok(json!({"graphs_per_s": count as f64 / start.elapsed().as_secs_f64()}))
}

/// The seconds that the bare loop takes, and how many graphs fail in it.
fn bare_loop(toolchains: &Toolchains, route: Route, programs: &[String]) -> Result<(f64, usize)> {
    let mut python = toolchains.get(route.tvm())?.command();
    let output = tempfile::tempfile().and_then(|mut file| {
        file.write_all(json!(programs).to_string().as_bytes()).and_then(|()| file.rewind())?;
        python.args(["-c", BARE_LOOP]).stdin(file).output()
    });
    let output = output.map_err(|error| Error::Worker(error.to_string()))?;
    let last = String::from_utf8_lossy(&output.stdout).lines().last().and_then(|line| serde_json::from_str(line).ok());
    last.ok_or_else(|| Error::Worker(String::from_utf8_lossy(&output.stderr).into()))
}

/// One round of a campaign, without screening. Gives the graphs that ran.
fn round(harness: &mut Harness, steering: &mut Steering, plain: Vec<Case>) -> Result<Vec<Case>> {
    let mut cases: Vec<_> = plain.iter().map(|case| steering.with_exposure(case)).try_collect()?;
    cases.iter_mut().for_each(|case| drop(inputs::fill(case, inputs::SAMPLES)));
    let enlisted: Vec<_> = cases.iter().map(|case| harness.enlist(case)).try_collect()?;
    let mut ran = vec![];
    for (plain, case, reply) in itertools::izip!(plain, &cases, enlisted) {
        let packed = reply.map(|reply| harness.examine_packed(case, reply)).transpose()?.flatten();
        let judgement = packed.map_or_else(|| harness.examine_alone(case, None, |_| true), Ok)?;
        steering.reach(&plain, &mut harness.reached);
        steering.learn(&plain, judgement.executions > 0);
        ran.extend((judgement.executions > 0).then_some(plain));
    }
    Ok(ran)
}

/// A campaign's rounds, against the bare loop on the graphs that run. The first of each warms it up.
/// A graph that fails costs a pack its time too, so only a route without packs can leave that out.
pub fn compile(toolchains: &Toolchains, route: Route, count: usize) -> Result<Value> {
    let (mut harness, mut steering) = (harness(toolchains, route)?, steering(route));
    // Seconds at LLVM's default level, and at level 0.
    let (mut ran, mut seconds) = (vec![], [0.0; 2]);
    while ran.len() <= count {
        let mut start = Instant::now();
        let size = if ran.is_empty() { 1 } else { graphs_per_round(route) };
        let drawn = (0..size).map(|_| steering.propose().remove(0));
        let (fast, slow): (Vec<_>, Vec<_>) = drawn.partition(|case| case.options.fast_codegen);
        for (level, cases) in [(1, fast), (0, slow)] {
            let new = round(&mut harness, &mut steering, cases)?;
            if !ran.is_empty() && !new.is_empty() {
                seconds[level] += start.elapsed().as_secs_f64();
            }
            start = Instant::now();
            ran.extend(new);
        }
    }
    let programs = ran.iter().map(|case| program::with_sample(case, &case.types()?)).collect::<Result<Vec<_>, _>>()?;
    let (own, (bare, failed)) = (seconds[0] + seconds[1], bare_loop(toolchains, route, &programs)?);
    let (count, slow) = (ran.len() as f64 - 1.0, ran[1..].iter().filter(|case| !case.options.fast_codegen).count());
    Ok(json!({
        "graphs_per_s": count / own,
        "bare_graphs_per_s": count / bare,
        "bare_failures": failed,
        "ratio": bare / own,
        "default_level": {"share_of_graphs": slow as f64 / count, "share_of_time": seconds[0] / own},
    }))
}

/// Seconds to judge a chain of requantized ReLUs stepwise.
fn judging_seconds(layers: usize, elements: usize) -> Result<f64> {
    let codes = json!({"dtype": "uint8", "scale": 0.1, "zero_point": 3});
    let ops = ["dequantize", "relu", "quantize"].into_iter().cycle().take(3 * layers).zip(0..);
    let nodes = ops.map(|(op, at)| {
        let ty = (op == "quantize").then_some(&codes);
        json!({"op": {op: {}}, "inputs": [format!("v{at}")], "outputs": [format!("v{}", at + 1)], "type": ty})
    });
    let (input, outputs) = (json!({"id": "v0", "shape": [elements], "type": codes}), 1..=3 * layers);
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
