//! The graphs that were first to reach some coverage point, as an output folder keeps them.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use itertools::Itertools;

use super::{Skipped, case_files, layout, load_case, read_json, write_atomically};
use crate::case::Case;
use crate::digest;
use crate::error::{Error, Result};

/// The extension of the file beside a seed that lists its coverage points.
const POINTS: &str = "places";

#[derive(Clone, Debug, PartialEq)]
pub struct Seed {
    pub case: Case,
    /// The coverage points that no earlier graph of its campaign had reached.
    pub points: Vec<u32>,
}

impl From<Case> for Seed {
    fn from(case: Case) -> Self {
        Self { case, points: vec![] }
    }
}

impl Seed {
    fn name(&self) -> String {
        format!("{}-{}.json", self.case.route, digest(self.case.to_json()))
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { case: load_case(path)?, points: read_json(&path.with_extension(POINTS))?.unwrap_or_default() })
    }

    /// A damaged file of its name stays as it is.
    pub fn save(&self, out: &Path) -> Result<()> {
        let folder = out.join(layout::SEEDS);
        let path = folder.join(self.name());
        if path.exists() && Self::read(&path).is_err() {
            return Ok(());
        }
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        write_atomically(&path.with_extension(POINTS), format!("[{}]\n", self.points.iter().join(",")))?;
        write_atomically(&path, self.case.to_json())
    }
}

pub fn load(out: &Path, skipped: &mut Skipped) -> Result<Vec<Seed>> {
    let folder = out.join(layout::SEEDS);
    let files = if folder.is_dir() { case_files(&folder)? } else { vec![] };
    Ok(files.iter().filter_map(|path| skipped.or_note(path, Seed::read(path))).collect())
}

/// Few of the seeds that together reach all their coverage points, chosen greedily. A seed with no coverage points
/// was put there by hand, and stays.
pub fn prune(seeds: Vec<Seed>) -> Vec<Seed> {
    let mut reached = HashSet::new();
    let widest_first = seeds.into_iter().sorted_by_key(|seed| std::cmp::Reverse(seed.points.len()));
    let adds = |seed: &Seed| {
        let new = seed.points.iter().filter(|point| reached.insert((seed.case.route, **point))).count();
        new > 0 || seed.points.is_empty()
    };
    widest_first.filter(adds).collect()
}

/// Makes `seeds` those of the folder.
pub fn replace(out: &Path, seeds: &[Seed]) -> Result<()> {
    seeds.iter().try_for_each(|seed| seed.save(out))?;
    let (folder, kept): (_, HashSet<_>) = (out.join(layout::SEEDS), seeds.iter().map(Seed::name).collect());
    let stored = if folder.is_dir() { case_files(&folder)? } else { vec![] };
    for path in stored.iter().filter(|path| !kept.iter().any(|name| path.ends_with(name))) {
        let points = path.with_extension(POINTS);
        if points.exists() && Seed::read(path).is_ok() {
            fs::remove_file(path).and_then(|()| fs::remove_file(points)).map_err(Error::io(path))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::{Constraints, generate};
    use crate::route::Route;

    #[test]
    fn pruning_keeps_every_place_of_every_route() {
        let seed =
            |route, points: &[u32]| Seed { case: generate(&[], &Constraints::new(route)), points: points.into() };
        let [wide, within, beyond] = [&[1, 2, 3][..], &[2, 3], &[3, 4]].map(|points| seed(Route::OnnxRelax, points));
        let elsewhere = seed(Route::OnnxRelay, &[1]);
        let kept = prune(vec![within, elsewhere.clone(), wide.clone(), beyond.clone()]);
        assert_eq!(kept, [wide, beyond, elsewhere]);
    }
}
