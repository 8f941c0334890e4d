//! What one program runs of TVM's Python. `python/locate/qf_locate.py` is the other end.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::prior::prior;
use crate::case::{Case, program};
use crate::error::Result;
use crate::frontend::modules;
use crate::oracle::{Bug, Harness};
use crate::runner::{Call, Stage};

/// Importers, passes, legalizations and operator definitions. The rest is plumbing.
const FOLDERS: [&str; 3] = ["relax/", "relay/", "topi/"];

/// From one line to the next. The first line of a call comes from line 0.
pub type Step = (u32, u32);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Function {
    pub file: String,
    pub name: String,
    /// The pass that called it. A function is listed once for each.
    pub pass: Option<String>,
    /// Whether it constructs a call or a kernel, itself or through others.
    pub builds: bool,
    pub steps: Vec<Step>,
    /// The text of its lines, in a bug's own trace.
    pub lines: BTreeMap<u32, String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Frame {
    pub file: String,
    pub function: String,
    pub line: u32,
    pub source: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Trace {
    /// Fingerprints of the module as the importer gives it, and of its kernels.
    pub imported: Option<String>,
    pub lowered: Option<String>,
    pub functions: Vec<Function>,
    /// The frames of its error, outermost first.
    pub stack: Vec<Frame>,
    /// The pass in which the error was raised.
    pub pass: Option<String>,
}

impl Trace {
    /// Whether the error came through Python that does more than hand on its arguments.
    pub fn has_culprit(&self) -> bool {
        self.stack.iter().any(|frame| prior(&frame.file) > 0.0)
    }

    /// Keeps only this pass's own Python.
    pub fn keep_within(&mut self, pass: Option<&str>) {
        // A pass may be declared under several names, one for each of its arguments.
        let is_within = |own: &String| pass.is_some_and(|pass| pass.starts_with(own.as_str()));
        // Other passes call legalizers and kernels too, but those would fail without them as well.
        let lowers = pass.is_some_and(|pass| pass.contains("Legalize"));
        let is_own = |file: &str| lowers || !file.contains("/legalize_ops/") && prior(file) >= 1.0;
        self.functions.retain(|function| function.pass.as_ref().is_some_and(is_within) && is_own(&function.file));
    }
}

/// Calls a function of the Python end. Where TVM dies in it, there is no evidence.
pub fn call<T: DeserializeOwned>(
    harness: &mut Harness,
    case: &Case,
    function: &str,
    arguments: Value,
) -> Result<Option<T>> {
    let call = Call { modules: modules!("locate" / "qf_locate"), function, arguments, timeout: harness.timeout };
    let answer = harness.attend(case.route, &case.options, |worker| worker.call(&call))?;
    Ok(answer.ok())
}

fn trace(harness: &mut Harness, case: &Case, bug: &Bug, is_own: bool) -> Result<Option<Trace>> {
    let types = &case.types()?;
    let is_early = bug.stage() == Some(Stage::Convert) && !case.route.compiler().quantizes();
    let functions = if is_early { program::screening(case, types) } else { program::functions(case, types) }?;
    let whole = is_own && bug.stage() == Some(Stage::Compile);
    let source = program::standalone(&functions);
    call(harness, case, "trace", json!({"source": source, "folders": FOLDERS, "whole": whole, "quoting": is_own}))
}

pub fn of_bug(harness: &mut Harness, bug: &Bug) -> Result<Option<Trace>> {
    trace(harness, &bug.case, bug, true)
}

/// The trace of another case, as far as the bug's own goes.
pub fn of_relative(harness: &mut Harness, case: &Case, bug: &Bug) -> Result<Option<Trace>> {
    trace(harness, case, bug, false)
}
