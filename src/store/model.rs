//! The verdict on a user's model, as an output folder keeps it for `report`.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Skipped, Versioned, case_files, layout, write_atomically};
use crate::case::Verdict;
use crate::digest;
use crate::error::{Error, Result};
use crate::route::Route;

/// How far a layer's result is from the framework's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Gap {
    /// The largest distance, if the result is in quantized values.
    pub steps: Option<f64>,
    pub share: f64,
}

#[derive(Serialize, Deserialize)]
pub struct LayerRecord {
    pub name: String,
    pub op: String,
    pub is_guilty: bool,
    /// On the same operands, and in the framework's own run.
    pub own: Gap,
    pub total: Gap,
}

#[derive(Serialize, Deserialize)]
pub struct ModelRecord {
    pub name: String,
    pub route: Route,
    pub verdict: Verdict,
    pub detail: String,
    pub checked: Option<String>,
    pub culprit: Option<usize>,
    pub layers: Vec<LayerRecord>,
    /// Each crash, where those behind the first were sought.
    #[serde(default)]
    pub crashes: Option<Vec<String>>,
}

impl Versioned for ModelRecord {}

impl ModelRecord {
    /// Replaces any earlier verdict on this file and route.
    pub fn save(&self, out: &Path) -> Result<()> {
        let folder = out.join(layout::MODELS);
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        write_atomically(&folder.join(format!("{}-{}.json", self.route, digest(&self.name))), self.to_json())
    }

    /// Whether a later verdict is this one again, with no further crash or guilty layer and none that is off by more.
    pub fn covers(&self, later: &Self) -> bool {
        let is_recorded = |layer: &LayerRecord| {
            let same = self.layers.iter().find(|own| own.is_guilty && (&own.name, &own.op) == (&layer.name, &layer.op));
            same.is_some_and(|own| layer.own.steps <= own.own.steps && layer.own.share <= own.own.share)
        };
        let guilty: Vec<_> = later.layers.iter().filter(|layer| layer.is_guilty).collect();
        let is_same_stop = later.verdict == Verdict::WrongResult && !guilty.is_empty() || self.detail == later.detail;
        // An older record knows nothing of what lies behind a crash.
        let is_behind_known =
            |crashes: &Vec<String>| later.crashes.iter().flatten().all(|crash| crashes.contains(crash));
        let is_blind = self.crashes.is_none() && self.verdict != Verdict::WrongResult;
        let is_alike = is_same_stop
            && self.crashes.as_ref().is_none_or(is_behind_known)
            && (is_blind || guilty.into_iter().all(is_recorded));
        let file = |record: &Self| Path::new(&record.name).file_name().map(OsString::from);
        (file(self), self.route, self.verdict) == (file(later), later.route, later.verdict) && is_alike
    }

    pub fn all(out: &Path, skipped: &mut Skipped) -> Result<Vec<Self>> {
        let folder = out.join(layout::MODELS);
        let files = if folder.is_dir() { case_files(&folder)? } else { vec![] };
        Ok(files.iter().filter_map(|path| skipped.or_note(path, Self::read(path)).flatten()).collect())
    }
}
