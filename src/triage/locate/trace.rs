//! What one program runs of TVM's Python. `python/locate/` is the other end.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::Path;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::case::{Case, program};
use crate::error::Result;
use crate::frontend::modules;
use crate::oracle::Harness;
use crate::runner::Call;

/// The Python that makes choices, as patterns of paths. The rest hands its arguments to C++.
const FOLLOWED: [&str; 6] = [
    "rela[xy]/(frontend|quantize)/",
    r"rela[xy]/transform/(?!transform\.py)",
    "relax/backend/(?!.*pipeline)",
    "relay/qnn/op/(legalizations|canonicalizations)",
    r"topi/(?!(utils|tag)\.py)",
    "s_tir/dlight/",
];
/// A longer function is no help in a report.
const MOST_SHOWN_LINES: usize = 40;

/// A statement that ran, or the head of a compound one. It is listed once for each pass that ran it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Statement {
    pub file: String,
    pub function: String,
    pub line: u32,
    /// The text of that line.
    pub source: String,
    pub pass: Option<String>,
    /// The statements that gave it its values, and the conditions on which it or those depend.
    pub sources: Vec<usize>,
    /// The lines that ran after it.
    pub next: BTreeSet<u32>,
    /// Digests of the values that it read and of those that it wrote, each time that an importer ran it.
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
    /// When it last ended.
    pub time: u32,
    /// Whether it is the `def` of its function, which stands for the arguments.
    pub is_head: bool,
    pub is_condition: bool,
    /// Whether it does more than copy or assert.
    pub computes: bool,
    /// Whether it is part of an importer's loop over the nodes, or of what comes before and after that.
    pub is_in_driver: bool,
}

impl Statement {
    pub fn place(&self) -> (&str, u32) {
        (&self.file, self.line)
    }

    pub fn owner(&self) -> (&str, &str) {
        (&self.file, &self.function)
    }
}

/// A call or a constant that the importer constructed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Emitted {
    /// As TVMScript has it, such as `nn.conv2d`, or `const`.
    pub op: String,
    /// The statements that were running, outermost first.
    pub stack: Vec<usize>,
    /// The number of the model's node that was being converted, from 1.
    pub turn: u32,
    /// Those of its operands that were emitted too.
    pub operands: Vec<Option<usize>>,
    /// What Relax infers of it.
    pub dtype: Option<String>,
    pub shape: Option<String>,
    pub is_scalar: bool,
    pub is_shapeless: bool,
    pub is_rejected: bool,
}

impl Emitted {
    pub fn is_constant(&self) -> bool {
        self.op == "const"
    }

    pub fn is_boundary(&self) -> bool {
        self.op.ends_with("quantize")
    }

    /// The statement that constructed it.
    pub fn maker(&self) -> usize {
        *self.stack.last().expect("a statement constructs it")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Trace {
    /// Of the module as the importer gives it.
    pub fingerprint: Option<String>,
    /// Its main function, in TVMScript.
    pub script: Option<String>,
    pub statements: Vec<Statement>,
    pub emitted: Vec<Emitted>,
    /// The statements through which its error came, outermost first.
    pub stack: Vec<usize>,
    /// The pass in which the error was raised.
    pub pass: Option<String>,
}

impl Trace {
    pub fn statement(&self, place: (&str, u32)) -> Option<&Statement> {
        self.statements.iter().find(|statement| statement.place() == place)
    }

    /// The imported function, with the line that emitted each of its calls.
    pub fn listing(&self) -> Option<String> {
        let mut calls = HashMap::<_, VecDeque<_>>::new();
        for call in &self.emitted {
            calls.entry(&*call.op).or_default().push_back(&self.statements[call.maker()]);
        }
        let mut maker = |line: &str| calls.get_mut(line.split_once(" = R.")?.1.split_once('(')?.0)?.pop_front();
        let annotated = |line: &str| match maker(line) {
            Some(own) => {
                format!("{line}  # {}:{}", Path::new(&own.file).file_name().unwrap_or_default().display(), own.line)
            }
            None => line.into(),
        };
        let is_code = |line: &&str| !line.is_empty() && !line.starts_with('#');
        let lines = self.script.as_ref()?.lines().filter(is_code).map(annotated).collect_vec();
        (lines.len() <= MOST_SHOWN_LINES).then(|| lines.join("\n"))
    }
}

/// How far a trace goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Until {
    Import,
    /// The passes on kernels, which call no Python.
    Kernels,
    End,
}

/// Calls a function of the Python end. Where TVM dies in it, there is no evidence.
pub fn call<T: DeserializeOwned>(
    harness: &mut Harness,
    case: &Case,
    function: &str,
    arguments: Value,
) -> Result<Option<T>> {
    let modules =
        modules!("locate" / "qf_statements", "locate" / "qf_tracer", "locate" / "qf_passes", "locate" / "qf_locate");
    let call = Call { modules, function, arguments, timeout: harness.timeout };
    let answer = harness.attend(case.route, &case.options, |worker| worker.call(&call))?;
    Ok(answer.ok())
}

/// Values are noted only in the traces that are compared by them, since that takes time.
pub fn trace(harness: &mut Harness, case: &Case, until: Until, notes_values: bool) -> Result<Option<Trace>> {
    let types = &case.types()?;
    let is_early = until == Until::Import && !case.route.compiler().quantizes();
    let functions = if is_early { program::screening(case, types) } else { program::functions(case, types) }?;
    let (source, followed) = (program::standalone(&functions), FOLLOWED.join("|"));
    let arguments = json!({"source": source, "followed": followed, "until": until, "notes_values": notes_values});
    call(harness, case, "trace", arguments)
}
