//! Draws the options of one TFLite operator, and says which further operands it needs.

use itertools::Itertools;
use serde_json::{Value, json};

use super::config;
use crate::generate::config::CHANNELS;
use crate::ops::lite::{Builtin, Fused, Kernel, SAMPLINGS, VARIANTS};
use crate::ops::{self, Dice, Operand, Site};
use crate::tensor::{DType, Element, TensorType};

type Drawn = (Value, Vec<Operand>);

fn divisors(size: usize) -> Vec<usize> {
    (1..=size).filter(|divisor| size.is_multiple_of(*divisor)).collect()
}

fn layer(weight: Vec<usize>, axis: usize) -> Vec<Operand> {
    let outputs = weight[axis];
    vec![Operand::Weight { shape: weight, axis: Some(axis) }, Operand::Bias(outputs)]
}

/// A stride and a padding, the kernel, and whether the padding is SAME. That lets a kernel be larger than the image.
fn window(dice: &mut Dice, plane: [usize; 2]) -> (Value, [usize; 2], bool) {
    let (is_same, is_strided) = (dice.evenly(), dice.evenly());
    let kernel = plane.map(|size| dice.pick(config::KERNELS).min(if is_same { usize::MAX } else { size }));
    let stride = [(); 2].map(|()| if is_strided { dice.pick(config::STRIDES) } else { 1 });
    (json!({"stride": stride, "auto_pad": if is_same { "same_upper" } else { "explicit" }}), kernel, is_same)
}

fn convolution(dice: &mut Dice, x: &[usize]) -> Drawn {
    let (mut attributes, [height, width], is_same) = window(dice, [x[1], x[2]]);
    if dice.sometimes() {
        let fits = [(height, x[1]), (width, x[2])].map(|(kernel, size)| is_same || 2 * kernel - 1 <= size);
        attributes["dilation"] = json!(fits.map(|fits| if fits && dice.usually() { 2 } else { 1 }));
    }
    if dice.evenly() {
        attributes["depthwise"] = json!(true);
        return (attributes, layer(vec![1, height, width, x[3] * dice.pick(config::MULTIPLIERS)], 3));
    }
    let groups = dice.mostly(&divisors(x[3]));
    attributes["groups"] = json!(groups);
    let outputs = groups * dice.pick(if groups > 1 { config::MULTIPLIERS } else { CHANNELS });
    (attributes, layer(vec![outputs, height, width, x[3] / groups], 0))
}

fn transposed_convolution(dice: &mut Dice, x: &[usize]) -> Drawn {
    let (mut attributes, [height, width], is_same) = window(dice, [3; 2]);
    // Several output sizes give the input's when they are convolved.
    let beyond = [0, 1].map(|axis| usize::from(attributes["stride"][axis] != 1 && dice.sometimes()));
    attributes[if is_same { "trim" } else { "output_padding" }] = json!(beyond);
    (attributes, layer(vec![dice.pick(CHANNELS), height, width, x[3]], 0))
}

fn fully_connected(dice: &mut Dice, x: &TensorType) -> Drawn {
    let keep_num_dims = x.rank() > 1 && dice.chance(if x.rank() > 2 { Dice::USUALLY } else { Dice::RARELY });
    let last = x.shape[x.rank() - 1];
    let depth = if keep_num_dims || !dice.rarely() { last } else { dice.pick(&divisors(x.size())) };
    (json!({"keep_num_dims": keep_num_dims}), layer(vec![dice.pick(CHANNELS), depth], 0))
}

fn batch_matmul(dice: &mut Dice, x: &[usize]) -> Drawn {
    let (adj_x, adj_y) = (dice.sometimes(), dice.sometimes());
    let (batch, depth) = (&x[..x.len() - 2], x[x.len() - 1 - usize::from(adj_x)]);
    let other = batch.iter().map(|size| if *size == 1 { 2 } else { 1 }).collect_vec();
    let longer = [&[2][..usize::from(x.len() < 5)], batch].concat();
    let mut matrix = [depth, dice.pick(CHANNELS)];
    matrix.rotate_left(usize::from(adj_y));
    let shape = [dice.mostly(&[batch, &[], &other, &longer]), &matrix].concat();
    (json!({"adj_x": adj_x, "adj_y": adj_y}), vec![Operand::Peer(shape)])
}

fn resize(dice: &mut Dice, x: &TensorType) -> Drawn {
    // TVM refuses to resize codes by their nearest neighbours.
    let is_linear = x.is_quantized() && !dice.chance(config::CODES_ANYWAY);
    let mut attributes = json!(dice.pick(&SAMPLINGS[..if is_linear { 3 } else { 6 }]));
    let ratios = [1, 2].map(|axis| if x.shape[axis] > 1 { dice.pick(config::RATIOS) } else { config::RATIOS[0] });
    attributes["factors"] = json!(ratios.map(|(factor, _)| factor));
    attributes["divisors"] = json!(ratios.map(|(_, divisor)| divisor));
    (attributes, vec![])
}

/// The shape of a second operand: that of the first, or one that broadcasts with it.
fn partner(dice: &mut Dice, x: &[usize], may_grow: bool) -> Vec<Operand> {
    let mut shape = x.to_vec();
    if dice.evenly() {
        for size in &mut shape {
            *size = dice.mostly(&[*size, if *size == 1 && may_grow { 2 } else { 1 }]);
        }
        shape.drain(..dice.between(0, x.len()));
    }
    vec![Operand::Peer(shape)]
}

fn reduction(dice: &mut Dice, rank: usize) -> Drawn {
    let mut axes = vec![dice.between(0, rank - 1)];
    axes.extend((0..rank).filter(|_| dice.sometimes()));
    let axes = axes.into_iter().unique().map(|axis| dice.signed(axis, rank)).collect_vec();
    (json!({"axes": axes, "keep_dims": dice.evenly()}), vec![])
}

fn gather(dice: &mut Dice, x: &[usize]) -> Drawn {
    let axis = dice.between(0, x.len() - 1);
    let shape = (0..dice.pick(&[1, 0, 2])).map(|_| dice.between(1, 3)).collect();
    let dtype = dice.pick(&[DType::Int32, DType::Int64]);
    let indices = Operand::Integers { shape, dtype, low: 0.0, high: (x[axis] - 1) as f64 };
    (json!({"axis": dice.signed(axis, x.len()), "size": x[axis]}), vec![indices])
}

/// What the operator itself draws for floats, less what TFLite cannot spell.
fn as_elsewhere(dice: &mut Dice, builtin: &Builtin, site: &Site) -> Drawn {
    let mut x = TensorType::new(site.x.shape.clone(), Element::FLOAT);
    if builtin.is_image && x.rank() == 4 {
        x.shape[1..].rotate_right(1);
    }
    let kind = ops::kind(builtin.op).expect("the table names our operators");
    let (op, operands) = (kind.draw)(dice, &Site { x: &x, ..*site });
    let mut attributes = op.chosen();
    if builtin.op == "pad" {
        let is_kept = |name: &str| name == "widths" || name == "value" && !site.x.is_quantized();
        attributes.retain(|name, value| is_kept(name) || value == "reflect");
    }
    (attributes.into(), operands)
}

/// Whether the operator has a less usual spelling with these attributes.
fn has_odd_spelling(op: &str, attributes: &Value, x: &TensorType) -> bool {
    match op {
        "slice" => attributes["step"].is_null() && attributes["start"].as_i64().is_none_or(|start| start >= 0),
        "reshape" | "split" => true,
        "add" | "sub" | "mul" | "div" => x.dtype() != DType::Int16,
        _ => attributes["axes"].as_array().is_none_or(|axes| axes.len() == 1),
    }
}

/// Draws how a layer's bias is stored, or leaves it out.
fn bias(dice: &mut Dice, builtin: &Builtin, x: &TensorType, (attributes, operands): &mut Drawn) {
    let is_depthwise = attributes["depthwise"] == true;
    if (builtin.op != "conv2d" || is_depthwise) && dice.sometimes() {
        operands.pop();
        if !is_depthwise {
            attributes["absent_bias"] = json!(dice.evenly());
        }
    } else if x.is_quantized() {
        attributes["wide_bias"] = json!(x.dtype() == DType::Int16 && (is_depthwise || dice.evenly()));
        attributes["bare_bias"] = json!(builtin.op == "conv2d" && x.dtype() != DType::Uint8 && dice.rarely());
    }
}

pub fn kernel(dice: &mut Dice, builtin: &Builtin, site: &Site) -> (Kernel, Vec<Operand>) {
    let x = site.x;
    let mut drawn = match builtin.op {
        "conv2d" => convolution(dice, &x.shape),
        "conv_transpose2d" => transposed_convolution(dice, &x.shape),
        "linear" => fully_connected(dice, x),
        "matmul" => batch_matmul(dice, &x.shape),
        "avg_pool2d" | "max_pool2d" => {
            let (mut attributes, kernel, _) = window(dice, [x.shape[1], x.shape[2]]);
            attributes["kernel"] = json!(kernel);
            (attributes, vec![])
        }
        "clip" => (json!({"min": if !x.is_quantized() && dice.evenly() { 0 } else { -1 }, "max": 1}), vec![]),
        "softmax" => (json!({"beta": dice.mostly(config::BETAS)}), vec![]),
        "log_softmax" | "round" => (json!({}), vec![]),
        "add" | "sub" | "mul" | "div" | "remainder" | "pow" | "squared_difference" | "maximum" | "minimum"
        | "compare" => (json!({"swap": dice.sometimes()}), partner(dice, &x.shape, true)),
        "prelu" => (json!({}), partner(dice, &x.shape, false)),
        "mean" | "sum" | "prod" | "reduce_max" | "reduce_min" => reduction(dice, x.rank()),
        "argmax" => {
            let axis = dice.between(0, x.rank() - 1);
            (
                json!({"axis": dice.signed(axis, x.rank()), "least": dice.evenly(), "narrow_indices": dice.sometimes()}),
                vec![],
            )
        }
        "resize" => resize(dice, x),
        "gather" => gather(dice, &x.shape),
        _ => as_elsewhere(dice, builtin, site),
    };
    if builtin.has_weights() {
        bias(dice, builtin, x, &mut drawn);
    }
    let (mut attributes, operands) = drawn;
    let variants = VARIANTS.iter().filter(|(op, ..)| *op == builtin.op && (*op != "div" || !x.is_quantized()));
    let variant = variants.clone().nth(dice.between(0, variants.count()));
    if let Some((_, attribute, value, _)) = variant {
        attributes[attribute] = json!(value);
    } else if builtin.takes("fused") && builtin.op != "concat" && dice.chance(config::FUSED) {
        attributes["fused"] = json!(dice.pick(&Fused::ALL[1..]));
    } else if builtin.takes("odd_spelling") && has_odd_spelling(builtin.op, &attributes, x) && dice.sometimes() {
        attributes["odd_spelling"] = json!(true);
    }
    let Value::Object(attributes) = attributes else { unreachable!("attributes are a map") };
    (Kernel::named(builtin.op, attributes).expect("they are the operator's own"), operands)
}
