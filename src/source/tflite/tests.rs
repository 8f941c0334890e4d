//! LiteRT is the independent check of the spelling, of the layouts and of its own widenings.

use std::time::Duration;

use itertools::Itertools;

use crate::case::Case;
use crate::generate::{BYTES, Settings, generate, inputs};
use crate::judge::{Auditor, Harness, Party};
use crate::program;
use crate::route::Route;
use crate::toolchain::Toolchains;
use crate::worker::{Coverage, Request};

/// What is wrong with LiteRT's run of a case, step by step.
fn fault(harness: &mut Harness, case: &Case) -> Option<String> {
    let types = &case.check().unwrap();
    let case = &case.exposed(types);
    let without_tvm = "convert = bytes\ncompile_model = lambda model: lambda *inputs: []";
    let source = &program::standalone(&(program::functions(case, types).unwrap() + without_tvm));
    let inputs = &case.graph.inputs.iter().map(|input| &types[input.id]).collect_vec();
    let samples = &(0..case.samples.len()).map(|sample| case.tensors(sample)).collect_vec();
    let request = Request { source, inputs, samples, timeout: Duration::from_secs(60), coverage: Coverage::Off };
    let mut reply = harness.worker(case.route).unwrap().run(&request).unwrap();
    let Some(outputs) = reply.take("reference") else { return Some(format!("{:?}", reply.failure.unwrap().message)) };
    let violation =
        Auditor::new(case, types, samples).audit(Party::Framework, &outputs).violations.into_iter().next()?;
    let at = |values: &crate::tensor::Intervals| values.iter().nth(violation.offset).copied().unwrap_or_default();
    let (actual, legal) = (at(&crate::interpret::points(&violation.actual)), at(&violation.legal));
    let op = case.graph.nodes[case.graph.producer(violation.value)?].op.name();
    Some(format!("{op} {}: {} is {actual}, not {legal}", types[violation.value].dtype(), violation.value))
}

#[test]
fn litert_runs_generated_models_within_its_widenings() {
    let count: usize = std::env::var("N").map_or(400, |n| n.parse().unwrap());
    let (mut harness, mut rng) = (Harness::new(Toolchains::default()), fastrand::Rng::with_seed(count as u64));
    let mut settings = Settings::new(Route::TFLITE_RELAX);
    settings.ops = std::env::var("OPS").ok().map(|ops| ops.leak().split(',').collect());
    let faults = (0..count).filter_map(|_| {
        let mut case = generate(&(0..BYTES).map(|_| rng.u8(..)).collect_vec(), &settings);
        inputs::fill(&mut case, 12);
        Some(format!("FAULT {}{case:?}", fault(&mut harness, &case)?))
    });
    let faults = faults.collect_vec();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
