//! Holds the generator to `onnx.defs`, and the reference interpreter to ONNX Runtime.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use regex::Regex;
use serde_json::json;

use crate::case::{Case, program};
use crate::generate::{BYTES, Constraints, generate, inputs};
use crate::oracle::{Auditor, Harness, Party};
use crate::route::Route;
use crate::runner::{Call, Coverage, Request, Toolchains};

const SCHEMAS: (&str, &str) = ("qf_schemas", include_str!("../../../tests/models/qf_schemas.py"));

/// What is never drawn, and why.
const EXCEPTIONS: &[(&str, &str)] = &[
    ("BatchNormalization.training_mode", "models are compiled for inference"),
    ("BatchNormalization.momentum", "as training_mode"),
    ("BatchNormalization.running_mean", "as training_mode"),
    ("BatchNormalization.running_var", "as training_mode"),
    ("BatchNormalization.saved_mean", "as training_mode"),
    ("BatchNormalization.saved_var", "as training_mode"),
    ("Cast.round_mode", "it serves only float8e8m0, a type of scales that nothing here takes"),
    ("LayerNormalization.stash_type", "ONNX Runtime ignores it, so there is no reference for another precision"),
    ("RMSNormalization.stash_type", "as in LayerNormalization"),
];

fn cases(route: Route, count: usize) -> impl Iterator<Item = Case> {
    let mut rng = fastrand::Rng::with_seed(5);
    (0..count).map(move |_| generate(&(0..BYTES).map(|_| rng.u8(..)).collect_vec(), &Constraints::new(route)))
}

fn spelling(case: &Case) -> Vec<String> {
    case.route.frontend().spell(&case.draft(&case.types().unwrap())).unwrap()
}

/// The attributes, and the inputs and outputs given or left out, of every standard node in many models.
fn drawn() -> BTreeSet<String> {
    let node = Regex::new(r#"node\("(\w+)", (\[.*?\]), (\[.*?\])(.*)"#).unwrap();
    let attribute = Regex::new(r", (\w+)=").unwrap();
    let mut drawn = BTreeSet::new();
    for model in cases(Route::OnnxRelax, 6000).flat_map(|case| spelling(&case)) {
        for (_, [operator, inputs, outputs, rest]) in node.captures_iter(&model).map(|found| found.extract()) {
            if rest.contains("domain=") {
                continue;
            }
            drawn.extend(attribute.captures_iter(rest).map(|found| format!("{operator} {}", &found[1])));
            for (role, names) in [("input", inputs), ("output", outputs)] {
                let names: Vec<String> = serde_json::from_str(names).unwrap();
                let no = |at: usize| if names.get(at).is_some_and(|name| !name.is_empty()) { "" } else { "no " };
                drawn.extend((0..9).map(|at| format!("{operator} {}{role} {at}", no(at))));
            }
        }
    }
    drawn
}

#[test]
fn every_attribute_and_optional_input_of_onnx_is_drawn() {
    let drawn = drawn();
    let operator = |choice: &str| choice.split(' ').next().unwrap().to_string();
    let operators = drawn.iter().map(|choice| operator(choice)).dedup().collect_vec();
    let arguments = json!({"operators": operators, "oldest": 10, "newest": Route::OnnxRelax.tvm().newest_opset()});
    let call = Call { modules: &[SCHEMAS], function: "choices", arguments, timeout: Harness::TIMEOUT };
    let mut harness = Harness::new(Toolchains::default());
    let choices: BTreeMap<String, String> = harness.worker(Route::OnnxRelax).unwrap().call(&call).unwrap().unwrap();
    assert!(choices.len() > 150, "only {} choices", choices.len());
    let missed = choices.iter().filter(|(choice, _)| !drawn.contains(*choice));
    let missed: BTreeSet<_> = missed.map(|(choice, name)| format!("{}.{name}", operator(choice))).collect();
    assert_eq!(missed, EXCEPTIONS.iter().map(|(choice, _)| choice.to_string()).collect());
}

/// Why the framework's own results on a case are not legal, if they are not. TVM takes no part.
fn reference_fault(harness: &mut Harness, mut case: Case) -> Option<String> {
    case.graph.nodes.iter_mut().for_each(|node| node.runtime_params = false);
    case.graph.inputs.iter_mut().for_each(|input| input.symbolic.clear());
    case.options.passes.clear();
    inputs::fill(&mut case, 16);
    let case = case.exposing(&case.types().unwrap(), false);
    let types = case.types().unwrap();
    let in_place_of_tvm = "convert = lambda model: model\ncompile_model = reference\n";
    let source = &program::standalone(&(program::functions(&case, &types).unwrap() + in_place_of_tvm));
    let samples = &(0..case.samples.len()).map(|sample| case.tensors(sample)).collect_vec();
    let request = Request { case: &case, source, samples, timeout: Harness::TIMEOUT, coverage: Coverage::Off };
    let mut reply = harness.worker(case.route).unwrap().run(&request).unwrap();
    let fault = match reply.take("reference") {
        Some(outputs) => {
            Auditor::new(&case, &types, samples).audit(Party::Framework, &outputs).violations.pop()?.detail(&case)
        }
        None => reply.failure?.message,
    };
    Some(format!("{fault}\n{case}"))
}

#[test]
fn onnx_runtime_takes_generated_models_and_gives_legal_results() {
    let mut harness = Harness::new(Toolchains::default());
    let faults = cases(Route::OnnxRelax, 200).filter_map(|case| reference_fault(&mut harness, case)).collect_vec();
    assert!(faults.len() <= 2, "{}", faults.join("\n\n"));
}
