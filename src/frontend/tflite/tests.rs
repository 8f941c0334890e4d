//! LiteRT is the independent check of the spelling, of the layouts and of its own widenings.

use std::time::Duration;

use itertools::Itertools;

use crate::case::{Case, program};
use crate::generate::{BYTES, Constraints, generate, inputs};
use crate::ir::Node;
use crate::ir::tflite::builtin;
use crate::oracle::{Auditor, Harness, Party};
use crate::route::Route;
use crate::runner::{Coverage, Request, Toolchains};

/// What is wrong with LiteRT's run of a case, step by step.
fn fault(harness: &mut Harness, case: &Case) -> Option<String> {
    let types = &case.check().unwrap();
    let case = &case.exposed(types);
    let without_tvm = "convert = bytes\ncompile_model = lambda model: lambda *inputs: []";
    let source = &program::standalone(&(program::functions(case, types).unwrap() + without_tvm));
    let samples = &(0..case.samples.len()).map(|sample| case.tensors(sample)).collect_vec();
    let request = Request { case, source, samples, timeout: Duration::from_secs(60), coverage: Coverage::Off };
    let mut reply = harness.worker(case.route).unwrap().run(&request).unwrap();
    let Some(outputs) = reply.take("reference") else { return Some(format!("{:?}", reply.failure.unwrap().message)) };
    let violation =
        Auditor::new(case, types, samples).audit(Party::Framework, &outputs).violations.into_iter().next()?;
    let at = |values: &crate::ir::Intervals| values.iter().nth(violation.offset).copied().unwrap_or_default();
    let (actual, legal) = (at(&crate::ir::points(&violation.actual)), at(&violation.legal));
    let op = case.graph.nodes[case.graph.producer(violation.value)?].op.name();
    Some(format!("{op} {}: {} is {actual}, not {legal}", types[violation.value].dtype(), violation.value))
}

#[test]
fn litert_runs_generated_models_within_its_widenings() {
    const COUNT: usize = 300;
    let (mut harness, mut rng) = (Harness::new(Toolchains::default()), fastrand::Rng::with_seed(1));
    let constraints = Constraints::new(Route::TfliteRelax);
    let is_sound = |case: &Case| {
        let types = case.types().unwrap();
        let is_unsound = |node: &Node| {
            builtin(node.op.name()).is_some_and(|builtin| builtin.unsound.contains(&types[node.inputs[0]].dtype()))
        };
        !case.graph.nodes.iter().any(is_unsound)
    };
    let faults = (0..COUNT).filter_map(|_| {
        let mut case = Some(generate(&(0..BYTES).map(|_| rng.u8(..)).collect_vec(), &constraints)).filter(is_sound)?;
        inputs::fill(&mut case, 12);
        Some(format!("{}{case:?}", fault(&mut harness, &case)?))
    });
    let faults = faults.collect_vec();
    // LiteRT's QUANTIZE overflows on a float that is billions of steps from zero, as a product can be.
    assert!(faults.iter().all(|fault| fault.starts_with("quantize")) && faults.len() < 3, "{}", faults.join("\n\n"));
}
