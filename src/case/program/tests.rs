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
fn graphs_for_two_engines_never_share_a_pack() {
    let mut case = Case::from_json(include_str!("../../../corpus/live/torch-relax/add-alpha.json")).unwrap();
    (case.options.fast_codegen, case.options.via_onnx) = (true, true);
    assert!(can_pack(&case));
    case.options.engine = crate::ir::Engine::Qnnpack;
    assert!(!can_pack(&case));
}
