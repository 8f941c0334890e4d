use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use itertools::Itertools;
use serde_json::{Map, json};

use super::{Output, ToolchainArguments, say};
use crate::campaign::{Imports, probe};
use crate::generate::available;
use crate::ir::{KINDS, OpKind};
use crate::report::terminal;
use crate::route::Route;

#[derive(Args)]
pub struct Arguments {
    /// Show this route; may be repeated [default: all]
    #[arg(long = "route", value_name = "ROUTE", value_delimiter = ',')]
    routes: Vec<Route>,
    /// Convert a few forms of each operator, and show whether TVM imports all, some or none
    #[arg(long)]
    probe: bool,
    #[command(flatten)]
    toolchain: ToolchainArguments,
}

pub fn run(arguments: Arguments) -> Result<Output> {
    let (mut routes, mut lacks) = (Route::chosen(&arguments.routes), vec![]);
    if arguments.probe && arguments.routes.is_empty() {
        (routes, lacks) = arguments.toolchain.toolchains()?.runnable(routes)?;
    }
    lacks.iter().for_each(|lack| say(&format!("Left out: {lack}")));
    let (mut harness, mut imports) =
        (arguments.toolchain.harness(&Default::default())?, BTreeMap::<_, BTreeMap<_, _>>::new());
    for route in routes.iter().copied().filter(|_| arguments.probe) {
        say(&format!("Probing {route}"));
        for kind in KINDS.iter().filter(|kind| available(kind, route)) {
            imports.entry(kind.name).or_default().insert(route, probe(&mut harness, route, kind.name)?);
        }
    }
    let mark = |kind: &OpKind, route: &Route| match imports.get(kind.name).and_then(|imports| imports.get(route)) {
        _ if !available(kind, *route) => "-",
        None | Some(Imports::Yes) => "yes",
        Some(Imports::Some) => "some",
        Some(Imports::No) => "no",
    };
    let row = |kind: &OpKind| {
        [kind.name].into_iter().chain(routes.iter().map(|route| mark(kind, route))).map_into().collect()
    };
    let header = ["operator".to_string()].into_iter().chain(routes.iter().map(Route::to_string));
    let generated = |kind| routes.iter().filter(|route| available(kind, **route)).collect_vec();
    let ops: Map<_, _> = KINDS.iter().map(|kind| (kind.name.into(), json!(generated(kind)))).collect();
    Output::new(&json!({"ops": ops, "imports": imports}), terminal::table(header, KINDS.iter().map(row)), false)
}
