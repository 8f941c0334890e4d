//! The verdict on a user's model, as an output folder keeps it for `report`.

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
}

impl Versioned for ModelRecord {}

impl ModelRecord {
    /// Replaces any earlier verdict on this file and route.
    pub fn save(&self, out: &Path) -> Result<()> {
        let folder = out.join(layout::MODELS);
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        write_atomically(&folder.join(format!("{}-{}.json", self.route, digest(&self.name))), &self.to_json())
    }

    pub fn all(out: &Path, skipped: &mut Skipped) -> Result<Vec<Self>> {
        let folder = out.join(layout::MODELS);
        let files = if folder.is_dir() { case_files(&folder)? } else { vec![] };
        Ok(files.iter().filter_map(|path| skipped.or_note(path, Self::read(path)).flatten()).collect())
    }
}
