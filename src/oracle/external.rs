//! Judges outputs that were computed outside a worker.

use super::Judgement;
use super::audit::{Auditor, Party};
use crate::case::{Case, Verdict};
use crate::error::{Error, Result};
use crate::runner::Batch;

/// A tensor, with its elements in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The element type, as NumPy names it.
    pub dtype: String,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

fn batches(arrays: &[Array]) -> Result<Vec<Batch>> {
    let batch = |Array { dtype, shape, values }: &Array| match values.len() == shape.iter().product::<usize>() {
        true => Ok(Batch::of(dtype, shape, values.clone())),
        false => Err(Error::Input(format!("an array of shape {shape:?} cannot have {} values", values.len()))),
    };
    arrays.iter().map(batch).collect()
}

impl Case {
    /// The arguments of the case's first sample.
    pub fn inputs(&self) -> Vec<Array> {
        let arrays = self.graph.inputs.iter().zip(self.tensors(0)).map(|(input, tensor)| Array {
            dtype: input.element.dtype.name().into(),
            shape: input.shape.clone(),
            values: tensor.iter().copied().collect(),
        });
        arrays.collect()
    }

    /// Judges what TVM returned for [`inputs`](Self::inputs). Without the `framework`'s outputs a
    /// legal result is `rounding`, since nothing shows that it is a `match`.
    pub fn judge(&self, tvm: &[Array], framework: Option<&[Array]>) -> Result<Judgement> {
        if self.route.compiler().quantizes() || (self.graph.has_opaque() && framework.is_none()) {
            return Err(Error::Input(format!("{} has no exact answer to judge outputs by", self.route)));
        }
        let case = &self.with_sample(0);
        let (types, samples, tvm) = (&case.types()?, &[case.tensors(0)], batches(tvm)?);
        let auditor = Auditor::new(case, types, samples);
        if let Some(framework) = framework.filter(|_| case.graph.has_opaque()) {
            return Ok(auditor.compare_opaque(&tvm, &batches(framework)?).judgement);
        }
        if let Some(framework) = framework {
            return Ok(auditor.compare(&tvm, &batches(framework)?, None).judgement);
        }
        let bugs: Vec<_> =
            auditor.audit(Party::Tvm, &tvm).violations.into_iter().map(|violation| auditor.bug(violation)).collect();
        let verdict = if bugs.is_empty() { Verdict::Rounding } else { Verdict::WrongResult };
        Ok(Judgement { bugs, executions: 1, ..Judgement::noting(verdict, "every value is legal".into()) })
    }
}
