//! What stands between a worker and a case that has a target or a build script of the user's.
//!
//! A target is examined and smoke-tested before anything is judged on it, a lost server is waited for, and
//! a script's own errors are told from TVM's. None of them may pass for a bug.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Crash, Harness};
use crate::case::{Case, program};
use crate::error::{Error, Result};
use crate::frontend::modules;
use crate::interrupt;
use crate::ir::Graph;
use crate::route::Route;
use crate::runner::{Call, Failure, Origin, Reply, Runner, Stage, Toolchains, toolchain};
use crate::target::device::{self, CONNECTION_LOST, DEVICE_ERROR};
use crate::target::{KernelEngine, Key, Options, Patience, compiler};

const SCRIPT_ERROR: &str = "BuildScriptError";
/// The class of the error by which `qf_target.py` refuses a target.
const REFUSAL: &str = "Refusal";
/// A smoke test compiles one operator, so this much time is short only for a server that is frozen.
const TASK_LIMIT: Duration = Duration::from_secs(20);
const ASK_EVERY: Duration = Duration::from_secs(1);
/// A case that loses a server this often may be what brings it down.
const MOST_LOSSES: usize = 3;

/// What a worker gives for a request.
pub trait Answer {
    fn failure(&mut self) -> Option<&mut Failure>;
    fn failed(failure: Failure) -> Self;
}

impl Answer for Reply {
    fn failure(&mut self) -> Option<&mut Failure> {
        self.failure.as_mut()
    }

    fn failed(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

impl<T> Answer for Result<T, Failure> {
    fn failure(&mut self) -> Option<&mut Failure> {
        self.as_mut().err()
    }

    fn failed(failure: Failure) -> Self {
        Err(failure)
    }
}

fn unrunnable<A: Answer>(reason: String) -> A {
    A::failed(Failure::of_machine(Stage::Run, DEVICE_ERROR, reason))
}

/// Whether the server went away. One that is frozen looks like a hang, and cannot be told from one.
fn is_loss(failure: &Failure, options: &Options) -> bool {
    let is_remote = options.device.as_ref().is_some_and(|device| device.rpc);
    is_remote && (failure.kind == CONNECTION_LOST || (failure.stage == Stage::Run && failure.kind == Failure::TIMEOUT))
}

fn only(options: &Options, keys: &[Key]) -> Options {
    let mut options = options.clone();
    options.keep(keys);
    options
}

impl Harness {
    /// The case as the user's flags would have it compiled and run.
    pub(crate) fn deployed(&self, case: &Case) -> Case {
        Case { options: self.toolchains.deployment().fixed().over(case.options.clone()), ..case.clone() }
    }

    /// Whether the user allows the code in cases and model files to run.
    pub(crate) fn runs_scripts(&self) -> bool {
        self.toolchains.deployment().run_scripts
    }

    fn ask<T: DeserializeOwned>(
        &mut self,
        route: Route,
        function: &str,
        arguments: Value,
    ) -> Result<Result<T, Failure>> {
        let call = Call { modules: modules!("worker" / "qf_target"), function, arguments, timeout: TASK_LIMIT };
        self.worker(route)?.call(&call)
    }

    /// The worker, in a process that suits these options. Each engine brings an LLVM, and two cannot share one.
    fn worker_for(&mut self, route: Route, options: &Options) -> Result<&mut dyn Runner> {
        let engine = options.kernel_engine();
        if engine.is_some_and(|engine| self.targets.engine.replace(engine).is_some_and(|last| last != engine)) {
            self.restart(route)?;
        }
        let worker = self.worker(route)?;
        worker.serve(options.build.as_ref());
        Ok(worker)
    }

    /// How the simplest model fails with these options, if it does.
    fn smoke_test(&mut self, route: Route, options: &Options) -> Result<Option<Failure>> {
        self.worker_for(route, options)?;
        let program = program::standalone(&compiler::plain(route.tvm()).compile(&Graph::default(), options));
        Ok(self.ask::<bool>(route, "smoke_test", json!({"program": program}))?.err())
    }

    /// Waits until the server runs code again.
    fn await_server(&mut self, route: Route, options: &Options) -> Result<()> {
        let deployment = self.toolchains.deployment();
        let address = deployment.rpc.clone().unwrap_or_default();
        let end = match deployment.patience {
            Patience::For(time) => Instant::now() + time,
            Patience::Until(end) => end,
        };
        eprintln!("The RPC server {address} was lost; waiting for it");
        while self.smoke_test(route, &only(options, &[Key::Device]))?.is_some() {
            if Instant::now() >= end {
                return Err(Error::Lost(address));
            }
            std::thread::sleep(ASK_EVERY);
            interrupt::check()?;
        }
        eprintln!("The RPC server {address} is back");
        Ok(())
    }

    /// Why the device does not run the simplest model, if it does not.
    fn try_device(&mut self, route: Route, options: &Options) -> Result<Option<String>> {
        let (options, deployment) = (&only(options, &[Key::Device]), self.toolchains.deployment().clone());
        let Some(failure) = self.smoke_test(route, options)? else {
            deployment.has_answered.store(true, Ordering::Relaxed);
            return Ok(None);
        };
        Ok(Some(match deployment.rpc.filter(|_| is_loss(&failure, options)) {
            Some(_) if deployment.has_answered.load(Ordering::Relaxed) => {
                return self.await_server(route, options).map(|()| None);
            }
            Some(address) => format!(
                "no RPC server of {}'s TVM {} answers at {address} ({})",
                route,
                self.versions(route)?.tvm,
                if failure.died { "it is silent" } else { &failure.message },
            ),
            None if failure.kind == DEVICE_ERROR => failure.message,
            None => format!("even the simplest model fails on it, with {}", Crash::new(failure).title()),
        }))
    }

    fn find_obstacle(&mut self, route: Route, options: &Options) -> Result<Option<String>> {
        let deployment = self.toolchains.deployment();
        let arguments = json!({
            "program": program::standalone(&device::target(options)),
            "is_remote": deployment.rpc.is_some() && options.device.is_some(),
            "is_emulated_gpu": options.is_emulated(),
            // A stored case often shows its bug before any instruction runs.
            "is_strict": deployment.names(options),
        });
        let ensure_emulator = |toolchains: &Toolchains| match options.kernel_engine() {
            Some(KernelEngine::Oclgrind) => Ok(()),
            Some(KernelEngine::Wgpu) => {
                toolchain::emulator::ensure_wgpu(&toolchains.get(route.tvm())?.python).map(drop)
            }
            None => toolchain::emulator::ensure(route.tvm()).map(drop),
        };
        match self.ask(route, "examine", arguments)? {
            Ok(true) => match ensure_emulator(&self.toolchains) {
                Err(Error::Toolchain(reason)) => Ok(Some(reason)),
                ensured => ensured.and_then(|()| self.try_device(route, options)),
            },
            Ok(false) if options.device.is_some() => self.try_device(route, options),
            Ok(false) => Ok(None),
            Err(failure) if failure.kind == REFUSAL => Ok(Some(failure.message)),
            Err(failure) if failure.died => {
                Ok(Some(format!("TVM dies of it ({}); is its triple right?", failure.kind)))
            }
            Err(failure) => Ok(Some(format!("TVM does not take it: {}", Crash::new(failure).gist))),
        }
    }

    /// Why a case with these options cannot run here, if it cannot. For the user's own target that is an error.
    pub(crate) fn obstacle(&mut self, route: Route, options: &Options) -> Result<Option<String>> {
        if let Some(lack) = self.toolchains.deployment().lack(options) {
            return Ok(Some(lack.into()));
        }
        if !device::may_lack_instructions(options) {
            return Ok(None);
        }
        let options = &only(options, &[Key::Device, Key::Cpu]);
        let key = format!("{} {} {}", route.tvm(), device::target(options), options.is_emulated());
        if !self.targets.obstacles.contains_key(&key) {
            let obstacle = self.find_obstacle(route, options)?;
            self.targets.obstacles.insert(key.clone(), obstacle);
        }
        let said = |reason| format!("the target \"{}\" cannot be used: {reason}", device::target_name(options));
        match self.targets.obstacles[&key].as_ref().map(said) {
            Some(refusal) if self.toolchains.deployment().names(options) => Err(Error::Input(refusal)),
            obstacle => Ok(obstacle),
        }
    }

    /// The target of these options as TVM understands it, or as it was written if nothing here runs it.
    pub(crate) fn target(&mut self, route: Route, options: &Options) -> Result<String> {
        let statement = device::target(options);
        let key = format!("{} {statement}", route.tvm());
        if !self.targets.names.contains_key(&key) {
            let arguments = json!({"program": program::standalone(&statement)});
            let is_runnable = self.obstacle(route, options)?.is_none();
            let name = if is_runnable { self.ask(route, "name", arguments)?.ok() } else { None };
            let Some(name) = name else { return Ok(device::target_name(options)) };
            self.targets.names.insert(key.clone(), name);
        }
        Ok(self.targets.names[&key].clone())
    }

    /// Makes a refusal of the script's refusal, and an error of any failure that is the script's fault.
    fn hear_script(&mut self, route: Route, options: &Options, failure: &mut Failure) -> Result<()> {
        if failure.kind == SCRIPT_ERROR {
            let Some((_, refusal)) = failure.message.split_once("NotImplementedError: ") else {
                return Err(Error::Input(format!("the build script fails on {route}: {}", failure.message)));
            };
            let message = format!("the build script does not support it: {refusal}");
            *failure = Failure {
                origin: Origin::Statement,
                ..Failure::of_machine(failure.stage, "NotImplementedError", message)
            };
            return Ok(());
        }
        // TVM raises the error of a script that misuses it. The model then makes no difference.
        self.restart(route)?;
        let simplest = self.smoke_test(route, &only(options, &[Key::Device, Key::Cpu, Key::Build]))?.map(Crash::new);
        self.restart(route)?;
        match simplest.filter(|simplest| simplest.fingerprint() == Crash::new(failure.clone()).fingerprint()) {
            Some(crash) if !crash.is_external() => {
                Err(Error::Input(format!("the build script fails on {route} with any model: {}", crash.title())))
            }
            _ => Ok(()),
        }
    }

    fn build<A: Answer>(
        &mut self,
        route: Route,
        options: &Options,
        request: &mut impl FnMut(&mut dyn Runner) -> Result<A>,
    ) -> Result<A> {
        let worker = self.worker_for(route, options)?;
        let mut answer = request(worker)?;
        let is_of_script = |failure: &&mut Failure| options.build.is_some() && failure.stage == Stage::Compile;
        if answer.failure().filter(is_of_script).is_some_and(|failure| !failure.died) {
            // A script may be written to build one model in a process, and register something each time.
            worker.refresh();
            answer = request(worker)?;
        }
        if let Some(failure) = answer.failure().filter(is_of_script) {
            self.hear_script(route, options, failure)?;
        }
        Ok(answer)
    }

    /// Makes a request that compiles with these options. All such requests come through here.
    pub(crate) fn attend<A: Answer>(
        &mut self,
        route: Route,
        options: &Options,
        mut request: impl FnMut(&mut dyn Runner) -> Result<A>,
    ) -> Result<A> {
        if let Some(obstacle) = self.obstacle(route, options)? {
            return Ok(unrunnable(obstacle));
        }
        for _ in 0..MOST_LOSSES {
            let mut answer = self.build(route, options, &mut request)?;
            if !answer.failure().is_some_and(|failure| is_loss(failure, options)) {
                return Ok(answer);
            }
            self.await_server(route, options)?;
        }
        let reason = "it may crash or hang there, or need a longer --timeout";
        Ok(unrunnable(format!("the RPC server was lost in each of {MOST_LOSSES} runs of this model: {reason}")))
    }
}
