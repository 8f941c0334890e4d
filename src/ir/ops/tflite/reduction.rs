//! TFLite's reductions, and `ARG_MAX` and `ARG_MIN`.

use itertools::Itertools;
use serde_json::json;

use super::builtin::{ALL, BYTES, Builtin, Output, SIGNED, builtin};
use super::call::Link;
use super::litert;
use crate::ir::ops::{argmax, reduction};
use crate::ir::{DType, Registered, require};

pub const BUILTINS: &[Builtin] = &[
    Builtin { litert: litert::mean, ..reducer::<reduction::Mean>(&["MEAN"], ALL, Output::Own) },
    Builtin { litert: litert::sum, ..reducer::<reduction::Sum>(&["SUM"], ALL, Output::Own) },
    Builtin { unsound: SIGNED, ..reducer::<reduction::Prod>(&["REDUCE_PROD"], SIGNED, Output::Own) },
    reducer::<reduction::ReduceMax>(&["REDUCE_MAX"], ALL, Output::Kept),
    reducer::<reduction::ReduceMin>(&["REDUCE_MIN"], ALL, Output::Kept),
    Builtin {
        choice: Some(("least", &["true"])),
        ranks: 1..=5,
        forms: &["narrow_indices"],
        links: &[Link::Operand("axis")],
        write: |call| {
            call.table = Some(if call.take("least") { "ArgMin" } else { "ArgMax" });
            call.set("outputType", call.results[0].dtype().name().to_uppercase());
            Ok(())
        },
        read: |found, meaning| {
            meaning.attributes["axis"] = json!(found.integers(1)?.first()?);
            meaning.attributes["narrow_indices"] = json!(found.result.dtype() == DType::Int32);
            Some(())
        },
        draw: |choices, _, site| {
            let axis = choices.between(0, site.rank() - 1);
            let (axis, least) = (choices.signed(axis, site.rank()), choices.evenly());
            (json!({"axis": axis, "least": least, "narrow_indices": choices.sometimes()}), vec![])
        },
        ..builtin::<argmax::Argmax>(&["ARG_MAX", "ARG_MIN"], BYTES, Output::Plain)
    },
];

const fn reducer<T: Registered>(
    names: &'static [&'static str],
    quantized: &'static [DType],
    output: Output,
) -> Builtin {
    Builtin {
        ranks: 1..=5,
        forms: &["odd_spelling"],
        table: Some("Reducer"),
        links: &[Link::Operand("axes"), Link::Optional("keep_dims", &["keepDims"])],
        write: |call| {
            let axes: Vec<i64> = call.take("axes");
            require!(!axes.is_empty(), "it needs an axis");
            if call.take("odd_spelling") {
                call.inputs[1] = axes.iter().exactly_one().map_err(|_| "only one axis can be a scalar")?.to_string();
            }
            Ok(())
        },
        read: |found, meaning| {
            meaning.attributes["odd_spelling"] = json!(found.shape(1)?.is_empty());
            found.integers(1)?.first().map(drop)
        },
        draw: |choices, _, site| {
            let mut axes = vec![choices.between(0, site.rank() - 1)];
            axes.extend((0..site.rank()).filter(|_| choices.sometimes()));
            let axes = axes.into_iter().unique().map(|axis| choices.signed(axis, site.rank())).collect_vec();
            (json!({"axes": axes, "keep_dims": choices.evenly()}), vec![])
        },
        ..builtin::<T>(names, quantized, output)
    }
}
