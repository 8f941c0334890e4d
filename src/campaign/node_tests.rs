//! Takes ONNX's node tests in turns, one operator after another.

use std::sync::Mutex;

use serde_json::json;

use crate::case::Case;
use crate::error::Result;
use crate::generate::{Constraints, NodeTest, Variation};
use crate::ir::Choices;
use crate::oracle::Harness;

/// The operators that have yet to get their turn in this round.
#[derive(Default)]
pub struct NodeTests(Mutex<Vec<String>>);

impl NodeTests {
    fn next_operator(&self, harness: &mut Harness, choices: &mut Choices) -> Result<Option<String>> {
        let mut waiting = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if waiting.is_empty() {
            *waiting = harness.node_tests("operators", json!({}))?;
            fastrand::Rng::with_seed(choices.seed().into()).shuffle(&mut waiting);
        }
        Ok(waiting.pop())
    }

    /// The case of the next operator's test that `bytes` describe, unless that has no agreed answer.
    pub fn draw(&self, harness: &mut Harness, bytes: &[u8], constraints: &Constraints) -> Result<Option<Case>> {
        let choices = &mut Choices::new(bytes);
        let Some(operator) = self.next_operator(harness, choices)? else { return Ok(None) };
        let mut arguments = json!(Variation::draw(choices));
        arguments["operator"] = operator.into();
        let test: Option<NodeTest> = harness.node_tests("node_test", arguments)?.pop();
        Ok(test.and_then(|test| test.case(choices, constraints)))
    }
}
