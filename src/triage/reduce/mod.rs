//! Shrinks a case while a predicate holds of it.
//!
//! A pass lists edits. The reducer applies a pass's edits together, and splits the list only where
//! that fails, so a few compiles dispose of many edits. Passes run to a fixed point, at which no
//! single edit keeps the predicate.

mod attributes;
mod bias;
mod floats;
mod images;
mod opaque;
mod order;
mod quantization;
mod samples;
mod sizes;
mod structure;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashSet;

use self::order::{complexity, is_no_larger};
use crate::case::Case;
use crate::error::Result;
use crate::ir::Shape;

pub use floats::as_floats;
pub use samples::fewest_samples;
pub use structure::{plainer_kin, with_float_inputs, without_last_boundaries, without_last_operator, without_operator};

/// What must stay true of a case.
pub trait Predicate {
    /// A cheap test that a candidate must pass to be worth running.
    fn admits(&self, _candidate: &Case) -> bool {
        true
    }

    /// The candidate, if the predicate holds of it. With `search`, other samples may be tried, and
    /// the one for which it holds replaces the candidate's own.
    fn test(&mut self, candidate: &Case, search: bool) -> Result<Option<Case>>;

    /// The shapes of the outputs of a case with opaque nodes, if its framework runs it.
    fn shapes(&mut self, _case: &Case) -> Result<Option<Vec<Shape>>> {
        Ok(None)
    }

    /// Whether to give up before the fixed point.
    fn is_spent(&self) -> bool {
        false
    }
}

/// A change to try. It gives `None` if it no longer applies.
type Edit = Box<dyn Fn(&Case) -> Option<Case>>;

/// An edit that changes a copy of the case.
fn edit(change: impl Fn(&mut Case) -> Option<()> + 'static) -> Edit {
    Box::new(move |case| {
        let mut candidate = case.clone();
        change(&mut candidate)?;
        Some(candidate)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// The edits are alternatives: the first that works ends the pass.
    FirstThatWorks,
    OneByOne,
    Together,
}

struct Pass {
    edits: fn(&Case) -> Vec<Edit>,
    mode: Mode,
}

const fn pass(edits: fn(&Case) -> Vec<Edit>, mode: Mode) -> Pass {
    Pass { edits, mode }
}

const GRAPH_PASSES: [Pass; 18] = [
    pass(structure::isolate, Mode::FirstThatWorks),
    pass(structure::drop_outputs, Mode::Together),
    pass(structure::cut_and_bypass, Mode::OneByOne),
    pass(structure::substitute, Mode::Together),
    pass(attributes::reset, Mode::Together),
    pass(attributes::soften, Mode::Together),
    pass(floats::unquantize, Mode::Together),
    pass(quantization::plainer_types, Mode::Together),
    pass(images::to_planes, Mode::OneByOne),
    pass(sizes::shrink_to_one, Mode::Together),
    pass(sizes::shrink_partly, Mode::Together),
    pass(sizes::drop_fronts, Mode::Together),
    pass(sizes::drop_axes, Mode::Together),
    pass(sizes::lift_scalars, Mode::Together),
    pass(quantization::zero_points, Mode::Together),
    pass(quantization::round_scales, Mode::Together),
    pass(values::plain_constants, Mode::Together),
    pass(attributes::plainest_gpu, Mode::Together),
];

pub struct Reduced {
    pub case: Case,
    /// Whether the fixed point was reached.
    pub is_minimal: bool,
}

struct Reducer<'a, P> {
    best: Case,
    predicate: &'a mut P,
    /// Whether the predicate may choose another sample.
    search: bool,
    refuted: HashSet<String>,
}

impl<'a, P: Predicate> Reducer<'a, P> {
    fn new(case: &Case, predicate: &'a mut P) -> Self {
        Self { best: case.clone(), predicate, search: true, refuted: HashSet::new() }
    }

    /// The result of an edit, if that is valid, simpler and admissible.
    fn apply(&self, edit: &Edit, case: &Case) -> Option<Case> {
        let mut candidate = edit(case)?;
        candidate.prune();
        bias::keep_faithful(case, &mut candidate);
        let (types, before) = (candidate.types().ok()?, case.types().ok()?);
        let is_simpler = is_no_larger((&candidate, &types), (case, &before))
            && complexity(&candidate, &types) < complexity(case, &before);
        (is_simpler && candidate.check().is_ok() && self.predicate.admits(&candidate)).then_some(candidate)
    }

    /// Tries all the edits as one candidate.
    fn attempt(&mut self, edits: &[Edit]) -> Result<Attempt> {
        if self.predicate.is_spent() {
            return Ok(Attempt::Nothing);
        }
        let (mut candidate, mut applied) = (self.best.clone(), 0);
        for edit in edits {
            if let Some(next) = self.apply(edit, &candidate) {
                (candidate, applied) = (next, applied + 1);
            }
        }
        if applied == 0 {
            return Ok(Attempt::Nothing);
        }
        let samples = if self.search { &[][..] } else { &candidate.samples };
        let key = serde_json::to_string(&(&candidate.options, &candidate.graph, samples)).expect("keys are strings");
        if !self.refuted.contains(&key) {
            if let Some(confirmed) = self.predicate.test(&candidate, self.search)? {
                self.best = confirmed;
                return Ok(Attempt::Accepted);
            }
            self.refuted.insert(key);
        }
        Ok(Attempt::Refuted)
    }

    fn bisect(&mut self, edits: &[Edit]) -> Result<()> {
        if self.attempt(edits)? == Attempt::Refuted && edits.len() > 1 {
            let (front, back) = edits.split_at(edits.len() / 2);
            self.bisect(front)?;
            self.bisect(back)?;
        }
        Ok(())
    }

    fn run(&mut self, pass: &Pass) -> Result<()> {
        let edits = (pass.edits)(&self.best);
        if pass.mode == Mode::Together {
            return self.bisect(&edits);
        }
        for edit in edits.chunks(1) {
            if self.attempt(edit)? == Attempt::Accepted && pass.mode == Mode::FirstThatWorks {
                break;
            }
        }
        Ok(())
    }

    /// Crops a case with opaque nodes. Other samples than its own may be invalid for them, so none is tried.
    fn crop(&mut self) -> Result<()> {
        let search = std::mem::replace(&mut self.search, false);
        let mut crops = opaque::crops(&self.best).into_iter();
        while let Some(crop) = crops.next().filter(|_| !self.predicate.is_spent()) {
            let cropped = crop(&self.best).map(|case| opaque::retyped(case, |case| self.predicate.shapes(case)));
            let Some(cropped) = cropped.transpose()?.flatten() else { continue };
            if self.attempt(&[Box::new(move |_| Some(cropped.clone()))])? == Attempt::Accepted {
                crops = opaque::crops(&self.best).into_iter();
            }
        }
        self.search = search;
        Ok(())
    }

    fn run_to_fixed_point(&mut self, passes: &[Pass]) -> Result<()> {
        loop {
            let before = self.best.clone();
            passes.iter().try_for_each(|pass| self.run(pass))?;
            if self.best == before {
                return Ok(());
            }
        }
    }
}

#[derive(PartialEq, Eq)]
enum Attempt {
    Nothing,
    Accepted,
    Refuted,
}

/// The valid cases that one plainer setting, type or scale makes of this one.
pub fn plainer(case: &Case) -> Vec<Case> {
    let passes = [attributes::reset, quantization::plainer_types, quantization::zero_points];
    let candidates = passes.into_iter().flat_map(|edits| edits(case)).filter_map(|edit| edit(case));
    let pruned = |mut candidate: Case| {
        candidate.prune();
        let (types, before) = (candidate.types().ok()?, case.types().ok()?);
        (is_no_larger((&candidate, &types), (case, &before)) && candidate.check().is_ok()).then_some(candidate)
    };
    candidates.filter_map(pruned).collect()
}

/// One node of the case, alone, of which the predicate holds.
pub fn isolate(case: &Case, predicate: &mut impl Predicate) -> Result<Option<Case>> {
    let mut reducer = Reducer::new(case, predicate);
    reducer.run(&GRAPH_PASSES[0])?;
    Ok(Some(reducer.best).filter(|best| best != case))
}

/// Shrinks a valid case of which the predicate holds.
pub fn reduce(case: &Case, predicate: &mut impl Predicate) -> Result<Reduced> {
    let mut reducer = Reducer::new(case, predicate);
    reducer.crop()?;
    reducer.run_to_fixed_point(&GRAPH_PASSES)?;
    reducer.run_to_fixed_point(&[pass(attributes::reset_time_savers, Mode::Together)])?;
    // The graph is now fixed, so each of these candidates costs a run and no compile.
    reducer.search = false;
    reducer.run_to_fixed_point(&[pass(values::plain_inputs, Mode::Together)])?;
    let (mut case, is_minimal) = (reducer.best, !reducer.predicate.is_spent());
    case.renumber();
    Ok(Reduced { case, is_minimal })
}
