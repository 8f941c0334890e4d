//! A finding's program as a few lines of plain script: the model, and the calls of TVM.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::case::{Case, program};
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

/// The statements with a last one that makes Relax's `vm`, if that is all that their `run` needs.
pub fn with_machine(statements: &str) -> Option<String> {
    let (front, last) = statements.rsplit_once('\n')?;
    let executable = last.strip_prefix("run = relax_runner(")?.strip_suffix(')')?;
    Some(format!("{front}\nvm = relax.VirtualMachine({executable}, tvm.cpu())"))
}

/// The script with TVM's own calls in place of the helper that makes them, where that takes few lines.
fn with_plain_runner(script: &str) -> String {
    if let Some(script) = with_machine(script) {
        return format!("{script}\nrun = lambda *inputs: vm[\"main\"](*map(tvm.runtime.tensor, inputs))");
    }
    let (front, last) = script.rsplit_once('\n').unwrap_or_default();
    let (indent, runner) = last.split_once("run = ").unwrap_or_default();
    let calls = [("graph_runner(", "relay.build(mod, target, params=params)"), ("vm_runner(", "relay.vm.compile")];
    match calls.into_iter().find(|(helper, _)| runner.starts_with(helper)) {
        Some((_, call)) => format!("{front}\n{indent}# This calls {call}.\n{last}"),
        None => script.into(),
    }
}

/// The script for a real GPU in place of the emulated one.
fn on_real_gpu(script: &str) -> Option<String> {
    let (front, within) = script.split_once("\nwith Emulator(")?;
    let within = within.lines().skip(1).map(|line| line.strip_prefix("    ").unwrap_or(line)).join("\n");
    let (passes, arguments) = within.rsplit_once("run = emulator.runner(")?;
    let (executable, weights) = match arguments.rsplit_once(", params.get(") {
        Some((executable, _)) => (executable, "[*inputs, *(x.numpy() for x in params.get(\"main\", []))]"),
        None => (arguments.strip_suffix(')')?, "inputs"),
    };
    Some(format!(
        "{front}\n{passes}gpu = tvm.device(target.kind.name)\nvm = relax.VirtualMachine({executable}, gpu)\n\
         run = lambda *inputs: vm[\"main\"](*(tvm.runtime.tensor(x, gpu) for x in {weights}))"
    ))
}

/// A case's program as statements, which define `run` at the end.
pub struct Statements {
    /// Its constants and classes, and its other functions.
    pub definitions: Vec<String>,
    /// What makes the model.
    pub building: String,
    /// What imports and compiles it.
    pub compiling: String,
}

impl Statements {
    pub fn of(case: &Case) -> Result<Self> {
        let program = program::functions(case, &case.types()?)?;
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
        let kept = chunks.iter().filter(|(head, chunk)| is_kept(head, chunk));
        let stages = STAGES.into_iter().filter_map(function).collect_vec();
        let results = stages.iter().skip(1).map(|(parameter, _)| *parameter).chain(["run"]);
        let mut statements = stages.iter().zip(results).map(|((_, body), result)| inlined(body, result));
        let building = compact(&statements.next().unwrap_or_default());
        let mut compiling = UNPACKED.replace(&statements.join("\n"), "mod, params = $1").into_owned();
        if !case.graph.is_symbolic() {
            compiling =
                compiling.replace("import_tflite(model, INPUTS)", "from_tflite(tflite.Model.GetRootAsModel(model, 0))");
        }
        Ok(Self { definitions: kept.map(|(_, chunk)| compact(chunk)).collect(), building, compiling })
    }
}

/// The arguments of a call after the inputs.
pub fn further_arguments(case: &Case) -> &'static str {
    if case.graph.nodes.iter().any(|node| node.runtime_params) { ", *RUNTIME_PARAMS.values()" } else { "" }
}

impl Listing {
    pub fn of(bug: &Bug) -> Result<Self> {
        let (case, types) = (&bug.sequence(), &bug.case.types()?);
        let Statements { definitions, building, compiling } = Statements::of(case)?;
        let run = |sample| {
            let arguments = program::arguments(case, types, sample);
            format!("print(run({}{}))", &arguments[1..arguments.len() - 1], further_arguments(case))
        };
        let compiling = on_real_gpu(&compiling).unwrap_or_else(|| with_plain_runner(&compiling));
        let script = format!("{}\n\n{building}\n{compiling}", definitions.join("\n\n"));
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
