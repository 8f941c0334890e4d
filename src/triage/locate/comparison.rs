//! What the trace of a failing case shows beside those of its relatives. A statement is named by its position.

use std::collections::HashSet;

use itertools::Itertools;

use super::trace::{Emitted, Statement, Trace};

/// The traces of the relatives.
#[derive(Debug, Default)]
pub struct Others {
    /// They pass, and lack an operator of the failing case.
    pub unrelated: Vec<Trace>,
    /// They pass, and have all its operators.
    pub neighbours: Vec<Trace>,
    /// The imports of the failing case without one attribute, by its name.
    pub without: Vec<(String, Trace)>,
    /// Its imports on other routes, on which it fails alike.
    pub wrong_elsewhere: Vec<Trace>,
}

pub struct Comparison<'a> {
    pub own: &'a Trace,
    pub others: &'a Others,
    /// The lines that unrelated graphs run, and the functions that they enter.
    shared_lines: HashSet<(&'a str, u32)>,
    shared_functions: HashSet<(&'a str, &'a str)>,
}

/// What tells a call from those that other operators are converted to.
fn origin<'a>(trace: &'a Trace, call: &'a Emitted) -> (&'a str, Vec<(&'a str, u32)>) {
    (&call.op, call.stack.iter().map(|at| trace.statements[*at].place()).collect())
}

impl<'a> Comparison<'a> {
    pub fn new(own: &'a Trace, others: &'a Others) -> Self {
        let shared = || others.unrelated.iter().flat_map(|trace| &trace.statements);
        let (shared_lines, shared_functions) =
            (shared().map(Statement::place).collect(), shared().map(Statement::owner).collect());
        Self { own, others, shared_lines, shared_functions }
    }

    pub fn at(&self, at: usize) -> &'a Statement {
        &self.own.statements[at]
    }

    /// Whether it serves other operators too.
    pub fn is_shared(&self, at: usize) -> bool {
        self.at(at).is_in_driver || self.shared_lines.contains(&self.at(at).place())
    }

    /// Whether it is all that its function does.
    pub fn only_hands_on(&self, at: usize) -> bool {
        self.own.statements.iter().filter(|other| other.owner() == self.at(at).owner() && !other.is_head).count() <= 1
    }

    /// The statement that emits a call, or the nearest of its callers if that one is shared.
    pub fn emitter(&self, call: &Emitted) -> usize {
        call.stack.iter().copied().rfind(|at| !self.is_shared(*at)).unwrap_or(call.maker())
    }

    /// What was emitted for the guilty node: the last that is not converted as a node of an unrelated graph is.
    pub fn guilty_turn(&self) -> Vec<&'a Emitted> {
        let unrelated = self.others.unrelated.iter();
        let usual: HashSet<_> =
            unrelated.flat_map(|trace| trace.emitted.iter().map(|call| origin(trace, call))).collect();
        let latest = self.own.emitted.iter().rev().filter(|call| call.turn > 0);
        let turn = latest.find_or_first(|call| !usual.contains(&origin(self.own, call))).map(|call| call.turn);
        self.own.emitted.iter().filter(|call| Some(call.turn) == turn).collect()
    }

    /// The statements on which this one depends, the nearest first. Those of shared functions are left out.
    pub fn slice(&self, at: usize) -> Vec<usize> {
        let (mut slice, mut next) = (vec![at], 0);
        while let Some(&reached) = slice.get(next) {
            let new = self.at(reached).sources.iter().filter(|source| !slice.contains(source)).collect_vec();
            slice.extend(new);
            next += 1;
        }
        let is_own = |own: &Statement| !own.is_in_driver && !self.shared_functions.contains(&own.owner());
        slice
            .into_iter()
            .skip(1)
            .filter(|at| self.at(*at).computes && !self.at(*at).is_head && is_own(self.at(*at)))
            .collect()
    }

    /// How many passing neighbours run it, and if it is a condition, go its way.
    pub fn passing_runs(&self, at: usize) -> usize {
        let own = self.at(at);
        let theirs = self.others.neighbours.iter().filter_map(|trace| trace.statement(own.place()));
        theirs.filter(|other| !own.is_condition || own.next.is_subset(&other.next)).count()
    }

    /// Whether what it computes depends on an attribute that the bug needs.
    pub fn carries_an_attribute(&self, at: usize) -> bool {
        let own = self.at(at);
        let mut theirs = self.others.without.iter().map(|(_, trace)| trace.statement(own.place()));
        theirs.any(|other| other.is_none_or(|other| other.outputs != own.outputs))
    }

    /// An attribute without which the importer gives the very same module, and the trace of that.
    pub fn ignored(&self) -> Option<&'a (String, Trace)> {
        self.others
            .without
            .iter()
            .find(|(_, other)| other.fingerprint.is_some() && other.fingerprint == self.own.fingerprint)
    }

    /// The last statement that reads other values than in that trace, and makes the same of them.
    pub fn last_to_lose(&self, other: &Trace) -> Option<usize> {
        let loses = |own: &Statement| {
            let is_same_after = |other: &Statement| (&other.outputs, &other.next) == (&own.outputs, &own.next);
            other.statement(own.place()).is_some_and(|other| other.inputs != own.inputs && is_same_after(other))
        };
        let candidates = self.own.statements.iter().positions(|own| own.computes && !own.is_head && loses(own));
        candidates.filter(|at| !self.is_shared(*at)).max_by_key(|at| self.at(*at).time)
    }
}
