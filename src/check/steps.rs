//! Divides a model into steps: the nodes between tensors that TVM is made to return.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::frontend::{Model, Node, State};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// Positions in the model, in order of execution.
    pub nodes: Vec<usize>,
    pub results: Vec<String>,
}

impl Step {
    pub fn nodes<'a>(&self, model: &'a Model) -> impl DoubleEndedIterator<Item = &'a Node> + Clone {
        self.nodes.iter().map(|at| &model.nodes[*at])
    }

    /// The tensors that the step reads and does not compute.
    pub fn operands<'a>(&self, model: &'a Model) -> Vec<&'a String> {
        let own: BTreeSet<_> = self.nodes(model).flat_map(Node::results).collect();
        self.nodes(model).flat_map(Node::operands).filter(|name| !own.contains(name)).unique().collect()
    }

    /// Whether it has all the nodes of another step, and so any fault of that one.
    pub fn includes(&self, other: &Self) -> bool {
        !other.nodes.is_empty() && other.nodes.iter().all(|at| self.nodes.contains(at))
    }

    /// The position of the `main_node`.
    pub fn main(&self, model: &Model) -> Option<usize> {
        let writes = |at: &&usize| {
            let (node, mut later) = (&model.nodes[**at], self.nodes(model).flat_map(|reader| &reader.after));
            !node.inputs.is_empty() && later.any(|name| node.outputs.contains(name))
        };
        let operator = || self.nodes.iter().rfind(|at| !model.nodes[**at].is_boundary());
        self.nodes.iter().rfind(writes).or_else(operator).or(self.nodes.last()).copied()
    }

    /// A write through a view, the last operator, or the last node if the step only quantizes and dequantizes.
    pub fn main_node<'a>(&self, model: &'a Model) -> Option<&'a Node> {
        self.main(model).map(|at| &model.nodes[at])
    }
}

/// The results of these steps that none of them reads.
pub fn ends(model: &Model, steps: &[Step]) -> Vec<String> {
    let read: BTreeSet<_> = steps.iter().flat_map(|step| step.operands(model)).collect();
    steps.iter().flat_map(|step| &step.results).filter(|name| !read.contains(name)).cloned().collect()
}

/// Which nodes of a model are judged, and which of their results can be seen.
pub struct Plan<'a> {
    model: &'a Model,
    /// The node of each tensor that an output needs. Constants and arithmetic on shapes are left
    /// out: TVM folds them, so a fault in them shows in the step that reads them.
    producers: BTreeMap<&'a String, usize>,
    hidden: BTreeSet<&'a String>,
    /// The tensors on which an output depends.
    needed: BTreeSet<&'a String>,
}

/// The floats between a dequantize and a quantize.
fn region_floats(model: &Model) -> BTreeSet<&String> {
    let is_float = |name: &&String| model.tensors.get(*name).is_some_and(|tensor| tensor.is_float());
    let (mut after, mut before) = (BTreeSet::new(), BTreeSet::new());
    for node in &model.nodes {
        if node.is_dequantize() || node.operands().any(|name| after.contains(name)) {
            after.extend(node.results().filter(is_float));
        }
    }
    // The scale that a dynamic quantize chooses is a parameter of later regions, not a part of one.
    for node in model.nodes.iter().rev() {
        if node.is_quantize() || node.results().any(|name| before.contains(name)) {
            before.extend(node.operands().take(if node.is_boundary() { 1 } else { usize::MAX }).filter(is_float));
        }
    }
    &after & &before
}

impl<'a> Plan<'a> {
    /// With `by_regions`, all from a dequantize to a quantize is one step. Where TVM runs that in
    /// integers, an exposed float would be computed apart from them, and look innocent.
    pub fn new(model: &'a Model, by_regions: bool) -> Self {
        let is_quantized_byte = |name: &String| {
            model.tensors.get(name).is_some_and(|tensor| tensor.dtype().ends_with("int8") && tensor.size() > 1)
        };
        let computed = model.reached(|node| {
            let reads_weights = node.op != "Shape" && node.operands().take(1).any(is_quantized_byte);
            node.is_boundary() || reads_weights || node.results().any(|name| model.outputs.contains(name))
        });
        let (mut needed, mut producers) = (BTreeSet::from_iter(&model.outputs), BTreeMap::new());
        for (at, node) in model.nodes.iter().enumerate().rev() {
            if node.results().any(|name| needed.contains(name)) {
                needed.extend(node.operands().chain(&node.forwards));
                producers.extend(node.results().filter(|name| computed.contains(name)).map(|name| (name, at)));
            }
        }
        Self { needed, ..Self::with(model, producers, by_regions) }
    }

    /// As `new`, with constants, arithmetic on shapes and unused nodes too, since TVM may crash on any.
    pub fn of_nodes(model: &'a Model, by_regions: bool) -> Self {
        let is_data =
            |node: &Node| node.op == "Constant" && node.results().all(|name| model.tensors.contains_key(name));
        let nodes = model.nodes.iter().enumerate().filter(|(_, node)| !is_data(node));
        Self::with(model, nodes.flat_map(|(at, node)| node.results().map(move |name| (name, at))).collect(), by_regions)
    }

    fn with(model: &'a Model, mut producers: BTreeMap<&'a String, usize>, by_regions: bool) -> Self {
        producers.retain(|_, at| !model.replaced.contains(at));
        let mut hidden = if by_regions { region_floats(model) } else { BTreeSet::new() };
        hidden.extend(producers.keys().filter(|name| !model.tensors.contains_key(**name)));
        hidden.extend(&model.hidden);
        hidden.extend(model.nodes.iter().filter(|_| by_regions).flat_map(|node| &node.elements));
        Self { model, producers, hidden, needed: BTreeSet::new() }
    }

    /// The state that bears on an output, unless TVM does not get to write it.
    pub fn state(&self) -> impl Iterator<Item = &'a State> {
        let is_written = |state: &State| state.writers.iter().all(|at| !self.model.replaced.contains(at));
        self.model.state.iter().filter(move |state| self.needed.contains(&state.name) && is_written(state))
    }

    /// The node to blame for a step. A sequence that cannot be seen is laid to its maker.
    pub fn blamed(&self, step: &Step) -> Option<&'a Node> {
        let is_unseen = |node: &&Node| node.elements.first().is_some_and(|name| self.hidden.contains(name));
        step.nodes(self.model).find(is_unseen).or(step.main_node(self.model))
    }

    /// The step that computes `results`, from the nearest tensors that can be seen.
    fn step(&self, results: Vec<String>, mut nodes: BTreeSet<usize>) -> Step {
        let mut open = nodes.iter().copied().collect_vec();
        while let Some(at) = open.pop() {
            let unseen = self.model.nodes[at].operands().filter(|name| self.hidden.contains(name));
            open.extend(unseen.filter_map(|name| self.producers.get(name)).filter(|at| nodes.insert(**at)));
        }
        Step { nodes: nodes.into_iter().collect(), results }
    }

    /// Every step that has results, in order of execution.
    pub fn steps(&self) -> Vec<Step> {
        self.with_effects().into_iter().filter(|step| !step.results.is_empty()).collect()
    }

    /// As `steps`, with a step for each node that is only there for its effect, such as an assertion.
    pub fn with_effects(&self) -> Vec<Step> {
        let read: BTreeSet<_> = self.model.nodes.iter().flat_map(|node| &node.inputs).collect();
        let is_effect =
            |node: &Node| node.results().all(|name| !read.contains(name) && !self.model.tensors.contains_key(name));
        let is_seen = |name: &&String| !self.hidden.contains(name) || self.model.outputs.contains(name);
        let steps = self.producers.values().sorted().dedup().map(|at| {
            self.step(self.model.nodes[*at].results().filter(is_seen).cloned().collect(), BTreeSet::from([*at]))
        });
        steps
            .filter(|step| !step.results.is_empty() || step.nodes(self.model).next_back().is_some_and(is_effect))
            .collect()
    }

    /// The whole model as one step.
    pub fn whole(&self) -> Step {
        let results = self.model.outputs.iter().unique().cloned().collect();
        self.step(results, self.producers.values().copied().collect())
    }

    /// The first write to a state, with the views that lead to it. The state itself is the first result.
    pub fn write_of(&self, state: &State) -> Step {
        let (makers, writer) = (self.model.makers(), state.writers[0]);
        let source = |at: &usize| self.model.nodes[*at].inputs.first().and_then(|name| makers.get(name)).copied();
        let results = [&state.name].into_iter().chain(self.model.nodes[writer].results()).cloned().collect();
        Step { nodes: std::iter::successors(Some(writer), source).sorted().collect(), results }
    }

    /// A step together with the steps that compute its float operands; none if there are no such.
    pub fn through_floats(&self, step: &Step) -> Option<Step> {
        let is_float = |name: &&String| self.model.tensors.get(*name).is_some_and(|tensor| tensor.is_float());
        let earlier =
            step.operands(self.model).into_iter().filter(is_float).filter_map(|name| self.producers.get(name));
        let wider = self.step(step.results.clone(), earlier.chain(&step.nodes).copied().collect());
        (wider.nodes != step.nodes).then_some(wider)
    }

    /// A step together with the steps that compute its operands.
    pub fn widened(&self, step: &Step) -> Step {
        let earlier = step.operands(self.model).into_iter().filter_map(|name| self.producers.get(name));
        self.step(step.results.clone(), earlier.chain(&step.nodes).copied().collect())
    }
}
