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
