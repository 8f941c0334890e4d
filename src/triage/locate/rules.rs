//! The rules that name suspects. Each gives statements of the failing trace, and the earlier rule goes first.
//! docs/formats.md lists them for a reader of findings.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::comparison::Comparison;
use super::trace::{Emitted, Statement};
use super::{Reason, Suspect};
use crate::oracle::{Bug, Crash, Kind, Symptom};
use crate::runner::{Origin, Stage};

const MOST_SUSPECTS: usize = 5;
/// A reader who opens the file at a suspect sees so many lines on each side, which are not named again.
const BESIDE: u32 = 2;

/// A statement that rounds, or that makes integers.
static ROUNDS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"round|floor|ceil|trunc|\bint\(|(astype|cast)\(.*int").expect("a valid pattern"));

type Leads = Vec<(Reason, usize)>;

fn because(reason: Reason, statements: impl IntoIterator<Item = usize>) -> Leads {
    statements.into_iter().map(|at| (reason, at)).collect()
}

/// The last call for the guilty node, its quantize aside.
fn guilty_call<'a>(turn: &[&'a Emitted]) -> Option<&'a Emitted> {
    turn.iter().rev().find_or_first(|call| !call.is_constant() && !call.is_boundary()).copied()
}

impl<'a> Comparison<'a> {
    /// Of these statements, the one that the fewest passing neighbours run, if that is fewer than `usual`.
    fn rarest(&self, statements: Vec<usize>, usual: usize) -> Leads {
        let rare = statements.into_iter().filter(|at| self.passing_runs(*at) < usual);
        because(Reason::OnlyWhenFailing, rare.min_by_key(|at| (self.passing_runs(*at), self.at(*at).is_condition)))
    }

    /// A branch that passing neighbours avoid, among the statements on which this one depends.
    fn rare_source(&self, at: usize) -> Leads {
        self.rarest(self.slice(at), self.passing_runs(at))
    }

    /// The statements that compute its operands, first those that depend on an attribute that the bug needs.
    fn sources(&self, at: usize) -> Leads {
        let sources = self.slice(at).into_iter().filter(|source| !self.at(*source).is_condition);
        because(Reason::Feeds, sources.sorted_by_key(|source| !self.carries_an_attribute(*source)))
    }

    /// A constant that the converter makes up for a call, and then the call's other sources.
    fn operands(&self, call: &Emitted) -> Leads {
        let operands = call.operands.iter().flatten().map(|at| &self.own.emitted[*at]);
        let mut constants = operands.filter(|own| own.is_constant() && own.turn == call.turn).map(Emitted::maker);
        let made_up = constants.find(|at| self.at(*at).file == self.at(call.maker()).file && *at != call.maker());
        [because(Reason::Feeds, made_up), self.sources(self.emitter(call))].concat()
    }

    /// The frames next to one on a stack: the function that it calls, and its caller.
    fn beside(&self, stack: &[usize], at: usize) -> Leads {
        let (outer, inner) = stack.split_at(stack.iter().rposition(|own| *own == at).unwrap_or_default());
        because(
            Reason::OnTheStack,
            inner.get(1).into_iter().chain(outer.last().filter(|at| !self.is_shared(**at))).copied(),
        )
    }

    /// The statements that ran after the import, but for those that `is_own` turns down.
    fn compiling(&self, is_own: impl Fn(&Statement) -> bool) -> Vec<usize> {
        self.own.statements.iter().positions(|own| own.pass.is_some() && is_own(own)).collect()
    }

    /// The last statement of the last function that lowers the guilty operator.
    fn lowering(&self) -> Leads {
        let (shared, own): (Vec<_>, Vec<_>) = self.compiling(|_| true).into_iter().partition(|at| self.is_shared(*at));
        let (reason, statements) =
            if own.is_empty() { (Reason::Ran, shared) } else { (Reason::OnlyForItsOperators, own) };
        let latest = statements.into_iter().sorted_by_key(|at| self.at(*at).time).rev().collect_vec();
        let function = latest.iter().map(|at| self.at(*at)).find(|own| own.is_head).map(Statement::owner);
        because(reason, latest.into_iter().find(|at| Some(self.at(*at).owner()) == function))
    }

    /// The call at which the wrong type or shape of the result first appears.
    fn first_mistyped(&self, turn: &[&'a Emitted], kind: Kind) -> Option<&'a Emitted> {
        let mut call = turn.last().copied().filter(|last| last.is_constant()).or(guilty_call(turn))?;
        loop {
            let is_inherited = |(place, own): &(usize, &Emitted)| match kind {
                // A cast that the model asks for is right.
                Kind::Dtype => own.dtype == call.dtype && (own.turn == call.turn || own.op != "astype"),
                _ => own.shape == call.shape && own.turn == call.turn && *place == 0 && !own.is_constant(),
            };
            let operands = (0..).zip(&call.operands).filter_map(|(place, at)| Some((place, &self.own.emitted[(*at)?])));
            let operands =
                operands.filter(is_inherited).map(|(_, own)| own).filter(|own| own.turn > 0 && !own.is_boundary());
            match operands.find_or_first(|own| own.is_constant()) {
                Some(operand) if call.dtype.is_some() => call = operand,
                _ => return Some(call),
            }
        }
    }

    /// A result that is one step off, or wrong on a tie, comes from a statement that rounds.
    fn rounding(&self, kind: Kind, statements: impl IntoIterator<Item = usize>) -> Leads {
        let mut statements = statements.into_iter().filter(|_| matches!(kind, Kind::Tie | Kind::OneStep));
        because(Reason::Rounds, statements.find(|at| ROUNDS.is_match(&self.at(*at).source)))
    }

    /// The frame that an error is laid to, with its neighbours and its sources.
    fn raising(&self, crash: &Crash) -> Leads {
        let stack = self.own.stack.iter().copied().filter(|at| !self.at(*at).is_in_driver).collect_vec();
        let own = stack.iter().rev().filter(|at| !self.is_shared(**at)).find_or_first(|at| !self.only_hands_on(**at));
        // Where C++ objects, a frame that every graph goes through only happens to notice.
        let Some(&at) = own.or(stack.last().filter(|_| crash.failure.origin != Origin::Native)) else { return vec![] };
        let leads = [vec![(Reason::Raised, at)], self.beside(&stack, at), self.rare_source(at), self.sources(at)];
        leads.concat().into_iter().take(MOST_SUSPECTS).collect()
    }

    fn of_crash(&self, crash: &Crash) -> Leads {
        let emitted = || self.own.emitted.iter().filter(|call| call.turn > 0);
        if let Some(call) = emitted().find(|call| call.is_rejected && crash.failure.stage == Stage::Convert) {
            let at = self.emitter(call);
            return [
                vec![(Reason::Rejected, at)],
                self.beside(&call.stack, at),
                self.rare_source(at),
                self.sources(at),
            ]
            .concat();
        }
        let mut leads = self.raising(crash);
        let shapeless = emitted().find(|call| call.is_shapeless).map(|call| (Reason::Mistyped, self.emitter(call)));
        shapeless.into_iter().for_each(|lead| leads.insert(leads.len().min(1), lead));
        if let Some(call) = guilty_call(&self.guilty_turn()) {
            let (at, mut operands) = (self.emitter(call), self.operands(call).into_iter());
            leads.extend([(Reason::OnlyForItsOperators, at)].into_iter().chain(self.rare_source(at)));
            leads.extend(operands.next().into_iter().chain(self.lowering()).chain(operands));
        }
        leads.extend(self.own.stack.last().map(|at| (Reason::OnTheStack, *at)));
        leads
    }

    fn of_wrong_result(&self, kind: Kind) -> Leads {
        let turn = self.guilty_turn();
        let is_typing = matches!(kind, Kind::Dtype | Kind::Shape);
        let Some(call) = (if is_typing { self.first_mistyped(&turn, kind) } else { guilty_call(&turn) }) else {
            return self.lowering();
        };
        let at = if call.is_constant() { call.maker() } else { self.emitter(call) };
        let ignoring =
            because(Reason::Ignores, self.ignored().map(|(_, other)| self.last_to_lose(other).unwrap_or(at)));
        let kernels = self.compiling(|_| true).into_iter().filter(|at| !self.is_shared(*at));
        let rounding = self.rounding(kind, [at].into_iter().chain(self.slice(at)).chain(kernels));
        let emitting = vec![(if is_typing { Reason::Mistyped } else { Reason::OnlyForItsOperators }, at)];
        // Shapes and types are settled before anything is lowered.
        let lowering = if kind.is_structural() { vec![] } else { self.lowering() };
        let (rare, mut operands) = (self.rare_source(at), self.operands(call));
        let further = operands.split_off(operands.len().min(1));
        // A branch computes sizes and values. A type follows from the operands, whichever way they come.
        let converter = if kind == Kind::Dtype { [emitting, rare] } else { [rare, emitting] }.concat();
        let mut leads = [ignoring, rounding, converter, operands, lowering, further].concat();
        // What another importer gets wrong too lies after both.
        if self.others.wrong_elsewhere.iter().any(|other| other.statement(self.at(at).place()).is_none()) {
            leads.sort_by_key(|(_, at)| self.at(*at).pass.is_none());
        }
        leads
    }

    /// Only this pass's own Python is suspect. Other passes call legalizers too, but those would fail without them.
    fn of_pass(&self, pass: &str, kind: Kind) -> Leads {
        // A pass may be declared under several names, one for each of its arguments.
        let is_within = |own: &Statement| own.pass.as_ref().is_some_and(|own| pass.starts_with(own));
        let lowers = |own: &Statement| own.file.contains("/legalize_ops/") || own.file.starts_with("topi/");
        let statements = self.compiling(|own| is_within(own) && (pass.contains("Legalize") || !lowers(own)));
        let statements = statements.into_iter().sorted_by_key(|at| self.is_shared(*at));
        let (heads, body): (Vec<_>, Vec<_>) = statements.partition(|at| self.at(*at).is_head);
        let usual = heads.iter().map(|at| self.passing_runs(*at)).max().unwrap_or_default();
        let reason = |at: usize| if self.is_shared(at) { Reason::Ran } else { Reason::OnlyForItsOperators };
        let own = body.into_iter().filter(|at| !self.is_shared(*at)).collect_vec();
        let functions = heads.into_iter().map(|at| (reason(at), at)).collect();
        [self.rounding(kind, own.clone()), self.rarest(own, usual), functions].concat()
    }

    /// The suspects for a bug, best first. `pass` is the optional pass that goes wrong, if one does.
    pub fn suspects(&self, bug: &Bug, pass: Option<&str>) -> Vec<Suspect> {
        let leads = match (&bug.symptom, pass) {
            (Symptom::Crash(crash), None) => self.of_crash(crash),
            (Symptom::Crash(crash), Some(pass)) => [self.raising(crash), self.of_pass(pass, Kind::Value)].concat(),
            (Symptom::Wrong(wrong), None) => self.of_wrong_result(wrong.kind),
            (Symptom::Wrong(wrong), Some(pass)) => self.of_pass(pass, wrong.kind),
        };
        let mut suspects = Vec::<Suspect>::new();
        for (reason, at) in leads {
            let Statement { file, line, function, source, .. } = self.at(at).clone();
            if !suspects.iter().any(|other| other.file == file && other.line.abs_diff(line) <= BESIDE) {
                suspects.push(Suspect { file, line, function, source, reason, share: 0.0 });
            }
        }
        suspects.truncate(MOST_SUSPECTS);
        suspects
    }
}
