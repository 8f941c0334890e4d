//! What TVM and the framework return for each of a model's inputs.

use std::fs;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;

use super::drift::{Drift, scores};
use super::session::{Outputs, Session};
use crate::error::{Error, Result};
use crate::frontend::{Feeds, Model};
use crate::oracle::Harness;

/// The outputs of TVM and of the framework for each sample.
#[derive(Default)]
pub struct Survey {
    samples: Vec<Feeds>,
    names: Vec<String>,
    /// The position of the output that holds a score for each class or token.
    scores: Option<usize>,
    pub(super) tvm: Vec<Outputs>,
    framework: Vec<Outputs>,
}

/// The distance from the float model, with and without TVM.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Baseline {
    pub framework: Drift,
    pub tvm: Option<Drift>,
}

impl Survey {
    pub(super) fn new(model: &Model, samples: &[Feeds], tvm: Vec<Outputs>, framework: Vec<Outputs>) -> Self {
        let [tvm, framework] =
            [tvm, framework].map(|runs| runs.into_iter().map(|run| model.with_qparams(run)).collect());
        Self { samples: samples.to_vec(), names: model.outputs.clone(), scores: scores(model), tvm, framework }
    }

    pub fn count(&self) -> usize {
        self.samples.len()
    }

    fn drift_of(&self, actual: &[Outputs], expected: &[Outputs]) -> Result<Option<Drift>> {
        if actual.is_empty() { Ok(None) } else { Drift::between(self.scores, actual, expected) }
    }

    /// TVM's from the framework; none if TVM gave no outputs that can be compared.
    pub fn drift(&self) -> Result<Option<Drift>> {
        self.drift_of(&self.tvm, &self.framework)
    }

    /// Runs the `float` model on the same inputs; none if the framework did not run the quantized one.
    pub fn baseline(&self, harness: &mut Harness, float: &Session) -> Result<Option<Baseline>> {
        if self.framework.is_empty() {
            return Ok(None);
        }
        let expected = float.reference(harness, &self.samples)?;
        let unlike = || Error::Input("the baseline's outputs differ from the model's in number or size".into());
        let framework = self.drift_of(&self.framework, &expected)?.ok_or_else(unlike)?;
        Ok(Some(Baseline { framework, tvm: self.drift_of(&self.tvm, &expected)? }))
    }

    /// Writes `tvm-N.npz` and `framework-N.npz` for each sample.
    pub fn save(&self, harness: &mut Harness, session: &Session, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).map_err(Error::io(folder))?;
        for (party, runs) in [("tvm", &self.tvm), ("framework", &self.framework)] {
            for (sample, outputs) in runs.iter().enumerate() {
                let name = |at: usize| self.names.get(at).cloned().unwrap_or_else(|| format!("output{at}"));
                let named = outputs.iter().enumerate().map(|(at, output)| (name(at), output.clone())).collect();
                session.archive(harness, &folder.join(format!("{party}-{}.npz", sample + 1)), &named)?;
            }
        }
        Ok(())
    }

    /// The samples, those on which any output is furthest from the framework's first.
    pub(super) fn worst_first(&self) -> Result<Vec<usize>> {
        let mut scores = vec![];
        for (sample, (tvm, framework)) in self.tvm.iter().zip(&self.framework).enumerate() {
            let mut least = if tvm.len() == framework.len() { f64::INFINITY } else { f64::NEG_INFINITY };
            for (tvm, framework) in tvm.iter().zip(framework) {
                let drift = Drift::between(None, &[vec![tvm.clone()]], &[vec![framework.clone()]])?;
                least = least
                    .min(drift.filter(|_| tvm.is_like(framework)).map_or(f64::NEG_INFINITY, |drift| drift.sqnr_db));
            }
            scores.push((least, sample));
        }
        Ok(scores.into_iter().sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, sample)| sample).collect())
    }
}
