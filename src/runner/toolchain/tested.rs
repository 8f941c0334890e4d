//! Which routes run on the user's own TVM, since that is of one generation only.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::Toolchains;
use crate::error::{Error, Result};
use crate::route::Route;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Origin {
    Own,
    Pinned,
}

/// The TVM of each route. As text it is empty unless both the user's and a pinned one run.
#[derive(Debug, Serialize)]
pub struct Tested(BTreeMap<Route, Origin>);

impl Tested {
    fn routes(&self, origin: Origin) -> String {
        self.0.iter().filter(|(_, other)| **other == origin).map(|(route, _)| route).join(", ")
    }
}

impl fmt::Display for Tested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.values().all_equal() {
            return Ok(());
        }
        writeln!(f, "On your TVM: {}. On the pinned TVM: {}.", self.routes(Origin::Own), self.routes(Origin::Pinned))
    }
}

impl Toolchains {
    /// The TVM of each of these routes. It is an error if the user's would not run at all.
    pub(crate) fn tested(&self, routes: impl IntoIterator<Item = Route>) -> Result<Tested> {
        let origin = |route: Route| if self.generation() == Some(route.tvm()) { Origin::Own } else { Origin::Pinned };
        let tested = Tested(routes.into_iter().map(|route| (route, origin(route))).collect());
        tested.0.keys().try_for_each(|route| self.require(*route))?;
        if self.deployment().rpc.is_some() && !tested.0.keys().map(|route| route.tvm()).all_equal() {
            let advice = "an RPC server speaks either Relax's protocol or Relay's; run the two apart";
            return Err(Error::Input(advice.into()));
        }
        match self.generation() {
            Some(tvm) if tested.routes(Origin::Own).is_empty() => Err(Error::Toolchain(format!(
                "your TVM serves the {tvm} routes, so {} would test the pinned TVM in its place",
                tested.routes(Origin::Pinned)
            ))),
            _ => Ok(tested),
        }
    }
}
