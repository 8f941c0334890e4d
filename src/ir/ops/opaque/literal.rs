//! The arguments and attributes of an opaque node, as JSON and as Python.
//!
//! Numbers, texts and lists are themselves. An object is one of:
//!
//! | Object | Stands for |
//! |---|---|
//! | `{"operand": 1}` | That operand of the node |
//! | `{"float": "-inf"}` | A number that JSON lacks |
//! | `{"array": [4, 3], "dtype": "int64", "shape": [2]}` | A constant that reduction leaves alone |
//! | `{"torch": "int8"}` | One of PyTorch's types or layouts |
//! | `{"graph": "…", "outer": [{"operand": 1}]}` | A subgraph in ONNX's text form, which calls the first of `outer`
//! `outer_0_` |

use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use crate::ir::{python, require};

const NUMBER_TYPES: &str = "bool int4 int8 int16 int32 int64 uint4 uint8 uint16 uint32 uint64 bfloat16 float16 float32 \
    float64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz \
    int2 uint2 float4_e2m1fn float8_e8m0fnu";
const TORCH_NAMES: &str =
    "qint8 quint8 qint32 strided contiguous_format preserve_format channels_last channels_last_3d";
/// A longer array is shown by its type.
const LONGEST_SHOWN: usize = 16;

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Object {
    Operand { operand: usize },
    Float { float: String },
    Array { array: Vec<Value>, dtype: String, shape: Vec<usize> },
    Torch { torch: String },
    Graph { graph: String, outer: Vec<Value> },
}

fn object(value: &Value) -> Result<Object, String> {
    let object = Object::deserialize(value).ok().filter(|_| value.is_object());
    object.ok_or_else(|| "it has an argument of an unknown form".into())
}

/// A tensor that a node is called on.
pub enum Argument {
    Operand(usize),
    Numbers(Vec<f64>),
}

impl Argument {
    pub(super) fn of(value: &Value) -> Option<Self> {
        match object(value).ok()? {
            Object::Operand { operand } => Some(Self::Operand(operand)),
            Object::Array { array, .. } => array.iter().map(Value::as_f64).collect::<Option<_>>().map(Self::Numbers),
            _ => None,
        }
    }
}

fn is_among(names: &str, name: &str) -> bool {
    names.split_whitespace().contains(&name)
}

fn number(value: &Value) -> Result<String, String> {
    match (value, object(value)) {
        (Value::Bool(value), _) => Ok(python::boolean(*value).into()),
        (Value::Number(number), _) => Ok(number.to_string()),
        (_, Ok(Object::Float { float })) if is_among("inf -inf nan", &float) => Ok(format!("float({float:?})")),
        _ => Err(format!("{value} is not a number")),
    }
}

/// A NumPy expression.
pub fn array(value: &Value) -> Result<String, String> {
    let Object::Array { array, dtype, shape } = object(value)? else { return Err("it takes an array".into()) };
    require!(is_among(NUMBER_TYPES, &dtype), "there is no type {dtype:?}");
    let size = shape.iter().try_fold(1, |size: usize, axis| size.checked_mul(*axis));
    require!(size == Some(array.len()), "{} values do not fill {shape:?}", array.len());
    let numbers: Vec<_> = array.iter().map(number).try_collect()?;
    Ok(match shape[..] {
        [] => format!("np.array({}, {dtype:?})", numbers[0]),
        [_] => format!("np.array([{}], {dtype:?})", numbers.join(", ")),
        _ => format!("np.array([{}], {dtype:?}).reshape({shape:?})", numbers.join(", ")),
    })
}

/// A value in short; none if it only names operands.
pub fn shown(value: &Value) -> Option<Value> {
    match (value, object(value)) {
        (Value::Null, _) | (_, Ok(Object::Operand { .. })) => None,
        (Value::Array(items), _) if !items.is_empty() => items.iter().map(shown).collect(),
        (_, Ok(Object::Float { float: name } | Object::Torch { torch: name })) => Some(name.into()),
        (_, Ok(Object::Graph { .. })) => Some("a graph".into()),
        (_, Ok(Object::Array { array, dtype, shape })) => {
            Some(if array.len() > LONGEST_SHOWN { format!("{dtype}{shape:?}").into() } else { array.into() })
        }
        _ => Some(value.clone()),
    }
}

/// The names of a node's operands in a program.
pub struct Scope<'a> {
    pub operands: &'a [String],
    pub is_torch: bool,
}

impl Scope<'_> {
    /// The name of the operand that `value` stands for, if it stands for one.
    pub fn operand(&self, value: &Value) -> Result<Option<&String>, String> {
        let Ok(Object::Operand { operand }) = object(value) else { return Ok(None) };
        self.operands.get(operand).map(Some).ok_or_else(|| format!("it has no operand {operand}"))
    }

    fn graph(&self, mut text: String, outer: &[Value]) -> Result<String, String> {
        // In that form a tensor may name a file for its data, and only a list of strings can do so.
        let squeezed: String = text.split_whitespace().collect();
        require!(!squeezed.contains("\":") && !text.contains(['#', '\\']), "its subgraph is not self-contained");
        for (at, value) in outer.iter().enumerate() {
            text = text.replace(&format!("outer_{at}_"), self.operand(value)?.ok_or("a subgraph reads operands only")?);
        }
        Ok(format!("onnx.parser.parse_graph({})", Value::from(text)))
    }

    pub fn spell(&self, value: &Value) -> Result<String, String> {
        Ok(match value {
            Value::Null => "None".into(),
            Value::Bool(_) | Value::Number(_) => number(value)?,
            Value::String(text) => {
                // Modes and the equations of einsum need no more.
                let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || " _,.->".contains(c));
                require!(is_plain, "{value} is not the name of a mode");
                value.to_string()
            }
            Value::Array(items) => {
                format!("[{}]", items.iter().map(|item| self.spell(item)).process_results(|mut all| all.join(", "))?)
            }
            Value::Object(_) => match (object(value)?, self.is_torch) {
                (Object::Float { .. }, _) => number(value)?,
                (Object::Operand { .. }, true) => self.operand(value)?.cloned().unwrap_or_default(),
                (Object::Array { .. }, true) => format!("torch.from_numpy({})", array(value)?),
                (Object::Array { .. }, false) => format!("onnx.numpy_helper.from_array({})", array(value)?),
                (Object::Torch { torch }, true) if is_among(NUMBER_TYPES, &torch) || is_among(TORCH_NAMES, &torch) => {
                    format!("torch.{torch}")
                }
                (Object::Graph { graph, outer }, false) => self.graph(graph, &outer)?,
                _ => return Err(format!("{value} means nothing here")),
            },
        })
    }
}
