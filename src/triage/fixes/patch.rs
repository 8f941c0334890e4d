//! Fixes applied to the text of a TVM.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use similar::TextDiff;

use super::table::Fix;
use crate::runner::ChangedLine;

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
    /// The lines of the new texts that each fix wrote.
    pub(super) lines: Vec<(&'a Fix, ChangedLine)>,
}

/// These bytes of a file give way to this text.
struct Change<'a> {
    fix: &'a Fix,
    file: &'a str,
    bytes: Range<usize>,
    text: String,
}

/// The text of each file, by its path within the package.
type Sources = BTreeMap<String, String>;

fn changes<'a>(fix: &'a Fix, sources: &mut Sources, package: &Path) -> Result<Vec<Change<'a>>, String> {
    let mut changes = vec![];
    for edit in &fix.edits {
        if !sources.contains_key(&edit.file) {
            let source = fs::read_to_string(package.join(&edit.file));
            sources.insert(edit.file.clone(), source.map_err(|error| format!("{}: {error}", edit.file))?);
        }
        changes.push(Change { fix, file: &edit.file, bytes: edit.find(&sources[&edit.file])?, text: edit.text() });
    }
    Ok(changes)
}

impl<'a> Patch<'a> {
    /// Applies each of these fixes whole, with those that it needs, or not at all. `package` is only read.
    pub fn new(package: &Path, wanted: impl IntoIterator<Item = &'a Fix>) -> Self {
        let (mut sources, mut found, mut stale) = (Sources::new(), BTreeMap::new(), vec![]);
        for fix in wanted.into_iter().unique_by(|fix| &fix.name) {
            let each = |part: &'a Fix| Ok((&part.name, (part, changes(part, &mut sources, package)?)));
            match fix.with_needs().into_iter().map(each).collect::<Result<Vec<_>, String>>() {
                Ok(parts) => found.extend(parts),
                Err(reason) => stale.push(Stale { name: fix.name.clone(), reason }),
            }
        }
        let (applied, changes): (Vec<_>, Vec<_>) = found.into_values().unzip();
        let mut by_file = changes.into_iter().flatten().into_group_map_by(|change| change.file);
        let mut patch = Self { applied, stale, files: BTreeMap::new(), lines: vec![] };
        for (file, source) in sources {
            if let Some(own) = by_file.remove(&*file) {
                patch.change(file, source, own);
            }
        }
        patch
    }

    /// Insertions at one place keep their order.
    fn change(&mut self, file: String, source: String, changes: Vec<Change<'a>>) {
        let (mut new, mut done) = (String::new(), 0);
        for Change { fix, bytes, text, .. } in changes.into_iter().sorted_by_key(|own| (own.bytes.start, own.bytes.end))
        {
            assert!(done <= bytes.start, "two fixes change the same text of {file}");
            new += &source[done..bytes.start];
            // A deletion has the line that takes its place.
            let numbers = (new.matches('\n').count() as u32 + 1..).take(text.lines().count().max(1));
            let line = |line| ChangedLine { file: file.clone(), line, function: None, source: String::new() };
            self.lines.extend(numbers.map(|number| (fix, line(number))));
            new += &text;
            done = bytes.end;
        }
        new += &source[done..];
        self.files.insert(file, (source, new));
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
