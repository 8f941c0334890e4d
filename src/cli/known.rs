//! The bugs that `check` knows: those that ship with it, which it names, and the user's, which it accepts.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::skipping;
use crate::case::Verdict;
use crate::check::{self, Blocker};
use crate::oracle::{Bug, Harness};
use crate::store::{ModelRecord, load_cases, shipped};
use crate::triage::{Known, KnownAs};

#[derive(Default)]
pub struct Knowledge {
    shipped: OnceLock<Known>,
    accepted: Known,
    /// The verdicts that `check --out` kept.
    models: Vec<ModelRecord>,
    /// Whether the user accepts any failure.
    pub accepts: bool,
}

impl Knowledge {
    pub fn load(folders: &[PathBuf]) -> Result<Self> {
        let (mut cases, mut models) = (vec![], vec![]);
        for folder in folders {
            ensure!(folder.exists(), "--known names {}, which does not exist", folder.display());
            cases.extend(skipping(|skipped| load_cases([folder], skipped))?.0);
            models.extend(skipping(|skipped| ModelRecord::all(folder, skipped))?.0);
        }
        Ok(Self { shipped: OnceLock::new(), accepted: Known::of(&cases), models, accepts: !folders.is_empty() })
    }

    /// The known bug that explains the first of a file's failures, and whether the user accepts them all.
    pub fn explain(&self, harness: &mut Harness, bugs: &[Option<Bug>]) -> Result<(Option<KnownAs>, bool)> {
        let mut name = |known: &Known, bug: &Option<Bug>| bug.as_ref().map_or(Ok(None), |bug| known.name(harness, bug));
        let Some(first) = bugs.first() else { return Ok((None, false)) };
        let own: Vec<_> = bugs.iter().map(|bug| name(&self.accepted, bug)).collect::<Result<_, _>>()?;
        let shipped = self.shipped.get_or_init(|| Known::of(shipped().iter().map(|record| &record.case)));
        let named = if own[0].is_some() { own[0].clone() } else { name(shipped, first)? };
        Ok((named, own.iter().all(Option::is_some)))
    }

    /// Names the known bug of each blocker that is a bug. Gives the first one's bug as it was cut out, and whether the
    /// user accepts them all. With `is_strict`, that takes each guilty layer.
    pub fn explain_blockers(
        &self,
        harness: &mut Harness,
        blockers: &mut [Blocker],
        is_strict: bool,
    ) -> Result<(Option<Bug>, bool)> {
        let (mut cut_out, mut is_accepted) = (vec![], true);
        for blocker in blockers.iter_mut().filter(|blocker| blocker.verdict.is_bug()) {
            // To cut a hang out takes many more.
            let most = if is_strict { usize::MAX } else { usize::from(blocker.verdict != Verdict::Timeout) };
            let cuts = blocker.occurrences.iter().take(most).map(|occurrence| check::cut(harness, occurrence));
            let bugs: Vec<_> = cuts.map_ok(|cut| cut.map(|cut| cut.bug)).try_collect()?;
            let (known, is_explained) = self.explain(harness, &bugs)?;
            (blocker.known, is_accepted) = (known, is_accepted && is_explained);
            cut_out.push(bugs.into_iter().next().flatten());
        }
        Ok((cut_out.first().cloned().flatten(), is_accepted && !cut_out.is_empty()))
    }

    /// Whether a verdict on a model is one that the user has kept.
    pub fn has_verdict(&self, verdict: &ModelRecord) -> bool {
        self.models.iter().any(|kept| kept.covers(verdict))
    }
}
