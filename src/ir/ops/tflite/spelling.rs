//! Writes a kernel as a TFLite operator and reads it back, both as its builtin describes.

use itertools::Itertools;
use serde_json::json;

use super::call::{Call, Found, Meaning};
use super::{Builtin, Fused, Kernel, builtins};
use crate::ir::{TensorType, require};

const FUSED: &str = "fusedActivationFunction";

impl Kernel {
    /// The Python expression of the operator, which reads the tensors named `inputs` and computes `outputs`.
    pub fn write(
        &self,
        [inputs, outputs]: [&[String]; 2],
        [operands, results]: [&[&TensorType]; 2],
    ) -> Result<String, String> {
        let Builtin { names, table, links, write, .. } = *self.builtin();
        let (inputs, attributes) = (inputs.iter().map(|name| format!("{name:?}")).collect(), self.attributes());
        let (name, unwritten) = (names[0], self.chosen());
        let call = &mut Call { name, inputs, table, options: vec![], attributes, unwritten, operands, results };
        if call.attributes.contains_key("swap") {
            require!(call.inputs.len() == 2, "{name} takes two tensors");
            let is_swapped = call.take::<bool>("swap");
            call.inputs.rotate_left(is_swapped.into());
        }
        for (name, attribute, value) in self.builtin().name_choices() {
            if call.attributes[attribute] == value {
                (call.name, _) = (name, call.unwritten.remove(attribute));
            }
        }
        links.iter().try_for_each(|link| call.write(*link))?;
        write(call)?;
        call.inputs.extend(self.form.absent_bias.then(|| "None".into()));
        if self.form.fused != Fused::None {
            call.set(FUSED, self.form.fused.name());
        }
        if let Some(attribute) = call.unwritten.keys().find(|attribute| !self.builtin().takes(attribute)) {
            return Err(format!("{} has no {attribute}", call.name));
        }
        let head = format!("lite_operator(\"{}\", [{}], {outputs:?}", call.name, call.inputs.join(", "));
        let rest = call.table.map(|table| format!("{table:?}")).into_iter().chain(call.options.clone());
        Ok([head].into_iter().chain(rest).join(", ") + ")")
    }
}

/// The builtin that an operator of a file is, and what it says. A form that is not known here has none.
pub fn read(found: &Found) -> Option<(&'static Builtin, Meaning)> {
    let builtin = builtins().find(|builtin| builtin.names.contains(&found.name))?;
    let mut meaning = Meaning { attributes: json!({}), positions: (0..found.operands.len()).collect() };
    for (_, attribute, value) in builtin.name_choices().into_iter().filter(|(name, ..)| *name == found.name) {
        meaning.attributes[attribute] = value;
    }
    builtin.links.iter().try_for_each(|link| found.read(*link, &mut meaning))?;
    (builtin.read)(found, &mut meaning)?;
    if let Some(fused) = found.option(FUSED).filter(|fused| fused != "NONE") {
        meaning.attributes["fused"] = json!(Fused::ALL.into_iter().find(|own| fused == own.name())?);
    }
    Some((builtin, meaning))
}
