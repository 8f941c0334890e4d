use anyhow::Result;
use serde_json::{Map, json};

use super::Output;
use crate::generate::available;
use crate::graph::Route;
use crate::ops::{KINDS, Kind};
use crate::report::terminal;

pub fn run() -> Result<Output> {
    let routes = |kind| Route::ALL.into_iter().filter(|route| available(kind, *route)).collect::<Vec<_>>();
    let ops: Map<_, _> = KINDS.iter().map(|kind| (kind.name.into(), json!(routes(kind)))).collect();
    let row = |kind: &Kind| {
        let marks = Route::ALL.map(|route| if available(kind, route) { "yes" } else { "-" });
        [kind.name].into_iter().chain(marks).map(String::from).collect()
    };
    let header = ["operator".to_string()].into_iter().chain(Route::ALL.map(|route| route.to_string()));
    Output::new(&json!({"ops": ops}), terminal::table(header, KINDS.iter().map(row)), false)
}
