use proptest::prelude::*;

use super::*;
use crate::generate::tests::{any_case, seeded};
use crate::generate::{BYTES, Settings, generate};
use crate::identity::features;
use crate::route::Route;

struct Holds<F>(F, usize);

impl<F: Fn(&Case) -> bool> Predicate for Holds<F> {
    fn test(&mut self, candidate: &Case, _: bool) -> Result<Option<Case>> {
        self.1 += 1;
        assert!(candidate.check().is_ok() && self.1 < 5000);
        Ok(self.0(candidate).then(|| candidate.clone()))
    }
}

fn minimum(route: Route, holds: impl Fn(&Case) -> bool + Copy) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(5);
    let cases =
        std::iter::repeat_with(|| generate(&(0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>(), &Settings::new(route)));
    cases.filter(holds).take(8).map(|case| reduce(&case, &mut Holds(holds, 0)).unwrap().case.to_string()).collect()
}

fn has(case: &Case, op: &str, feature: &str) -> bool {
    let nodes = case.graph.nodes.iter().filter(|node| node.op.name() == op);
    features(case, &case.types().unwrap(), nodes).iter().any(|found| found.to_string() == feature)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn reduction_ends_on_a_valid_case_that_keeps_its_predicate(case in any_case(), choice: usize) {
        prop_assume!(!case.graph.nodes.is_empty());
        let name = case.graph.nodes[choice % case.graph.nodes.len()].op.name();
        let holds = |case: &Case| case.graph.nodes.iter().any(|node| node.op.name() == name);
        let reduced = reduce(&case, &mut Holds(holds, 0)).unwrap();
        prop_assert!(reduced.is_minimal && holds(&reduced.case) && reduced.case.check().is_ok());
        prop_assert!(reduced.case.graph.operators().count() <= 1, "{:?}", reduced.case);
    }
}

#[test]
fn a_quantized_relu_reduces_to_one_element() {
    let expected = "torch-relay\nv0 = input [0] : [1] float32\nv1 = quantize(v0) : [1] uint8(0.5, 0)\n\
                    v2 = relu(v1) : [1] uint8(0.5, 0)\nreturn v2";
    let holds = |case: &Case| has(case, "relu", "quantized");
    assert_eq!(minimum(Route::TORCH_RELAY, holds), [expected; 8]);
}

#[test]
fn a_convolution_keeps_only_the_feature_that_the_predicate_needs() {
    for text in minimum(Route::ONNX_RELAX, |case| has(case, "conv2d", "bias") && !has(case, "conv2d", "quantized")) {
        assert!(text.contains(") : [1, 1, 1, 1] float32\nreturn"), "{text}");
        assert!(text.starts_with("onnx-relax\n"), "{text}");
    }
}

#[test]
fn a_bug_that_kindred_operators_share_reduces_to_one_of_them() {
    let holds = |case: &Case| {
        ["abs", "tanh", "sigmoid"]
            .iter()
            .any(|op| has(case, op, "fq2i=on") && case.graph.operators().any(|node| node.op.name() == *op))
    };
    assert!(minimum(Route::ONNX_RELAY, holds).iter().all(|text| text.contains("= sigmoid(")));
}
