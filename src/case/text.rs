//! A case as a few lines for people to read.

use std::fmt;

use itertools::Itertools;
use ndarray::Dimension;

use super::Case;
use crate::ir::{Attributes, Data, Types, ValueId, number};

const SHOWN_VALUES: usize = 12;

fn settings(attributes: &Attributes) -> impl Iterator<Item = String> {
    attributes.iter().map(|(key, value)| format!("{key}={}", value.to_string().replace('"', "")))
}

fn values(data: &Data, types: &Types, id: ValueId) -> String {
    let tensor = data.tensor(&types[id]);
    if tensor.len() <= SHOWN_VALUES {
        return format!("[{}]", tensor.iter().map(|value| number(*value)).join(", "));
    }
    // Reduction makes plain what does not matter, so the few values that stand out are those to show.
    let counts = tensor.iter().counts_by(|value| value.to_bits());
    let usual =
        counts.into_iter().max_by_key(|(bits, count)| (*count, *bits)).map_or(0.0, |(bits, _)| f64::from_bits(bits));
    let odd = tensor.indexed_iter().filter(|(_, value)| **value != usual).take(SHOWN_VALUES).collect_vec();
    let places = odd.iter().map(|(index, value)| format!(", but {} at {:?}", number(**value), index.slice()));
    match odd.len() <= SHOWN_VALUES / 2 {
        true => format!("[all {}{}]", number(usual), places.format("")),
        false => format!("[{}, ...]", tensor.iter().take(SHOWN_VALUES).map(|value| number(*value)).join(", ")),
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types = match self.types() {
            Ok(types) => types,
            Err(error) => return write!(f, "an invalid case ({error})"),
        };
        let mut options = self.options.chosen();
        options.extend(self.options.build.iter().map(|_| ("build".into(), "script".into())));
        options.extend(self.options.device.iter().map(|device| ("device".into(), format!("({device})").into())));
        let named = settings(&options).map(|setting| match &*setting {
            "fq2i=on" => "FakeQuantizationToInteger".into(),
            "fq2i=strict" => "FakeQuantizationToInteger(hard_fail=True)".into(),
            "canonicalize=true" => "CanonicalizeOps".into(),
            _ => setting,
        });
        writeln!(f, "{}", [self.route.to_string()].into_iter().chain(named).join(" "))?;
        for input in &self.graph.inputs {
            let id = input.id;
            let symbolic = input
                .symbolic
                .iter()
                .map(|symbolic| format!(", axis {} is the symbol {}", symbolic.axis, symbolic.name))
                .join("");
            writeln!(f, "{id} = input {} : {}{symbolic}", values(&self.samples[0][&id], &types, id), types[id])?;
        }
        for constant in &self.graph.constants {
            let id = constant.id;
            writeln!(f, "{id} = constant {} : {}", values(&constant.data, &types, id), types[id])?;
        }
        for node in &self.graph.nodes {
            let attributes = node.op.chosen();
            let arguments = node.inputs.iter().map(ValueId::to_string).chain(settings(&attributes)).join(", ");
            let (names, results) = (node.outputs.iter().join(", "), types.of(&node.outputs).iter().join(", "));
            let place = if node.nested { "submodule." } else { "" };
            let runtime_params = if node.runtime_params { ", with its parameters as inputs" } else { "" };
            writeln!(f, "{names} = {place}{}({arguments}) : {results}{runtime_params}", node.op.name())?;
        }
        write!(f, "return {}", self.graph.outputs.iter().join(", "))
    }
}

/// The same text as `Display`, so that a failing property test prints something readable.
impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}
