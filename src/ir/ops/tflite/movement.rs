//! TFLite's operators that move or pick values: reshapes, slices, pads, gathers and resizes.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use super::builtin::{ALL, Builtin, Drawn, Output, as_elsewhere, builtin};
use super::call::{Call, Found, Link, Meaning};
use super::litert;
use crate::ir::ops::{concat_reshape_transpose, expand_squeeze, gather, pad, resize, slice_split};
use crate::ir::python::literal;
use crate::ir::{Choices, DType, Operand, Registered, Site, require, valid_axis};

/// The factor and the divisor of a resized axis.
const RATIOS: &[(usize, usize)] = &[(2, 1), (1, 1), (3, 2), (1, 2), (3, 1), (3, 4), (5, 2)];
const ODD: &[&str] = &["odd_spelling"];
const AXIS: &[Link] = &[Link::Options("axis", &["axis"])];

pub const BUILTINS: &[Builtin] = &[
    Builtin {
        ranks: 4..=4,
        is_image: true,
        write: write_resize,
        read: read_resize,
        draw: draw_resize,
        litert: litert::resize,
        ..moving::<resize::Resize>(&["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"], 4)
    },
    Builtin {
        ranks: 1..=4,
        table: Some("Gather"),
        links: AXIS,
        write: |call| {
            call.take::<usize>("size");
            Ok(())
        },
        read: |found, meaning| {
            let (axis, shape) = (found.option("axis")?.as_i64()?, found.shape(0)?);
            meaning.attributes["size"] = json!(shape.get(axis.checked_rem_euclid(shape.len() as i64)? as usize)?);
            (!found.has("batchDims")).then_some(())
        },
        draw: draw_gather,
        ..moving::<gather::Gather>(&["GATHER"], 1)
    },
    Builtin {
        table: Some("Squeeze"),
        write: |call| {
            let axes: Vec<i64> = call.take("axes");
            require!(axes.is_empty() || call.results[0].rank() + axes.len() == call.rank(), "an axis is not of size 1");
            call.set("squeezeDims", axes);
            Ok(())
        },
        read: |found, meaning| found.read(Link::Optional("axes", &["squeezeDims"]), meaning),
        ..moving::<expand_squeeze::Squeeze>(&["SQUEEZE"], 1)
    },
    Builtin {
        ranks: 0..=4,
        write: |call| {
            let [axis] = call.take::<Vec<i64>>("axes")[..] else { return Err("it adds one axis".into()) };
            call.push(axis);
            Ok(())
        },
        read: |found, meaning| found.read(Link::Operand("axes"), meaning),
        ..moving::<expand_squeeze::Unsqueeze>(&["EXPAND_DIMS"], 0)
    },
    Builtin {
        output: Output::KeptIfSigned,
        forms: &["fused"],
        table: Some("Concatenation"),
        links: AXIS,
        ..moving::<concat_reshape_transpose::Concat>(&["CONCATENATION"], 1)
    },
    Builtin {
        forms: ODD,
        write: |call| {
            require!(!call.take::<Vec<i64>>("shape").is_empty(), "an empty shape has no agreed spelling");
            call.table = call.take::<bool>("odd_spelling").then_some("Reshape");
            call.write(new_shape(call.table.is_some()))
        },
        read: |found, meaning| {
            meaning.attributes["odd_spelling"] = json!(found.shape(1).is_none());
            meaning.positions = vec![0];
            found.read(new_shape(found.shape(1).is_none()), meaning)
        },
        ..moving::<concat_reshape_transpose::Reshape>(&["RESHAPE"], 0)
    },
    Builtin {
        write: |call| {
            let order: Vec<usize> = call.take("permutation");
            call.push(if order.is_empty() { (0..call.rank()).rev().collect() } else { order });
            Ok(())
        },
        read: |found, meaning| found.read(Link::Operand("permutation"), meaning),
        ..moving::<concat_reshape_transpose::Transpose>(&["TRANSPOSE"], 2)
    },
    Builtin {
        forms: ODD,
        write: write_slice,
        read: |_, _| None,
        ..moving::<slice_split::Slice>(&["STRIDED_SLICE"], 1)
    },
    Builtin { forms: ODD, write: write_split, read: |_, _| None, ..moving::<slice_split::Split>(&["SPLIT"], 1) },
    Builtin {
        choice: Some(("fill", &["reflect"])),
        ranks: 1..=4,
        is_image: true,
        write: write_pad,
        read: read_pad,
        draw: draw_pad,
        ..moving::<pad::Pad>(&["PAD", "MIRROR_PAD", "PADV2"], 1)
    },
];

const fn moving<T: Registered>(names: &'static [&'static str], least_rank: usize) -> Builtin {
    Builtin { ranks: least_rank..=5, ..builtin::<T>(names, ALL, Output::Kept) }
}

fn new_shape(is_option: bool) -> Link {
    if is_option { Link::Options("shape", &["newShape"]) } else { Link::Operand("shape") }
}

fn draw_gather(choices: &mut Choices, _: &Builtin, site: &Site) -> Drawn {
    let (x, axis) = (site.shape(), choices.between(0, site.rank() - 1));
    let shape = (0..choices.pick(&[1, 0, 2])).map(|_| choices.between(1, 3)).collect();
    let dtype = choices.pick(&[DType::Int32, DType::Int64]);
    let indices = Operand::Integers { shape, dtype, low: 0.0, high: (x[axis] - 1) as f64 };
    (json!({"axis": choices.signed(axis, x.len()), "size": x[axis]}), vec![indices])
}

fn write_slice(call: &mut Call) -> Result<(), String> {
    let (axis, rank) = (valid_axis(call.take("axis"), call.rank()), call.rank());
    let (start, end, step): (i64, Option<i64>, i64) = (call.take("start"), call.take("end"), call.take("step"));
    require!(start.abs() <= call.operands[0].shape[axis] as i64, "it starts outside its operand");
    let along = |own: i64, others: i64| (0..rank).map(|at| if at == axis { own } else { others }).collect_vec();
    call.push(along(start, 0));
    if call.take("odd_spelling") {
        require!(step == 1 && start >= 0, "SLICE has no step, and counts from the front");
        call.name = "SLICE";
        call.push(along(end.map_or(-1, |_| call.results[0].shape[axis] as i64), -1));
        return Ok(());
    }
    call.push(along(end.unwrap_or(0), 0));
    call.push(along(step, 1));
    let others: usize = ((1 << rank) - 1) ^ (1 << axis);
    call.table = Some("StridedSlice");
    call.set("beginMask", others);
    call.set("endMask", others | usize::from(end.is_none()) << axis);
    Ok(())
}

fn write_split(call: &mut Call) -> Result<(), String> {
    let (axis, at, is_odd): (i64, i64, bool) = (call.take("axis"), call.take("at"), call.take("odd_spelling"));
    if call.results[0].shape == call.results[1].shape && !is_odd {
        call.table = Some("Split");
        call.inputs.insert(0, axis.to_string());
    } else {
        (call.name, call.table) = ("SPLIT_V", Some("SplitV"));
        call.push([at, if is_odd { -1 } else { call.results[1].shape[valid_axis(axis, call.rank())] as i64 }]);
        call.push(axis);
    }
    call.set("numSplits", 2);
    Ok(())
}

fn write_pad(call: &mut Call) -> Result<(), String> {
    let ([top, left, bottom, right], value): ([usize; 4], f64) = (call.take("widths"), call.take("value"));
    let mut widths = [vec![[0; 2]; 2], vec![[top, bottom], [left, right]]].concat();
    widths.extend((call.rank() == 4).then_some([0; 2]));
    call.push(&widths[widths.len() - call.rank()..]);
    if call.name == "MIRROR_PAD" {
        call.table = Some("MirrorPad");
        call.set("mode", "REFLECT");
    } else if value != 0.0 {
        require!(!call.operands[0].is_quantized(), "TFLite has no such fill");
        call.name = "PADV2";
        call.inputs.push(literal(&[value], &[], DType::Float32));
    }
    Ok(())
}

fn read_pad(found: &Found, Meaning { attributes, positions }: &mut Meaning) -> Option<()> {
    let mut widths = found.integers(1)?;
    let pads_channels = widths.len() == 8 && widths.split_off(6) != [0; 2];
    // A vector has no top or bottom.
    widths.splice(..0, [0; 2]);
    let (others, &[top, bottom, left, right]) = widths.split_last_chunk()?;
    (attributes["widths"], *positions) = (json!([top, left, bottom, right]), vec![0]);
    if found.name == "PADV2" {
        attributes["value"] = json!((found.numbers)(2).filter(|_| !found.result.is_quantized())?.first()?);
    }
    let is_known = found.option("mode").is_none_or(|mode| mode == "REFLECT");
    (is_known && !pads_channels && others.iter().all(|width| *width == 0)).then_some(())
}

fn draw_pad(choices: &mut Choices, builtin: &Builtin, site: &Site) -> Drawn {
    let (mut attributes, operands) = as_elsewhere(choices, builtin, site);
    let is_kept =
        |name: &str, value: &Value| name == "widths" || name == "value" && site.is_float() || value == "reflect";
    attributes.as_object_mut().into_iter().for_each(|all| all.retain(|name, value| is_kept(name, value)));
    (attributes, operands)
}

/// One way in which TFLite resizes, in the attributes of `resize`.
#[derive(Clone, Copy, Serialize)]
struct Sampling {
    linear: bool,
    align_corners: bool,
    mapping: &'static str,
    nearest: &'static str,
    /// TFLite's own option, beside `align_corners`.
    #[serde(skip)]
    half_pixel_centers: bool,
}

const SAMPLINGS: [Sampling; 6] = {
    let nearest =
        Sampling { linear: false, align_corners: false, mapping: "usual", nearest: "floor", half_pixel_centers: false };
    let linear = Sampling { linear: true, ..nearest };
    [
        Sampling { half_pixel_centers: true, ..linear },
        Sampling { mapping: "asymmetric", ..linear },
        Sampling { align_corners: true, ..linear },
        nearest,
        Sampling { half_pixel_centers: true, mapping: "tf_half_pixel_for_nn", ..nearest },
        Sampling { align_corners: true, nearest: "round_prefer_ceil", ..nearest },
    ]
};

fn write_resize(call: &mut Call) -> Result<(), String> {
    let own = ["linear", "align_corners", "mapping", "nearest"].map(|name| (name.into(), call.take(name)));
    let own = Value::Object(own.into_iter().collect());
    let sampling = SAMPLINGS.iter().find(|sampling| json!(sampling) == own).ok_or("TFLite has no such sampling")?;
    call.unwritten.retain(|name, _| name != "factors" && name != "divisors");
    call.push(&call.results[0].shape[1..3]);
    (call.name, call.table) = match sampling.linear {
        true => ("RESIZE_BILINEAR", Some("ResizeBilinear")),
        false => ("RESIZE_NEAREST_NEIGHBOR", Some("ResizeNearestNeighbor")),
    };
    let options = [("alignCorners", sampling.align_corners), ("halfPixelCenters", sampling.half_pixel_centers)];
    options.into_iter().filter(|(_, is_set)| *is_set).for_each(|(option, _)| call.set(option, true));
    Ok(())
}

fn read_resize(found: &Found, Meaning { attributes, positions }: &mut Meaning) -> Option<()> {
    let asked = (found.name == "RESIZE_BILINEAR", found.has("alignCorners"), found.has("halfPixelCenters"));
    let sampling = SAMPLINGS.iter().find(|own| (own.linear, own.align_corners, own.half_pixel_centers) == asked)?;
    let (from, to) = (found.shape(0)?.get(1..3)?, found.result.shape.get(1..3)?);
    // In lowest terms, so that the ratio stays one of small numbers when the image is cropped.
    let common = |axis: usize| (1..=from[axis]).rfind(|d| from[axis].is_multiple_of(*d) && to[axis].is_multiple_of(*d));
    let common = [common(0)?, common(1)?];
    (*attributes, *positions) = (json!(sampling), vec![0]);
    attributes["factors"] = json!([0, 1].map(|axis| to[axis] / common[axis]));
    attributes["divisors"] = json!([0, 1].map(|axis| from[axis] / common[axis]));
    Some(())
}

fn draw_resize(choices: &mut Choices, _: &Builtin, site: &Site) -> Drawn {
    let mut attributes = json!(choices.pick(&SAMPLINGS));
    let ratios = [1, 2].map(|axis| if site.shape()[axis] > 1 { choices.pick(RATIOS) } else { RATIOS[0] });
    attributes["factors"] = json!(ratios.map(|(factor, _)| factor));
    attributes["divisors"] = json!(ratios.map(|(_, divisor)| divisor));
    (attributes, vec![])
}
