//! One model file on one route, and the tasks of `python/model/qf_tasks.py` that run it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::file::{Inputs, check_file};
use super::steps::Step;
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::judge::{Harness, Stop};
use crate::model::Model;
use crate::model::{Stored, Tensors};
use crate::options::Options;
use crate::program;
use crate::route::Route;
use crate::source::{Format, modules};
use crate::worker::Call;

/// The Python modules that read a format, in order of import.
pub fn readers(format: &Format) -> Vec<(&'static str, &'static str)> {
    [modules!("prelude" / "arrays", "model" / "qf_store", "model" / "qf_inputs"), format.readers].concat()
}

/// The class of the exception by which a task refuses the user's files.
const BAD_INPUT: &str = "BadInput";

pub struct Session {
    pub(super) route: Route,
    pub(super) options: Options,
    path: PathBuf,
    format: &'static Format,
    scratch: TempDir,
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::Input(format!("{}: its name is not valid UTF-8; rename it", path.display())))
}

impl Session {
    pub fn open(path: &Path, format: &'static Format, route: Route, options: Options) -> Result<Self> {
        check_file(path)?;
        if !Route::importing(format).contains(&route) {
            let routes = Route::importing(format).iter().join(" or ");
            return Err(Error::Input(format!("{}: {route} cannot import it; use --route {routes}", path.display())));
        }
        route.check(&options).map_err(Error::Input)?;
        let scratch = tempfile::Builder::new().prefix("quantfuzz-").tempdir();
        let scratch = scratch.map_err(Error::io(&std::env::temp_dir()))?;
        Ok(Self { route, options, path: path.into(), format, scratch })
    }

    /// Whether TVM may run all from a dequantize to a quantize in integers.
    pub(super) fn has_integer_regions(&self) -> bool {
        self.route.source().alternatives(&Graph::default(), &self.options)[0].integer_regions
    }

    fn task<T: DeserializeOwned>(
        &self,
        harness: &mut Harness,
        function: &str,
        mut arguments: Value,
    ) -> Result<Result<T, Stop>> {
        let readers = readers(self.format);
        let (reader, _) = readers[readers.len() - 1];
        arguments["file"] = json!({"reader": reader, "path": text(&self.path)?, "scratch": text(self.scratch.path())?});
        let modules = &[&readers[..], modules!("model" / "qf_tasks")].concat();
        let call = Call { modules, function, arguments, timeout: harness.timeout };
        match harness.attend(self.route, &self.options, |worker| worker.call(&call))? {
            Err(failure) if failure.kind == BAD_INPUT => {
                Err(Error::Input(format!("{}: {}", self.path.display(), failure.message)))
            }
            answer => Ok(answer.map_err(|failure| Stop::of(failure, self.route, &self.options))),
        }
    }

    /// Loads the model, and runs it in its framework.
    pub(super) fn describe(&self, harness: &mut Harness, inputs: &Inputs) -> Result<Result<Model, Stop>> {
        inputs.path.as_deref().map(check_file).transpose()?;
        let path = inputs.path.as_deref().map(text).transpose()?;
        let arguments = json!({"path": path, "shapes": inputs.shapes, "seed": inputs.seed});
        Ok(self.task(harness, "describe", arguments)?.map(Model::linked))
    }

    /// Compiles and runs the model as it is, or the part of it that computes `outputs`.
    pub(super) fn run(
        &self,
        harness: &mut Harness,
        model: &Model,
        outputs: Option<&[String]>,
    ) -> Result<Result<Vec<Stored>, Stop>> {
        let program =
            program::standalone(&program::through_tvm(self.route, &Graph::default(), &self.options).join("\n\n\n"));
        self.task(harness, "run", json!({"inputs": model.feeds(), "outputs": outputs, "program": program}))
    }

    /// The framework's results of each step on the operands in `tvm`; none where it rejects them.
    pub(super) fn replay(
        &self,
        harness: &mut Harness,
        model: &Model,
        steps: &[Step],
        tvm: &Tensors,
    ) -> Result<Vec<Option<Vec<Stored>>>> {
        let request = |step: &Step| {
            let names = step.operands(model);
            let operands = names.iter().filter_map(|name| Some((name, tvm.get(*name).or(model.tensors.get(*name))?)));
            let from_tvm = names.iter().filter(|name| tvm.contains_key(**name)).collect_vec();
            let operands: BTreeMap<_, _> = operands.collect();
            json!({"nodes": step.nodes, "results": step.results, "operands": operands, "from_tvm": from_tvm})
        };
        let arguments = json!({"inputs": model.feeds(), "steps": steps.iter().map(request).collect_vec()});
        let unfit = |stop: Stop| Error::Worker(format!("the layers cannot be run in the framework: {}", stop.reason()));
        self.task(harness, "replay", arguments)?.map_err(unfit)
    }
}
