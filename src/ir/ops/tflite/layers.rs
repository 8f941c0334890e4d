//! TFLite's convolutions, products and pools.

use itertools::Itertools;
use serde_json::{Value, json};

use super::builtin::{ALL, Builtin, Drawn, Output, SIGNED, builtin};
use super::call::{Call, Found, Link, Meaning};
use super::litert;
use crate::ir::ops::{conv, conv_transpose, matmul, pool};
use crate::ir::{Choices, DType, Operand, Registered, Site, require};

const KERNELS: &[usize] = &[2, 3, 1, 3, 4];
const STRIDES: &[usize] = &[2, 1, 2, 3];
const CHANNELS: &[usize] = &[2, 1, 3, 4];
const MULTIPLIERS: &[usize] = &[1, 2, 1, 3];
const STRIDE: Link = Link::Options("stride", &["strideH", "strideW"]);

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        choice: Some(("depthwise", &["true"])),
        forms: &["depthwise"],
        links: &[Link::Padding, STRIDE, Link::Optional("dilation", &["dilationHFactor", "dilationWFactor"])],
        write: write_convolution,
        read: |found, meaning| {
            let groups = found.shape(0)?.last()?.checked_div(*found.shape(1)?.last()?)?;
            meaning.attributes["groups"] = json!(if meaning.attributes["depthwise"] == true { 1 } else { groups });
            Some(())
        },
        draw: draw_convolution,
        ..layer::<conv::Conv2d>(&["CONV_2D", "DEPTHWISE_CONV_2D"], "Conv2D")
    },
    Builtin {
        forms: &["trim", "absent_bias"],
        links: &[Link::Padding, STRIDE],
        write: |call| {
            call.take::<Value>("output_padding");
            call.inputs.swap(0, 1);
            call.inputs.insert(0, format!("{:?}", call.results[0].shape));
            Ok(())
        },
        read: read_transposed_convolution,
        draw: draw_transposed_convolution,
        ..layer::<conv_transpose::ConvTranspose2d>(&["TRANSPOSE_CONV"], "TransposeConv")
    },
    Builtin {
        ranks: 1..=5,
        is_image: false,
        forms: &["keep_num_dims", "absent_bias"],
        links: &[Link::Optional("keep_num_dims", &["keepNumDims"])],
        read: |found, _| (!found.has("weightsFormat")).then_some(()),
        draw: draw_fully_connected,
        ..layer::<matmul::Linear>(&["FULLY_CONNECTED"], "FullyConnected")
    },
    Builtin {
        ranks: 2..=5,
        forms: &["adj_x", "adj_y"],
        table: Some("BatchMatMul"),
        links: &[Link::Optional("adj_x", &["adjX"]), Link::Optional("adj_y", &["adjY"])],
        draw: draw_batch_matmul,
        litert: litert::product,
        ..builtin::<matmul::Matmul>(&["BATCH_MATMUL"], SIGNED, Output::Own)
    },
    pooling::<pool::AvgPool2d>(&["AVERAGE_POOL_2D"]),
    pooling::<pool::MaxPool2d>(&["MAX_POOL_2D"]),
];

const fn layer<T: Registered>(names: &'static [&'static str], table: &'static str) -> Builtin {
    let (table, plain) = (Some(table), builtin::<T>(names, ALL, Output::Own));
    Builtin { ranks: 4..=4, is_image: true, has_weights: true, table, litert: litert::product, ..plain }
}

const fn pooling<T: Registered>(names: &'static [&'static str]) -> Builtin {
    Builtin {
        ranks: 4..=4,
        is_image: true,
        forms: &["fused"],
        table: Some("Pool2D"),
        links: &[Link::Padding, STRIDE, Link::Options("kernel", &["filterHeight", "filterWidth"])],
        draw: |choices, _, site| {
            let (mut attributes, kernel, _) = window(choices, [site.shape()[1], site.shape()[2]]);
            attributes["kernel"] = json!(kernel);
            (attributes, vec![])
        },
        ..builtin::<T>(names, ALL, Output::Kept)
    }
}

fn write_convolution(call: &mut Call) -> Result<(), String> {
    call.take::<usize>("groups");
    if call.take("depthwise") {
        call.table = Some("DepthwiseConv2D");
        call.set("depthMultiplier", call.operands[1].shape[3] / call.operands[0].shape[3]);
    } else {
        require!(call.operands.len() == 3 || call.take("unspecified"), "CONV_2D needs a bias");
    }
    Ok(())
}

fn read_transposed_convolution(found: &Found, Meaning { attributes, positions }: &mut Meaning) -> Option<()> {
    let (output, weight, x, is_same) =
        (&found.result.shape, found.shape(1)?, found.shape(2)?, attributes["auto_pad"] == "same_upper");
    let beyond = |axis: usize| {
        let stride = attributes["stride"][axis].as_u64()? as usize;
        let (strides, size) = (x.get(axis + 1)? * stride, *output.get(axis + 1)?);
        if is_same { strides.checked_sub(size) } else { (size + stride).checked_sub(strides + weight.get(axis + 1)?) }
    };
    attributes[if is_same { "trim" } else { "output_padding" }] = json!([beyond(0)?, beyond(1)?]);
    *positions = vec![2, 1, 3];
    Some(())
}

fn divisors(size: usize) -> Vec<usize> {
    (1..=size).filter(|divisor| size.is_multiple_of(*divisor)).collect()
}

/// A stride and a padding, the kernel, and whether the padding is SAME. That lets a kernel be larger than the image.
fn window(choices: &mut Choices, plane: [usize; 2]) -> (Value, [usize; 2], bool) {
    let (is_same, is_strided) = (choices.evenly(), choices.evenly());
    let kernel = plane.map(|size| choices.pick(KERNELS).min(if is_same { usize::MAX } else { size }));
    let stride = [(); 2].map(|()| if is_strided { choices.pick(STRIDES) } else { 1 });
    (json!({"stride": stride, "auto_pad": if is_same { "same_upper" } else { "explicit" }}), kernel, is_same)
}

/// A layer with a weight of this shape, and a bias that is stored in some way or left out.
fn weighted(choices: &mut Choices, builtin: &Builtin, site: &Site, mut attributes: Value, shape: Vec<usize>) -> Drawn {
    let (is_depthwise, may_be_absent, dtype) =
        (attributes["depthwise"] == true, builtin.takes("absent_bias"), site.x.dtype());
    let axis = if is_depthwise { 3 } else { 0 };
    let mut operands = vec![Operand::Weight { shape: shape.clone(), axis: Some(axis) }, Operand::Bias(shape[axis])];
    if (may_be_absent || is_depthwise) && choices.sometimes() {
        operands.pop();
        if may_be_absent {
            attributes["absent_bias"] = json!(choices.evenly());
        }
    } else if site.x.is_quantized() {
        attributes["wide_bias"] = json!(dtype == DType::Int16 && (is_depthwise || choices.evenly()));
        attributes["bare_bias"] = json!(!may_be_absent && dtype != DType::Uint8 && choices.rarely());
    }
    (attributes, operands)
}

fn draw_convolution(choices: &mut Choices, builtin: &Builtin, site: &Site) -> Drawn {
    let x = site.shape();
    let (mut attributes, [height, width], is_same) = window(choices, [x[1], x[2]]);
    if choices.sometimes() {
        let fits = [(height, x[1]), (width, x[2])].map(|(kernel, size)| is_same || 2 * kernel - 1 <= size);
        attributes["dilation"] = json!(fits.map(|fits| if fits && choices.usually() { 2 } else { 1 }));
    }
    let weight = if choices.evenly() {
        attributes["depthwise"] = json!(true);
        vec![1, height, width, x[3] * choices.pick(MULTIPLIERS)]
    } else {
        let groups = choices.mostly(&divisors(x[3]));
        attributes["groups"] = json!(groups);
        vec![groups * choices.pick(if groups > 1 { MULTIPLIERS } else { CHANNELS }), height, width, x[3] / groups]
    };
    weighted(choices, builtin, site, attributes, weight)
}

fn draw_transposed_convolution(choices: &mut Choices, builtin: &Builtin, site: &Site) -> Drawn {
    let (mut attributes, [height, width], is_same) = window(choices, [3; 2]);
    // Several output sizes give the input's when they are convolved.
    let beyond = [0, 1].map(|axis| usize::from(attributes["stride"][axis] != 1 && choices.sometimes()));
    attributes[if is_same { "trim" } else { "output_padding" }] = json!(beyond);
    let weight = vec![choices.pick(CHANNELS), height, width, site.shape()[3]];
    weighted(choices, builtin, site, attributes, weight)
}

fn draw_fully_connected(choices: &mut Choices, builtin: &Builtin, site: &Site) -> Drawn {
    let x = site.x;
    let keep_num_dims = x.rank() > 1 && choices.chance(if x.rank() > 2 { Choices::USUALLY } else { Choices::RARELY });
    let depth =
        if keep_num_dims || !choices.rarely() { x.shape[x.rank() - 1] } else { choices.pick(&divisors(x.size())) };
    let weight = vec![choices.pick(CHANNELS), depth];
    weighted(choices, builtin, site, json!({"keep_num_dims": keep_num_dims}), weight)
}

fn draw_batch_matmul(choices: &mut Choices, _: &Builtin, site: &Site) -> Drawn {
    let (x, adj_x, adj_y) = (site.shape(), choices.sometimes(), choices.sometimes());
    let (batch, depth) = (&x[..x.len() - 2], x[x.len() - 1 - usize::from(adj_x)]);
    let other = batch.iter().map(|size| if *size == 1 { 2 } else { 1 }).collect_vec();
    let longer = [&[2][..usize::from(x.len() < 5)], batch].concat();
    let mut matrix = [depth, choices.pick(CHANNELS)];
    matrix.rotate_left(usize::from(adj_y));
    let shape = [choices.mostly(&[batch, &[], &other, &longer]), &matrix].concat();
    (json!({"adj_x": adj_x, "adj_y": adj_y}), vec![Operand::Peer(shape)])
}
