//! What a worker is asked, and what it answers. `python/worker/qf_job.py` is the other end.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::Display;

use crate::case::{Case, Moment};
use crate::error::{Error, Result};
use crate::ir::{DType, Shape, Tensor, array};
use crate::runner::Installation;

/// Which coverage points a reply lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    Off,
    /// Those that this process has not reached before.
    New,
    /// All that this request reached.
    All,
}

pub struct Request<'a> {
    pub case: &'a Case,
    /// Its program.
    pub source: &'a str,
    /// The inputs of each run. With none, the model is only converted.
    pub samples: &'a [Vec<Tensor>],
    pub timeout: Duration,
    pub coverage: Coverage,
}

impl Request<'_> {
    /// The memory that `encode` needs at most.
    pub(super) fn encoding_bytes(&self) -> usize {
        self.samples.iter().flatten().map(|tensor| tensor.len() * size_of::<f64>()).sum()
    }

    pub(super) fn encode(&self) -> (Vec<u8>, Vec<u8>) {
        let mut payload = vec![];
        let types: Vec<_> = self.case.graph.inputs.iter().map(|input| input.ty()).collect();
        for (position, ty) in types.iter().enumerate() {
            ty.dtype().write(self.samples.iter().flat_map(|sample| &sample[position]).copied(), &mut payload);
        }
        let inputs: Vec<_> = types.iter().map(|ty| json!({"dtype": ty.dtype(), "shape": ty.shape})).collect();
        let (source, samples, coverage) = (self.source, self.samples.len(), self.coverage);
        let header = json!({"source": source, "inputs": inputs, "samples": samples, "coverage": coverage});
        (header.to_string().into_bytes(), payload)
    }
}

/// A call of a Python function that is no part of a case's program.
pub struct Call<'a> {
    /// Names and sources, in order of import. The last one has the function.
    pub modules: &'a [(&'a str, &'a str)],
    pub function: &'a str,
    /// An object of keyword arguments.
    pub arguments: serde_json::Value,
    pub timeout: Duration,
}

impl Call<'_> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { modules, function, arguments, .. } = self;
        let mut header =
            json!({"modules": modules, "function": function, "arguments": arguments, "coverage": Coverage::Off});
        // A warm worker may have started in another one.
        header["folder"] = json!(std::env::current_dir().ok().as_ref().and_then(|folder| folder.to_str()));
        header.to_string().into_bytes()
    }

    pub(super) fn decode<T: DeserializeOwned>(header: &[u8]) -> Result<Result<T, Failure>> {
        #[derive(Deserialize)]
        struct Returned<T> {
            answer: Option<T>,
            failure: Option<Failure>,
        }
        match serde_json::from_slice(header).map_err(garbage)? {
            Returned { failure: Some(failure), .. } => Ok(Err(failure)),
            Returned { answer, .. } => answer.map(Ok).ok_or_else(|| garbage("neither an answer nor a failure")),
        }
    }
}

pub(super) fn garbage(what: impl fmt::Display) -> Error {
    Error::Worker(format!("it sent a bad reply: {what}"))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Versions {
    pub tvm: String,
    pub torch: Option<String>,
    pub onnxruntime: Option<String>,
    #[serde(flatten)]
    pub installation: Installation,
}

impl Versions {
    /// The present, on this TVM.
    pub fn now(&self) -> Moment {
        Moment::now(self.installation.revision())
    }
}

/// How near the requests of a worker came to the lines that its toolchain watches.
#[derive(Debug, Default, Deserialize)]
pub struct Touched {
    /// The positions of those that ran.
    pub lines: BTreeSet<usize>,
    /// Whether a function that has one of them ran.
    pub is_near: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// The framework makes the model.
    Build,
    /// The framework runs it.
    Reference,
    Convert,
    Compile,
    Run,
}

impl Stage {
    pub fn is_tvm(self) -> bool {
        !matches!(self, Self::Build | Self::Reference)
    }
}

/// Who raised an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    /// A `raise` or an `assert` in TVM's Python.
    Statement,
    /// TVM's C++.
    Native,
    /// Python itself, another library, or a signal.
    #[default]
    Elsewhere,
}

/// An exception, or the death of the process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub stage: Stage,
    /// The exception's class, or the signal's name.
    pub kind: String,
    #[serde(default)]
    pub died: bool,
    #[serde(default)]
    pub origin: Origin,
    #[serde(default)]
    pub message: String,
    /// `file:function` for each frame in TVM's package, outermost first.
    #[serde(default)]
    pub frames: Vec<String>,
    /// The end of what the process printed.
    #[serde(default)]
    pub log: String,
}

impl Failure {
    /// The kind of a request that the machine gave next to no CPU time.
    pub const STARVED: &str = "Starvation";
    /// The kind of one that ran past its time limit.
    pub const TIMEOUT: &str = "SIGALRM";

    pub fn of_machine(stage: Stage, kind: &str, message: String) -> Self {
        let (origin, frames, log) = (Origin::Elsewhere, vec![], String::new());
        Self { stage, kind: kind.into(), died: false, origin, message, frames, log }
    }

    pub(super) fn starved(stage: Stage) -> Self {
        Self::of_machine(stage, Self::STARVED, "the machine is too busy to run it".into())
    }

    pub(super) fn out_of_memory(stage: Stage, message: String) -> Self {
        Self::of_machine(stage, "MemoryError", message)
    }
}

/// One output over all samples. Its type is whatever the program returned.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Batch {
    pub dtype: String,
    pub shape: Shape,
    #[serde(skip)]
    values: Vec<f64>,
}

impl Batch {
    pub fn empty() -> Self {
        Self { dtype: String::new(), shape: vec![0], values: vec![] }
    }

    pub fn values(&self, sample: usize) -> &[f64] {
        let size: usize = self.shape.iter().product();
        &self.values[sample * size..][..size]
    }

    pub fn tensor(&self, sample: usize) -> Tensor {
        array(&self.shape, self.values(sample).iter().copied())
    }

    pub fn of(dtype: &str, shape: &[usize], values: Vec<f64>) -> Self {
        Self { dtype: dtype.into(), shape: shape.to_vec(), values }
    }
}

/// What Relax knows of an output before it compiles.
#[derive(Debug, Deserialize)]
pub struct Inferred {
    dtype: Option<String>,
    shape: Option<Vec<Option<i64>>>,
}

impl Inferred {
    pub fn allows(&self, dtype: DType, shape: &[usize]) -> bool {
        let fits = |(inferred, size): (&Option<i64>, &usize)| inferred.is_none_or(|inferred| inferred == *size as i64);
        self.dtype.as_ref().is_none_or(|inferred| inferred == dtype.name())
            && self.shape.as_ref().is_none_or(|sizes| sizes.len() == shape.len() && sizes.iter().zip(shape).all(fits))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// The outputs of each function that ran: `reference`, `exported` or `tvm`.
    pub runs: Vec<(String, Vec<Batch>)>,
    pub failure: Option<Failure>,
    /// Screening showed that the passes change nothing.
    pub is_inert: bool,
    /// The outputs of a model that was only screened.
    pub inferred: Vec<Inferred>,
    /// The same for equal modules, of one that was only screened.
    pub fingerprint: Option<String>,
    /// The coverage points of lines and branches in TVM's Python.
    pub coverage: Vec<u32>,
    /// Those of functions in its C++.
    pub functions: Vec<u32>,
    pub touched: Touched,
    /// How long TVM took to import and build the model.
    pub compile_s: f64,
}

impl Reply {
    pub(super) fn out_of_memory(lack: String) -> Self {
        Self { failure: Some(Failure::out_of_memory(Stage::Run, lack)), ..Self::default() }
    }

    pub(super) fn decode(header: &[u8], payload: &[u8], samples: usize) -> Result<Self> {
        let mut reply: Self = serde_json::from_slice(header).map_err(garbage)?;
        let mut values = payload.as_chunks::<8>().0.iter().map(|bytes| f64::from_le_bytes(*bytes));
        for batch in reply.runs.iter_mut().flat_map(|(_, batches)| batches) {
            let count = batch.shape.iter().fold(samples, |count, size| count.saturating_mul(*size));
            batch.values = values.by_ref().take(count).collect();
            if batch.values.len() < count {
                return Err(garbage("too few values"));
            }
        }
        if samples > 0 && reply.failure.is_none() && !reply.runs.iter().any(|(name, _)| name == "tvm") {
            return Err(garbage("neither outputs nor a failure"));
        }
        Ok(reply)
    }

    /// The outputs of one function, if it ran.
    pub fn take(&mut self, function: &str) -> Option<Vec<Batch>> {
        self.runs.iter_mut().find(|(name, _)| name == function).map(|(_, batches)| std::mem::take(batches))
    }
}
