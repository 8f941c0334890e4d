//! What reduction has found out about a bug, which decides its id, its title and its pattern.

use itertools::Itertools;

use super::{Feature, Pattern, features, id, title};
use crate::case::Expected;
use crate::judge::Bug;

/// The default is that of a sighting, of which nothing is known yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Reduction reached its fixed point.
    pub is_minimal: bool,
    /// The same runs do not show it every time.
    pub is_flaky: bool,
    /// It needs no operator in particular, so its graph is a mere example.
    pub is_general: bool,
}

impl Standing {
    /// The standing of the finding that a case records.
    pub fn recorded(expected: &Expected) -> Self {
        let is_minimal = expected.id.is_some() && !expected.unreduced;
        Self { is_minimal, is_flaky: expected.flaky, is_general: expected.general }
    }

    pub fn pattern(self, bug: &Bug) -> Pattern {
        if self.is_general { Pattern::of(bug).of_any_graph() } else { Pattern::of(bug) }
    }

    pub fn blamed_op(self, bug: &Bug) -> Option<&'static str> {
        // Reduction leaves nothing after the operator at which TVM crashes.
        let is_alone = self.is_minimal || bug.case.graph.operators().count() <= 1;
        let crashing = bug.last_op().filter(|_| bug.stage().is_some() && is_alone);
        bug.blamed_op().or(crashing).filter(|_| !self.is_general)
    }

    pub fn id(self, bug: &Bug, version: u32) -> String {
        if self.is_general {
            self.pattern(bug).id(None, self.is_minimal, version)
        } else if self.is_flaky && !self.is_minimal {
            // Nothing shows that the operator matters.
            format!("{}-{}-flaky", bug.case.route, Pattern::of(bug).sign)
        } else {
            id(bug, self.is_minimal, version)
        }
    }

    pub fn title(self, bug: &Bug) -> String {
        let what = if self.is_general { self.general_title(bug) } else { title(bug, self.is_minimal) };
        match (self.is_flaky, self.is_minimal && !bug.earlier.is_empty()) {
            (true, _) => format!("{what}, now and then"),
            (false, true) => format!("{what}, after an earlier run"),
            (false, false) => what,
        }
    }

    fn general_title(self, bug: &Bug) -> String {
        let needs = bug.case.types().map(|types| features(&bug.case, &types, [])).unwrap_or_default();
        let options = needs.iter().map(Feature::title).join(", ");
        let condition = if options.is_empty() { options } else { format!(" with {options}") };
        let symptom = bug.blamed_op().map_or(bug.title(), |op| bug.title().replacen(op, "it", 1));
        format!("this TVM fails on every graph{condition}: {symptom}")
    }
}
