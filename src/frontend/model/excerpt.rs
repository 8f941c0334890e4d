//! A case that holds a piece of a user's file, as the program that opens it.

use crate::error::CaseError;
use crate::ir::python::function;
use crate::ir::{Graph, Opaque};

/// The functions `build` and `reference`. The helpers that they name open the bytes, and run what they hold.
pub fn spell_file(graph: &Graph, file: &Opaque, open: &str, run: &str) -> Result<Vec<String>, CaseError> {
    let inputs: Vec<_> = graph.inputs.iter().map(|input| input.id).collect();
    if !matches!(&graph.nodes[..], [node] if node.inputs == inputs && node.outputs == graph.outputs) {
        return Err(CaseError::new("graph", "a node that holds a file must be the whole graph"));
    }
    let refuse = |reason| CaseError::at_node(0, &graph.nodes[0], reason);
    let content = file.adapter().and(file.content()).map_err(refuse)?;
    let build = function("build()", [format!("return {open}({content})")]);
    Ok(vec![build, function("reference(model)", [format!("return {run}(model)")])])
}
