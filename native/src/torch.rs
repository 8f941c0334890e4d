//! Runs a TorchScript model through `tch`.

use std::path::Path;

use anyhow::{Context, Result, bail};
use quantfuzz::Array;
use tch::{CModule, IValue, Kind, QEngine, Tensor};

const KINDS: [(&str, Kind); 8] = [
    ("float32", Kind::Float),
    ("float16", Kind::Half),
    ("float64", Kind::Double),
    ("uint8", Kind::Uint8),
    ("int8", Kind::Int8),
    ("int16", Kind::Int16),
    ("int32", Kind::Int),
    ("int64", Kind::Int64),
];

fn argument(Array { dtype, shape, values }: &Array) -> Result<IValue> {
    let (_, kind) = KINDS.iter().find(|(name, _)| name == dtype).with_context(|| format!("tch has no {dtype}"))?;
    let shape: Vec<_> = shape.iter().map(|size| *size as i64).collect();
    Ok(IValue::Tensor(Tensor::f_from_slice(values)?.f_reshape(shape)?.f_to_kind(*kind)?))
}

fn arrays(result: IValue) -> Result<Vec<Array>> {
    let parts = match result {
        IValue::Tensor(tensor) => {
            let (dtype, _) =
                KINDS.iter().find(|(_, kind)| *kind == tensor.kind()).context("an output has an unknown type")?;
            let values = tensor.f_to_kind(Kind::Double)?.f_reshape([-1])?.try_into()?;
            let shape = tensor.size().into_iter().map(|size| size as usize).collect();
            return Ok(vec![Array { dtype: dtype.to_string(), shape, values }]);
        }
        IValue::TensorList(tensors) => tensors.into_iter().map(IValue::Tensor).collect(),
        IValue::Tuple(parts) | IValue::GenericList(parts) => parts,
        other => bail!("the model returned {other:?}"),
    };
    Ok(parts.into_iter().map(arrays).collect::<Result<Vec<_>>>()?.concat())
}

pub fn run(script: &Path, inputs: &[Array], is_qnnpack: bool) -> Result<Vec<Array>> {
    // Weights are packed for the engine as they are loaded.
    if is_qnnpack { QEngine::QNNPACK } else { QEngine::FBGEMM }.set()?;
    let model = CModule::load(script).with_context(|| script.display().to_string())?;
    arrays(model.forward_is(&inputs.iter().map(argument).collect::<Result<Vec<_>>>()?)?)
}
