//! The workers in which cases and models are judged.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::case::{Case, program};
use crate::error::Result;
use crate::frontend::modules;
use crate::ir::{Shape, Tensor, Types};
use crate::route::Route;
use crate::runner::{
    Call, ChangedLine, Coverage, Failure, Reply, Request, Runner, Toolchains, Touched, Versions, Worker,
};
use crate::target::{KernelEngine, Tvm};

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

/// What a harness has learnt of targets, each by its route's TVM and its statement.
#[derive(Default)]
pub struct Targets {
    pub(super) obstacles: HashMap<String, Option<String>>,
    pub(super) names: HashMap<String, String>,
    /// The engine of the last emulated GPU.
    pub(super) engine: Option<KernelEngine>,
}

/// Compiles cases with real TVM and judges them. It keeps one warm worker for each toolchain.
pub struct Harness {
    pub(super) toolchains: Toolchains,
    pub(super) targets: Targets,
    routes: Vec<Route>,
    workers: BTreeMap<Tvm, Box<dyn Runner>>,
    pub(crate) timeout: Duration,
    pub(crate) coverage: Coverage,
    /// The coverage points that runs have reported since this was last emptied.
    pub(crate) reached: Vec<u32>,
    /// Whether those include the functions of TVM's C++.
    pub(crate) reports_functions: bool,
    /// All of those functions that runs have reported.
    pub(crate) functions: HashSet<u32>,
    /// How near they have come to the lines of a change.
    pub(crate) touched: Touched,
    /// The TVM before that change.
    pub(crate) base: Option<Box<Harness>>,
    /// Whether a case that can join a pack does. A request without samples then only enlists it.
    pub(super) is_packing: bool,
    /// What its requests have cost so far. Unlike their time, this is the same in every run of one seed.
    pub(crate) work: u64,
    /// The seconds that TVM has taken to import and build.
    pub(crate) compile_s: f64,
    /// The last program, which a worker keeps compiled.
    compiled: String,
}

impl Harness {
    /// The time that one case may take, in the framework and TVM together.
    pub(crate) const TIMEOUT: Duration = Duration::from_secs(120);

    /// A harness that starts its workers when they are first needed.
    pub fn new(toolchains: Toolchains) -> Self {
        let (targets, routes, workers, reached, touched, base, is_packing, work, compiled) = Default::default();
        let (timeout, coverage) = (Self::TIMEOUT, Coverage::Off);
        Self {
            toolchains,
            targets,
            routes,
            workers,
            timeout,
            coverage,
            reached,
            reports_functions: true,
            functions: HashSet::new(),
            touched,
            base,
            is_packing,
            work,
            compile_s: 0.0,
            compiled,
        }
    }

    pub(crate) fn with_base(self, base: Option<Self>) -> Self {
        Self { base: base.map(Box::new), ..self }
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
        self.base.iter_mut().for_each(|base| base.reset());
    }

    /// Starts the workers for these routes now, with all that the routes import.
    pub(crate) fn prepare(&mut self, routes: &[Route]) -> Result<()> {
        if let Some(base) = &mut self.base {
            base.timeout = self.timeout;
            base.prepare(routes)?;
        }
        self.routes.extend(routes);
        routes.iter().try_for_each(|route| self.worker(*route).map(drop))
    }

    pub(crate) fn worker(&mut self, route: Route) -> Result<&mut dyn Runner> {
        let worker = match self.workers.entry(route.tvm()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                self.toolchains.require(route)?;
                let routes = self.routes.iter().chain([&route]).filter(|other| other.tvm() == route.tvm());
                let preload = routes.flat_map(|route| route.preload()).copied().unique().collect();
                entry.insert(Box::new(Worker::warm_or_new(self.toolchains.get(route.tvm())?, preload)?))
            }
        };
        Ok(worker.as_mut())
    }

    pub(crate) fn toolchains(&self) -> &Toolchains {
        &self.toolchains
    }

    /// The routes whose workers have started with all that they import.
    pub(crate) fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// Those of these lines of the change that lie in functions.
    pub(crate) fn changed_lines(&self, touched: &Touched) -> Vec<&ChangedLine> {
        let lines = touched.lines.iter().map(|at| &self.toolchains.watched()[*at]);
        lines.filter(|line| line.function.is_some()).collect()
    }

    pub(crate) fn versions(&mut self, route: Route) -> Result<Versions> {
        Ok(self.worker(route)?.versions().clone())
    }

    pub(super) fn request(&mut self, case: &Case, types: &Types, samples: &[Vec<Tensor>]) -> Result<Reply> {
        let source = &match (self.is_packing && program::can_pack(case), samples) {
            (true, _) => program::packed(case, types)?,
            (false, []) => program::screened(case, types)?,
            (false, _) => program::standalone(&program::functions(case, types)?),
        };
        let request = Request { case, source, samples, timeout: self.timeout, coverage: self.coverage };
        let mut reply = self.attend(case.route, &case.options, |worker| worker.run(&request))?;
        self.reached.append(&mut reply.coverage);
        self.functions.extend(&reply.functions);
        self.reached.extend(reply.functions.drain(..).filter(|_| self.reports_functions));
        self.touched.lines.append(&mut reply.touched.lines);
        self.touched.is_near |= reply.touched.is_near;
        self.work += cost(&request, types, *source != self.compiled, &reply);
        self.compile_s += reply.compile_s;
        self.compiled.clone_from(source);
        Ok(reply)
    }

    /// Calls a function of the module that reads ONNX's node tests. The framework may die of one, which gives nothing.
    pub(crate) fn node_tests<T: DeserializeOwned>(&mut self, function: &str, arguments: Value) -> Result<Vec<T>> {
        let modules = modules!(
            "prelude" / "arrays",
            "prelude" / "onnx_models",
            "model" / "qf_store",
            "model" / "qf_onnx_nodes",
            "model" / "qf_node_test"
        );
        let call = Call { modules, function, arguments, timeout: self.timeout };
        let answers: Vec<Value> = self.worker(Route::OnnxRelax)?.call(&call)?.unwrap_or_default();
        // A case has no type for some tensors.
        Ok(answers.into_iter().filter_map(|answer| serde_json::from_value(answer).ok()).collect())
    }

    /// The shapes of a case's outputs in its framework, unless that rejects it.
    pub(crate) fn shapes(&mut self, case: &Case) -> Result<Option<Vec<Shape>>> {
        let Ok(program) = case.types().and_then(|types| program::with_sample(case, &types)) else { return Ok(None) };
        let (modules, arguments) = (modules!("model" / "qf_shapes"), serde_json::json!({"program": program}));
        let call = Call { modules, function: "shapes", arguments, timeout: self.timeout };
        self.work += 1;
        Ok(self.worker(case.route)?.call(&call)?.ok())
    }
}
