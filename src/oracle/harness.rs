//! The workers in which cases and models are judged.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use itertools::Itertools;

use super::case_subject::{Trial, crashed, stopped};
use super::{Bug, Depth, Judgement, Stop, inquire};
use crate::case::{Case, Verdict, program};
use crate::error::Result;
use crate::frontend::modules;
use crate::generate::{inputs, other_sizes};
use crate::ir::{Shape, Tensor, Types, ValueId};
use crate::route::Route;
use crate::runner::{Call, Coverage, Failure, Inferred, Reply, Request, Runner, Toolchains, Versions, Worker, room};
use crate::target::Tvm;

/// How many inputs a program is run on at each further size.
const RESIZED_SAMPLES: usize = 12;

pub enum Screened {
    Converts,
    /// It converts, and its passes change nothing, so that a compile would not test them.
    IsInert,
    /// Relax infers another shape or type for an output than it should have.
    IsMistyped,
    Stops(Box<Judgement>),
}

/// An estimate of a request's cost, in which a hundred is about a second.
fn cost(Request { case, samples, timeout, .. }: &Request, types: &Types, is_new: bool, reply: &Reply) -> u64 {
    const ELEMENTS_PER_UNIT: usize = 20_000;
    /// Less than a hang takes, so that its reduction still gets a few steps.
    const HANG: u64 = 800;
    if reply.failure.as_ref().is_some_and(|failure| failure.kind == Failure::TIMEOUT) {
        return (100 * timeout.as_secs()).min(HANG);
    }
    let tracing = if case.route.preload().iter().any(|module| module.contains("torch")) { 20 } else { 0 };
    let compile = if samples.is_empty() { 0 } else { 8 + 2 * case.graph.nodes.len() };
    (1 + types.elements() * samples.len() / ELEMENTS_PER_UNIT + usize::from(is_new) * (tracing + compile)) as u64
}

/// Compiles cases with real TVM and judges them. It keeps one warm worker for each toolchain.
pub struct Harness {
    pub(super) toolchains: Toolchains,
    pub(super) venues: super::smoke_test::Venues,
    routes: Vec<Route>,
    workers: BTreeMap<Tvm, Box<dyn Runner>>,
    pub(crate) timeout: Duration,
    pub(crate) coverage: Coverage,
    /// The places in TVM that runs have reported since this was last emptied.
    pub(crate) reached: Vec<u32>,
    /// Whether a case that can join a pack does. A request without samples then only enlists it.
    pub(super) is_packing: bool,
    /// What its requests have cost so far. Unlike their time, this is the same in every run of one seed.
    pub(crate) work: u64,
    /// The last program, which a worker keeps compiled.
    compiled: String,
}

impl Harness {
    /// The time that one case may take, in the framework and TVM together.
    pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

    /// A harness that starts its workers when they are first needed.
    pub fn new(toolchains: Toolchains) -> Self {
        let (routes, workers) = (vec![], BTreeMap::new());
        Self {
            toolchains,
            venues: Default::default(),
            routes,
            workers,
            timeout: Self::TIMEOUT,
            coverage: Coverage::Off,
            reached: vec![],
            is_packing: false,
            work: 0,
            compiled: String::new(),
        }
    }

    #[cfg(test)]
    pub(crate) fn with_runner(tvm: Tvm, runner: impl Runner + 'static) -> Self {
        Self { workers: [(tvm, Box::new(runner) as _)].into(), ..Self::new(Toolchains::default()) }
    }

    /// Makes the route's next request run in a process that has run nothing before.
    pub(crate) fn restart(&mut self, route: Route) -> Result<()> {
        self.compiled.clear();
        self.worker(route).map(Runner::refresh)
    }

    /// Forgets whatever work that was broken off has left in it and in its workers.
    pub(crate) fn reset(&mut self) {
        (self.is_packing, self.reached, self.compiled) = Default::default();
        self.workers.values_mut().for_each(|worker| worker.refresh());
    }

    /// Starts the workers for these routes now, with all that the routes import.
    pub(crate) fn prepare(&mut self, routes: &[Route]) -> Result<()> {
        self.routes.extend(routes);
        routes.iter().try_for_each(|route| self.worker(*route).map(drop))
    }

    pub(crate) fn worker(&mut self, route: Route) -> Result<&mut dyn Runner> {
        let worker = match self.workers.entry(route.tvm()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let routes = self.routes.iter().chain([&route]).filter(|other| other.tvm() == route.tvm());
                let preload = routes.flat_map(|route| route.preload()).copied().unique().collect();
                entry.insert(Box::new(Worker::start(self.toolchains.get(route.tvm())?, preload)?))
            }
        };
        Ok(worker.as_mut())
    }

    /// The routes whose workers have started with all that they import.
    pub(crate) fn routes(&self) -> &[Route] {
        &self.routes
    }

    pub(crate) fn versions(&mut self, route: Route) -> Result<Versions> {
        Ok(self.worker(route)?.versions().clone())
    }

    pub(super) fn request(&mut self, case: &Case, types: &Types, samples: &[Vec<Tensor>]) -> Result<Reply> {
        let source = &match (self.is_packing && program::can_pack(case), samples) {
            (true, _) => program::packed(case, types)?,
            (false, []) => program::standalone(&program::screening(case, types)?),
            (false, _) => program::standalone(&program::functions(case, types)?),
        };
        let request = Request { case, source, samples, timeout: self.timeout, coverage: self.coverage };
        let mut reply = self.attend(case.route, &case.options, |worker| worker.run(&request))?;
        self.reached.append(&mut reply.coverage);
        self.work += cost(&request, types, *source != self.compiled, &reply);
        self.compiled.clone_from(source);
        Ok(reply)
    }

    /// The shapes of a case's outputs in its framework, unless that rejects it.
    pub(crate) fn shapes(&mut self, case: &Case) -> Result<Option<Vec<Shape>>> {
        let Ok(program) = case.types().and_then(|types| program::with_sample(case, &types)) else { return Ok(None) };
        let (modules, arguments) = (modules!("model" / "qf_shapes"), serde_json::json!({"program": program}));
        let call = Call { modules, function: "shapes", arguments, timeout: self.timeout };
        self.work += 1;
        Ok(self.worker(case.route)?.call(&call)?.ok())
    }

    /// Takes the case as far as it goes without generating code.
    pub(crate) fn preview(&mut self, case: &Case) -> Result<Screened> {
        let types = case.types()?;
        let is_right = |(inferred, value): (&Inferred, &ValueId)| {
            inferred.allows(case.returned_dtype(&types[*value]), &types[*value].shape)
        };
        Ok(match self.request(case, &types, &[])? {
            Reply { failure: Some(failure), .. } => {
                Screened::Stops(Box::new(stopped(case, Stop::of(failure, case.route, &case.options))))
            }
            Reply { inferred, .. } if !inferred.iter().zip(&case.graph.outputs).all(is_right) => Screened::IsMistyped,
            Reply { is_inert: true, .. } => Screened::IsInert,
            Reply { .. } => Screened::Converts,
        })
    }

    /// How the case fails before any code is generated, if it does.
    pub(crate) fn screen(&mut self, case: &Case) -> Result<Option<Judgement>> {
        Ok(if let Screened::Stops(judgement) = self.preview(case)? { Some(*judgement) } else { None })
    }

    fn examine_as_sized(&mut self, case: &Case, depth: Depth, is_known: impl Fn(&Bug) -> bool) -> Result<Judgement> {
        let types = case.types()?;
        if let Err(lack) = room::check(Trial::bytes(case, &types)) {
            return Ok(Judgement::noting(Verdict::Undecided, format!("the case is too large to judge here: {lack}")));
        }
        let mut trial = Trial::new(case, &types);
        let inquiry = inquire(&mut trial, self, depth, |crash| is_known(&crashed(case, crash.clone())))?;
        Ok(trial.judgement(inquiry).on(self.target(case.route, &case.options)?))
    }

    /// Judges a case. A crash for which `is_known` does not hold must repeat in a fresh worker. Unless
    /// it is judged as it is, a program with open sizes is run at other sizes too.
    pub(crate) fn examine(&mut self, case: &Case, depth: Depth, is_known: impl Fn(&Bug) -> bool) -> Result<Judgement> {
        let mut judgement = self.examine_as_sized(case, depth, &is_known)?;
        judgement.tvm = Some(self.versions(case.route)?.tvm);
        let goes_on = judgement.verdict.is_correct() && depth != Depth::AsItIs;
        for mut resized in if goes_on { other_sizes(case) } else { vec![] } {
            inputs::fill(&mut resized, RESIZED_SAMPLES);
            let other = self.examine_as_sized(&resized, depth, &is_known)?;
            judgement.executions += other.executions;
            // The sizes are ours, so a framework that does not take them is at no fault.
            if !other.verdict.is_correct() && other.verdict != Verdict::ReferenceFault {
                return Ok(Judgement { executions: judgement.executions, tvm: judgement.tvm, ..other });
            }
        }
        Ok(judgement)
    }

    /// Compiles and runs a case, and says whether TVM is right.
    pub fn check(&mut self, case: &Case) -> Result<Judgement> {
        self.examine(case, Depth::ToTheBottom, |_| false)
    }
}
