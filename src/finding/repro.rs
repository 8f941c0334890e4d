//! The standalone script that shows a bug: the program that the worker ran, and one check.

use itertools::Itertools;

use super::Finding;
use crate::case::Case;
use crate::error::Result;
use crate::judge::{Bug, Harness, Kind, Symptom, Violation};
use crate::ops::python;
use crate::program;
use crate::tensor::{DType, Grid, Interval};
use crate::toolchain::ENVIRONMENT;

/// The legal values of the output, in the form in which the program returns it.
fn bounds(case: &Case, violation: &Violation) -> Result<[String; 2]> {
    let ty = &case.types()?[violation.value];
    let dequantized = ty.element.grid().filter(|_| violation.dtype.is_float());
    let returned = |legal: Interval, grid: Grid| {
        let error = 4.0 * DType::Float32.roundoff() * (legal.magnitude() + f64::from(grid.zero_point).abs());
        legal.widen(error).rising(|code| grid.real(code))
    };
    let legal =
        violation.legal.iter().map(|legal| dequantized.map_or(*legal, |grid| returned(*legal, grid))).collect_vec();
    let write = |bound: f64| if bound.is_finite() { format!("{bound:?}") } else { format!("float(\"{bound}\")") };
    let side = |side: fn(Interval) -> f64| {
        format!("np.array({})", python::nested(&legal, violation.legal.shape(), &|legal| write(side(legal))))
    };
    Ok([side(|legal| legal.lo), side(|legal| legal.hi)])
}

/// The body of the function `find_problem`, after TVM's `outputs` are known.
fn check(case: &Case, violation: &Violation) -> Result<Vec<String>> {
    let output = violation.output;
    if violation.kind == Kind::OutputCount {
        let count = case.graph.outputs.len();
        return Ok(vec![format!(
            "return None if len(outputs) == {count} else f\"{{len(outputs)}} outputs, not {count}\""
        )]);
    }
    if violation.kind == Kind::Calibration {
        return Ok(vec![format!("return None if outputs[{output}] else \"the calibration data has no effect\"")]);
    }
    let ([low, high], dtype) = (bounds(case, violation)?, violation.dtype);
    let shown = if output < case.graph.outputs.len() { output } else { 0 };
    Ok(vec![
        format!("print(\"{}:\", expected[{shown}].tolist())", case.route.reference()),
        format!("print(\"TVM:\", outputs[{output}].tolist())"),
        format!("low = {low}"),
        format!("high = {high}"),
        format!("return check_output(outputs[{output}], \"{dtype}\", low, high)"),
    ])
}

/// The statements that run the case and return what is wrong, if anything.
fn trial(bug: &Bug) -> Result<Vec<String>> {
    let (case, types) = (&bug.case, bug.case.types()?);
    let sample = |number| program::arguments(case, &types, number);
    let mut body = vec![format!("inputs = {}", sample(0)), "model = build()".into()];
    match &bug.symptom {
        Symptom::Crash(_) => {
            body.push("run = compile_model(convert(model))".into());
            body.push("run(*inputs)".into());
            body.extend((1..case.samples.len()).map(|number| format!("run(*{})", sample(number))));
        }
        Symptom::Wrong(violation) => {
            body.push("expected = reference(model)(*inputs)".into());
            body.push("outputs = compile_model(convert(model))(*inputs)".into());
            body.extend(check(case, violation)?);
        }
    }
    Ok(body)
}

/// A script that begins with the comment `purpose`, defines `find_problem()`, and ends with `last`.
fn script(finding: &Finding, purpose: &str, last: &str) -> Result<String> {
    let case = &finding.bug.case;
    let trial = trial(&finding.bug)?.iter().map(|line| format!("    {line}")).join("\n");
    let functions = format!("{}\n\ndef find_problem():\n{trial}\n", program::functions(case, &case.types()?)?);
    let (imports, helpers) = program::with_prelude(&format!("{functions}{last}"));
    // The title quotes TVM's error, so it goes in a comment, which no text can break out of.
    let title: String = finding.title.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let graph = case.to_string().lines().map(|line| format!("#   {line}")).join("\n");
    let environment = ENVIRONMENT[..4].iter().map(|(name, value)| format!("{name}=\"{value}\"")).join(", ");
    let imports = imports.lines().filter(|line| *line != "import os").join("\n");
    Ok(format!(
        "# {purpose}:\n#\n#   {title}\n#\n{graph}\n\n\
         import os\n\nos.environ.update({environment})\n\n{imports}\n\n{functions}\n\n{helpers}\n\n\n{last}"
    ))
}

pub fn repro(finding: &Finding) -> Result<String> {
    let main =
        format!("if __name__ == \"__main__\":\n    report(find_problem, seconds={})\n", Harness::TIMEOUT.as_secs());
    script(finding, "Prints a line that starts with \"BUG:\" and exits with 1 where this bug is present", &main)
}

/// The same check as a test for TVM's own suite.
pub fn pytest(finding: &Finding) -> Result<String> {
    let name = finding.id.replace('-', "_");
    let test = format!("def test_{name}():\n    problem = find_problem()\n    assert problem is None, problem\n");
    script(finding, "A regression test for this bug", &test)
}
