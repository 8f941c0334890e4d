//! A case as a Python program.
//!
//! A program defines `build()`, which makes the model; `reference(model)` and
//! `compile_model(convert(model))`, which each give a function from input arrays to output arrays;
//! and, where the model is exported before TVM sees it, `exported(model)` to run that export.
//! Only numbers and enum values reach a program, never text from a file.

mod prelude;
#[cfg(test)]
mod tests;

use itertools::Itertools;

pub use prelude::with_prelude;

use crate::case::Case;
use crate::error::CaseError;
use crate::ir::{Graph, Input, Opaque, Types, python};
use crate::route::Route;
use crate::target::Options;

/// An input's name, type and shape, with names for its symbolic sizes.
fn input_spec(input: &Input) -> String {
    let size = |(axis, size): (usize, &usize)| {
        input
            .symbolic
            .iter()
            .find(|symbolic| symbolic.axis == axis)
            .map_or(size.to_string(), |symbolic| format!("{:?}", symbolic.name))
    };
    let shape = input.shape.iter().enumerate().map(size).format(", ");
    format!("(\"{}\", \"{}\", [{shape}])", input.id, input.element.dtype)
}

fn with_inputs(case: &Case, functions: &[String]) -> String {
    let inputs = case.graph.inputs.iter().map(input_spec).join(", ");
    format!("INPUTS = [{inputs}]\n\n\n{}\n", functions.join("\n\n\n"))
}

/// The functions that take the model of `build` through TVM. For a model file the graph is empty.
pub fn through_tvm(route: Route, graph: &Graph, options: &Options) -> Vec<String> {
    vec![route.frontend().convert(route.tvm(), options), route.compiler().compile(graph, options)]
}

/// The case's model, and the functions `through` which it goes.
fn program(case: &Case, types: &Types, through: Vec<String>) -> Result<String, CaseError> {
    let mut functions = [case.route.frontend().spell(&case.draft(types))?, through].concat();
    if case.graph.has_packed() {
        functions.push("reference = lambda model, make=reference: make(in_standard_nodes(model))".into());
    }
    if case.graph.nodes.iter().any(|node| node.runtime_params) {
        // The helpers stand below, so they cannot be called yet.
        let fed = |name| format!("{name} = lambda model, make={name}: feeding(make(model), RUNTIME_PARAMS)");
        functions.push(["reference", "compile_model"].map(fed).join("\n"));
    }
    if let Some(Ok(Some(adapter))) = case.graph.file().map(Opaque::adapter) {
        let adapted = |name| format!("{name} = lambda model, make={name}: adapted(make(model), FILE_INPUTS)");
        functions.push(format!("FILE_INPUTS = {adapter}\n{}", ["reference", "compile_model"].map(adapted).join("\n")));
    }
    Ok(with_inputs(case, &functions))
}

/// The functions of the case's program, without the imports and helpers that they name.
pub fn functions(case: &Case, types: &Types) -> Result<String, CaseError> {
    program(case, types, through_tvm(case.route, &case.graph, &case.options))
}

/// At LLVM's default level a pack gains nothing, so those graphs are built just as a user builds them.
pub fn can_pack(case: &Case) -> bool {
    case.options.fast_codegen && case.route.compiler().pack(&case.graph, &case.options).is_some()
}

/// The whole program of a case that can be packed, as a member of a pack. It runs only in a worker.
pub fn packed(case: &Case, types: &Types) -> Result<String, CaseError> {
    let mut through = vec![case.route.frontend().convert(case.route.tvm(), &case.options)];
    through.extend(case.route.compiler().pack(&case.graph, &case.options));
    through.push("convert, compile_model = packing(convert), packing(compile_model)".into());
    through.extend(case.route.frontend().in_worker(&case.draft(types)));
    Ok(format!("from qf_pack import packed, packing, quick_runner\n{}", standalone(&program(case, types, through)?)))
}

/// As `functions`, for a run that stops short of generating code. It converts the model, and
/// calls `screen(converted)` if the compiler has passes that are cheap to run.
pub fn screening(case: &Case, types: &Types) -> Result<String, CaseError> {
    let mut functions = case.route.frontend().screening(case.route.tvm(), &case.draft(types))?;
    functions.extend(case.route.compiler().screen(&case.options));
    Ok(with_inputs(case, &functions))
}

/// The whole program of `screening`, with the shortcuts that only a worker has.
pub fn screened(case: &Case, types: &Types) -> Result<String, CaseError> {
    let shortcuts = case.route.frontend().in_worker(&case.draft(types)).unwrap_or_default();
    Ok(standalone(&format!("{}\n\n{shortcuts}\n", screening(case, types)?)))
}

/// `functions` with the imports and helpers that they name.
pub fn standalone(functions: &str) -> String {
    let (imports, helpers) = with_prelude(functions);
    [&imports, &helpers, functions].join("\n\n\n")
}

/// One sample, as a Python list of arrays.
pub fn arguments(case: &Case, types: &Types, sample: usize) -> String {
    let arrays =
        case.graph.inputs.iter().map(|input| python::array(&case.samples[sample][&input.id], &types[input.id]));
    format!("[{}]", arrays.format(", "))
}

/// The whole program, with the first sample as `SAMPLE`.
pub fn with_sample(case: &Case, types: &Types) -> Result<String, CaseError> {
    Ok(standalone(&format!("{}\n\nSAMPLE = {}\n", functions(case, types)?, arguments(case, types, 0))))
}
