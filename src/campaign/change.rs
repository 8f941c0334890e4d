//! How the TVM under test, the head, differs from its base.

use std::collections::BTreeMap;
use std::thread;

use itertools::Itertools;
use serde_json::json;

use crate::error::{Error, Result};
use crate::frontend::modules;
use crate::oracle::Harness;
use crate::route::Route;
use crate::runner::{Call, ChangedLine, Runner, Toolchains, Worker};
use crate::target::Tvm;

#[derive(Clone, Debug, Default)]
pub struct Change {
    /// The files of Python whose code differs, within the package.
    pub files: Vec<String>,
    pub lines: Vec<ChangedLine>,
    /// The libraries and the other files that differ. Nothing says which graphs those affect.
    pub libraries: Vec<String>,
    /// The version and the revision of the base, and of the head.
    pub tvms: [String; 2],
}

/// The names of the files that have other digests, or that only one side has.
fn differing(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Vec<String> {
    before.keys().chain(after.keys()).unique().filter(|name| before.get(*name) != after.get(*name)).cloned().collect()
}

impl Change {
    pub fn between(base: &Toolchains, head: &Toolchains, tvm: Tvm) -> Result<Self> {
        let start = |toolchains: &Toolchains| Worker::start(toolchains.get(tvm)?, vec!["tvm"]);
        let (base, head) = thread::scope(|scope| {
            let base = scope.spawn(|| start(base));
            let head = start(head);
            (base.join().expect("a start does not panic"), head)
        });
        let (base, mut head) = (base.map_err(|error| Error::Toolchain(format!("the base: {error}")))?, head?);
        let [before, after] = [&base, &head].map(|worker| &worker.versions.installation);
        let (python, mut libraries): (Vec<_>, Vec<_>) =
            differing(&before.files()?, &after.files()?).into_iter().partition(|name| name.ends_with(".py"));
        libraries.extend(differing(&before.dependencies()?, &after.dependencies()?));
        let packages = [before, after].map(|installation| installation.package.to_string_lossy());
        let arguments = json!({"base": packages[0], "head": packages[1], "files": python});
        let call =
            Call { modules: modules!("gate" / "qf_change"), function: "changes", arguments, timeout: Harness::TIMEOUT };
        let changed: BTreeMap<String, Vec<ChangedLine>> = (&mut head as &mut dyn Runner)
            .call(&call)?
            .map_err(|failure| Error::Toolchain(format!("the two TVMs cannot be compared: {}", failure.message)))?;
        let tvms = [&base.versions, &head.versions]
            .map(|versions| format!("{} ({})", versions.tvm, versions.installation.revision().unwrap_or_default()));
        Ok(Self { files: changed.keys().cloned().collect(), lines: changed.into_values().concat(), libraries, tvms })
    }

    /// Whether the two differ in nothing that can run.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.libraries.is_empty()
    }

    /// Whether a campaign can aim at it.
    pub fn is_in_python(&self) -> bool {
        !self.files.is_empty() && self.libraries.is_empty()
    }

    /// Whether a graph that is imported alike on both is then compiled alike too.
    pub fn is_in_importers(&self) -> bool {
        self.is_in_python() && self.files.iter().all(|file| Route::ALL.iter().any(|route| route.imports_with(file)))
    }

    /// Whether it may be in code that only a GPU's kernels go through.
    pub fn needs_gpus(&self) -> bool {
        let is_near = |file: &String| ["s_tir/", "tirx/", "backend/"].iter().any(|folder| file.contains(folder));
        !self.libraries.is_empty() || self.files.iter().any(is_near)
    }

    /// Whether a campaign needs this route to reach it.
    pub fn needs(&self, route: Route) -> bool {
        !self.is_in_importers() || self.files.iter().any(|file| route.imports_with(file))
    }
}
