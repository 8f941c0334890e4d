//! Attributes as plain data, so that printing, naming and shrinking them needs no code per operator.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub type Attributes = serde_json::Map<String, Value>;

/// Attributes that are sizes or plain numbers. A bug rarely needs one such value in particular,
/// so two reductions of it would end at different ones.
pub const INCIDENTAL: &[&str] = &[
    "kernel",
    "size",
    "factors",
    "region",
    "shape",
    "widths",
    "permutation",
    "axis",
    "axes",
    "at",
    "start",
    "end",
    "min",
    "max",
    "value",
    "alpha",
    // The operator's own variants say which zero points it has.
    "only_right_zero_point",
];

/// The first choice of the attribute does all that the second does, and more. A case with the first has
/// both features, and reduction tries the second in its place.
const IMPLIED: &[(&str, &str, &str)] =
    &[("auto_pad", "same_lower", "same_upper"), ("fused", "relu6", "relu"), ("fused", "relu_n1_to_1", "relu")];

/// The choice that this choice of an attribute implies.
pub fn implied(name: &str, choice: &str) -> Option<&'static str> {
    IMPLIED.iter().find(|(own, more, _)| (*own, *more) == (name, choice)).map(|(.., less)| *less)
}

pub fn all<T: Serialize>(attributes: &T) -> Attributes {
    match serde_json::to_value(attributes) {
        Ok(Value::Object(attributes)) => attributes,
        _ => unreachable!("settings are structs with named fields"),
    }
}

/// The fields that differ from their defaults.
pub fn chosen<T: Serialize + Default + PartialEq>(attributes: &T) -> Attributes {
    if *attributes == T::default() {
        return Attributes::new();
    }
    let (defaults, mut attributes) = (all(&T::default()), all(attributes));
    attributes.retain(|key, value| defaults.get(key) != Some(value));
    attributes
}

pub fn parse<T: DeserializeOwned>(attributes: Attributes) -> Option<T> {
    serde_json::from_value(Value::Object(attributes)).ok()
}

/// The numbers in one attribute.
pub fn numbers(value: &Value) -> Vec<f64> {
    match value {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        _ => value.as_f64().into_iter().collect(),
    }
}

/// Declares a struct whose fields are all optional in JSON, each with its default.
macro_rules! attributes {
    ($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $field:ident: $ty:ty = $default:expr),* $(,)?
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $ty,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}
pub(crate) use attributes;
