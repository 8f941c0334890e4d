//! The bodies of the libFuzzer targets in `fuzz/`. This is no stable interface.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Instant;

use crate::case::Case;
use crate::error::{Error, Result};
use crate::generate::{Constraints, generate};
use crate::ir::Interpreter;
use crate::oracle::{Bug, Depth, Harness};
use crate::report::terminal;
use crate::route::Route;
use crate::runner::{Coverage, Toolchains};
use crate::store::{Skipped, load_cases, shipped};
use crate::target::{Deployment, Patience};
use crate::triage::reduce::{self, Predicate};
use crate::triage::{Explanation, Finding, Known, KnownBug, Minimized, Signature, alternatives};

/// Runs generated cases in real TVM, and tells new bugs from known ones.
pub struct Target {
    harness: Harness,
    known: Known,
    /// For each symptom and operator, how many occurrences there have been that no known bug explains.
    occurrences: HashMap<(Signature, Option<&'static str>), u32>,
    /// It holds for the first reduction.
    pub deadline: Option<Deadline>,
}

/// When to stop waiting for a reduction, and what to do with the alarm for the bug as it stands.
pub struct Deadline {
    pub at: Instant,
    pub abort: fn(&str) -> !,
}

impl Deadline {
    /// Watches until the result is dropped. A reduction cannot watch for itself, since one compile may
    /// take any time.
    fn watch(self, alarm: String) -> Sender<()> {
        let (watching, ended) = mpsc::channel();
        thread::spawn(move || {
            if ended.recv_timeout(self.at.saturating_duration_since(Instant::now())) == Err(RecvTimeoutError::Timeout) {
                (self.abort)(&alarm);
            }
        });
        watching
    }
}

impl Target {
    /// `known` holds folders of cases or findings, in place of the bugs that ship with quantfuzz. The environment
    /// may name a build script and a device.
    pub fn new(toolchains: Toolchains, route: Route, known: Option<&[PathBuf]>) -> Result<Self> {
        let mut deployment = Deployment::from_environment().map_err(Error::Input)?;
        deployment.patience = Patience::of_campaign(None);
        let toolchains = toolchains.deploying(&deployment)?;
        toolchains.tested([route])?;
        let mut skipped = Skipped::default();
        let stored = known.map(|folders| load_cases(folders, &mut skipped)).transpose()?;
        let cases = stored.unwrap_or_else(|| shipped().into_iter().map(|record| record.case).collect());
        let (mut harness, known) = (Harness::new(toolchains), Known::of(&cases));
        skipped.0.iter().for_each(|file| eprintln!("{}", terminal::plain(&file.to_string())));
        harness.prepare(&[route])?;
        Ok(Self { harness, known, occurrences: HashMap::new(), deadline: None })
    }

    /// The finding that a bug reduces to, unless it is known.
    fn identify(&mut self, bug: &Bug) -> Result<Option<Finding>> {
        let Explanation::New(bug) = self.known.explain(&mut self.harness, bug)? else { return Ok(None) };
        // Where reductions keep ending at known bugs, they become rarer.
        let count = self.occurrences.entry((Signature::of(&bug), bug.blamed_op())).or_default();
        *count += 1;
        if !count.is_power_of_two() {
            return Ok(None);
        }
        let unreduced = Finding::new(*bug.clone(), false, 0.0, self.harness.versions(bug.case.route)?);
        let _watching = self.deadline.take().map(|deadline| deadline.watch(alarm(&unreduced)));
        let minimized = crate::triage::shrink(&mut self.harness, &bug, &|_, _| false)?;
        let Some(Minimized { finding, earlier, .. }) = minimized else { return Ok(None) };
        if let Some(earlier) = earlier {
            return self.identify(&earlier);
        }
        let found = KnownBug::found(&mut self.harness, &finding)?;
        let is_new = self.known.identify(&mut self.harness, &found, &finding.bug)?.is_none();
        let id = alternatives(&finding.id).find(|id| !self.known.has_id(id));
        Ok(id.filter(|_| is_new).map(|id| Finding { id, ..finding }))
    }

    /// Gives each coverage point that the case reaches in TVM to `reach`. For a new bug, returns what to
    /// print before aborting.
    pub fn run(&mut self, case: &Case, reach: impl FnMut(u32)) -> Result<Option<String>> {
        let case = &self.harness.deployed(case);
        self.harness.coverage = Coverage::All;
        let judgement = self.harness.examine(case, Depth::IfInDoubt, |bug| self.known.may_explain(bug))?;
        self.harness.reached.drain(..).for_each(reach);
        self.harness.coverage = Coverage::Off;
        let finding = judgement.bugs.iter().find_map(|bug| self.identify(bug).transpose()).transpose()?;
        Ok(finding.as_ref().map(alarm))
    }
}

/// The title and the case, then the line from which ClusterFuzz takes the crash state. The `h` keeps
/// it from replacing the digits at the end of the id.
fn alarm(Finding { id, title, bug, .. }: &Finding) -> String {
    let body = terminal::indent(&format!("{}\n{}", bug.case, bug.detail()));
    terminal::plain(&format!("{}: {title}\n{body}\nASSERTION FAILED: {id}h", bug.verdict()))
}

/// Panics unless `text` is refused, or is a case that survives being written and read again.
pub fn parse(text: &str) {
    if let Ok(case) = Case::from_json(text) {
        let written = case.to_json();
        assert_eq!(Case::from_json(&written).expect("a written case can be read").to_json(), written);
        let _ = case.check();
    }
}

/// Holds of the cases that have one operator.
struct Has(&'static str);

impl Predicate for Has {
    fn test(&mut self, candidate: &Case, _: bool) -> Result<Option<Case>> {
        Ok(candidate.graph.nodes.iter().any(|node| node.op.name() == self.0).then(|| candidate.clone()))
    }
}

/// Panics unless the bytes give a valid case that can be evaluated and reduced.
pub fn generate_evaluate_reduce(bytes: &[u8]) {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let case = generate(bytes, &Constraints::new(Route::ALL[usize::from(*choice) % Route::ALL.len()]));
    let types = case.check().expect("a generated case is valid");
    let values = Interpreter::new(&case.graph, &types, case.alternatives()[0]).run(&case.tensors(0));
    for output in &case.graph.outputs {
        assert_eq!(values[output].shape(), types[*output].shape);
        assert!(values[output].iter().all(|legal| legal.lo <= legal.hi), "{output} has no legal value in {case}");
    }
    let Some(kept) = case.graph.nodes.iter().cycle().nth(usize::from(*choice)) else { return };
    let reduced = reduce::reduce(&case, &mut Has(kept.op.name())).expect("the predicate cannot fail").case;
    reduced.check().expect("a reduced case is valid");
    assert!(reduced.graph.operators().count() <= case.graph.operators().count());
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Duration;

    use super::*;

    static RAISED: Mutex<Vec<String>> = Mutex::new(vec![]);

    fn record(alarm: &str) -> ! {
        RAISED.lock().unwrap().push(alarm.into());
        std::panic::resume_unwind(Box::new(()))
    }

    #[test]
    fn only_a_reduction_that_outlasts_its_deadline_is_cut_short() {
        let after = |seconds| Deadline { at: Instant::now() + Duration::from_secs(seconds), abort: record };
        let [prompt, slow] = [after(600).watch("prompt".into()), after(0).watch("slow".into())];
        drop(prompt);
        while RAISED.lock().unwrap().is_empty() {
            thread::yield_now();
        }
        drop(slow);
        assert_eq!(*RAISED.lock().unwrap(), ["slow"]);
    }
}
