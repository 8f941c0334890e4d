//! Today's TVM.

use super::Compiler;
use crate::ir::python::{block, boolean, function};
use crate::ir::{Graph, Rules};
use crate::target::{Effect, Key, Options, Pass, Phase, Pipeline, Role, Tvm, device};

pub struct Relax;

const DECOMPOSE: &str = "mod = relax.transform.DecomposeOpsForInference()(mod)";
const TARGET_PIPELINE: &str = "relax.get_default_pipeline(target)";
/// The ways of compiling in which the graphs of a pack may differ.
const PACKABLE: &[Key] = &[Key::Cpu, Key::FastCodegen, Key::Pipeline, Key::Passes, Key::KeepParams];

fn has(options: &Options, phase: Phase) -> bool {
    options.passes.iter().any(|pass| pass.phase() == phase)
}

/// The statements that run the case's passes on `mod`, with what they need before them.
fn passes(options: &Options) -> Vec<String> {
    let statement = |pass: &Pass| format!("mod = {}", pass.call());
    let whole = options.passes.iter().rposition(|pass| pass.phase() == Phase::Whole).map_or(0, |at| at + 1);
    let (before, after) = options.passes.split_at(whole);
    let mut later: Vec<_> = after.iter().map(statement).collect();
    let first_on_kernels = after.iter().position(|pass| pass.phase() >= Phase::Kernels);
    if let Some(at) = first_on_kernels.filter(|at| after[*at].name() != "LegalizeOps") {
        later.insert(at, "mod = relax.transform.LegalizeOps()(mod)".into());
    }
    let mut statements = vec![];
    statements.extend(options.keeps_params().then(|| "mod, params = relax.frontend.detach_params(mod)".into()));
    statements.extend(before.iter().map(statement).chain([DECOMPOSE.into()]));
    statements.extend((!later.is_empty()).then(|| block("with target:", later)));
    statements
}

/// The statements that define `target`, and bring `mod` as far as the build.
fn prepare(options: &Options) -> Vec<String> {
    let zero = || block("with target:", ["mod = relax.get_pipeline(\"zero\")(mod)"]);
    let zero = (options.pipeline == Pipeline::Zero).then(zero);
    [device::target(options)].into_iter().chain(passes(options)).chain(zero).collect()
}

/// The further arguments of `weights_runner` and `given_weights`, if the model takes its weights as arguments.
fn weights(options: &Options) -> Option<String> {
    let [lifted, bundled] = [Phase::Lifting, Phase::Bundling].map(|phase| boolean(has(options, phase)));
    options.keeps_params().then(|| format!("params.get(\"main\", []), lifted={lifted}, bundled={bundled}"))
}

/// The expression of the executable.
fn build(options: &Options) -> String {
    if options.build.is_some() {
        return "scripted(BUILD_SCRIPT, mod, target)".into();
    }
    let pipeline = if options.pipeline == Pipeline::Target {
        format!(", relax_pipeline={TARGET_PIPELINE}")
    } else {
        String::new()
    };
    match options.compiled {
        true => format!("relax.build(mod, target{pipeline}, exec_mode=\"compiled\")"),
        false => format!("tvm.compile(mod, target{pipeline})"),
    }
}

impl Compiler for Relax {
    fn tvm(&self) -> Tvm {
        Tvm::Relax
    }

    fn options(&self) -> &'static [Key] {
        &[Key::Pipeline, Key::Passes, Key::KeepParams, Key::Compiled]
    }

    fn compile(&self, _: &Graph, options: &Options) -> String {
        let runner = device::relax_runner(options, &build(options), weights(options).as_deref());
        let mut body = [prepare(options), vec![format!("return {runner}")]].concat();
        if let Some(engine) = options.kernel_engine() {
            let within = body.split_off(1);
            body.push(block(&format!("with {} as emulator:", engine.emulator()), within));
        }
        super::with_script(options, function("compile_model(mod)", body))
    }

    fn pack(&self, _: &Graph, options: &Options) -> Option<String> {
        let suits = |(key, _): (Key, _)| key.role() == Role::Model || PACKABLE.contains(&key);
        options.each_chosen().all(suits).then_some(())?;
        let pipeline =
            if options.pipeline == Pipeline::Target { TARGET_PIPELINE } else { "relax.get_pipeline(\"default\")" };
        let weights = weights(options).map_or("[]".into(), |weights| format!("given_weights(vm, {weights})"));
        let runner = format!("lambda vm: quick_runner(vm, to_arrays, {weights})");
        let rest = vec![
            block("with target:", [format!("mod = {pipeline}(mod)")]),
            format!("return packed(mod, target, {runner})"),
        ];
        Some(function("compile_model(mod)", [prepare(options), rest].concat()))
    }

    fn screen(&self, options: &Options) -> Option<String> {
        // The schedules cost as much as a compile.
        let mut cheap = options.clone();
        cheap.passes.retain(|pass| pass.phase() < Phase::Schedules);
        if cheap.passes.is_empty() {
            return None;
        }
        let plain = "plain = relax.transform.DecomposeOpsForInference()(relax.frontend.detach_params(mod)[0])";
        let differs = "return structural_hash(mod) != structural_hash(plain) and mod";
        Some(function(
            "screen(mod)",
            [vec![device::target(options), plain.into()], passes(&cheap), vec![differs.into()]].concat(),
        ))
    }

    fn widen(&self, rules: Rules, options: &Options) -> Rules {
        let may = |effect| options.passes.iter().any(|pass| pass.effect() == effect);
        Rules { mixed_precision: may(Effect::CastsToHalf), fast_math: may(Effect::Approximates), ..rules }
    }
}
