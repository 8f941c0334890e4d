//! Passes over compile options, attributes and optional operands.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Edit, edit, sizes};
use crate::case::Case;
use crate::ir::attributes::{self, Attributes};
use crate::ir::{Node, ValueId};
use crate::target::{Device, Key, Role};

/// The options of the case, or the attributes of the node with this result.
type Owner = Option<ValueId>;

fn node(case: &mut Case, result: ValueId) -> Option<&mut Node> {
    let at = case.graph.producer(result)?;
    Some(&mut case.graph.nodes[at])
}

fn change(owner: Owner, change: impl Fn(&mut Attributes) -> Option<()> + 'static) -> Edit {
    edit(move |case| {
        let Some(result) = owner else {
            let mut options = case.options.chosen();
            change(&mut options)?;
            case.options = attributes::parse(options)?;
            return Some(());
        };
        let node = node(case, result)?;
        let mut chosen = node.op.chosen();
        change(&mut chosen)?;
        node.op = node.op.with(chosen)?;
        sizes::repair(case)
    })
}

fn is_time_saver(name: &str) -> bool {
    Key::named(name).is_some_and(|key| key.role() == Role::TimeSaver)
}

/// Every option and attribute that is not at its default, the time savers aside.
fn chosen(case: &Case) -> Vec<(Owner, String, Value)> {
    let mut options = case.options.chosen();
    options.retain(|name, _| !is_time_saver(name));
    let nodes = case.graph.nodes.iter().map(|node| (Some(node.outputs[0]), node.op.chosen()));
    let owners = [(None, options)].into_iter().chain(nodes);
    owners.flat_map(|(owner, chosen)| chosen.into_iter().map(move |(key, value)| (owner, key, value))).collect()
}

/// Resets each setting, drops optional operands, takes nodes out of their submodule, and fixes what is
/// open until run time.
pub fn reset(case: &Case) -> Vec<Edit> {
    let reset = |(owner, key, _): (Owner, String, Value)| change(owner, move |chosen| chosen.remove(&key).map(drop));
    let mut edits: Vec<Edit> = chosen(case).into_iter().map(reset).collect();
    if case.options.is_emulated() {
        edits.push(edit(|case| case.options.is_emulated().then(|| case.options = case.options.on_cpu())));
    }
    for result in case.graph.nodes.iter().rev().map(|node| node.outputs[0]) {
        edits.push(edit(move |case| node(case, result)?.inputs.pop().map(drop)));
        edits.push(edit(move |case| node(case, result).map(|node| node.nested = false)));
        edits.push(edit(move |case| node(case, result).map(|node| node.runtime_params = false)));
    }
    for name in case.graph.symbolic_axes().map(|(symbolic, _)| symbolic.name.clone()).unique() {
        edits.push(edit(move |case| {
            case.graph.inputs.iter_mut().for_each(|input| input.symbolic.retain(|symbolic| symbolic.name != name));
            Some(())
        }));
    }
    // Of two zero points, the second alone may be the one that matters.
    edits.extend(case.graph.nodes.iter().filter(|node| node.inputs.len() == 4).map(|node| node.outputs[0]).map(
        |result| {
            edit(move |case| {
                let node = node(case, result).filter(|node| node.inputs.len() == 4)?;
                let mut chosen = node.op.chosen();
                chosen.insert("only_right_zero_point".into(), true.into());
                node.op = node.op.with(chosen)?;
                node.inputs.remove(2);
                Some(())
            })
        },
    ));
    edits
}

fn set_option(key: Key, value: Option<Value>) -> Edit {
    edit(move |case| case.options.with(key, value.clone()).map(|options| case.options = options))
}

/// Moves to the emulated GPU whose own code is what runs. Its generator has bugs of its own, so the graph shrinks first.
pub fn plainest_gpu(case: &Case) -> Vec<Edit> {
    Vec::from_iter(case.options.is_emulated().then(|| set_option(Key::Device, Some(json!(Device::plainest_gpu())))))
}

pub fn reset_time_savers(case: &Case) -> Vec<Edit> {
    let chosen = || case.options.each_chosen().filter(|(key, _)| key.role() == Role::TimeSaver);
    let milder =
        chosen().flat_map(|(key, value)| key.milder(&value).into_iter().map(move |to| set_option(key, Some(to))));
    chosen().map(|(key, _)| set_option(key, None)).chain(milder).collect()
}

/// Values of an attribute that are nearer to the default than `value` is.
fn milder(name: &str, value: &Value) -> Vec<Value> {
    match value {
        Value::String(choice) => attributes::implied(name, choice).map(Value::from).into_iter().collect(),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => [0, 1, whole / 2, whole - whole.signum()].map(Value::from).into(),
            None => [1.0, -1.0, 0.5].map(Value::from).into(),
        },
        _ => vec![],
    }
}

/// Moves each setting that must stay towards its default.
pub fn soften(case: &Case) -> Vec<Edit> {
    let mut edits = vec![];
    for (owner, key, value) in chosen(case) {
        if let Some(option) = Key::named(&key).filter(|_| owner.is_none()) {
            edits.extend(option.milder(&value).into_iter().map(|milder| set_option(option, Some(milder))));
            continue;
        }
        // The places to set together. PyTorch pads opposite sides alike, so those move as pairs.
        let places: Vec<Vec<usize>> = match value.as_array().map(Vec::len) {
            Some(4) => vec![vec![0, 2], vec![1, 3], vec![0], vec![1], vec![2], vec![3]],
            Some(length) => (0..length).map(|place| vec![place]).collect(),
            None => vec![vec![]],
        };
        for places in places {
            for milder in milder(&key, places.first().map_or(&value, |place| &value[place])) {
                let (key, places) = (key.clone(), places.clone());
                edits.push(change(owner, move |chosen| {
                    match chosen.get_mut(&key)? {
                        Value::Array(items) => places.iter().for_each(|place| items[*place] = milder.clone()),
                        value => *value = milder.clone(),
                    }
                    Some(())
                }));
            }
        }
    }
    edits
}
