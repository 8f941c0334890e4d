//! The bugs that need not be reported again.

use std::collections::{BTreeMap, BTreeSet};

use super::Finding;
use crate::case::{Case, Expected};
use crate::identity::{Pattern, Sign};
use crate::judge::Bug;
use crate::options::Tvm;
use crate::route::Route;

#[derive(Default)]
pub struct Known {
    ids: BTreeSet<String>,
    patterns: Vec<(String, Pattern)>,
    /// For each error that tells its own place, its entries in `patterns` with their routes. It is one
    /// cause on every route of its TVM.
    crashes: BTreeMap<(Tvm, Sign), Vec<(usize, Route)>>,
}

/// The bug as it would be on another route.
fn moved(bug: &Bug, route: Route) -> Bug {
    let mut moved = bug.clone();
    moved.case.route = route;
    moved.case.options.keep(&route.options());
    moved
}

impl Known {
    /// The bugs that stored cases record.
    pub fn of<'a>(cases: impl IntoIterator<Item = &'a Case>) -> Self {
        let mut known = Self::default();
        for case in cases {
            let Some(Expected { id: Some(id), symptom, .. }) = &case.expected else { continue };
            known.ids.insert(id.clone());
            if let (Some(pattern), Some(symptom)) = (Pattern::recorded(case), symptom) {
                known.add_on_all_routes(id, pattern, case.route, Sign::parse(symptom));
            }
        }
        known
    }

    pub fn add(&mut self, id: String, pattern: Pattern) {
        self.ids.insert(id.clone());
        self.patterns.push((id, pattern));
    }

    fn add_on_all_routes(&mut self, id: &str, pattern: Pattern, route: Route, sign: Sign) {
        if matches!(sign, Sign::Crash(_)) {
            self.crashes.entry((route.tvm(), sign)).or_default().push((self.patterns.len(), route));
        }
        self.add(id.into(), pattern);
    }

    /// Adds a minimized finding, on every route on which its cause is known to show.
    pub fn learn(&mut self, Finding { id, bug, standing, location, .. }: &Finding) {
        self.add_on_all_routes(id, standing.pattern(bug), bug.case.route, Sign::of(bug));
        for route in &location.also_on {
            self.add(id.clone(), standing.pattern(&moved(bug, *route)));
        }
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.ids.contains(id)
    }

    /// The id and pattern of a known bug that explains this one, which need not be minimized.
    pub fn explanation(&self, bug: &Bug) -> Option<&(String, Pattern)> {
        let covers_there = |&(at, route): &(usize, Route)| {
            Some(&self.patterns[at]).filter(|(_, pattern)| pattern.covers(&moved(bug, route)))
        };
        let elsewhere = || self.crashes.get(&(bug.case.route.tvm(), Sign::of(bug)))?.iter().find_map(covers_there);
        self.patterns.iter().find(|(_, pattern)| pattern.covers(bug)).or_else(elsewhere)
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
