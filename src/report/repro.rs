//! The standalone script that shows a bug: the program that the worker ran, and one check.

use itertools::Itertools;

use crate::case::{Case, program};
use crate::error::Result;
use crate::ir::{DType, Interval, QParams, Types, python};
use crate::oracle::{Bug, Crash, Kind, LIMITS, Symptom, Violation};
use crate::runner::{ENVIRONMENT, Stage};
use crate::triage::{Finding, MOST_PROCESSES, RUNS_PER_PROCESS};

/// The legal values of the output, in the form in which the program returns it.
fn bounds(case: &Case, violation: &Violation) -> Result<[String; 2]> {
    let ty = &case.types()?[violation.value];
    let dequantized = ty.element.qparams().filter(|_| violation.dtype.is_float());
    let returned = |legal: Interval, qparams: QParams| {
        let error = 4.0 * DType::Float32.roundoff() * (legal.magnitude() + f64::from(qparams.zero_point).abs());
        legal.widen(error).rising(|q| qparams.real(q))
    };
    let legal = violation
        .legal
        .iter()
        .map(|legal| dequantized.map_or(*legal, |qparams| returned(*legal, qparams)))
        .collect_vec();
    let write = |bound: f64| if bound.is_finite() { format!("{bound:?}") } else { format!("float(\"{bound}\")") };
    let side = |side: fn(Interval) -> f64| {
        format!("np.array({})", python::nested(&legal, violation.legal.shape(), &|legal| write(side(legal))))
    };
    Ok([side(|legal| legal.lo), side(|legal| legal.hi)])
}

/// Statements that set `problem` to what is wrong with TVM's `outputs`, if anything.
fn check(case: &Case, violation: &Violation) -> Result<Vec<String>> {
    let (output, dtype) = (format!("outputs[{}]", violation.output), violation.dtype);
    let unless = |actual: &str, wanted: &str, what: &str| {
        vec![
            format!("actual, wanted = {actual}, {wanted}"),
            format!("problem = None if actual == wanted else f\"{what} {{actual}}, not {{wanted}}\""),
        ]
    };
    Ok(match violation.kind {
        Kind::OutputCount => unless("len(outputs)", &case.graph.outputs.len().to_string(), "the number of outputs is"),
        Kind::Dtype => unless(&format!("{output}.dtype"), &format!("\"{dtype}\""), "the output has type"),
        Kind::Shape => {
            unless(&format!("{output}.shape"), &format!("tuple({:?})", violation.legal.shape()), "the output has shape")
        }
        Kind::Calibration => vec![format!("problem = None if {output} else \"the calibration data has no effect\"")],
        Kind::Realization => {
            let limit = &LIMITS[violation.offset];
            let problem = format!("None if error <= {:?} else f\"{}\"", limit.most, limit.describe("{error:.7g}"));
            vec![format!("error = {output}[{}]", violation.offset), format!("problem = {problem}")]
        }
        Kind::Drift | Kind::Tie | Kind::OneStep | Kind::Value => {
            let [low, high] = bounds(case, violation)?;
            let call = format!("problem = check_values({output}, \"{dtype}\", low, high)");
            vec![format!("low = {low}"), format!("high = {high}"), call]
        }
    })
}

/// Statements that print the wrong output beside the framework's.
fn comparison(case: &Case, Violation { kind, output, .. }: &Violation) -> Vec<String> {
    if matches!(kind, Kind::OutputCount | Kind::Calibration | Kind::Realization) {
        return vec![];
    }
    let shown = if *output < case.graph.outputs.len() { *output } else { 0 };
    vec![
        format!("print(\"{}:\", expected[{shown}].tolist())", case.route.reference()),
        format!("print(\"TVM:\", outputs[{output}].tolist())"),
    ]
}

fn indented(lines: &[String]) -> Vec<String> {
    lines.iter().map(|line| format!("    {line}")).collect()
}

/// The statements that run the samples in order, and return what is wrong, if anything.
fn runs(bug: &Bug, is_flaky: bool) -> Result<Vec<String>> {
    let (case, types) = (&bug.sequence(), bug.case.types()?);
    let earlier =
        (0..case.samples.len() - 1).map(|number| format!("run(*{})", program::arguments(case, &types, number)));
    let mut lines = earlier.collect_vec();
    lines.push("outputs = run(*inputs)".into());
    if let Some(violation) = bug.violation() {
        lines.extend(check(case, violation)?);
        let shown = [comparison(case, violation), vec!["return problem".into()]].concat();
        lines.extend(if is_flaky { [vec!["if problem:".into()], indented(&shown)].concat() } else { shown });
    }
    if is_flaky {
        let rounds = RUNS_PER_PROCESS.div_ceil(case.samples.len());
        lines = [vec![format!("for _ in range({rounds}):")], indented(&lines)].concat();
    }
    Ok(lines)
}

/// The statement that runs the framework. A user's model may have state, so it runs the earlier samples too.
fn expected(bug: &Bug, types: &Types) -> String {
    if bug.earlier.is_empty() || !bug.case.graph.has_opaque() {
        return "expected = reference(model)(*inputs)".into();
    }
    let earlier = (0..bug.earlier.len()).map(|number| program::arguments(&bug.sequence(), types, number)).join(", ");
    format!("*_, expected = itertools.starmap(reference(model), [{earlier}, inputs])")
}

/// The body of the function `find_problem`, which tells `enter` each of TVM's stages.
fn search(Finding { bug, standing, .. }: &Finding) -> Result<Vec<String>> {
    let types = bug.case.types()?;
    let inputs = program::arguments(&bug.case, &types, bug.case.samples.len() - 1);
    let mut body = vec![format!("inputs = {inputs}"), "model = build()".into()];
    body.extend(bug.violation().map(|_| expected(bug, &types)));
    for (stage, statement) in
        [(Stage::Convert, "converted = convert(model)"), (Stage::Compile, "run = compile_model(converted)")]
    {
        body.extend([format!("enter(\"{stage}\")"), statement.into()]);
    }
    body.push(format!("enter(\"{}\")", Stage::Run));
    body.extend(runs(bug, standing.is_flaky)?);
    Ok(body)
}

/// A script that begins with the comment `purpose`, defines `find_problem`, and ends with `last`.
fn script(finding: &Finding, purpose: &str, guard: fn(&[String]) -> String, last: &str) -> Result<String> {
    let case = &finding.bug.case;
    let search = indented(&search(finding)?).join("\n");
    let functions = format!("{}\n\ndef find_problem(enter):\n{search}\n", program::functions(case, &case.types()?)?);
    let (imports, helpers) = program::with_prelude(&format!("{functions}{last}"));
    // The title quotes TVM's error, so it goes in a comment, which no text can break out of.
    let title: String = finding.title.chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let graph = case.to_string().lines().map(|line| format!("#   {line}")).join("\n");
    let environment = ENVIRONMENT[..4].iter().map(|(name, value)| format!("{name}=\"{value}\"")).join(", ");
    let imports = guard(&imports.lines().filter(|line| *line != "import os").map(String::from).collect_vec());
    Ok(format!(
        "# {purpose}:\n#\n#   {title}\n#\n{graph}\n\n\
         import os\n\nos.environ.update({environment})\n\n{imports}\n\n{functions}\n\n{helpers}\n\n\n{last}"
    ))
}

/// The imports, such that one that fails does not end the script with the status of the bug.
fn guarded(imports: &[String]) -> String {
    let failure = ["print(f\"CANNOT TELL: {error!r} in set-up\")".into(), "raise SystemExit(2)".into()];
    format!("try:\n{}\nexcept Exception as error:\n{}", indented(imports).join("\n"), indented(&failure).join("\n"))
}

/// The longest run of plain words in an error, by which a repro tells it from others of its class.
fn words(crash: &Crash) -> Option<&str> {
    let runs = crash.gist.split(|c: char| !c.is_ascii_alphabetic() && c != ' ').map(str::trim);
    runs.filter(|run| !run.is_empty() && crash.failure.message.contains(run)).max_by_key(|run| run.len())
}

pub fn repro(finding: &Finding) -> Result<String> {
    let mut arguments = format!("find_problem, seconds={}", finding.timeout.as_secs_f64().ceil());
    if let Symptom::Crash(crash) = &finding.bug.symptom {
        let kind = if crash.is_timeout() { "a timeout" } else { &crash.failure.kind };
        // The class is named by TVM, and a JSON string is a Python one too.
        arguments += &format!(", crash={}", serde_json::Value::from(format!("{kind} in {}", crash.failure.stage)));
        arguments += &words(crash).map(|words| format!(", words=\"{words}\"")).unwrap_or_default();
    }
    if finding.standing.is_flaky {
        arguments += &format!(", tries={MOST_PROCESSES}");
    }
    let purpose = "Prints \"BUG: ...\" and exits with 1 where this bug is present, or with 2 if it cannot tell";
    script(finding, purpose, guarded, &format!("if __name__ == \"__main__\":\n    report({arguments})\n"))
}

/// The same check as a test for TVM's own suite.
pub fn pytest(finding: &Finding) -> Result<String> {
    let name = finding.id.replace('-', "_");
    let test = format!("def test_{name}():\n    problem = find_problem(print)\n    assert problem is None, problem\n");
    script(finding, "A regression test for this bug", |imports| imports.join("\n"), &test)
}
