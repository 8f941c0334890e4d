//! The bugs that need not be reported again.

use crate::case::Case;
use crate::identity::Pattern;
use crate::judge::Bug;

#[derive(Default)]
pub struct Known(Vec<(String, Pattern)>);

impl Known {
    /// The bugs that stored cases record.
    pub fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let recorded = |case: &Case| Some((case.expected.as_ref()?.id.clone()?, Pattern::recorded(case)?));
        Self(cases.into_iter().filter_map(recorded).collect())
    }

    pub fn add(&mut self, id: String, pattern: Pattern) {
        self.0.push((id, pattern));
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.0.iter().any(|(known, _)| known == id)
    }

    /// The id and pattern of a known bug that explains this one, which need not be minimized.
    pub fn explanation(&self, bug: &Bug) -> Option<&(String, Pattern)> {
        self.0.iter().find(|(_, pattern)| pattern.covers(bug))
    }

    pub fn explains(&self, bug: &Bug) -> bool {
        self.explanation(bug).is_some()
    }
}

/// Relatives of a case that lack a feature which a known bug needs, but have its operators and options.
/// A second bug in those operators, which that one would mask, can show there.
pub fn evasions(known: &Pattern, case: &Case) -> Vec<Case> {
    let evades = |candidate: &Case| candidate.options == case.options && known.is_evaded_by(candidate);
    crate::reduce::plainer(case).into_iter().filter(evades).collect()
}
