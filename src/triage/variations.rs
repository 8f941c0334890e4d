//! Reruns a minimized bug under other settings, to narrow down where in TVM it lies.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::reduce::as_floats;
use super::same::Signature;
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::generate::inputs;
use crate::oracle::{Bug, Depth, Harness};
use crate::runner::Stage;
use crate::target::{Key, Options, Role};

const AS_FLOATS: &str = "as a float graph";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variation {
    pub name: String,
    /// Whether the bug is still there; `None` if the run says neither.
    pub persists: Option<bool>,
}

fn candidates(case: &Case) -> Vec<(String, Case)> {
    let with = |options: Options| Case { options, ..case.clone() };
    let name = |key: Key| match key {
        Key::Device => "on the local generic CPU".into(),
        Key::Build => "with the stock build".into(),
        _ => format!("with the default {}", key.name()),
    };
    let without = |key: Key| {
        Some((name(key), with(if key == Key::Device { case.options.on_cpu() } else { case.options.with(key, None)? })))
    };
    let compilation = case.options.each_chosen().map(|(key, _)| key).filter(|key| key.role() != Role::Model);
    let (mut candidates, keys) = (compilation.filter_map(without).collect_vec(), case.route.options());
    if keys.contains(&Key::OptLevel) && case.options.opt_level > 0 {
        let mut lowest = Options { opt_level: 0, canonicalize: true, ..case.options.clone() };
        lowest.keep(&keys);
        candidates.push(("at opt_level 0".into(), with(lowest)));
    }
    candidates.extend(as_floats(case).map(|float| (AS_FLOATS.into(), float)));
    candidates.retain(|(_, candidate)| candidate.check().is_ok());
    candidates
}

impl fmt::Display for Variation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let result = match (self.persists, self.name == AS_FLOATS) {
            (Some(true), false) => "it persists",
            (Some(false), _) => "it vanishes",
            (Some(true), true) => "it persists, so it is not specific to quantization",
            (None, _) => "the graph fails in another way",
        };
        write!(f, "Run {}, {result}.", self.name)
    }
}

pub fn variations(harness: &mut Harness, bug: &Bug) -> Result<Vec<Variation>> {
    let is_float = |name: &str| name == AS_FLOATS;
    let run = |(name, mut case): (String, Case)| {
        inputs::fill(&mut case, if bug.violation().is_some() { 16 } else { 1 });
        let judgement = harness.examine(&case, Depth::AsItIs, |_| true)?;
        // A float has no steps, so there any wrong value is the same bug.
        let is_same = |other: &Bug| {
            Signature::of(other) == Signature::of(bug)
                || (is_float(&name) && other.verdict() == Verdict::WrongResult && bug.verdict() == Verdict::WrongResult)
        };
        let persists = judgement.symptoms().any(is_same);
        let is_clear = persists || matches!(judgement.verdict, Verdict::Match | Verdict::Rounding);
        Ok(Variation { name, persists: is_clear.then_some(persists) })
    };
    // How a model is compiled cannot matter to its conversion.
    let is_relevant = |(name, _): &(String, Case)| is_float(name) || bug.stage() != Some(Stage::Convert);
    candidates(&bug.sequence()).into_iter().filter(is_relevant).map(run).collect()
}
