//! The flags that say how TVM is to compile.

use anyhow::{Result, anyhow};
use clap::Args;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::route::Route;
use crate::target::{Deployment, Executor, Fixed, Key, Options, Pass, Pipeline, Tvm};

#[derive(Clone, Copy)]
enum Named {
    Relax(Pass),
    Fq2i,
    Canonicalize,
}

fn pass(name: &str) -> Result<Named, String> {
    match name {
        "FakeQuantizationToInteger" | "fq2i" => Ok(Named::Fq2i),
        "CanonicalizeOps" | "canonicalize" => Ok(Named::Canonicalize),
        _ => name
            .parse()
            .map(Named::Relax)
            .map_err(|error| error + "; Relay's are FakeQuantizationToInteger and CanonicalizeOps"),
    }
}

fn choice<T: DeserializeOwned>(name: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(name.into())
}

#[derive(Args)]
#[command(next_help_heading = "Compilation")]
pub struct Compilation {
    /// Run this pass too, by TVM's name for it, such as FuseTransposeMatmul or FakeQuantizationToInteger; may be
    /// repeated
    #[arg(long = "pass", value_name = "PASS", value_parser = pass)]
    passes: Vec<Named>,
    /// Relax's pipeline: default, zero, or target for the target's own
    #[arg(long, value_parser = choice::<Pipeline>)]
    pipeline: Option<Pipeline>,
    /// Import Relax's weights as arguments, not as constants
    #[arg(long)]
    keep_params: bool,
    /// Relay's optimization level
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(0..=3))]
    opt_level: Option<u8>,
    /// Relay's executor: graph or vm
    #[arg(long, value_parser = choice::<Executor>)]
    executor: Option<Executor>,
    #[command(flatten)]
    pub deployment: Deployment,
}

impl Compilation {
    /// Those of the routes that an RPC server is taken to serve, if there is one: those of the user's
    /// `own` TVM, or else of the newest. The other generation's protocol can bring a server down.
    pub fn served(&self, mut routes: Vec<Route>, own: Option<Tvm>) -> Vec<Route> {
        let generations = routes.iter().map(|route| route.tvm());
        let served = generations.min_by_key(|tvm| (Some(*tvm) != own, *tvm));
        routes.retain(|route| self.deployment.rpc.is_none() || Some(route.tvm()) == served);
        routes
    }

    /// Those of the `candidates` that take these flags. It is an error if none does, or a `named` one does not.
    pub fn routes(&self, named: &[Route], candidates: Vec<Route>) -> Result<Vec<Route>> {
        let (fixed, mut refusals) = (self.fixed(), vec![]);
        let takes = |route: &Route| {
            let refusal = match fixed.beyond(&route.options()) {
                Some(key) => Some(format!("{route} has no option {}", key.name())),
                None => route.check(&fixed.over(Options::default())).err(),
            };
            refusals.extend(refusal.clone());
            refusal.is_none()
        };
        let routes = candidates.into_iter().filter(takes).collect_vec();
        let is_served = !routes.is_empty() && named.iter().all(|route| routes.contains(route));
        is_served
            .then_some(routes)
            .ok_or_else(|| anyhow!("the flags do not apply: {}", refusals.iter().unique().join("; ")))
    }

    /// The options that the flags ask for.
    pub fn fixed(&self) -> Fixed {
        let mut fixed = self.deployment.fixed();
        let mut relax = vec![];
        for pass in &self.passes {
            match pass {
                Named::Relax(pass) => relax.push(pass),
                Named::Fq2i => fixed.set(Key::Fq2i, Some(json!("on"))),
                Named::Canonicalize => fixed.set(Key::Canonicalize, Some(true)),
            }
        }
        fixed.set(Key::Passes, (!relax.is_empty()).then_some(relax));
        fixed.set(Key::Pipeline, self.pipeline);
        fixed.set(Key::KeepParams, self.keep_params.then_some(true));
        fixed.set(Key::OptLevel, self.opt_level);
        fixed.set(Key::Executor, self.executor);
        fixed
    }
}
