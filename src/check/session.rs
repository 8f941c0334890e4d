//! One model file on one route, and the tasks of `python/model/qf_tasks.py` that run it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::file::{Inputs, check_file};
use super::part::Part;
use super::steps::Step;
use crate::case::{Verdict, program};
use crate::error::{Error, Result};
use crate::frontend::{Feeds, Format, Model, Stored, Tensors, modules};
use crate::ir::Graph;
use crate::oracle::{Crash, Harness, Stop};
use crate::route::Route;
use crate::runner::{Call, Stage};
use crate::target::Options;

/// The Python modules that read a format, in order of import.
pub fn readers(format: &Format) -> Vec<(&'static str, &'static str)> {
    [modules!("prelude" / "arrays", "model" / "qf_store", "model" / "qf_inputs"), format.readers].concat()
}

/// The class of the exception by which a task refuses the user's files.
const BAD_INPUT: &str = "BadInput";

/// The tensors that one run returned, in order.
pub type Outputs = Vec<Stored>;

/// What the user asks to have changed in a model before TVM sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// Symbolic sizes become those of the inputs.
    pub fixes_sizes: bool,
    /// The quantizes and dequantizes of PT2E become core operators.
    pub decomposes: bool,
}

#[derive(Clone)]
pub struct Session {
    pub(super) route: Route,
    pub(super) options: Options,
    pub(super) changes: Changes,
    /// The signature of a TFLite file that takes the place of its first.
    pub signature: Option<String>,
    /// The reader's methods through which a model goes before TVM sees it, where advice is tried.
    pub(super) rewrites: Vec<&'static str>,
    path: PathBuf,
    format: &'static Format,
    scratch: Rc<TempDir>,
}

/// A path need not be UTF-8, so a task takes its bytes.
fn encoded(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

/// A step for the framework to run, on TVM's operands where it returned them.
fn with_operands(step: &Step, model: &Model, tvm: &Tensors) -> Value {
    let names = step.operands(model);
    let operands = names.iter().filter_map(|name| Some((name, tvm.get(*name).or(model.tensors.get(*name))?)));
    let from_tvm = names.iter().filter(|name| tvm.contains_key(**name)).collect_vec();
    let operands: BTreeMap<_, _> = operands.collect();
    let is_narrow = step.results.iter().any(|name| model.tensors[name].is_narrow());
    json!({"nodes": step.nodes, "results": step.results, "operands": operands, "from_tvm": from_tvm, "is_narrow": is_narrow})
}

impl Session {
    pub fn open(
        path: &Path,
        format: &'static Format,
        route: Route,
        options: Options,
        changes: Changes,
    ) -> Result<Self> {
        check_file(path)?;
        if !Route::importing(format).contains(&route) {
            let routes = Route::importing(format).iter().join(" or ");
            return Err(Error::Input(format!("{}: {route} cannot import it; use --route {routes}", path.display())));
        }
        route.check(&options).map_err(Error::Input)?;
        let scratch = tempfile::Builder::new().prefix("quantfuzz-").tempdir();
        let scratch = Rc::new(scratch.map_err(Error::io(&std::env::temp_dir()))?);
        Ok(Self { route, options, changes, signature: None, rewrites: vec![], path: path.into(), format, scratch })
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// Whether TVM may run all from a dequantize to a quantize in integers.
    pub(super) fn has_integer_regions(&self) -> bool {
        self.route.frontend().alternatives(&Graph::default(), &self.options)[0].integer_regions
    }

    /// Calls a task, which has the time limit for each of its `runs`.
    fn task<T: DeserializeOwned>(
        &self,
        harness: &mut Harness,
        function: &str,
        runs: usize,
        mut arguments: Value,
    ) -> Result<Result<T, Stop>> {
        let (readers, Changes { fixes_sizes, decomposes }) = (readers(self.format), self.changes);
        let (reader, _) = readers[readers.len() - 1];
        let (path, scratch) = (encoded(&self.path), self.scratch.path().to_string_lossy());
        arguments["file"] = json!({
            "reader": reader, "path": path, "scratch": scratch, "fixes_sizes": fixes_sizes, "decomposes": decomposes,
            "is_trusted": harness.runs_scripts(), "signature": self.signature,
        });
        let modules = &[&readers[..], modules!("model" / "qf_tasks")].concat();
        let call = Call { modules, function, arguments, timeout: harness.timeout * runs as u32 };
        Ok(match harness.attend(self.route, &self.options, |worker| worker.call(&call))? {
            Ok(answer) => Ok(answer),
            Err(failure) if failure.kind == BAD_INPUT => {
                return Err(Error::Input(format!("{}: {}", self.path.display(), failure.message)));
            }
            // Neither TVM nor the framework runs in that stage of a task.
            Err(failure) if failure.stage == Stage::Build => {
                let reason = format!("quantfuzz cannot take the model apart: {}", Crash::new(failure).title());
                Err(Stop::Unjudged(Verdict::Undecided, reason))
            }
            Err(failure) => Err(Stop::of(failure, self.route, &self.options)),
        })
    }

    /// For a task whose failure says nothing about TVM.
    fn needed<T>(&self, answer: Result<T, Stop>) -> Result<T> {
        answer.map_err(|stop| Error::Input(format!("{}: {}", self.path.display(), stop.reason())))
    }

    /// The model's inputs, one sample or many.
    pub(super) fn samples(&self, harness: &mut Harness, inputs: &Inputs) -> Result<Result<Vec<Feeds>, Stop>> {
        let files = inputs.files()?;
        let paths = files.iter().map(|path| encoded(path)).collect_vec();
        self.task(harness, "samples", 1, json!({"paths": paths, "shapes": inputs.shapes, "seed": inputs.seed}))
    }

    /// The inputs of so many steps, in which each of the `fed` outputs of the framework becomes an input of the next.
    pub(super) fn decoded(
        &self,
        harness: &mut Harness,
        samples: &[Feeds],
        fed: &[(usize, String)],
        steps: usize,
    ) -> Result<Vec<Feeds>> {
        self.needed(self.task(harness, "decoded", steps, json!({"samples": samples, "feeds": fed, "steps": steps}))?)
    }

    /// Loads the model, and runs it in its framework up to the last of these calls.
    pub(super) fn describe(&self, harness: &mut Harness, calls: &[Feeds]) -> Result<Result<Model, Stop>> {
        let (described, earlier) =
            (self.task(harness, "describe", calls.len(), json!({"calls": calls}))?, &calls[..calls.len() - 1]);
        Ok(described.map(|model: Model| Model { earlier: earlier.to_vec(), ..model.linked() }))
    }

    /// The framework's outputs for each sample.
    pub(super) fn reference(&self, harness: &mut Harness, samples: &[Feeds]) -> Result<Vec<Outputs>> {
        self.needed(self.task(harness, "reference", samples.len(), json!({"samples": samples}))?)
    }

    fn program(&self) -> String {
        program::standalone(&program::through_tvm(self.route, &Graph::default(), &self.options).join("\n\n\n"))
    }

    /// Compiles the model as it is, or a part of it, and runs it on each sample. It gives nothing if the `last` stage
    /// is the conversion.
    pub(super) fn run(
        &self,
        harness: &mut Harness,
        samples: &[Feeds],
        part: Option<(&Model, &Part)>,
        last: Stage,
    ) -> Result<Result<Vec<Outputs>, Stop>> {
        let (part, program) = (part.map(|(model, part)| part.json(model)), self.program());
        let arguments =
            json!({"samples": samples, "part": part, "rewrites": self.rewrites, "program": program, "until": last});
        self.task(harness, "run", samples.len(), arguments)
    }

    /// How TVM stops on a part of the model, on the tensors of this call, if it does.
    pub(super) fn stop(&self, harness: &mut Harness, model: &Model, part: &Part, last: Stage) -> Result<Option<Stop>> {
        Ok(self.run(harness, &Vec::from_iter(part.feeds(&model.tensors)), Some((model, part)), last)?.err())
    }

    /// The bytes of a file that holds the model or only a part of it; none if its format cannot hold that.
    pub(super) fn excerpt(&self, harness: &mut Harness, model: &Model, part: Option<&Part>) -> Result<Option<Vec<u8>>> {
        let inputs = part.and_then(|part| part.feeds(&model.tensors)).unwrap_or_else(|| model.feeds());
        let arguments = json!({"inputs": inputs, "part": part.map(|part| part.json(model))});
        self.task::<Stored>(harness, "excerpt", 1, arguments)?.ok().map(|stored| stored.bytes()).transpose()
    }

    /// Whether Relay imports the model as a program that only its VM can run.
    pub(super) fn is_dynamic(&self, harness: &mut Harness, sample: &Feeds) -> Result<bool> {
        let answer = self.task(harness, "is_dynamic", 1, json!({"inputs": sample, "program": self.program()}))?;
        Ok(matches!(answer, Ok(true)))
    }

    /// The framework's results of each step on the operands in `tvm`; none where it rejects them.
    pub(super) fn replay(
        &self,
        harness: &mut Harness,
        model: &Model,
        steps: &[Step],
        tvm: &Tensors,
    ) -> Result<Result<Vec<Option<Outputs>>, Stop>> {
        let steps = steps.iter().map(|step| with_operands(step, model, tvm)).collect_vec();
        let arguments = json!({"calls": model.calls(), "steps": steps});
        self.task(harness, "replay", 1, arguments)
    }

    /// The framework's first result of a step, once for each scale moved slightly up or down.
    pub(super) fn nudged(
        &self,
        harness: &mut Harness,
        model: &Model,
        step: &Step,
        tvm: &Tensors,
    ) -> Result<Option<Outputs>> {
        let arguments = json!({"calls": model.calls(), "step": with_operands(step, model, tvm)});
        Ok(self.task(harness, "nudged", 1, arguments)?.ok())
    }

    /// Writes arrays as one `.npz` file.
    pub(super) fn archive(&self, harness: &mut Harness, path: &Path, named: &Feeds) -> Result<()> {
        let path = std::path::absolute(path).map_err(Error::io(path))?;
        self.needed(self.task::<bool>(harness, "archive", 1, json!({"path": encoded(&path), "named": named}))?)
            .map(drop)
    }
}
