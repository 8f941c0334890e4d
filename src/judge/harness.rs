//! Runs cases in workers, as often as it takes to reach a verdict.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use itertools::Itertools;

use super::audit::Subject;
use super::compare::Comparison;
use super::{Bug, Crash, Judgement, Symptom};
use crate::case::{Case, Verdict};
use crate::error::Result;
use crate::graph::Types;
use crate::options::Tvm;
use crate::program;
use crate::route::Route;
use crate::tensor::Tensor;
use crate::toolchain::Toolchains;
use crate::worker::{Batch, Coverage, Failure, Reply, Request, Versions, Worker};

/// When a second compile, with the intermediate tensors exposed, is worth its cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Never: the case is judged as it is.
    AsItIs,
    /// On a violation, or on a difference that the intervals cannot bound to a few steps.
    IfInDoubt,
    /// On any difference, to find where it starts.
    ToTheBottom,
}

/// Compiles cases with real TVM and judges them. It keeps one warm worker for each toolchain.
pub struct Harness {
    toolchains: Toolchains,
    routes: Vec<Route>,
    workers: BTreeMap<Tvm, Worker>,
    pub(crate) timeout: Duration,
    pub(crate) coverage: Coverage,
    /// The places in TVM that runs have reported since this was last emptied.
    pub(crate) reached: Vec<u32>,
}

/// One compile of a case.
struct Run {
    comparison: Comparison,
    outputs: Vec<Batch>,
}

fn samples(case: &Case) -> Vec<Vec<Tensor>> {
    (0..case.samples.len()).map(|sample| case.tensors(sample)).collect()
}

fn judge_failure(case: &Case, failure: Failure) -> Judgement {
    let crash = Crash::new(failure);
    if !crash.failure.stage.is_tvm() {
        Judgement::noting(Verdict::ReferenceFault, format!("the framework fails: {}", crash.title()))
    } else if crash.is_external() {
        Judgement::noting(Verdict::Undecided, format!("the worker could not go on: {}", crash.title()))
    } else if crash.is_refusal() {
        Judgement::noting(Verdict::Unsupported, crash.gist)
    } else {
        let mut case = case.clone();
        (case.comment, case.expected) = (None, None);
        // Only a crash at run time can depend on the sample.
        case.samples.truncate(if crash.failure.stage == crate::worker::Stage::Run { usize::MAX } else { 1 });
        let bug = Bug::new(case, Symptom::Crash(crash));
        Judgement { bugs: vec![bug.clone()], ..Judgement::new(bug.verdict()) }
    }
}

impl Harness {
    /// The time that one case may take, in the framework and TVM together.
    pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

    /// A harness that starts its workers when they are first needed.
    pub fn new(toolchains: Toolchains) -> Self {
        let (routes, workers) = (vec![], BTreeMap::new());
        Self { toolchains, routes, workers, timeout: Self::TIMEOUT, coverage: Coverage::Off, reached: vec![] }
    }

    /// Starts the workers for these routes now, with all that the routes import.
    pub(crate) fn prepare(&mut self, routes: &[Route]) -> Result<()> {
        self.routes.extend(routes);
        routes.iter().try_for_each(|route| self.worker(*route).map(drop))
    }

    pub(crate) fn worker(&mut self, route: Route) -> Result<&mut Worker> {
        Ok(match self.workers.entry(route.tvm()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let routes = self.routes.iter().chain([&route]).filter(|other| other.tvm() == route.tvm());
                let preload = routes.flat_map(|route| route.preload()).copied().unique().collect();
                entry.insert(Worker::start(self.toolchains.get(route.tvm())?, preload)?)
            }
        })
    }

    pub(crate) fn versions(&mut self, route: Route) -> Result<Versions> {
        Ok(self.worker(route)?.versions.clone())
    }

    fn request(&mut self, case: &Case, types: &Types, samples: &[Vec<Tensor>]) -> Result<Reply> {
        let functions =
            if samples.is_empty() { program::screening(case, types) } else { program::functions(case, types) }?;
        let source = &program::standalone(&functions);
        let inputs = &case.graph.inputs.iter().map(|input| &types[input.id]).collect_vec();
        let request = Request { source, inputs, samples, timeout: self.timeout, coverage: self.coverage };
        let mut reply = self.worker(case.route)?.run(&request)?;
        self.reached.append(&mut reply.coverage);
        Ok(reply)
    }

    /// Takes the case as far as it goes without generating code. If that fails, says how.
    pub(crate) fn screen(&mut self, case: &Case) -> Result<Option<Judgement>> {
        let reply = self.request(case, &case.types()?, &[])?;
        Ok(reply.failure.map(|failure| judge_failure(case, failure)))
    }

    fn run(&mut self, case: &Case) -> Result<Run> {
        let (types, samples) = (&case.types()?, &samples(case));
        let mut reply = self.request(case, types, samples)?;
        let subject = Subject { case, types, samples };
        let (reference, exported) = (reply.take("reference").unwrap_or_default(), reply.take("exported"));
        let outputs = reply.take("tvm").unwrap_or_default();
        let comparison = match reply.failure {
            Some(failure) => Comparison { judgement: judge_failure(case, failure), is_blind: false },
            None if case.route.compiler().quantizes() => subject.compare_autoquant(&outputs, &reference),
            None => subject.compare(&outputs, &reference, exported.as_deref()),
        };
        Ok(Run { comparison, outputs })
    }

    /// Judges the case again with its tensors exposed, and keeps whichever run says more.
    fn stepwise(&mut self, case: &Case, first: Run) -> Result<Judgement> {
        let exposed = case.exposed(&case.types()?);
        let Comparison { judgement: plain, is_blind } = first.comparison;
        if exposed == *case {
            return Ok(plain);
        }
        let second = self.run(&exposed)?;
        let stepwise = Judgement { differing: plain.differing, ..second.comparison.judgement };
        let count = first.outputs.len();
        // Exposing can change fusion. The steps explain the first run if its outputs are legal
        // given the second run's intermediate tensors.
        let is_explained = || {
            let (types, samples) = (&exposed.types()?, &samples(case));
            let spliced = [&first.outputs[..], &second.outputs[count..]].concat();
            let audit = Subject { case: &exposed, types, samples }.audit(&spliced);
            Ok::<_, crate::Error>(audit.violations.is_empty())
        };
        let undecided =
            |why: &str| Judgement { executions: plain.executions, ..Judgement::noting(Verdict::Undecided, why.into()) };
        Ok(match stepwise.verdict {
            Verdict::WrongResult if second.outputs.starts_with(&first.outputs) || plain.verdict.is_bug() => stepwise,
            Verdict::ReferenceFault if stepwise.executions > 0 && plain.verdict.is_bug() => stepwise,
            _ if plain.verdict.is_bug() => plain,
            Verdict::ReferenceFault if stepwise.executions > 0 => stepwise,
            Verdict::Match | Verdict::Rounding if is_explained()? => {
                Judgement { verdict: plain.verdict, flip: stepwise.flip.or(plain.flip), ..stepwise }
            }
            _ if !is_blind => plain,
            _ if stepwise.executions == 0 => {
                undecided(&format!("with its tensors exposed the graph does not run: {}", stepwise.summary()))
            }
            _ => undecided("exposing the intermediate tensors changes TVM's output"),
        })
    }

    /// Judges a case. A crash for which `is_known` does not hold must repeat in a fresh worker.
    pub(crate) fn examine(&mut self, case: &Case, depth: Depth, is_known: impl Fn(&Bug) -> bool) -> Result<Judgement> {
        let mut run = self.run(case)?;
        let first = &run.comparison.judgement;
        let is_new_crash = first.bugs.iter().any(|bug| bug.stage().is_some() && !is_known(bug));
        if is_new_crash || first.verdict == Verdict::Undecided {
            self.worker(case.route)?.refresh();
            run = self.run(case)?;
        }
        let is_wanted = match run.comparison.judgement.verdict {
            Verdict::WrongResult => true,
            Verdict::Rounding | Verdict::ReferenceFault if depth == Depth::ToTheBottom => !run.outputs.is_empty(),
            _ => run.comparison.is_blind,
        };
        if is_wanted && depth != Depth::AsItIs { self.stepwise(case, run) } else { Ok(run.comparison.judgement) }
    }

    /// Compiles and runs a case, and says whether TVM is right.
    pub fn check(&mut self, case: &Case) -> Result<Judgement> {
        self.examine(case, Depth::ToTheBottom, |_| false)
    }
}
