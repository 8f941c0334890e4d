//! ATen's arithmetic, comparisons, reductions and indexing as our operators.

use itertools::Itertools;
use serde_json::{Number, Value, json};

use crate::frontend::{Lowered, Reading};

/// An operator's name, its attributes, and the positions of its operands among the call's tensors.
type Meaning = (&'static str, Value, Vec<usize>);

/// An operator on two operands, of which either may be a number.
fn pair(call: &Reading, name: &'static str, mut attributes: Value) -> Option<Meaning> {
    let number = |keys: &[&str]| keys.iter().find_map(|key| call.node.get::<Number>(key));
    let (left, right) = (number(&["self"]), number(&["other", "exponent", "min", "max"]));
    if left.is_some() {
        attributes["swap"] = json!(true);
    }
    attributes["value"] = json!(left.or(right));
    Some((name, attributes, (0..call.node.inputs.len()).collect()))
}

fn sum(call: &Reading, name: &'static str, swap: bool) -> Option<Meaning> {
    let multiplier = call.node.get_or("alpha", 1.0).filter(|alpha: &f64| alpha.fract() == 0.0)? as i32;
    pair(call, name, json!({"multiplier": multiplier, "swap": swap}))
}

/// A choice between two tensors, or between a tensor and a number.
fn choice(call: &Reading, name: &str) -> Option<Meaning> {
    let number = |key| call.node.get::<Number>(key);
    Some(match (name, number("self"), number("other").or(number("value")), call.node.inputs.len()) {
        ("where", None, None, 3) => ("where", json!({}), vec![1, 0, 2]),
        ("where", None, Some(other), 2) => ("where", json!({"value": other}), vec![1, 0]),
        ("where", Some(taken), None, 2) => ("where", json!({"value": taken, "swap": true}), vec![1, 0]),
        ("masked_fill", _, Some(fill), 2) => {
            ("where", json!({"value": fill, "swap": true, "syntax": "method"}), vec![0, 1])
        }
        ("masked_fill", _, None, 3) => ("where", json!({"swap": true}), vec![0, 1, 2]),
        _ => return None,
    })
}

fn binary(call: &Reading, name: &str) -> Option<Meaning> {
    let plain = |name| pair(call, name, json!({}));
    let compare = |relation| pair(call, "compare", json!({"relation": relation}));
    match name {
        "add" => sum(call, "add", false),
        "sub" => sum(call, "sub", false),
        "rsub" => sum(call, "sub", true),
        "mul" => plain("mul"),
        "div" | "true_divide" => {
            pair(call, "div", json!({"rounding_mode": call.node.get_or("rounding_mode", None::<String>)?}))
        }
        "floor_divide" => pair(call, "div", json!({"rounding_mode": "floor", "syntax": "operator"})),
        "remainder" => plain("remainder"),
        "fmod" => pair(call, "remainder", json!({"fmod": true})),
        "pow" => plain("pow"),
        "square" => Some(("pow", json!({"value": 2}), vec![0])),
        "maximum" | "clamp_min" => plain("maximum"),
        "minimum" | "clamp_max" => plain("minimum"),
        "max" if call.node.inputs.len() == 2 => plain("maximum"),
        "min" if call.node.inputs.len() == 2 => plain("minimum"),
        "lt" => compare("less"),
        "le" => compare("less_equal"),
        "gt" => compare("greater"),
        "ge" => compare("greater_equal"),
        "eq" => compare("equal"),
        "ne" => compare("not_equal"),
        "logical_and" | "logical_or" | "logical_xor" if !call.has_only_truths() => None,
        "and" | "or" | "xor" | "bitwise_and" | "bitwise_or" | "bitwise_xor" | "logical_and" | "logical_or"
        | "logical_xor" => pair(call, "bitwise", json!({"gate": name.rsplit('_').next()})),
        "lshift" | "bitwise_left_shift" => pair(call, "shift", json!({"left": true})),
        "rshift" | "bitwise_right_shift" => plain("shift"),
        _ => choice(call, name),
    }
}

fn unary(call: &Reading, name: &str) -> Option<Meaning> {
    const SAME_NAMES: [&str; 9] = ["sqrt", "rsqrt", "reciprocal", "erf", "exp", "log", "neg", "silu", "round"];
    let node = call.node;
    let (name, attributes) = match name {
        "round" if node.get_or("decimals", 0)? != 0 => return None,
        "floor" | "ceil" | "trunc" => ("round", json!({"towards": name})),
        "bitwise_not" => ("not", json!({})),
        "logical_not" if call.has_only_truths() => ("not", json!({})),
        "isnan" => ("is_nan", json!({})),
        "gelu" => ("gelu", json!({"approximate": node.get_or("approximate", String::new())? == "tanh"})),
        "log_softmax" if call.is_absent("dtype") => ("log_softmax", json!({"axis": node.get::<i64>("dim")?})),
        "rms_norm" => {
            let (axes, epsilon) =
                (node.get::<Vec<usize>>("normalized_shape")?, node.get_or("eps", f64::from(f32::EPSILON))?);
            ("rms_norm", json!({"axis": -(axes.len() as i64), "epsilon": epsilon}))
        }
        // A slope for each channel lies along the last axis only in a matrix.
        "prelu" if call.stored(1)?.size() == 1 || call.shape()?.len() == 2 => ("prelu", json!({})),
        _ => (SAME_NAMES.into_iter().find(|same| *same == name)?, json!({})),
    };
    Some((name, attributes, (0..node.inputs.len()).collect()))
}

fn reduction(call: &Reading, name: &str) -> Option<Meaning> {
    let node = call.node;
    let axes = node.get::<i64>("dim").map(|axis| vec![axis]).or_else(|| node.get_or("dim", vec![]))?;
    let mut attributes = json!({"axes": axes, "keep_dims": node.get_or("keepdim", false)?});
    let name = match name {
        "sum" if !call.is_absent("dtype") => {
            attributes["dtype"] = json!(call.result()?.dtype());
            "sum"
        }
        _ if !call.is_absent("dtype") => return None,
        "sum" => "sum",
        "prod" => "prod",
        "amax" | "max" => "reduce_max",
        "amin" | "min" => "reduce_min",
        "argmax" | "argmin" => {
            attributes =
                json!({"axis": axes.first()?, "keep_dims": attributes["keep_dims"], "least": name == "argmin"});
            "argmax"
        }
        _ => return None,
    };
    Some((name, attributes, vec![0]))
}

/// The axis of an `index` with one tensor, if only one axis gives the result's shape.
fn indexed_axis(call: &Reading) -> Option<usize> {
    let (x, indices, result) = (call.shape()?, &call.stored(1)?.shape, &call.result()?.shape);
    (0..x.len()).filter(|axis| [&x[..*axis], indices, &x[axis + 1..]].concat() == *result).exactly_one().ok()
}

fn lookup(call: &Reading, name: &str) -> Option<Meaning> {
    let (axis, lookup) = match name {
        "expand" | "expand_as" | "broadcast_to" => {
            return Some(("expand", json!({"shape": call.result()?.shape}), vec![0]));
        }
        "embedding" => (0, "embedding"),
        "index" if call.node.inputs.len() == 2 => (indexed_axis(call)?, "index"),
        "index_select" | "select" => (call.axis("dim")?, "index_select"),
        "gather" => (call.axis("dim")?, "elements"),
        _ => return None,
    };
    let at = call.node.get::<i64>("index");
    let negative = at.map_or_else(|| call.has_negatives(1), |at| Some(at < 0))?;
    let attributes =
        json!({"axis": axis, "size": call.shape()?.get(axis)?, "negative": negative, "at": at, "lookup": lookup});
    Some(("gather", attributes, (0..call.node.inputs.len()).collect()))
}

impl Reading<'_> {
    fn has_only_truths(&self) -> bool {
        (0..self.node.inputs.len()).all(|at| self.stored(at).is_some_and(|x| x.dtype() == "bool"))
    }
}

pub fn lower<'a>(call: &Reading<'a>) -> Option<Lowered<'a>> {
    let name = call.node.op.strip_prefix("aten::")?.trim_matches('_');
    let (name, attributes, positions) =
        [binary, unary, reduction, lookup].into_iter().find_map(|read| read(call, name))?;
    Lowered::new(name, attributes, positions.into_iter().map(|at| call.operand(at)).collect::<Option<_>>()?)
}
