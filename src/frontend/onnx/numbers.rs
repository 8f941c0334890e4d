//! ONNX's arithmetic, comparisons, reductions and indexing as our operators.

use itertools::{Itertools, izip};
use serde_json::{Value, json};

use super::operands::resolve;
use crate::frontend::{Lowered, Reading};

/// The cuts of a `Slice`, with indices past an end brought near enough for an attribute.
fn slice(call: &Reading) -> Option<Value> {
    let (x, starts, ends) = (call.shape()?, call.integers("starts", 1, vec![])?, call.integers("ends", 2, vec![])?);
    let axes = call.integers("axes", 3, (0..starts.len() as i64).collect())?;
    let steps = call.integers("steps", 4, vec![1; starts.len()])?;
    let cut = |(axis, start, end, step): (i64, i64, i64, i64)| {
        let size = *x.get(resolve(axis, x.len())?)? as i64;
        Some((size, [axis, start.clamp(-size, size), end.clamp(-size - 1, size), step]))
    };
    let cuts: Vec<_> = izip!(axes, starts, ends, steps).map(cut).collect::<Option<_>>()?;
    let (&(size, [axis, start, end, step]), others) = cuts.split_first()?;
    let end = (end != if step > 0 { size } else { -size - 1 }).then_some(end);
    let also = others.iter().map(|(_, cut)| cut).collect_vec();
    Some(json!({"axis": axis, "start": start, "end": end, "step": step, "also": also}))
}

fn split(call: &Reading) -> Option<Value> {
    let (axis, sizes) = (call.node.get_or("axis", 0)?, call.integers("split", 1, vec![])?);
    let cuts = (1..sizes.len()).map(|count| sizes[..count].iter().sum::<i64>()).collect_vec();
    Some(match cuts.split_first() {
        Some((at, then)) => json!({"axis": axis, "at": at, "then": then}),
        None => json!({"axis": axis, "parts": call.node.outputs.len()}),
    })
}

fn gather(call: &Reading, lookup: &str) -> Option<Value> {
    let (x, axis) = (call.shape()?, call.node.get_or("axis", 0)?);
    let size = x.get(resolve(axis, x.len())?)?;
    Some(json!({"axis": axis, "size": size, "negative": call.has_negatives(1)?, "lookup": lookup}))
}

/// Operators that move elements, with how many of their inputs are operands.
fn movement(call: &Reading) -> Option<(&'static str, Value, usize)> {
    let (name, attributes) = match &*call.node.op {
        "Gather" => return Some(("gather", gather(call, "index")?, 2)),
        "GatherElements" => return Some(("gather", gather(call, "elements")?, 2)),
        "Reshape" => {
            let (shape, allow_zero) = (call.integers("shape", 1, vec![])?, call.flag("allowzero", false)?);
            ("reshape", json!({"shape": shape, "allow_zero": allow_zero}))
        }
        "Flatten" => ("flatten", json!({"axis": call.node.get_or("axis", 1)?})),
        "Slice" => ("slice", slice(call)?),
        "Split" => ("split", split(call)?),
        "Expand" => ("expand", json!({"shape": call.integers("shape", 1, vec![])?})),
        "Squeeze" => ("squeeze", json!({"axes": call.integers("axes", 1, vec![])?})),
        "Unsqueeze" => ("unsqueeze", json!({"axes": call.integers("axes", 1, vec![])?})),
        _ => return None,
    };
    Some((name, attributes, 1))
}

fn reduction(call: &Reading) -> Option<(&'static str, Value)> {
    let keep_dims = call.flag("keepdims", true)?;
    let name = match &*call.node.op {
        "ReduceMean" => "mean",
        "ReduceSum" => "sum",
        "ReduceProd" => "prod",
        "ReduceMax" => "reduce_max",
        "ReduceMin" => "reduce_min",
        op @ ("ArgMax" | "ArgMin") => {
            let (axis, last) = (call.node.get_or("axis", 0)?, call.flag("select_last_index", false)?);
            let least = op == "ArgMin";
            return Some((
                "argmax",
                json!({"axis": axis, "keep_dims": keep_dims, "least": least, "select_last_index": last}),
            ));
        }
        _ => return None,
    };
    let axes = call.integers("axes", 1, vec![])?;
    let no_axes = if axes.is_empty() && call.flag("noop_with_empty_axes", false)? { "noop" } else { "omitted" };
    Some((name, json!({"axes": axes, "keep_dims": keep_dims, "no_axes": no_axes})))
}

/// Operators of which every input is an operand.
fn elementwise(call: &Reading) -> Option<(&'static str, Value)> {
    let node = call.node;
    let plain = |name| (name, json!({}));
    let compare = |relation| ("compare", json!({"relation": relation}));
    Some(match &*node.op {
        "Div" => ("div", json!({"rounding_mode": (!call.stored(0)?.is_float()).then_some("trunc")})),
        "Mod" => ("remainder", json!({"fmod": call.flag("fmod", false)?})),
        "Pow" => plain("pow"),
        "Max" => plain("maximum"),
        "Min" => plain("minimum"),
        "PRelu" => plain("prelu"),
        "Less" => compare("less"),
        "LessOrEqual" => compare("less_equal"),
        "Greater" => compare("greater"),
        "GreaterOrEqual" => compare("greater_equal"),
        "Equal" => compare("equal"),
        "IsNaN" => plain("is_nan"),
        "And" | "BitwiseAnd" => ("bitwise", json!({"gate": "and"})),
        "Or" | "BitwiseOr" => ("bitwise", json!({"gate": "or"})),
        "Xor" | "BitwiseXor" => ("bitwise", json!({"gate": "xor"})),
        "Not" | "BitwiseNot" => plain("not"),
        "BitShift" => ("shift", json!({"left": node.get::<String>("direction")? == "LEFT"})),
        "Sqrt" => plain("sqrt"),
        "Reciprocal" => plain("reciprocal"),
        "Erf" => plain("erf"),
        "Exp" => plain("exp"),
        "Log" => plain("log"),
        "Neg" => plain("neg"),
        "Round" => plain("round"),
        "Floor" => ("round", json!({"towards": "floor"})),
        "Ceil" => ("round", json!({"towards": "ceil"})),
        "Gelu" => ("gelu", json!({"approximate": call.text("approximate", "none")? == "tanh"})),
        "LogSoftmax" => ("log_softmax", call.softmax(call.opset(), if call.opset() < 13 { 1 } else { -1 })?),
        "RMSNormalization" => {
            ("rms_norm", json!({"axis": node.get_or("axis", -1)?, "epsilon": node.get_or("epsilon", 1e-5)?}))
        }
        _ => return None,
    })
}

pub fn lower<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    if call.node.op == "Where" {
        return Lowered::new("where", json!({}), vec![call.operand(1)?, call.operand(0)?, call.operand(2)?]);
    }
    if let Some((name, attributes, count)) = movement(call) {
        return Lowered::new(name, attributes, call.moved(count)?);
    }
    if let Some((name, attributes)) = reduction(call) {
        return Lowered::new(name, attributes, call.operands(1)?);
    }
    let (name, attributes) = elementwise(call)?;
    Lowered::new(name, attributes, call.operands(usize::MAX)?)
}
