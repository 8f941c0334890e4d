use serde::{Deserialize, Serialize};

use super::{Case, Event, Life, Moment, State, Verdict};

/// What a stored case gave when it was recorded.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expected {
    pub verdict: Verdict,
    pub id: Option<String>,
    /// The version of the rules that made the id; without one, the first.
    pub identity: Option<u32>,
    pub title: Option<String>,
    /// The kind of wrong result, or a digest of the error with its frames.
    pub symptom: Option<String>,
    /// How the bug shows, in words that name no place in TVM.
    pub signature: Option<String>,
    pub blamed_op: Option<String>,
    /// The id of the finding of which this is another form.
    pub duplicate_of: Option<String>,
    /// The crash comes from how the toolchain was built.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub build_fault: bool,
    /// What the findings of one cause share.
    pub cause: Option<String>,
    /// The campaign ended before it could reduce the case.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unreduced: bool,
    /// The bug does not show in every run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    /// The bug needs no operator in particular.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub general: bool,
    pub first_seen_s: Option<f64>,
    /// The version of TVM.
    pub tvm: Option<String>,
    /// For a bug that a change brought, what the TVM before that change gave.
    pub base: Option<Verdict>,
    #[serde(default, skip_serializing_if = "Life::is_empty")]
    pub life: Life,
}

impl Expected {
    /// The record of a case that shows no bug.
    pub fn new(verdict: Verdict) -> Self {
        serde_json::from_value(serde_json::json!({"verdict": verdict})).expect("all else has a default")
    }

    /// The verdict of the recorded bug, even if that is fixed.
    pub fn bug_verdict(&self) -> Verdict {
        self.life.was.unwrap_or(self.verdict)
    }

    pub fn is_fixed(&self) -> bool {
        self.life.state == State::Fixed
    }

    fn record(&mut self, state: State, moment: Moment) {
        if self.life.state != state {
            self.life.state = state;
            self.life.history.push(Event { state, moment });
        }
    }

    /// Gives the finding any state but `Fixed`.
    pub fn mark(&mut self, state: State, moment: Moment) {
        self.verdict = self.life.was.take().unwrap_or(self.verdict);
        self.record(state, moment);
    }

    /// Notes that its bug is gone, and that its case now gives this verdict.
    pub fn fix(&mut self, verdict: Verdict, moment: Moment) {
        (self.life.was, self.verdict) = (Some(self.bug_verdict()), verdict);
        self.record(State::Fixed, moment);
    }

    /// Notes that its bug showed, which reopens a fixed one.
    pub fn sight(&mut self, moment: Moment) {
        self.life.first_seen.get_or_insert(moment.clone());
        self.life.last_seen = Some(moment.clone());
        if self.is_fixed() {
            self.mark(if self.duplicate_of.is_some() { State::Duplicate } else { State::Open }, moment);
        }
    }

    /// Takes over the life of another record of the same bug. The later change of state holds.
    pub fn inherit(&mut self, other: &Self) {
        if other.life.last_change() > self.life.last_change() {
            self.verdict = if other.is_fixed() { other.verdict } else { self.bug_verdict() };
            (self.life.state, self.life.was) = (other.life.state, other.life.was);
            self.life.link = other.life.link.clone().or(self.life.link.take());
            self.duplicate_of.clone_from(&other.duplicate_of);
        }
        self.life.join(&other.life);
        if let Some(later) = self.life.last_seen.clone().filter(|seen| Some(&*seen.time) > self.life.last_change().0) {
            self.sight(later);
        }
    }

    /// The first version of the case format that has all its fields.
    fn format(&self) -> u32 {
        let has_words = self.signature.is_some() || self.blamed_op.is_some() || self.duplicate_of.is_some();
        if has_words || self.build_fault || self.base.is_some() || !self.life.is_empty() {
            3
        } else if self.identity.is_some() || self.cause.is_some() || self.flaky || self.general {
            2
        } else {
            1
        }
    }
}

impl Case {
    /// The case with this record, in a version of the format that can hold it.
    pub(crate) fn recording(self, expected: Expected) -> Self {
        Self { version: self.version.max(expected.format()), expected: Some(expected), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(day: u8) -> Moment {
        Moment { time: format!("2026-01-0{day}T00:00:00Z"), revision: None }
    }

    fn seen(day: u8) -> Expected {
        let mut record = Expected::new(Verdict::Crash);
        record.sight(at(day));
        record
    }

    #[test]
    fn a_mark_outlasts_a_later_sighting_elsewhere_and_a_fix_does_not() {
        let (mut filed, mut fixed) = (seen(1), seen(1));
        filed.mark(State::Filed, at(2));
        fixed.fix(Verdict::Match, at(3));
        let joined = |first: &Expected, second: &Expected| {
            let mut joined = first.clone();
            joined.inherit(second);
            (joined.life.state, joined.verdict, joined.life.first_seen, joined.life.history.len())
        };
        for (a, b, state, verdict, events) in [
            (&filed, &seen(4), State::Filed, Verdict::Crash, 1),
            (&filed, &fixed, State::Fixed, Verdict::Match, 2),
            (&fixed, &seen(2), State::Fixed, Verdict::Match, 1),
            (&fixed, &seen(4), State::Open, Verdict::Crash, 2),
        ] {
            assert_eq!([joined(a, b), joined(b, a)], [0, 1].map(|_| (state, verdict, Some(at(1)), events)));
        }
    }
}
