//! One operator as a TFLite file has it, under the schema's own names for its options.

use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::ir::python::boolean;
use crate::ir::{Attributes, TensorType, require};

/// Where one of our attributes stands in the file. Writing it and reading it both follow from this.
#[derive(Clone, Copy)]
pub enum Link {
    /// In one option, or in two for height and width.
    Options(&'static str, &'static [&'static str]),
    /// The same, left out at its default.
    Optional(&'static str, &'static [&'static str]),
    /// In the second operand, as `int32` numbers.
    Operand(&'static str),
    /// `auto_pad`, as SAME or VALID.
    Padding,
}

/// An operator that is being written.
pub struct Call<'a> {
    pub name: &'static str,
    /// Python expressions.
    pub inputs: Vec<String>,
    pub table: Option<&'static str>,
    pub options: Vec<String>,
    pub attributes: Attributes,
    /// The attributes that were chosen and are not written yet.
    pub unwritten: Attributes,
    pub operands: &'a [&'a TensorType],
    pub results: &'a [&'a TensorType],
}

impl Call<'_> {
    pub fn take<T: DeserializeOwned>(&mut self, name: &str) -> T {
        self.unwritten.remove(name);
        T::deserialize(&self.attributes[name]).expect("the operator has such an attribute")
    }

    pub fn set(&mut self, option: &str, value: impl Into<Value>) {
        let value = value.into();
        self.options.push(format!("{option}={}", value.as_bool().map_or(value.to_string(), |is| boolean(is).into())));
    }

    /// Adds an operand of `int32` numbers.
    pub fn push(&mut self, numbers: impl Debug) {
        self.inputs.push(format!("{numbers:?}"));
    }

    pub fn rank(&self) -> usize {
        self.operands[0].rank()
    }

    pub fn write(&mut self, link: Link) -> Result<(), String> {
        match link {
            Link::Optional(name, _) if !self.unwritten.contains_key(name) => {}
            Link::Options(name, options) | Link::Optional(name, options) => {
                let values = if options.len() > 1 { self.take(name) } else { vec![self.take::<Value>(name)] };
                options.iter().zip(values).for_each(|(option, value)| self.set(option, value));
            }
            Link::Operand(name) => {
                let numbers: Value = self.take(name);
                self.inputs.push(numbers.to_string());
            }
            Link::Padding => {
                let padding = self.take::<String>("auto_pad");
                require!(["explicit", "same_upper"].contains(&&*padding), "TFLite's auto_pad is same_upper or none");
                self.set("padding", if padding == "explicit" { "VALID" } else { "SAME" });
            }
        }
        Ok(())
    }
}

/// An operator that is being read.
pub struct Found<'a> {
    pub name: &'a str,
    pub options: &'a Attributes,
    /// None for one that is left out, or has no type of ours.
    pub operands: Vec<Option<TensorType>>,
    pub result: TensorType,
    /// The values of the operand at a position, if they are fixed.
    pub numbers: &'a dyn Fn(usize) -> Option<Vec<f64>>,
}

/// What is read of it.
pub struct Meaning {
    pub attributes: Value,
    /// The positions of our operator's operands among its inputs.
    pub positions: Vec<usize>,
}

impl Found<'_> {
    pub fn shape(&self, position: usize) -> Option<&[usize]> {
        Some(&self.operands.get(position)?.as_ref()?.shape)
    }

    pub fn integers(&self, position: usize) -> Option<Vec<i64>> {
        Some((self.numbers)(position)?.into_iter().map(|number| number as i64).collect())
    }

    pub fn option(&self, name: &str) -> Option<Value> {
        self.options.get(name).filter(|value| !value.is_null()).cloned()
    }

    /// Whether an option is there, and neither false nor zero.
    pub fn has(&self, name: &str) -> bool {
        self.option(name).is_some_and(|value| value != false && value != 0)
    }

    pub fn read(&self, link: Link, Meaning { attributes, positions }: &mut Meaning) -> Option<()> {
        match link {
            Link::Optional(_, options) if self.option(options[0]).is_none() => {}
            Link::Options(name, [option]) | Link::Optional(name, [option]) => attributes[name] = self.option(option)?,
            Link::Options(name, options) | Link::Optional(name, options) => {
                attributes[name] = options.iter().map(|option| self.option(option)).collect::<Option<_>>()?;
            }
            Link::Operand(name) => (attributes[name], *positions) = (self.integers(1)?.into(), vec![0]),
            Link::Padding => {
                attributes["auto_pad"] =
                    if self.option("padding")? == "SAME" { "same_upper" } else { "explicit" }.into();
            }
        }
        Some(())
    }
}
