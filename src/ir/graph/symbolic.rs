//! Sizes that a model leaves symbolic. A graph's shapes stay concrete: they are those of this run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Graph;
use crate::error::CaseError;
use crate::ir::require;

/// An axis of an input whose size is a symbol.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SymbolicDim {
    pub axis: usize,
    /// Axes with one name have one size.
    pub name: String,
    /// The size of the example on which PyTorch exports the model.
    pub traced: usize,
}

impl Graph {
    /// Each symbolic axis, with its size in this graph.
    pub fn symbolic_axes(&self) -> impl Iterator<Item = (&SymbolicDim, usize)> {
        self.inputs
            .iter()
            .flat_map(|input| input.symbolic.iter().map(|symbolic| (symbolic, input.shape[symbolic.axis])))
    }

    pub fn is_symbolic(&self) -> bool {
        self.inputs.iter().any(|input| !input.symbolic.is_empty())
    }

    pub(super) fn check_symbolic(&self) -> Result<(), CaseError> {
        let mut sizes = BTreeMap::new();
        for (i, input) in self.inputs.iter().enumerate() {
            let check = |SymbolicDim { axis, name, traced }: &SymbolicDim| {
                let is_name = (1..=16).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_lowercase());
                require!(is_name, "a symbolic size is named by up to 16 small letters, not {name:?}");
                require!((2..=4096).contains(traced), "{name} must be traced at 2 to 4096");
                let size = input.shape.get(*axis).ok_or_else(|| format!("it has no axis {axis}"))?;
                require!(
                    *sizes.entry(name.clone()).or_insert((*size, *traced)) == (*size, *traced),
                    "{name} has two sizes"
                );
                Ok(())
            };
            input
                .symbolic
                .iter()
                .try_for_each(check)
                .map_err(|reason| CaseError::new(format!("graph.inputs[{i}].open"), reason))?;
        }
        Ok(())
    }
}
