//! A mended TVM at work, and the experiment that says which fix ends a failure.

use std::sync::Mutex;

use itertools::Itertools;
use tempfile::TempDir;

use super::copy::Mending;
use super::patch::{Patch, Stale};
use super::table::Fix;
use crate::error::Result;
use crate::oracle::{Bug, Depth, Harness, Judgement};
use crate::route::Route;
use crate::target::Tvm;
use crate::triage::{Finding, Signature};

/// The TVM under test with some fixes.
pub struct Mended {
    pub harness: Harness,
    pub stale: Vec<Stale>,
    /// Whose each line is that the harness watches.
    owners: Vec<&'static Fix>,
    /// It must outlive the harness's workers.
    _folder: TempDir,
}

impl Mended {
    /// With those of these fixes that apply. Its worker starts when it is first needed.
    pub fn new(tested: &mut Harness, route: Route, fixes: impl IntoIterator<Item = &'static Fix>) -> Result<Self> {
        let (tvm, toolchains) = (tested.versions(route)?.installation, tested.toolchains());
        let (patch, tvm_path) = (Patch::new(&tvm.package, fixes), toolchains.get(route.tvm())?.tvm_path);
        let folder = Mending { tvm: &tvm, tvm_path: tvm_path.as_deref(), patch: &patch }.scratch()?;
        let (owners, lines): (_, Vec<_>) = patch.lines.into_iter().filter(|(fix, _)| !fix.ends.is_empty()).unzip();
        let mut harness = Harness::new(toolchains.base(folder.path())?.watching(&lines));
        harness.timeout = tested.timeout;
        Ok(Self { harness, stale: patch.stale, owners, _folder: folder })
    }

    fn judge(&mut self, bug: &Bug) -> Result<Judgement> {
        self.harness.examine(&bug.sequence(), Depth::AsItIs, |_| true)
    }

    /// The fixes whose lines a failing graph runs, if it passes here. The more of a fix ran, the earlier it stands.
    fn candidates(&mut self, bug: &Bug) -> Result<Vec<&'static Fix>> {
        self.harness.touched = Default::default();
        if !self.judge(bug)?.verdict.is_correct() {
            return Ok(vec![]);
        }
        let size = |fix: &Fix| self.owners.iter().filter(|owner| owner.name == fix.name).count();
        let ran = self.harness.touched.lines.iter().map(|at| self.owners[*at]).sorted_by_key(|fix| &fix.name);
        let ran = ran.dedup_by_with_count(|a, b| a.name == b.name);
        Ok(ran.sorted_by_key(|(count, fix)| 1000 * size(fix) / count).map(|(_, fix)| fix).collect())
    }
}

/// Asks the fixes about minimized failures. The jobs of a campaign share it, and so its one worker.
#[derive(Default)]
pub struct Fixes(Mutex<Option<Mended>>);

impl Fixes {
    /// The fix that ends a failure: its graph passes with all fixes, so that no other bug lies behind it, and
    /// with this one alone it no longer fails in this way.
    ///
    /// Only failures of the pinned TVM have one. In any other, a fix may lead around a fault that is new.
    pub fn ending(&self, tested: &mut Harness, finding: &Finding) -> Result<Option<&'static Fix>> {
        let Finding { id, bug, versions, .. } = finding;
        let route = bug.case.route;
        let is_pinned = tested.toolchains().generation().is_none();
        if !is_pinned || route.tvm() != Tvm::Relax || !versions.installation.package.is_dir() {
            return Ok(None);
        }
        let mut slot = self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let mut all = slot.take().map_or_else(|| Mended::new(tested, route, Fix::all()), Ok)?;
        let candidates = all.candidates(bug)?;
        *slot = Some(all);
        // Each fix that is tried alone takes a worker of its own, which a fix that names this id has had.
        if let Some(fix) = candidates.iter().find(|fix| candidates.len() == 1 || fix.ends.contains(id)) {
            return Ok(Some(fix));
        }
        for fix in candidates {
            let alone = Mended::new(tested, route, [fix])?.judge(bug)?;
            let is_judged = alone.verdict.is_correct() || alone.verdict.is_bug();
            if is_judged && !alone.symptoms().any(|rest| Signature::of(rest) == Signature::of(bug)) {
                return Ok(Some(fix));
            }
        }
        Ok(None)
    }
}
