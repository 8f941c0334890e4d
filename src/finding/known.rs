//! The bugs that need not be reported again.

use std::collections::BTreeSet;

use crate::case::Case;
use crate::identity::Pattern;
use crate::judge::Bug;

#[derive(Default)]
pub struct Known {
    ids: BTreeSet<String>,
    patterns: Vec<(String, Pattern)>,
}

impl Known {
    /// The bugs that stored cases record.
    pub fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let mut known = Self::default();
        for case in cases {
            let Some(id) = case.expected.as_ref().and_then(|expected| expected.id.as_ref()) else { continue };
            known.ids.insert(id.clone());
            known.patterns.extend(Pattern::recorded(case).map(|pattern| (id.clone(), pattern)));
        }
        known
    }

    pub fn add(&mut self, id: String, pattern: Pattern) {
        self.ids.insert(id.clone());
        self.patterns.push((id, pattern));
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    /// The id and pattern of a known bug that explains this one, which need not be minimized.
    pub fn explanation(&self, bug: &Bug) -> Option<&(String, Pattern)> {
        self.patterns.iter().find(|(_, pattern)| pattern.covers(bug))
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
