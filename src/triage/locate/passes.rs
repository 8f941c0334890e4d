//! The first pass after which a module is wrong.

use serde_json::json;

use super::trace;
use crate::case::{Case, Verdict, program};
use crate::error::Result;
use crate::oracle::{Bug, Depth, Harness};
use crate::runner::Stage;
use crate::target::{Fq2i, Key, Options, Tvm};
use crate::triage::Signature;

/// The options with none of the passes that a user may do without.
fn plain(case: &Case) -> Options {
    let mut plain = Options { passes: vec![], fq2i: Fq2i::Off, canonicalize: false, ..case.options.clone() };
    plain.keep_params = case.options.keeps_params();
    [Key::Pipeline, Key::Build, Key::SkipLegalize].into_iter().for_each(|key| key.reset(&mut plain));
    if case.route.tvm() == Tvm::Relay {
        // The lowest level that lowers QNN's operators.
        plain.opt_level = 1;
    }
    plain
}

/// The options with the fastest code generation, unless the user has chosen the target or the build.
pub(super) fn with_fast_codegen(options: &Options) -> Options {
    Options {
        fast_codegen: options.fast_codegen || options.device.is_none() && options.build.is_none(),
        ..options.clone()
    }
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
        (options.canonicalize, options.skip_legalize) = (true, own.skip_legalize);
        prefixes.push(("CanonicalizeOps", options));
    }
    prefixes
}

/// The passes that a case asks for. A minimized one needs them all.
pub fn needed_passes(case: &Case) -> Vec<&'static str> {
    prefixes(case).into_iter().map(|(name, _)| name).collect()
}

/// How TVM does on the bug's graph under some options.
struct Showing {
    runs: bool,
    signs: Vec<Signature>,
}

fn showing(harness: &mut Harness, bug: &Bug, options: &Options) -> Result<Showing> {
    if *options == bug.case.options {
        return Ok(Showing { runs: bug.stage().is_none(), signs: vec![Signature::of(bug)] });
    }
    let case = Case { options: with_fast_codegen(options), ..bug.sequence() };
    let judgement = harness.examine(&case, Depth::AsItIs, |_| true)?;
    let signs = judgement.reportable(bug.verdict() == Verdict::Rounding).map(Signature::of).collect();
    Ok(Showing { runs: judgement.executions > 0, signs })
}

/// Looks among the passes of a pipeline, of an optimization level or of the user's own build.
fn first_wrong_in_build(harness: &mut Harness, bug: &Bug) -> Result<Option<String>> {
    let (case, types) = (&bug.case, &bug.case.types()?);
    let plainly = Case { options: with_fast_codegen(&plain(case)), ..case.clone() };
    let arguments = json!({
        "source": program::with_sample(case, types)?,
        "plain": program::with_sample(&plainly, types)?,
        "element": bug.violation().map_or(vec![], |violation| vec![violation.output, violation.offset]),
    });
    let found = trace::call::<Vec<String>>(harness, case, "first_wrong_pass", arguments)?;
    // This one pass has another name inside TVM than the one by which it is called.
    Ok(found
        .and_then(|mut found| found.pop())
        .map(|name| name.replace("DataflowInsertInPlaceCalls", "DataflowUseInplaceCalls")))
}

/// The first optional pass after which the module is wrong. It scans, since a later pass can hide a bug again.
pub fn first_wrong(harness: &mut Harness, bug: &Bug) -> Result<Option<String>> {
    let has_steps = bug.stage() != Some(Stage::Convert) && !bug.case.route.compiler().quantizes();
    if !has_steps {
        return Ok(None);
    }
    let (own, mut before) = (Signature::of(bug), showing(harness, bug, &plain(&bug.case))?);
    let has_it = |showing: &Showing| showing.signs.iter().any(|sign| sign.includes(&own));
    for (name, options) in prefixes(&bug.case) {
        if has_it(&before) {
            return Ok(None);
        }
        let after = showing(harness, bug, &options)?;
        // A pass that gets a graph past a crash only uncovers what lay behind that.
        if before.runs && after.signs.iter().any(|sign| !before.signs.contains(sign)) {
            return Ok(Some(name.into()));
        }
        before = after;
    }
    if before.runs && !has_it(&before) { first_wrong_in_build(harness, bug) } else { Ok(None) }
}
