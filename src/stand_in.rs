//! A stand-in for TVM in unit tests. It computes what the interpreter does, unless it is told to be off or to
//! fail with an error that was recorded from the real one.

use serde_json::{Value, json};

use crate::case::Case;
use crate::error::Result;
use crate::ir::{Interpreter, Intervals, Node, points};
use crate::oracle::{Bug, Depth, Harness};
use crate::runner::{Batch, Call, Failure, Reply, Request, Runner, Stage, Versions};
use crate::target::{Script, Tvm};
use crate::triage::Finding;

/// What becomes of one node.
pub enum Fault {
    Fails(Failure),
    /// Its result is off by so many steps.
    Off(f64),
}

/// An error of `tests/errors`.
pub fn recorded(name: &str) -> Failure {
    let text = std::fs::read(format!("{}/tests/errors/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap();
    serde_json::from_value(serde_json::from_slice::<Value>(&text).unwrap()["failure"].take()).unwrap()
}

struct StandIn<F> {
    fault: F,
    versions: Versions,
}

/// A Relax that has these faults.
pub fn relax(fault: impl Fn(&Case, &Node) -> Option<Fault> + Send + 'static) -> Harness {
    Harness::with_runner(Tvm::Relax, StandIn { fault, versions: Versions { tvm: "0".into(), ..Versions::default() } })
}

fn outputs(Request { case, samples, .. }: &Request, error: impl Fn(&Node) -> f64) -> Vec<Batch> {
    let (graph, types) = (&case.graph, &case.types().unwrap());
    let rounded = |id, legal: &Intervals| {
        let error = graph.producer(id).map_or(0.0, |at| error(&graph.nodes[at]));
        points(&legal.mapv(|x| types[id].dtype().nearest(x.mid() + error)))
    };
    let interpreter = Interpreter::new(graph, types, case.ideal_rules());
    let run = |inputs: &Vec<_>| interpreter.run_observed(inputs, |id, legal| Some(rounded(id, &legal.stored)));
    let runs: Vec<_> = samples.iter().map(run).collect();
    let batch = |id: &_| {
        let values = runs.iter().flat_map(|values| values[id].iter().map(|x| x.lo)).collect();
        Batch::of(types[*id].dtype().name(), &types[*id].shape, values)
    };
    graph.outputs.iter().map(batch).collect()
}

impl<F: Fn(&Case, &Node) -> Option<Fault> + Send> Runner for StandIn<F> {
    fn versions(&self) -> &Versions {
        &self.versions
    }

    fn run(&mut self, request: &Request) -> Result<Reply> {
        let fault = |node: &Node| (self.fault)(request.case, node);
        let failure = request.case.graph.nodes.iter().find_map(|node| match fault(node)? {
            Fault::Fails(failure) if failure.stage == Stage::Convert || !request.samples.is_empty() => Some(failure),
            _ => None,
        });
        let tvm = outputs(request, |node| if let Some(Fault::Off(steps)) = fault(node) { steps } else { 0.0 });
        let runs = vec![("reference".into(), outputs(request, |_| 0.0)), ("tvm".into(), tvm)];
        Ok(Reply { runs, failure, ..Reply::default() })
    }

    /// It has no Python to trace, and no passes to look into.
    fn call_json(&mut self, _: &Call) -> Result<Result<Value, Failure>> {
        Ok(Err(Failure::of_machine(Stage::Build, "NameError", String::new())))
    }

    fn serve(&mut self, _: Option<&Script>) {}

    fn refresh(&mut self) {}
}

/// Operators in a row on a quantized image, with all their results as outputs.
pub fn chain(ops: &[Value]) -> Case {
    let name = |at: usize| format!("v{at}");
    let nodes =
        (0..).zip(ops).map(|(at, op)| json!({"op": {"tflite": op}, "inputs": [name(at)], "outputs": [name(at + 1)]}));
    let input = json!({"id": "v0", "shape": [1, 4, 4, 1], "type": {"dtype": "uint8", "scale": 0.5}});
    let outputs: Vec<_> = (1..=ops.len()).map(name).collect();
    let graph = json!({"inputs": [input], "nodes": nodes.collect::<Vec<_>>(), "outputs": outputs});
    let samples = [json!({"v0": {"seed": 1, "low": 20, "high": 200}})];
    Case::from_json(&json!({"version": 2, "route": "tflite-relax", "graph": graph, "samples": samples}).to_string())
        .unwrap()
}

/// A pool of this kind that is as large as its operand, or half as large if it is `strided`.
pub fn pool(kind: &str, strided: bool) -> Value {
    json!({format!("{kind}_pool2d"): if strided { json!({"stride": [2, 2]}) } else { json!({}) }})
}

pub fn is_strided(node: &Node) -> bool {
    node.op.chosen().contains_key("stride")
}

pub fn first_bug(harness: &mut Harness, case: &Case) -> Bug {
    harness.examine(case, Depth::AsItIs, |_| true).unwrap().bugs.remove(0)
}

/// The finding that the first bug of a case is minimized to.
pub fn minimized(harness: &mut Harness, case: &Case) -> Finding {
    let bug = first_bug(harness, case);
    crate::triage::shrink(harness, &bug, &|_, _| false).unwrap().unwrap().finding
}
