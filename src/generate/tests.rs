use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::case::features;
use crate::ir::{Interpreter, KINDS, Rules};
use crate::target::{Cpu, Key};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn any_case() -> impl Strategy<Value = Case> {
    let bytes = proptest::collection::vec(any::<u8>(), 0..BYTES);
    (proptest::sample::select(&Route::ALL[..]), bytes)
        .prop_map(|(route, bytes)| generate(&bytes, &Constraints::new(route)))
}

fn stream(route: Route, count: usize) -> impl Iterator<Item = Case> {
    let mut rng = fastrand::Rng::with_seed(7);
    (0..count).map(move |_| generate(&(0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>(), &Constraints::new(route)))
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_bytes_give_a_valid_case(case in any_case()) {
        prop_assert_eq!(case.check().err().map(|error| error.to_string()), None);
    }

    #[test]
    fn any_mutation_is_valid(parent in any_case(), bytes in proptest::collection::vec(any::<u8>(), 0..BYTES)) {
        let child = mutate(&parent, &bytes, &Constraints::new(parent.route));
        prop_assert_eq!(child.check().err().map(|error| format!("{error}{child:?}")), None);
    }

    #[test]
    fn a_case_survives_json(case in any_case()) {
        prop_assert_eq!(Case::from_json(&case.to_json()).unwrap(), case);
    }

    #[test]
    fn the_nominal_result_is_legal(case in any_case()) {
        let types = case.types().unwrap();
        let rules = case.alternatives()[0];
        let [legal, nominal] = [rules, Rules { nominal: true, ..rules }]
            .map(|rules| Interpreter::new(&case.graph, &types, rules).run(&case.tensors(0)));
        for output in &case.graph.outputs {
            for (legal, nominal) in legal[output].iter().zip(&nominal[output]) {
                prop_assert!(legal.excess(nominal.mid()) <= 1e-9, "{output}: {nominal} is outside {legal}");
            }
        }
    }
}

#[test]
fn every_operator_is_reached_on_each_of_its_routes_with_every_attribute() {
    let (mut attributes, mut options, mut seen) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut ranks = BTreeSet::new();
    for route in Route::ALL {
        let mut names = BTreeSet::new();
        for case in stream(route, 4000) {
            let types = case.types().unwrap();
            seen.extend(features(&case, &types, &case.graph.nodes).iter().map(ToString::to_string));
            options.extend(case.options.each_chosen().map(|(key, _)| (route, key)));
            ranks.extend(case.graph.inputs.iter().map(|input| input.shape.len()));
            for node in &case.graph.nodes {
                names.insert(node.op.name());
                attributes.extend(node.op.chosen().into_iter().map(|(key, _)| (node.op.name(), key)));
            }
        }
        let expected = KINDS.iter().filter(|kind| available(kind, route)).map(|kind| kind.name).collect();
        assert_eq!(names, expected, "on {route}");
        // The user asks for the first two, and only cases of version 1 have the last.
        let undrawn = [Key::Device, Key::Build, Key::SkipLegalize];
        for option in route.options().into_iter().filter(|option| !undrawn.contains(option)) {
            assert!(options.contains(&(route, option)), "{option:?} is never set on {route}");
        }
    }
    let declared =
        KINDS.iter().flat_map(|kind| (kind.plain)().attributes().into_iter().map(|(key, _)| (kind.name, key)));
    // One of an operator's many attributes may take more graphs, which are then of that operator alone.
    let is_set_alone = |(op, key): &(&'static str, String)| {
        let sets = |node: &crate::ir::Node| node.op.name() == *op && node.op.chosen().contains_key(key);
        let mut rng = fastrand::Rng::with_seed(1);
        let draw = |route| {
            generate(
                &(0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>(),
                &Constraints { ops: Some(vec![op]), ..Constraints::new(route) },
            )
        };
        [Route::OnnxRelax, Route::TorchRelax]
            .repeat(300)
            .into_iter()
            .map(draw)
            .any(|case| case.graph.nodes.iter().any(sets))
    };
    let unset = declared.filter(|attribute| !attributes.contains(attribute) && !is_set_alone(attribute));
    assert_eq!(unset.collect::<Vec<_>>(), [], "never set");
    assert!((0..=5).all(|rank| ranks.contains(&rank)), "{ranks:?}");
    let wanted = "int8 int16 uint16 int32 float16 per_axis weight_per_axis weight_uint8 weight_zero_point zero_point rescale \
        nested scalar quantized bias depthwise broadcast left_vector right_vector left_batched right_batched mixed_signs \
        vector_zero_point runtime_scale auto_pad=same_lower auto_pad=valid fill=reflect fill=edge flow=fx flow=qat \
        fq2i=strict pipeline=target calibration=kl_divergence opset<11 opset>=23 opt_level<1";
    for feature in wanted.split(' ') {
        assert!(seen.contains(feature), "{feature} is never generated");
    }
}

#[test]
fn graphs_for_gpus_are_valid_and_reach_each_schedule_rule_and_awkward_size() {
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(9), BTreeSet::new());
    let mut bytes = || (0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>();
    for (route, count) in [(Route::OnnxRelax, 800), (Route::TorchRelax, 150), (Route::TfliteRelax, 150)] {
        let fixed = crate::target::Fixed::default().on_emulated_gpus().unwrap();
        let constraints = Constraints { fixed, ..Constraints::new(route) };
        for _ in 0..count {
            let parent = generate(&bytes(), &constraints);
            for case in [mutate(&parent, &bytes(), &constraints), parent] {
                let types = case.check().unwrap_or_else(|error| panic!("{error}{case:?}"));
                assert_eq!(Case::from_json(&case.to_json()).unwrap(), case);
                let program = crate::case::program::functions(&case, &types).unwrap();
                assert!(case.options.is_emulated() && !program.contains("float16"), "{case}");
                seen.extend(features(&case, &types, &case.graph.nodes).iter().map(ToString::to_string));
                seen.extend(case.options.device.iter().map(|device| device.target.short_name()));
                seen.extend(case.graph.inputs.iter().flat_map(|input| &input.shape).map(ToString::to_string));
            }
        }
    }
    let wanted = "opencl android cuda metal vulkan passes=LowBatchGEMV passes=Transpose passes=RMSNorm bits group \
        transposed apart symbolic keep_params 1 7 15 16 17 31 32 33 63 64 65";
    for each in wanted.split(' ') {
        assert!(seen.contains(each), "{each} is never generated");
    }
}

#[test]
fn a_mutant_is_compiled_for_the_target_that_was_asked_for() {
    let cpu = Cpu::try_from("core-avx2".to_string()).unwrap();
    let mut constraints = Constraints::new(Route::OnnxRelax);
    constraints.fixed.set(Key::Cpu, Some(&cpu));
    for (parent, byte) in stream(Route::OnnxRelax, 50).zip((0..=255).step_by(5)) {
        assert_eq!(mutate(&parent, &[byte; 64], &constraints).options.cpu, cpu);
    }
}

#[test]
fn only_the_named_operators_are_used() {
    let constraints = Constraints { ops: Some(vec!["conv2d", "relu"]), ..Constraints::new(Route::OnnxRelax) };
    let mut rng = fastrand::Rng::with_seed(3);
    let cases = (0..300).map(|_| generate(&(0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>(), &constraints));
    let (wanted, mut names) = (BTreeSet::from(["conv2d", "dequantize", "quantize", "relu"]), BTreeSet::new());
    for case in cases {
        names.extend(case.graph.nodes.iter().map(|node| node.op.name()));
        assert!(names.is_subset(&wanted), "{case}");
    }
    assert_eq!(names, wanted);
}

#[test]
fn aiming_reaches_edges_that_as_many_patterned_inputs_miss() {
    let reached = |case: &Case| {
        let samples = (0..case.samples.len()).map(|sample| case.tensors(sample)).collect();
        aim::Aim::new(&case.graph, &case.types().unwrap(), samples).reached().count()
    };
    let count = |fill: fn(&mut Case)| {
        let filled = stream(Route::OnnxRelax, 150).map(|mut case| {
            fill(&mut case);
            reached(&case)
        });
        filled.sum::<usize>()
    };
    let (aimed, even) = (count(|case| drop(inputs::fill(case, 128))), count(|case| inputs::fill_evenly(case, 128)));
    let patterned = count(|case| inputs::fill_patterned(case, 128));
    assert!(aimed > patterned && patterned > even, "{aimed} {patterned} {even}");
}

#[test]
fn tflite_graphs_and_their_mutants_are_valid_and_reach_every_operator_and_form() {
    let (constraints, mut rng) = (Constraints::new(Route::TfliteRelax), fastrand::Rng::with_seed(5));
    let mut bytes = || (0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>();
    let mut seen = BTreeSet::new();
    for _ in 0..1000 {
        let parent = generate(&bytes(), &constraints);
        for case in [mutate(&parent, &bytes(), &constraints), parent] {
            let types = case.check().unwrap_or_else(|error| panic!("{error}{case:?}"));
            assert_eq!(Case::from_json(&case.to_json()).unwrap(), case);
            seen.extend(features(&case, &types, &case.graph.nodes).iter().map(ToString::to_string));
            seen.extend(case.graph.nodes.iter().map(|node| node.op.name().to_string()));
        }
    }
    let forms = "fused=relu fused=relu6 fused=relu_n1_to_1 depthwise multiplier groups dilation keep_num_dims regrouped \
        trim output_padding adj_x adj_y beta wide_bias bare_bias absent_bias odd_spelling int8 int16 \
        weight_per_axis broadcast scalar symbolic passes=ConvertLayoutToNCHW";
    for wanted in crate::ir::tflite::builtins().map(|builtin| builtin.kind.name).chain(forms.split(' ')) {
        assert!(seen.contains(wanted), "{wanted} is never generated");
    }
}

#[test]
fn each_name_that_onnx_or_tflite_has_for_an_operator_is_known() {
    let spelled = regex::Regex::new(r#"\b(?:node|lite_operator)\("(\w+)""#).unwrap();
    let (mut rng, mut names) = (fastrand::Rng::with_seed(3), std::collections::BTreeSet::new());
    for route in [Route::OnnxRelax, Route::OnnxRelay, Route::TfliteRelax].into_iter().cycle().take(900) {
        let case = generate(&(0..BYTES).map(|_| rng.u8(..)).collect::<Vec<_>>(), &Constraints::new(route));
        let program = crate::case::program::functions(&case, &case.types().unwrap()).unwrap();
        names.extend(spelled.captures_iter(&program).map(|found| found[1].to_string()));
    }
    assert!(names.len() > 100);
    // These only compute another operator's shape or constant.
    names
        .retain(|name| crate::ir::ops::named(name).is_empty() && !["Shape", "Constant", "Identity"].contains(&&**name));
    assert!(names.is_empty(), "{names:?}");
}
