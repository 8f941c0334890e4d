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
use crate::judge::Harness;
use crate::model::Model;
use crate::model::{Stored, Tensors};
use crate::options::Options;
use crate::program;
use crate::route::Route;
use crate::source::{Format, readers};
use crate::worker::{Call, Failure};

/// The Python modules that read a format, in order of import.
pub fn modules(format: &Format) -> Vec<(&'static str, &'static str)> {
    [readers!("qf_store", "qf_inputs"), format.readers].concat()
}

/// The class of the exception by which a task refuses the user's files.
const BAD_INPUT: &str = "BadInput";

pub struct Session<'a> {
    pub(super) harness: &'a mut Harness,
    pub(super) route: Route,
    pub(super) options: Options,
    path: PathBuf,
    format: &'static Format,
    scratch: TempDir,
}

fn text(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Error::Input(format!("{}: its name is not valid UTF-8; rename it", path.display())))
}

impl<'a> Session<'a> {
    pub fn open(
        harness: &'a mut Harness,
        path: &Path,
        format: &'static Format,
        route: Route,
        options: Options,
    ) -> Result<Self> {
        check_file(path)?;
        if !Route::importing(format).contains(&route) {
            let routes = Route::importing(format).iter().join(" or ");
            return Err(Error::Input(format!("{}: {route} cannot import it; use --route {routes}", path.display())));
        }
        route.check(&options).map_err(Error::Input)?;
        let scratch = tempfile::Builder::new().prefix("quantfuzz-").tempdir();
        let scratch = scratch.map_err(Error::io(&std::env::temp_dir()))?;
        Ok(Self { harness, route, options, path: path.into(), format, scratch })
    }

    fn task<T: DeserializeOwned>(&mut self, function: &str, mut arguments: Value) -> Result<Result<T, Failure>> {
        let readers = modules(self.format);
        let (reader, _) = readers[readers.len() - 1];
        arguments["file"] = json!({"reader": reader, "path": text(&self.path)?, "scratch": text(self.scratch.path())?});
        let modules = &[&readers[..], readers!("qf_tasks")].concat();
        let call = Call { modules, function, arguments, timeout: self.harness.timeout };
        match self.harness.worker(self.route)?.call(&call)? {
            Err(failure) if failure.kind == BAD_INPUT => {
                Err(Error::Input(format!("{}: {}", self.path.display(), failure.message)))
            }
            answer => Ok(answer),
        }
    }

    /// Loads the model, and runs it in its framework.
    pub(super) fn describe(&mut self, inputs: &Inputs) -> Result<Result<Model, Failure>> {
        inputs.path.as_deref().map(check_file).transpose()?;
        let path = inputs.path.as_deref().map(text).transpose()?;
        self.task("describe", json!({"path": path, "shapes": inputs.shapes, "seed": inputs.seed}))
    }

    /// Compiles and runs the model as it is, or the part of it that computes `outputs`.
    pub(super) fn run(&mut self, model: &Model, outputs: Option<&[&String]>) -> Result<Result<Vec<Stored>, Failure>> {
        let generation = self.route.tvm();
        let program = program::standalone(&self.route.compiler().compile(&Default::default(), &self.options));
        self.task(
            "run",
            json!({"inputs": model.feeds(), "outputs": outputs, "generation": generation, "program": program}),
        )
    }

    /// The framework's results of each step on the operands in `tvm`; none where it rejects them.
    pub(super) fn replay(
        &mut self,
        model: &Model,
        steps: &[Step],
        tvm: &Tensors,
    ) -> Result<Result<Vec<Option<Vec<Stored>>>, Failure>> {
        let request = |step: &Step| {
            let names = step.operands(model);
            let operands = names.iter().filter_map(|name| Some((name, tvm.get(*name).or(model.tensors.get(*name))?)));
            let from_tvm = names.iter().filter(|name| tvm.contains_key(**name)).collect_vec();
            let operands: BTreeMap<_, _> = operands.collect();
            json!({"nodes": step.nodes, "results": step.results, "operands": operands, "from_tvm": from_tvm})
        };
        self.task("replay", json!({"inputs": model.feeds(), "steps": steps.iter().map(request).collect_vec()}))
    }
}
