//! Takes ONNX's node tests in turns, one operator after another.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::json;

use crate::case::Case;
use crate::error::Result;
use crate::generate::{Constraints, NodeTest, Variation};
use crate::ir::Choices;
use crate::oracle::Harness;

/// How many more turns an operator gets in a round, if its test comes near a gate's change.
const FURTHER_TURNS: usize = 16;

/// An operator's turn, and whether it is one of its further ones.
#[derive(Clone)]
pub struct Turn {
    operator: String,
    is_further: bool,
}

/// The turns that are left of this round, the next one last.
#[derive(Default)]
pub struct NodeTests(Mutex<Vec<Turn>>);

impl NodeTests {
    fn waiting(&self) -> MutexGuard<'_, Vec<Turn>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_turn(&self, harness: &mut Harness, choices: &mut Choices) -> Result<Option<Turn>> {
        let mut waiting = self.waiting();
        if waiting.is_empty() {
            let operators = harness.node_tests("operators", json!({}))?;
            waiting.extend(operators.into_iter().map(|operator| Turn { operator, is_further: false }));
            fastrand::Rng::with_seed(choices.seed().into()).shuffle(&mut waiting);
        }
        Ok(waiting.pop())
    }

    /// The case of the next operator's test that `bytes` describe, unless that has no agreed answer.
    pub fn draw(&self, harness: &mut Harness, bytes: &[u8], constraints: &Constraints) -> Result<Option<(Turn, Case)>> {
        let choices = &mut Choices::new(bytes);
        let Some(turn) = self.next_turn(harness, choices)? else { return Ok(None) };
        let mut arguments = json!(Variation::draw(choices));
        arguments["operator"] = json!(turn.operator);
        let test: Option<NodeTest> = harness.node_tests("node_test", arguments)?.pop();
        Ok(test.and_then(|test| test.case(choices, constraints)).map(|case| (turn, case)))
    }

    /// Stays with an operator for a while.
    pub fn favour(&self, turn: Turn) {
        let count = if turn.is_further { 0 } else { FURTHER_TURNS };
        self.waiting().extend(std::iter::repeat_n(Turn { is_further: true, ..turn }, count));
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::case::Verdict;
    use crate::route::Route;
    use crate::runner::Toolchains;

    #[test]
    fn node_tests_stand_between_quantized_tensors_and_tvm_is_judged_on_them() {
        let (tests, harness) = (NodeTests::default(), &mut Harness::new(Toolchains::default()));
        let (constraints, mut rng) = (&Constraints::new(Route::OnnxRelax), fastrand::Rng::with_seed(1));
        for name in ["elu", "tile", "cumsum", "hardmax"] {
            tests.favour(Turn { operator: name.into(), is_further: false });
        }
        let mut draw = |_| tests.draw(harness, &(0..64).map(|_| rng.u8(..)).collect_vec(), constraints).unwrap();
        let cases = (0..4 * FURTHER_TURNS).filter_map(&mut draw).map(|(_, case)| case).collect_vec();
        let verdicts = cases.iter().map(|case| harness.check(case).unwrap().verdict).counts();
        assert!(verdicts[&Verdict::Match] > 12 && !verdicts.contains_key(&Verdict::ReferenceFault), "{verdicts:?}");
        let chains =
            cases.iter().map(|case| case.graph.nodes.iter().map(|node| node.op.name()).join(" ")).collect_vec();
        // The second slices an empty tensor off its input, and the third is folded.
        for chain in ["dequantize Elu quantize", "Slice Hardmax Shape", "Hardmax quantize"] {
            assert!(chains.iter().any(|own| own == chain), "no {chain} in {chains:?}");
        }
    }
}
