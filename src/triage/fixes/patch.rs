//! Fixes applied to the text of a TVM.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use similar::TextDiff;

use super::table::Fix;

/// A fix that does not apply.
#[derive(Clone, Debug, Serialize)]
pub struct Stale {
    pub name: String,
    pub reason: String,
}

pub struct Patch<'a> {
    /// With those that they need, in the order of their names.
    pub applied: Vec<&'a Fix>,
    pub stale: Vec<Stale>,
    /// The old and the new text of each changed file.
    pub(super) files: BTreeMap<String, (String, String)>,
}

/// In a file, these bytes give way to this text.
type Change<'a> = (&'a str, Range<usize>, String);

fn changes<'a>(
    fix: &'a Fix,
    sources: &mut BTreeMap<String, String>,
    package: &Path,
) -> Result<Vec<Change<'a>>, String> {
    let mut changes = vec![];
    for edit in &fix.edits {
        if !sources.contains_key(&edit.file) {
            let source = fs::read_to_string(package.join(&edit.file));
            sources.insert(edit.file.clone(), source.map_err(|error| format!("{}: {error}", edit.file))?);
        }
        changes.push((edit.file.as_str(), edit.find(&sources[&edit.file])?, edit.text()));
    }
    Ok(changes)
}

/// Insertions at one place keep their order.
fn changed(source: &str, changes: Vec<Change>) -> String {
    let (mut text, mut done) = (String::new(), 0);
    for (file, bytes, new) in changes.into_iter().sorted_by_key(|(_, bytes, _)| (bytes.start, bytes.end)) {
        assert!(done <= bytes.start, "two fixes change the same text of {file}");
        text += &source[done..bytes.start];
        text += &new;
        done = bytes.end;
    }
    text + &source[done..]
}

impl<'a> Patch<'a> {
    /// Applies each of these fixes whole, with those that it needs, or not at all. `package` is only read.
    pub fn new(package: &Path, wanted: impl IntoIterator<Item = &'a Fix>) -> Self {
        let (mut sources, mut found, mut stale) = (BTreeMap::new(), BTreeMap::new(), vec![]);
        for fix in wanted.into_iter().unique_by(|fix| &fix.name) {
            let each = |part: &'a Fix| Ok((&part.name, (part, changes(part, &mut sources, package)?)));
            match fix.with_needs().into_iter().map(each).collect::<Result<Vec<_>, String>>() {
                Ok(parts) => found.extend(parts),
                Err(reason) => stale.push(Stale { name: fix.name.clone(), reason }),
            }
        }
        let (applied, changes): (Vec<_>, Vec<_>) = found.into_values().unzip();
        let by_file = changes.into_iter().flatten().into_group_map_by(|change| change.0);
        let files = by_file.into_iter().map(|(file, own)| {
            let old = sources[file].clone();
            (file.to_string(), (old.clone(), changed(&old, own)))
        });
        Self { applied, stale, files: files.collect() }
    }

    /// For `git apply` at the root of a checkout.
    pub fn diff(&self) -> String {
        let of_file = |(file, (old, new)): (&String, &(String, String))| {
            let [a, b] = ["a", "b"].map(|side| format!("{side}/python/tvm/{file}"));
            format!("diff --git {a} {b}\n{}", TextDiff::from_lines(old, new).unified_diff().header(&a, &b))
        };
        self.files.iter().map(of_file).collect()
    }
}
