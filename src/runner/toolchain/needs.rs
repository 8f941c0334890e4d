//! What a route needs that the user's Python lacks.

use itertools::Itertools;

use super::Toolchains;
use super::interpreter::{FRAMEWORKS, Survey, major_minor};
use crate::error::{Error, Result};
use crate::route::Route;
use crate::target::Tvm;

/// The oldest whose `torch.export` the Relax route can drive.
const OLDEST_TORCH: (u32, u32) = (2, 9);

fn lacking_in(survey: &Survey, route: Route) -> Option<String> {
    let is_imported = |package: &&str| route.preload().iter().any(|module| module.split('.').contains(package));
    let needed = FRAMEWORKS.into_iter().filter(is_imported).collect_vec();
    let missing = needed.iter().filter(|package| !survey.packages.contains_key(**package)).join(" ").replace('_', "-");
    if !missing.is_empty() {
        return Some(format!("`pip install {missing}`"));
    }
    let torch = survey.torch.as_ref().filter(|_| needed.contains(&"torch") && route.tvm() == Tvm::Relax)?;
    let (major, minor) = OLDEST_TORCH;
    (major_minor(torch) < OLDEST_TORCH)
        .then(|| format!("torch {major}.{minor} or later, and this Python has {torch}; upgrade it, or give --pinned"))
}

impl Toolchains {
    /// Why a route cannot run, if it cannot.
    pub(crate) fn lack(&self, route: Route) -> Option<String> {
        let survey =
            self.custom.as_ref().filter(|custom| custom.tvm == route.tvm()).and_then(|own| own.survey.as_ref());
        let need = self.lacking_tvm(route.tvm()).or_else(|| lacking_in(survey?, route))?;
        Some(format!("{route} needs {need}"))
    }

    pub(crate) fn require(&self, route: Route) -> Result<()> {
        self.lack(route).map_or(Ok(()), |lack| Err(Error::Toolchain(lack)))
    }

    /// These packages, less the frameworks that the environment does not have.
    pub(crate) fn present(&self, packages: &[&'static str]) -> Vec<&'static str> {
        let survey = self.custom.as_ref().filter(|own| own.is_environment).and_then(|own| own.survey.as_ref());
        packages.iter().copied().filter(|name| survey.is_none_or(|own| own.packages.contains_key(*name))).collect()
    }

    /// Those of these routes that can run, and why each other one cannot. It is an error if none can.
    pub(crate) fn runnable(&self, mut routes: Vec<Route>) -> Result<(Vec<Route>, Vec<String>)> {
        let lacks = routes.iter().filter_map(|route| self.lack(*route)).collect_vec();
        routes.retain(|route| self.lack(*route).is_none());
        if routes.is_empty() {
            return Err(Error::Toolchain(format!("no route can run here:\n  {}", lacks.join("\n  "))));
        }
        Ok((routes, lacks))
    }
}

#[test]
fn a_route_names_the_packages_that_it_lacks_and_a_torch_that_is_too_old() {
    let survey = |packages: &[&str], torch: &str| Survey {
        packages: packages.iter().map(|name| (name.to_string(), name.into())).collect(),
        torch: Some(torch.into()),
        ..Survey::default()
    };
    let lack = |route| lacking_in(&survey(&["onnxruntime"], ""), route).unwrap();
    assert_eq!(lack(Route::OnnxRelax), "`pip install onnx`");
    assert_eq!(lack(Route::TorchRelax), "`pip install onnx torch`");
    assert_eq!(lack(Route::TfliteRelax), "`pip install tflite ai-edge-litert`");
    let lacking =
        |torch| Route::ALL.into_iter().filter(move |route| lacking_in(&survey(&FRAMEWORKS, torch), *route).is_some());
    assert_eq!(lacking("2.4.1+cpu").collect_vec(), [Route::TorchRelax]);
    assert_eq!(lacking("2.10.0a0").count(), 0);
}
