//! Some nodes of a model as a model of their own, with the framework's tensors in place of the others' results.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Value, json};

use super::steps::Step;
use crate::frontend::{Feeds, Model, Tensors};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    nodes: BTreeSet<usize>,
    pub outputs: Vec<String>,
    /// The model's inputs, then the results that it is given.
    pub inputs: Vec<String>,
    /// The results that it is given and on which no input bears. They stay constants, which TVM may need.
    constants: Vec<String>,
    /// Whether it keeps the model's symbolic sizes.
    pub is_symbolic: bool,
}

/// Whether a tensor can stand in for a result beside symbolic sizes. One with sizes of its own would bring failures
/// that the model does not have.
fn fits_symbols(model: &Model, name: &String, is_constant: bool) -> bool {
    let symbols = model.inputs.iter().filter_map(|input| model.symbolic.get(input)).flatten().collect_vec();
    let (stored, sizes) = (&model.tensors[name], model.symbolic.get(name));
    let is_named = |sizes: &Vec<Option<String>>| {
        sizes.len() == stored.shape.len() && sizes.iter().all(|size| size.is_none() || symbols.contains(&size))
    };
    // An integer that is no activation is likely to be a size.
    sizes.is_some_and(is_named) && (!is_constant || stored.is_float())
}

impl Part {
    /// There is none if the nodes read a result of another that is no tensor.
    fn of(model: &Model, nodes: BTreeSet<usize>, mut outputs: Vec<String>) -> Option<Self> {
        let (makers, activations) = (model.makers(), model.activations());
        let read = nodes.iter().flat_map(|at| &model.nodes[*at].inputs).chain(&outputs).unique();
        let given = read.filter(|name| makers.get(name).is_some_and(|at| !nodes.contains(at))).cloned().collect_vec();
        given.iter().all(|name| model.tensors.contains_key(name)).then_some(())?;
        let is_symbolic =
            model.has_symbolic_dims && given.iter().all(|name| fits_symbols(model, name, !activations.contains(name)));
        let (fed, constants): (Vec<_>, Vec<_>) = given.into_iter().partition(|name| activations.contains(name));
        if outputs.is_empty() {
            outputs.push(model.inputs[0].clone());
        }
        Some(Self { nodes, outputs, inputs: [model.inputs.clone(), fed].concat(), constants, is_symbolic })
    }

    /// These nodes and those that make `outputs`, with all that they need but for the nodes that are replaced.
    pub fn computing(model: &Model, nodes: impl IntoIterator<Item = usize>, outputs: Vec<String>) -> Self {
        let makers = model.makers();
        let mut open =
            nodes.into_iter().chain(outputs.iter().filter_map(|name| makers.get(name).copied())).collect_vec();
        let mut nodes = BTreeSet::new();
        while let Some(at) = open.pop() {
            if !model.replaced.contains(&at) && nodes.insert(at) {
                open.extend(model.nodes[at].operands().filter_map(|name| makers.get(name)));
            }
        }
        Self::of(model, nodes, outputs).expect("a node that needs more than a replaced one's values is replaced too")
    }

    /// The nodes of a step and no others.
    pub fn alone(model: &Model, step: &Step) -> Option<Self> {
        Self::of(model, step.nodes.iter().copied().collect(), step.results.clone())
    }

    /// Without the model's inputs that it does not read, but for one if there would be none.
    pub fn trimmed(mut self, model: &Model) -> Self {
        let read: BTreeSet<_> =
            self.nodes.iter().flat_map(|at| &model.nodes[*at].inputs).chain(&self.outputs).collect();
        let needed = self.inputs.iter().filter(|name| read.contains(name)).cloned().collect_vec();
        self.inputs = if needed.is_empty() { vec![self.inputs.swap_remove(0)] } else { needed };
        self
    }

    /// Its inputs, out of these tensors.
    pub fn feeds(&self, tensors: &Tensors) -> Option<Feeds> {
        self.inputs.iter().map(|name| Some((name.clone(), tensors.get(name)?.clone()))).collect()
    }

    /// As `python/model/qf_tasks.py` takes it.
    pub fn json(&self, model: &Model) -> Value {
        let constants = self.constants.iter().map(|name| (name, &model.tensors[name])).collect_vec();
        let symbols = |name: &String| (name.clone(), json!(model.symbolic.get(name).cloned().unwrap_or_default()));
        let symbolic: serde_json::Map<_, _> = self.inputs.iter().filter(|_| self.is_symbolic).map(symbols).collect();
        json!({
            "calls": model.calls(), "nodes": self.nodes, "outputs": self.outputs, "constants": constants,
            "symbolic": symbolic,
        })
    }
}
