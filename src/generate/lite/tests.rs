use std::collections::BTreeSet;

use itertools::Itertools;

use crate::case::Case;
use crate::generate::{BYTES, Settings, generate, mutate};
use crate::identity::features;
use crate::ops::lite::BUILTINS;
use crate::route::Route;

#[test]
fn graphs_and_their_mutants_are_valid_and_reach_every_operator_and_form() {
    let (settings, mut rng) = (Settings::new(Route::TFLITE_RELAX), fastrand::Rng::with_seed(5));
    let mut bytes = || (0..BYTES).map(|_| rng.u8(..)).collect_vec();
    let mut seen = BTreeSet::new();
    for _ in 0..1000 {
        let parent = generate(&bytes(), &settings);
        for case in [mutate(&parent, &bytes(), &settings), parent] {
            let types = case.check().unwrap_or_else(|error| panic!("{error}{case:?}"));
            assert_eq!(Case::from_json(&case.to_json()).unwrap(), case);
            seen.extend(features(&case, &types, &case.graph.nodes).iter().map(ToString::to_string));
            seen.extend(case.graph.nodes.iter().map(|node| node.op.name().to_string()));
        }
    }
    let forms = "fused=relu fused=relu6 fused=relu_n1_to_1 depthwise multiplier groups dilation keep_num_dims regrouped \
        trim output_padding adj_x adj_y beta wide_bias bare_bias absent_bias odd_spelling int8 int16 \
        weight_per_axis broadcast scalar symbolic passes=ConvertLayoutToNCHW";
    for wanted in BUILTINS.iter().map(|builtin| builtin.op).chain(forms.split(' ')) {
        assert!(seen.contains(wanted), "{wanted} is never generated");
    }
}
