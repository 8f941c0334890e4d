//! A finding's program as a few lines of plain script: the model, and the calls of TVM.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::case::program;
use crate::error::Result;
use crate::oracle::Bug;

/// The program's functions in the order in which each takes the result of the last.
const STAGES: [&str; 3] = ["build", "convert", "compile_model"];
const WIDTH: usize = 100;

static FUNCTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^def (\w+)\((\w*)\):\n").expect("a valid pattern"));
/// A list or a dictionary with an item on each line.
static LITERAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^(\w+ = [\[{])\n((?:    .*\n)*|\n)([\]}])$").expect("a valid pattern"));
/// Relay's importers give a pair, which the next statement takes apart.
static UNPACKED: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"converted = (.*)\nmod, params = converted").expect("a valid pattern"));
/// The first name of an operator in a line that spells one: `node("Clip"`, `F.relu6(` or `nnq.Conv2d(`.
static OPERATOR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\b(?:node|lite_operator)\("(\w+)"|\b((?:torch|F|nn|nnq\w*|nniq)\.[\w.]+)\("#)
        .expect("a valid pattern")
});

pub struct Listing {
    /// The imports and helpers that the script needs.
    pub preamble: String,
    pub script: String,
}

/// A function's body as statements, with its result bound to `name`.
fn inlined(body: &str, name: &str) -> String {
    let body = body.lines().map(|line| line.strip_prefix("    ").unwrap_or(line)).join("\n");
    let bound = body.rfind("return ").map(|at| format!("{}{name} = {}", &body[..at], &body[at + "return ".len()..]));
    bound.unwrap_or(body)
}

/// Puts each short list and dictionary on one line.
fn compact(script: &str) -> String {
    let joined = |parts: &regex::Captures| {
        let items = parts[2].lines().map(str::trim).join(" ");
        let line = format!("{}{}{}", &parts[1], items.trim_end_matches(','), &parts[3]);
        if line.len() <= WIDTH { line } else { parts[0].to_string() }
    };
    LITERAL.replace_all(script, joined).into()
}

/// The script with TVM's own calls in place of the helper that makes them, where that takes few lines.
fn with_plain_runner(script: &str) -> String {
    let (front, last) = script.rsplit_once('\n').unwrap_or_default();
    let (indent, runner) = last.split_once("run = ").unwrap_or_default();
    if let Some(executable) = runner.strip_prefix("relax_runner(").and_then(|rest| rest.strip_suffix(')')) {
        let machine = format!("vm = relax.VirtualMachine({executable}, tvm.cpu())");
        return format!("{front}\n{machine}\nrun = lambda *inputs: vm[\"main\"](*map(tvm.runtime.tensor, inputs))");
    }
    let calls = [("graph_runner(", "relay.build(mod, target, params=params)"), ("vm_runner(", "relay.vm.compile")];
    match calls.into_iter().find(|(helper, _)| runner.starts_with(helper)) {
        Some((_, call)) => format!("{front}\n{indent}# This calls {call}.\n{last}"),
        None => script.into(),
    }
}

impl Listing {
    pub fn of(bug: &Bug) -> Result<Self> {
        let (case, types) = (&bug.sequence(), &bug.case.types()?);
        let program = program::functions(case, types)?;
        let chunks = program.trim_end().split("\n\n\n").map(|chunk| (FUNCTION.captures(chunk), chunk)).collect_vec();
        let function = |name: &str| {
            let mut functions = chunks.iter().filter_map(|(head, chunk)| Some((head.as_ref()?, *chunk)));
            let (head, chunk) = functions.find(|(head, _)| &head[1] == name)?;
            Some((head.get(2)?.as_str(), &chunk[head[0].len()..]))
        };
        let is_kept = |head: &Option<regex::Captures>, chunk: &str| match head {
            Some(head) => !STAGES.contains(&&head[1]) && !["reference", "exported"].contains(&&head[1]),
            None => !chunk.starts_with("reference = "),
        };
        let mut parts = chunks
            .iter()
            .filter(|(head, chunk)| is_kept(head, chunk))
            .map(|(_, chunk)| chunk.to_string())
            .collect_vec();
        let stages = STAGES.into_iter().filter_map(function).collect_vec();
        let results = stages.iter().skip(1).map(|(parameter, _)| *parameter).chain(["run"]);
        let statements = stages.iter().zip(results).map(|((_, body), result)| inlined(body, result)).join("\n");
        parts.push(UNPACKED.replace(&statements, "mod, params = $1").into());
        let runtime_params =
            if case.graph.nodes.iter().any(|node| node.runtime_params) { ", *RUNTIME_PARAMS.values()" } else { "" };
        let run = |sample| {
            let arguments = program::arguments(case, types, sample);
            format!("print(run({}{runtime_params}))", &arguments[1..arguments.len() - 1])
        };
        let script = with_plain_runner(&compact(&parts.join("\n\n")));
        let script = [script].into_iter().chain((0..case.samples.len()).map(run)).join("\n");
        let (imports, helpers) = program::with_prelude(&script);
        Ok(Self { preamble: format!("{imports}\n\n\n{helpers}").trim_end().into(), script })
    }

    /// The framework's name for the operator that computes this tensor.
    pub fn operator_of(&self, tensor: &str) -> Option<&str> {
        let results = [format!("], [\"{tensor}\""), format!("{tensor} = ")];
        let lines = self.script.lines().filter(|line| results.iter().any(|result| line.contains(result)));
        let found = lines.filter_map(|line| OPERATOR.captures(line)).next()?;
        Some(found.get(1).or(found.get(2))?.as_str())
    }
}
