//! TFLite's arithmetic, comparisons, activations and elementary functions.

use serde_json::json;

use super::builtin::Output::{self, AnyType, Fixed, Kept, Own, Plain};
use super::builtin::{ALL, BYTES, Builtin, Drawn, SIGNED, any_name, builtin};
use super::call::{Call, Link};
use super::litert;
use crate::ir::DType::{self, Int8, Int16};
use crate::ir::ops::{
    activation, add_mul, div_pow, min_max_where, quantize, rms_norm_log_softmax, softmax_norm, sqrt_exp_round,
};
use crate::ir::{Choices, Operand, QParams, Registered, Site, require};

type Names = &'static [&'static str];
const COMPARISONS: Names = &["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"];

pub const BUILTINS: &[Builtin] = &[
    arithmetic::<add_mul::Add>(&["ADD"], "Add", litert::addition),
    arithmetic::<add_mul::Sub>(&["SUB"], "Sub", litert::addition),
    arithmetic::<add_mul::Mul>(&["MUL"], "Mul", litert::product),
    Builtin {
        choice: Some(("rounding_mode", &["floor"])),
        unsound: ALL,
        ..arithmetic::<div_pow::Div>(&["DIV", "FLOOR_DIV"], "Div", |_| 0.0)
    },
    pairwise::<div_pow::Remainder>(&["FLOOR_MOD"], &[], Own),
    pairwise::<div_pow::Pow>(&["POW"], &[], Own),
    Builtin { litert: |_| 0.14, ..pairwise::<add_mul::SquaredDifference>(&["SQUARED_DIFFERENCE"], &[Int8], Own) },
    Builtin { ranks: 0..=5, ..pairwise::<min_max_where::Maximum>(&["MAXIMUM"], ALL, Kept) },
    Builtin { ranks: 0..=5, ..pairwise::<min_max_where::Minimum>(&["MINIMUM"], ALL, Kept) },
    Builtin {
        choice: Some(("relation", &["less_equal", "greater", "greater_equal", "equal", "not_equal"])),
        litert: litert::comparison,
        ..pairwise::<min_max_where::Compare>(COMPARISONS, BYTES, Plain)
    },
    Builtin {
        draw: |choices, _, site| (json!({}), partner(choices, site.shape(), 1)),
        litert: |run| litert::rescaling(run).max(litert::product(run)),
        ..pairwise::<min_max_where::Prelu>(&["PRELU"], BYTES, Own)
    },
    Builtin { litert: litert::rescaling, ..builtin::<quantize::Requantize>(&["QUANTIZE"], ALL, AnyType) },
    Builtin { litert: litert::rescaling, ..builtin::<activation::Relu>(&["RELU"], ALL, Own) },
    Builtin { litert: litert::rescaling, ..builtin::<activation::Relu6>(&["RELU6"], ALL, Own) },
    Builtin { litert: litert::rescaling, ..builtin::<activation::Abs>(&["ABS"], SIGNED, Own) },
    Builtin {
        write: |call| {
            let (min, max): (Option<f64>, Option<f64>) = (call.take("min"), call.take("max"));
            require!(matches!((min, max), (Some(-1.0 | 0.0), Some(1.0))), "TFLite clips from -1 or 0 to 1");
            call.name = if min == Some(0.0) { "RELU_0_TO_1" } else { call.name };
            Ok(())
        },
        read: |found, meaning| {
            meaning.attributes = json!({"min": if found.name == "RELU_0_TO_1" { 0 } else { -1 }, "max": 1});
            Some(())
        },
        draw: |choices, _, site| {
            (json!({"min": if site.is_float() && choices.evenly() { 0 } else { -1 }, "max": 1}), vec![])
        },
        litert: litert::rescaling,
        ..builtin::<activation::Clip>(&["RELU_N1_TO_1", "RELU_0_TO_1"], BYTES, Own)
    },
    Builtin {
        table: Some("LeakyRelu"),
        links: &[Link::Options("alpha", &["alpha"])],
        litert: litert::leaky_relu,
        ..builtin::<activation::LeakyRelu>(&["LEAKY_RELU"], ALL, Own)
    },
    Builtin { litert: |run| run.table(0.0, 1.0), ..builtin::<activation::Sigmoid>(&["LOGISTIC"], ALL, Fixed(unit)) },
    Builtin { litert: |run| run.table(0.0, 2.4), ..builtin::<activation::Tanh>(&["TANH"], ALL, Fixed(signed_unit)) },
    Builtin { litert: litert::hard_swish, ..builtin::<activation::Hardswish>(&["HARD_SWISH"], BYTES, Own) },
    Builtin {
        read: |found, _| (!found.has("approximate")).then_some(()),
        ..builtin::<activation::Gelu>(&["GELU"], BYTES, Own)
    },
    Builtin { unsound: SIGNED, ..builtin::<sqrt_exp_round::Neg>(&["NEG"], SIGNED, Own) },
    Builtin { unsound: SIGNED, ..builtin::<sqrt_exp_round::Sqrt>(&["SQRT"], SIGNED, Own) },
    Builtin { unsound: &[Int16], ..builtin::<sqrt_exp_round::Rsqrt>(&["RSQRT"], SIGNED, Own) },
    Builtin { unsound: &[Int16], ..builtin::<sqrt_exp_round::Exp>(&["EXP"], SIGNED, Own) },
    Builtin { unsound: &[Int16], ..builtin::<sqrt_exp_round::Log>(&["LOG"], SIGNED, Own) },
    Builtin {
        choice: Some(("towards", &["floor", "ceil"])),
        draw: |choices, builtin, _| (any_name(choices, builtin), vec![]),
        ..builtin::<sqrt_exp_round::Round>(&["ROUND", "FLOOR", "CEIL"], &[], Own)
    },
    Builtin {
        ranks: 1..=5,
        forms: &["beta"],
        table: Some("Softmax"),
        links: &[Link::Options("beta", &["beta"])],
        draw: |choices, _, _| (json!({"beta": choices.mostly(&[1.0, 0.5, 2.0])}), vec![]),
        litert: |run| run.table(0.001, 20.0),
        ..builtin::<softmax_norm::Softmax>(&["SOFTMAX"], ALL, Fixed(unit))
    },
    Builtin {
        ranks: 1..=5,
        draw: |_, _, _| (json!({}), vec![]),
        litert: litert::log_softmax,
        ..builtin::<rms_norm_log_softmax::LogSoftmax>(&["LOG_SOFTMAX"], BYTES, Fixed(logarithms))
    },
];

/// From 0 to 1.
fn unit(dtype: DType) -> QParams {
    if dtype == Int16 { signed_unit(dtype) } else { QParams::new(1.0 / 256.0, dtype.range().0 as i32) }
}

/// From -1 to 1.
fn signed_unit(dtype: DType) -> QParams {
    let (min, max) = dtype.range();
    QParams::new(2.0 / (max - min + 1.0), ((min + max + 1.0) / 2.0) as i32)
}

/// From -16 to 0.
fn logarithms(dtype: DType) -> QParams {
    QParams::new(1.0 / 16.0, dtype.range().1 as i32)
}

const fn pairwise<T: Registered>(names: Names, quantized: &'static [DType], output: Output) -> Builtin {
    Builtin { ranks: 0..=4, draw: draw_pair, ..builtin::<T>(names, quantized, output) }
}

const fn arithmetic<T: Registered>(names: Names, table: &'static str, litert: litert::Error) -> Builtin {
    let (forms, table) = (&["fused", "odd_spelling"], Some(table));
    Builtin { forms, table, write: write_arithmetic, draw: draw_pair, litert, ..builtin::<T>(names, ALL, Own) }
}

fn write_arithmetic(call: &mut Call) -> Result<(), String> {
    let (is_odd, is_fused) = (call.take::<bool>("odd_spelling"), call.unwritten.contains_key("fused"));
    let is_floor = call.name == "FLOOR_DIV";
    require!(!is_floor || !(is_odd || is_fused || call.operands[0].is_quantized()), "FLOOR_DIV takes only floats");
    require!(!is_odd || !is_fused, "a fused activation needs its table");
    // The schema's default asks for a kernel that takes only powers of two as scales.
    if call.operands[0].dtype() == Int16 && matches!(call.table, Some("Add" | "Sub")) {
        require!(!is_odd, "int16 needs its table");
        call.set("potScaleInt16", false);
    }
    call.table.take_if(|_| is_odd || is_floor);
    Ok(())
}

/// A second operand that broadcasts with `x`. Where that has a size of 1, it may have the size `grown`.
fn partner(choices: &mut Choices, x: &[usize], grown: usize) -> Vec<Operand> {
    let mut shape = x.to_vec();
    if choices.evenly() {
        shape.iter_mut().for_each(|size| *size = choices.mostly(&[*size, if *size == 1 { grown } else { 1 }]));
        shape.drain(..choices.between(0, x.len()));
    }
    vec![Operand::Peer(shape)]
}

fn draw_pair(choices: &mut Choices, builtin: &Builtin, site: &Site) -> Drawn {
    let has_choice = site.is_float() || matches!(builtin.output, Plain);
    let mut attributes = if has_choice { any_name(choices, builtin) } else { json!({}) };
    attributes["swap"] = json!(choices.sometimes());
    (attributes, partner(choices, site.shape(), 2))
}
