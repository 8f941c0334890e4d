//! The first pass after which a module is wrong.

use serde_json::json;

use super::trace;
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::identity::Sign;
use crate::judge::{Bug, Depth, Harness};
use crate::options::{Fq2i, Key, Options, Tvm};
use crate::program;
use crate::worker::Stage;

/// The options that choose how a module is built, once the case's own passes have run.
const BUILDING: [&str; 2] = ["pipeline", "build"];

/// The options with none of the passes that a user may do without.
fn plain(case: &Case) -> Options {
    let mut plain = Options { passes: vec![], fq2i: Fq2i::Off, canonicalize: false, ..case.options.clone() };
    plain.keep_params = case.options.keeps_params();
    BUILDING.into_iter().filter_map(Key::named).for_each(|key| key.reset(&mut plain));
    if case.route.tvm() == Tvm::Relay {
        // The lowest level that lowers QNN's operators.
        plain.opt_level = 1;
    }
    plain
}

/// Each pass that the case asks for, by TVM's name, with the options that run those up to it.
pub(super) fn prefixes(case: &Case) -> Vec<(&'static str, Options)> {
    let (own, mut options, mut prefixes) = (&case.options, plain(case), vec![]);
    for pass in &own.passes {
        options.passes.push(*pass);
        prefixes.push((pass.name(), options.clone()));
    }
    if own.fq2i != Fq2i::Off {
        options.fq2i = own.fq2i;
        prefixes.push(("FakeQuantizationToInteger", options.clone()));
    }
    if own.canonicalize {
        options.canonicalize = true;
        prefixes.push(("CanonicalizeOps", options));
    }
    prefixes
}

/// The passes that a case asks for. A minimized one needs them all.
pub fn needed_passes(case: &Case) -> Vec<&'static str> {
    prefixes(case).into_iter().map(|(name, _)| name).collect()
}

/// The signs of the bugs that TVM has on the bug's graph under these options.
fn signs(harness: &mut Harness, bug: &Bug, options: &Options) -> Result<Vec<Sign>> {
    if *options == bug.case.options {
        return Ok(vec![Sign::of(bug)]);
    }
    let case = Case { options: Options { fast_codegen: true, ..options.clone() }, ..bug.sequence() };
    let judgement = harness.examine(&case, Depth::AsItIs, |_| true)?;
    Ok(judgement.reportable(bug.verdict() == Verdict::Rounding).map(Sign::of).collect())
}

/// Looks among the passes of a pipeline, of an optimization level or of the user's own build.
fn first_wrong_in_build(harness: &mut Harness, bug: &Bug) -> Result<Option<String>> {
    let (case, types) = (&bug.case, &bug.case.types()?);
    let plainly = Case { options: Options { fast_codegen: true, ..plain(case) }, ..case.clone() };
    let arguments = json!({
        "source": program::with_sample(case, types)?,
        "plain": program::with_sample(&plainly, types)?,
        "element": bug.violation().map_or(vec![], |violation| vec![violation.output, violation.offset]),
    });
    Ok(trace::call::<Vec<String>>(harness, case, "first_wrong_pass", arguments)?.and_then(|mut found| found.pop()))
}

/// The first optional pass after which the module is wrong. It scans, since a later pass can hide a bug again.
pub fn first_wrong(harness: &mut Harness, bug: &Bug) -> Result<Option<String>> {
    let has_steps = bug.stage() != Some(Stage::Convert) && !bug.case.route.compiler().quantizes();
    if !has_steps {
        return Ok(None);
    }
    // Another bug may show without any pass, and is no pass's doing.
    let (own, before) = (Sign::of(bug), signs(harness, bug, &plain(&bug.case))?);
    if before.iter().any(|sign| sign.includes(&own) || own.includes(sign)) {
        return Ok(None);
    }
    for (name, options) in prefixes(&bug.case) {
        if signs(harness, bug, &options)?.iter().any(|sign| !before.contains(sign)) {
            return Ok(Some(name.into()));
        }
    }
    first_wrong_in_build(harness, bug)
}
