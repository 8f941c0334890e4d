//! What reduction has found out about a bug, which decides its id and its title.

use itertools::Itertools;

use super::{Fingerprint, title};
use crate::case::{Expected, Feature, features};
use crate::oracle::Bug;

/// The default is that of an occurrence, of which nothing is known yet.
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

    /// Whether the bug may have nothing to do with the operators of its case.
    pub fn needs_no_operator(self) -> bool {
        self.is_general || (self.is_flaky && !self.is_minimal)
    }

    pub fn blamed_op(self, bug: &Bug) -> Option<&'static str> {
        // Reduction leaves nothing after the operator at which TVM crashes.
        let is_alone = self.is_minimal || bug.case.graph.operators().count() <= 1;
        let crashing = bug.last_op().filter(|_| bug.stage().is_some() && is_alone);
        bug.blamed_op().or(crashing).filter(|_| !self.is_general)
    }

    pub fn id(self, bug: &Bug) -> String {
        let fingerprint = Fingerprint::of(bug);
        if self.is_flaky && !self.is_minimal && !self.is_general {
            // Nothing shows that the operator matters.
            return format!("{}-{fingerprint}-flaky", bug.case.route);
        }
        let blamed = bug.blamed_op().filter(|_| !self.is_general);
        fingerprint.id(&bug.case, blamed, self.is_minimal, self.is_general)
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
