use super::*;

fn program(case: &str) -> String {
    let case = Case::from_json(case).unwrap();
    let functions = functions(&case, &case.types().unwrap()).unwrap();
    format!("{}\n\n{functions}", with_prelude(&functions).0)
}

#[test]
fn a_submodule_returns_what_its_caller_needs() {
    insta::assert_snapshot!(program(include_str!("../../../corpus/field/e-two-outputs.json")));
}

#[test]
fn autoquant_spells_one_graph_in_both_frameworks() {
    insta::assert_snapshot!(program(include_str!("../../../corpus/field/c-both-frontends.json")));
}

#[test]
fn a_program_gets_the_helpers_that_it_names_and_theirs() {
    let (imports, helpers) = with_prelude("relax_runner(x)");
    assert_eq!(
        imports,
        "import numpy as np\nimport tvm\nfrom collections.abc import Callable\nfrom tvm import relax\nfrom typing import Any"
    );
    assert!(helpers.contains("def to_arrays") && !helpers.contains("relay"));
}

#[test]
fn a_member_of_a_pack_selects_its_engine_again_before_it_runs() {
    let mut case = crate::generate::generate(&[], &crate::generate::Constraints::new(Route::TorchRelay));
    (case.options.fast_codegen, case.options.engine) = (true, crate::ir::Engine::Qnnpack);
    let program = packed(&case, &case.types().unwrap()).unwrap();
    let (_, reference) = program.rsplit_once("def reference(").unwrap();
    assert!(can_pack(&case) && reference.contains("engine = \"qnnpack\""), "{program}");
}

#[test]
fn tvm_imports_a_recorded_program_as_it_does_an_exported_one() {
    use crate::runner::{Call, Toolchains};
    const HASHES: &str = "def hashes(stage, programs):
        import tvm_ffi
        scopes = [{} for program in programs]
        list(map(exec, programs, scopes))
        return [str(tvm_ffi.structural_hash(own['convert'](own['build']()))) for own in scopes]";
    let ops = Some(vec!["conv2d", "linear", "add", "clip", "avg_pool2d", "reshape", "layer_norm"]);
    let constraints = crate::generate::Constraints { ops, ..crate::generate::Constraints::new(Route::TorchRelax) };
    let mut rng = fastrand::Rng::with_seed(2);
    let drawn =
        std::iter::repeat_with(|| crate::generate::generate(&(0..512).map(|_| rng.u8(..)).collect_vec(), &constraints));
    let programs = drawn.filter_map(|case| {
        let types = case.types().unwrap();
        let both = [screened(&case, &types).unwrap(), standalone(&screening(&case, &types).unwrap())];
        (both[0].contains("recording(") && !both[0].contains("torchao")).then_some(both)
    });
    let arguments = serde_json::json!({"programs": programs.take(6).flatten().collect_vec()});
    let call = Call { modules: &[("hashes", HASHES)], function: "hashes", arguments, timeout: crate::Harness::TIMEOUT };
    let mut harness = crate::Harness::new(Toolchains::default());
    let hashes: Vec<String> = harness.worker(Route::TorchRelax).unwrap().call(&call).unwrap().unwrap();
    assert!(
        hashes.len() == 12 && hashes.iter().tuples().all(|(recorded, exported)| recorded == exported),
        "{hashes:?}"
    );
}
