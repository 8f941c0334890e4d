//! Makes the tensors of a case with foreign nodes smaller.
//!
//! The reducer cannot, since only the framework knows what shapes such a node then gives.

use itertools::{Itertools, iproduct};
use ndarray::Axis;
use serde_json::{Value, json};

use crate::case::Case;
use crate::error::Result;
use crate::graph::ValueId;
use crate::judge::Harness;
use crate::ops::{Foreign, Op, Slot};
use crate::program;
use crate::source::modules;
use crate::tensor::{Data, Shape, TensorType};
use crate::worker::Call;

/// Some axes of one size, each of an input or a constant, and the part of them to keep.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Crop {
    axes: Vec<(ValueId, usize)>,
    size: usize,
    kept: std::ops::Range<usize>,
    /// Whether the nodes' own mentions of the size change too: a new shape, or a scale for each channel.
    is_everywhere: bool,
}

fn leaves(case: &Case) -> impl Iterator<Item = (ValueId, &Shape)> {
    let inputs = case.graph.inputs.iter().map(|input| (input.id, &input.shape));
    inputs.chain(case.graph.constants.iter().map(|constant| (constant.id, &constant.shape)))
}

/// The longest axes first: all of a size together, then pairs, as a product sums over, then each alone.
fn crops(case: &Case) -> Vec<Crop> {
    let axes =
        leaves(case).flat_map(|(id, shape)| shape.iter().enumerate().map(move |(axis, size)| (*size, (id, axis))));
    let by_size = axes.filter(|(size, _)| *size > 1).into_group_map().into_iter().sorted().rev();
    let each = by_size.flat_map(|(size, axes)| {
        let pairs = axes.iter().copied().combinations(2).filter(|_| axes.len() <= 4);
        let sets = [(axes.clone(), true)]
            .into_iter()
            .chain(pairs.chain(axes.iter().map(|axis| vec![*axis])).map(|set| (set, false)));
        let half = size.div_ceil(2);
        let parts =
            [0..1, 0..2, 0..half, size - half..size, 0..size.min(8) - 1].into_iter().filter(|kept| kept.len() < size);
        let crop = |((axes, is_everywhere), kept)| Crop { axes, size, kept, is_everywhere };
        iproduct!(sets.collect_vec(), parts).map(crop).collect_vec()
    });
    each.unique().collect()
}

impl Crop {
    fn rewrite(&self, value: &mut Value) {
        match value {
            Value::Object(array) if array.get("shape") == Some(&json!([self.size])) && array["dtype"] != "int64" => {
                array["array"] = array["array"].as_array().map(|values| values[self.kept.clone()].to_vec()).into();
                array["shape"] = json!([self.kept.len()]);
            }
            Value::Object(array) if array.get("dtype").is_some_and(|dtype| dtype == "int64") => {
                self.rewrite(&mut array["array"])
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.rewrite(item)),
            // Small numbers are more often axes or strides.
            Value::Number(number) if self.size > 4 && number.as_u64() == Some(self.size as u64) => {
                *value = self.kept.len().into()
            }
            _ => {}
        }
    }

    fn apply(&self, case: &Case) -> Option<Case> {
        let mut case = case.clone();
        for &(id, axis) in &self.axes {
            let graph = &mut case.graph;
            let constant = graph.constants.iter_mut().find(|constant| constant.id == id);
            let (shape, element, data) = match constant {
                Some(constant) => (&mut constant.shape, &constant.element, &mut constant.data),
                None => {
                    let input = graph.inputs.iter_mut().find(|input| input.id == id)?;
                    (&mut input.shape, &input.element, case.samples[0].get_mut(&id)?)
                }
            };
            let tensor = data.tensor(&TensorType::new(shape.clone(), element.clone()));
            *data = Data::of(&tensor.slice_axis(Axis(axis), self.kept.clone().into()).to_owned());
            shape[axis] = self.kept.len();
        }
        for foreign in foreigners(&mut case).filter(|_| self.is_everywhere) {
            foreign.arguments.iter_mut().chain(foreign.attributes.values_mut()).for_each(|value| self.rewrite(value));
        }
        Some(case)
    }
}

fn foreigners(case: &mut Case) -> impl Iterator<Item = &mut Foreign> {
    case.graph
        .nodes
        .iter_mut()
        .filter_map(|node| if let Op::Foreign(foreign) = &mut node.op { Some(&mut **foreign) } else { None })
}

/// Has each foreign node record the operands that it now has.
fn settle(case: &mut Case) -> Option<()> {
    for at in 0..case.graph.nodes.len() {
        let mut front = case.graph.clone();
        front.nodes.truncate(at);
        front.outputs = case.graph.nodes[at].inputs.clone();
        let types = front.types(case.dialect()).ok()?;
        if let Op::Foreign(foreign) = &mut case.graph.nodes[at].op {
            foreign.operands = types.of(&front.outputs).into_iter().map(Slot::from).collect();
        }
    }
    Some(())
}

/// The case with the shapes that the framework gives its foreign nodes, unless it rejects them.
fn retyped(harness: &mut Harness, mut case: Case) -> Result<Option<Case>> {
    let Some(()) = settle(&mut case) else { return Ok(None) };
    let mut exposed = case.clone();
    let typed = case.graph.nodes.iter().flat_map(|node| {
        let slots = if let Op::Foreign(foreign) = &node.op { &foreign.results[..] } else { &[] };
        node.outputs.iter().zip(slots).filter(|(_, slot)| slot.is_some()).map(|(id, _)| *id)
    });
    exposed.graph.outputs = typed.collect();
    let Ok(program) = exposed.types().and_then(|types| program::with_sample(&exposed, &types)) else { return Ok(None) };
    let (modules, arguments) = (modules!("model" / "qf_shapes"), json!({"program": program}));
    let call = Call { modules, function: "shapes", arguments, timeout: harness.timeout };
    let Ok(shapes) = harness.worker(case.route)?.call::<Vec<Shape>>(&call)? else { return Ok(None) };
    let slots = foreigners(&mut case).flat_map(|foreign| foreign.results.iter_mut().flatten());
    slots.zip(shapes).for_each(|(slot, shape)| slot.shape = shape);
    Ok(settle(&mut case).filter(|()| case.check().is_ok()).map(|()| case))
}

/// The smallest crop of a case of one sample for which `holds` does.
pub fn smallest(
    harness: &mut Harness,
    mut case: Case,
    mut holds: impl FnMut(&mut Harness, &Case) -> Result<bool>,
) -> Result<Case> {
    let mut refuted = vec![];
    while let Some(crop) = crops(&case).into_iter().find(|crop| !refuted.contains(crop)) {
        crate::interrupt::check()?;
        match crop.apply(&case).map(|cropped| retyped(harness, cropped)).transpose()?.flatten() {
            Some(cropped) if holds(harness, &cropped)? => case = cropped,
            _ => refuted.push(crop),
        }
    }
    Ok(case)
}
