//! The per-layer table of a model.

use itertools::Itertools;

use super::terminal;
use crate::check::{Baseline, Basis, Blocker, Difference, Drift, EXACT_DB, Layer, ModelVerdict};
use crate::oracle::Ruling;

/// A longer model's table leaves out the layers that add no difference of their own.
const MOST_ROWS: usize = 60;
const LONGEST_NAME: usize = 36;

/// The end of a name, which is where nested modules differ.
fn shortened(name: &str) -> String {
    let excess = name.chars().count().saturating_sub(LONGEST_NAME);
    if excess == 0 { name.into() } else { format!("…{}", name.chars().skip(excess + 1).collect::<String>()) }
}

/// The largest distance, the share of elements, and the bias.
fn columns(difference: Option<&Difference>) -> [String; 3] {
    let Some(Difference { in_steps, largest, share, bias, first, .. }) = difference else {
        return ["-"; 3].map(String::from);
    };
    let percent = if *share < 0.0001 { "<0.01%".into() } else { format!("{:.2}%", 100.0 * share) };
    match first {
        None => ["0", "0%", "0"].map(String::from),
        Some(_) if *in_steps => [format!("{}", (largest * 100.0).round() / 100.0), percent, format!("{bias:+.4}")],
        Some(_) => [format!("{largest:.1e}"), percent, format!("{bias:+.1e}")],
    }
}

fn decibels(sqnr_db: f64) -> String {
    if sqnr_db == EXACT_DB { "exact".into() } else { format!("{sqnr_db:.1} dB") }
}

fn measures(Drift { cosine, sqnr_db, top1 }: Drift) -> String {
    let top1 = top1.map(|share| format!(", same top class {:.1}%", 100.0 * share)).unwrap_or_default();
    format!("cosine {cosine:.6}, SQNR {}{top1}", decibels(sqnr_db))
}

/// A line for TVM's drift from the framework, and one for the drift of each from the float model.
pub fn drifts(checked: &ModelVerdict, drift: Option<Drift>, baseline: Option<Baseline>) -> Vec<String> {
    let (framework, count) = (&checked.framework, checked.survey.count());
    let lines = [
        (format!("TVM against {framework}, on {count} input(s)"), drift),
        (
            format!("{framework} against the float model, which is what quantization costs"),
            baseline.map(|both| both.framework),
        ),
        ("TVM against the float model".into(), baseline.and_then(|both| both.tvm)),
    ];
    lines.into_iter().filter_map(|(label, drift)| Some(format!("{label}: {}", measures(drift?)))).collect()
}

/// A numbered entry for each blocker. There is none for a lone one of which the verdict says all.
pub fn blockers(blockers: &[Blocker]) -> Vec<String> {
    let entry = |(number, blocker): (usize, &Blocker)| {
        let known = match &blocker.known {
            Some(known) => Some(format!("This is the known bug {}.", known.id)),
            None => blocker.verdict.is_bug().then(|| "It is no known bug.".into()),
        };
        let more = known.iter().chain(&blocker.advice).map(|line| format!("\n   {line}")).join("");
        format!("{number}. {}{more}", blocker.line())
    };
    match blockers {
        [] | [Blocker { advice: None, .. }] => vec![],
        _ => [format!("{} blocker(s):", blockers.len())].into_iter().chain((1..).zip(blockers).map(entry)).collect(),
    }
}

fn row(at: usize, layer: &Layer) -> Vec<String> {
    let status = match layer.status {
        Ruling::Legal => "legal",
        Ruling::Guilty => "GUILTY",
        Ruling::ReferenceFault => "reference-fault",
        Ruling::Undecided => "undecided",
    };
    let mark = if layer.basis == Basis::Framework { " *" } else { "" };
    let head = [(at + 1).to_string(), shortened(&layer.name), shortened(&layer.op) + mark, status.into()];
    let sqnr = layer.total.as_ref().map_or("-".into(), |total| decibels(total.sqnr_db));
    head.into_iter().chain(columns(layer.own.as_ref())).chain(columns(layer.total.as_ref())).chain([sqnr]).collect()
}

/// The table, and what it was judged by.
pub fn layers(checked: &ModelVerdict) -> String {
    let (layers, framework) = (&checked.layers, &checked.framework);
    if layers.is_empty() {
        return String::new();
    }
    let is_shown = |(at, layer): &(usize, &Layer)| {
        let adds = layer.own.as_ref().is_some_and(|own| own.first.is_some());
        let is_landmark = checked.culprit == Some(*at) || at + 1 == layers.len();
        layers.len() <= MOST_ROWS || adds || is_landmark || layer.status != Ruling::Legal
    };
    let rows = layers.iter().enumerate().filter(is_shown).map(|(at, layer)| row(at, layer)).collect_vec();
    let left_out = layers.len() - rows.len();
    let header = [
        "#",
        "layer",
        "operator",
        "result",
        "steps off",
        "share",
        "bias",
        "total off",
        "total share",
        "total bias",
        "total SQNR",
    ];
    let mut lines = vec![String::new(), terminal::table(header, rows), String::new()];
    lines
        .push(format!("Each layer is held against {framework} on TVM's own operands; the totals against its own run."));
    lines.push("Floats are off by values, written with an exponent, not by steps.".into());
    if left_out > 0 {
        lines.push(format!("{left_out} legal layers that add no difference are left out; --json lists them."));
    }
    let unknown = layers.iter().filter_map(|layer| Some((layer.unknown.as_ref()?, &layer.op))).into_group_map();
    if !unknown.is_empty() {
        lines.push(format!(
            "* Only compared with {framework}, where a step off counts as rounding unless it is biased:"
        ));
        lines.extend(
            unknown
                .iter()
                .sorted()
                .map(|(why, ops)| format!("  {} of {}: {why}", ops.len(), ops.iter().unique().join(", "))),
        );
    }
    lines.join("\n")
}
