//! Where a bug on an emulated GPU arises: in a schedule rule, in a TIR pass, or in the code generator.
//!
//! No GPU runs a module between those steps, so each is left out or simplified in turn, by
//! `python/locate/qf_schedules.py`.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::locate::{Location, Reason, Suspect};
use super::variations::Variation;
use crate::case::program;
use crate::error::Result;
use crate::frontend::modules;
use crate::oracle::{Bug, Harness, Symptom};
use crate::runner::{Call, Stage};
use crate::target::device::gpu::INVALID_ACCESS;

/// How many lines before a faulty one are shown, and how many of a kernel that has none.
const CONTEXT_LINES: usize = 12;
const MOST_LINES: usize = 40;

#[derive(Deserialize)]
struct Rule {
    name: String,
    /// Where its `apply` is defined.
    file: String,
    line: u32,
    source: String,
}

/// A kernel as TVM generated it.
#[derive(Clone, Debug, Deserialize)]
pub struct Kernel {
    pub name: String,
    /// The dlight rule that scheduled it; empty if none did.
    pub rule: String,
    /// It may hold other kernels too.
    source: String,
    /// Where the emulator saw its fault, from 1; or 0.
    pub line: usize,
}

impl Kernel {
    /// Its lines up to the faulty one, which is marked, or else its last ones, where it stores its results.
    pub fn excerpt(&self) -> String {
        let lines = (1..).zip(self.source.lines()).collect_vec();
        let is_head = |(_, line): &(usize, &str)| line.contains(&format!(" {}(", self.name));
        let body = &lines[lines.iter().rposition(is_head).unwrap_or(0)..];
        let body = &body[..body.iter().position(|(_, line)| *line == "}").map_or(body.len(), |last| last + 1)];
        let (first, last) = match (self.line, body.last()) {
            (0, Some((last, _))) => (last.saturating_sub(MOST_LINES), *last),
            (line, _) => (line.saturating_sub(CONTEXT_LINES), line + 2),
        };
        let shown = body.iter().filter(|line| (first..=last).contains(&line.0) || is_head(line));
        shown.map(|(at, line)| format!("{}{at:>4} {line}", if *at == self.line { '>' } else { ' ' })).join("\n")
    }
}

#[derive(Default, Deserialize)]
struct Observation {
    /// The rules that scheduled a function, and the TIR passes that changed the module, in order.
    rules: Vec<Rule>,
    passes: Vec<String>,
    /// The kernel that has a fault, or else all.
    kernels: Vec<Kernel>,
    /// The class of that fault.
    fault: Option<String>,
    /// The element that the bug gets wrong, if the program ran. It is text, since JSON has no NaN.
    value: Option<String>,
}

impl Observation {
    /// Whether it shows the bug; `None` if it fails in another way.
    fn shows(&self, bug: &Bug) -> Option<bool> {
        match (&bug.symptom, self.value.as_ref().and_then(|value| value.parse().ok())) {
            (Symptom::Crash(_), Some(_)) => Some(false),
            (Symptom::Crash(crash), None) => (self.fault.as_ref() == Some(&crash.failure.kind)).then_some(true),
            (Symptom::Wrong(violation), value) => {
                Some(violation.legal.iter().nth(violation.offset)?.excess(value?) > 0.0)
            }
        }
    }
}

/// What the experiments show of a bug.
#[derive(Default)]
pub struct Diagnosis {
    pub variations: Vec<Variation>,
    /// None for a bug that is not in the kernels of an emulated GPU.
    pub location: Option<Location>,
    pub kernel: Option<Kernel>,
}

/// One experiment on how the kernels are built.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Change<'a> {
    /// One thread runs what this rule would schedule.
    WithoutRule(&'a str),
    WithoutPass(&'a str),
    /// The threads of a group become plain loops before this pass.
    SerialBefore(&'a str),
}

fn observe(harness: &mut Harness, bug: &Bug, change: Option<Change>) -> Result<Observation> {
    let (case, element) = (&bug.case, bug.violation().map_or(vec![], |wrong| vec![wrong.output, wrong.offset]));
    let source = program::with_sample(case, &case.types()?)?;
    let change = change.map_or(json!({}), |change| json!(change));
    let arguments = json!({"source": source, "element": element, "change": change});
    let call =
        Call { modules: modules!("locate" / "qf_schedules"), function: "observe", arguments, timeout: harness.timeout };
    Ok(harness.attend(case.route, &case.options, |worker| worker.call(&call))?.unwrap_or_default())
}

fn blame_rule(Rule { name, file, line, source }: &Rule) -> Location {
    let (file, function, source) = (file.clone(), format!("{name}.apply"), source.clone());
    let suspect = Suspect { file, line: *line, function, source, reason: Reason::OnlyForItsOperators, share: 1.0 };
    Location { pass: Some(format!("dlight.{name}")), suspects: vec![suspect], ..Location::default() }
}

/// The pass that brings an invalid access, if the schedule has none. An address does not depend on the order of the
/// threads, so each module can be run with loops for them.
fn pass_that_strays<'a>(harness: &mut Harness, bug: &Bug, passes: &'a [String]) -> Result<Option<&'a String>> {
    let mut last_right = None;
    for pass in passes.iter().unique().filter(|pass| pass.starts_with("s_tir.")) {
        match observe(harness, bug, Some(Change::SerialBefore(pass)))?.shows(bug) {
            Some(false) => last_right = Some(pass),
            Some(true) => return Ok(last_right),
            None => break,
        }
    }
    Ok(None)
}

/// The first pass without which the bug vanishes.
fn pass_that_is_needed<'a>(harness: &mut Harness, bug: &Bug, passes: &'a [String]) -> Result<Option<&'a String>> {
    for pass in passes.iter().unique() {
        if observe(harness, bug, Some(Change::WithoutPass(pass)))?.shows(bug) == Some(false) {
            return Ok(Some(pass));
        }
    }
    Ok(None)
}

/// Looks into a minimized bug that shows when the kernels of an emulated GPU run. A crash before that has a stack.
pub fn diagnose(harness: &mut Harness, bug: &Bug) -> Result<Diagnosis> {
    let is_of_kernels = bug.stage().is_none_or(|stage| stage == Stage::Run) && !bug.is_mistyped();
    let Some(engine) = bug.case.options.kernel_engine().filter(|_| is_of_kernels) else {
        return Ok(Diagnosis::default());
    };
    let whole = observe(harness, bug, None)?;
    if whole.shows(bug) != Some(true) {
        return Ok(Diagnosis::default());
    }
    let (mut variations, mut guilty) = (vec![], None);
    for rule in whole.rules.iter().unique_by(|rule| &rule.name) {
        let persists = observe(harness, bug, Some(Change::WithoutRule(&rule.name)))?.shows(bug);
        variations.push(Variation { name: format!("in one thread, without dlight's {} rule", rule.name), persists });
        guilty = guilty.or((persists == Some(false)).then_some(rule));
    }
    let is_unscheduled_too = variations.iter().all(|variation| variation.persists == Some(true));
    let is_access = whole.fault.as_deref() == Some(INVALID_ACCESS);
    let mut pass = if is_access { pass_that_strays(harness, bug, &whole.passes)? } else { None };
    if let Some(pass) = pass {
        variations
            .push(Variation { name: format!("with loops for threads from before {pass}"), persists: Some(false) });
    } else {
        // A schedule is right if it gives the right result when a later pass is left out.
        pass = pass_that_is_needed(harness, bug, &whole.passes)?;
        variations.extend(pass.map(|pass| Variation { name: format!("without {pass}"), persists: Some(false) }));
    }
    let pass = pass.cloned().or(is_unscheduled_too.then(|| engine.generator().into()));
    let location = Some(match (pass, guilty) {
        (None, Some(rule)) => blame_rule(rule),
        (pass, _) => Location { pass, ..Location::default() },
    });
    let is_guilty = |kernel: &&Kernel| guilty.is_some_and(|rule| rule.name == kernel.rule);
    Ok(Diagnosis { variations, location, kernel: whole.kernels.iter().find_or_last(is_guilty).cloned() })
}

#[test]
fn an_excerpt_holds_one_kernel_and_marks_its_faulty_line() {
    let source = "void a(p);\nvoid b(p);\nvoid a(p) {\n  one;\n}\nvoid b(p) {\n  two;\n}\n".to_string();
    let kernel = |name: &str, line| Kernel { name: name.into(), rule: String::new(), source: source.clone(), line };
    assert_eq!(kernel("a", 0).excerpt(), "    3 void a(p) {\n    4   one;\n    5 }");
    assert_eq!(kernel("b", 7).excerpt(), "    6 void b(p) {\n>   7   two;\n    8 }");
}
