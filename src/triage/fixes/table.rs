//! The fixes that ship inside the binary: the files of `fixes/`.

use std::sync::LazyLock;

use include_dir::{Dir, File, include_dir};
use itertools::Itertools;

use super::edit::Edit;

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixes");

#[derive(Debug, Default)]
pub struct Fix {
    pub name: String,
    /// What it does, as the subject of a commit would say it.
    pub summary: String,
    /// The ids of the known bugs whose cause it removes.
    pub ends: Vec<String>,
    /// Those of other causes whose cases need this fix too before they pass.
    pub helps: Vec<String>,
    /// The names of the fixes whose code it calls.
    pub needs: Vec<String>,
    pub(super) edits: Vec<Edit>,
}

impl Fix {
    pub(super) fn parse(name: &str, text: &str) -> Result<Self, String> {
        let summary = text.lines().next().unwrap_or_default().into();
        let (mut fix, mut file) = (Self { name: name.into(), summary, ..Self::default() }, None);
        for (at, line) in text.lines().enumerate().skip(1).filter(|(_, line)| !line.is_empty()) {
            let unreadable = || format!("line {} of the fix {name} cannot be read: {line}", at + 1);
            if let Some(added) = line.strip_prefix('+') {
                fix.edits.last_mut().ok_or_else(unreadable)?.add(added);
                continue;
            }
            match line.split_once(' ').ok_or_else(unreadable)? {
                ("ends", id) => fix.ends.push(id.into()),
                ("helps", id) => fix.helps.push(id.into()),
                ("needs", other) => fix.needs.push(other.into()),
                ("file", path) => file = Some(path),
                (verb @ ("after" | "replace"), heading) => {
                    let edit = file.and_then(|file| Edit::parse(file, verb == "after", heading));
                    fix.edits.push(edit.ok_or_else(unreadable)?);
                }
                _ => return Err(unreadable()),
            }
        }
        Ok(fix)
    }

    /// In the order of their names.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Fix>> = LazyLock::new(|| {
            let read = |file: &File| {
                let name = file.path().file_stem().unwrap_or_default().to_string_lossy();
                Fix::parse(&name, &String::from_utf8_lossy(file.contents())).expect("the tests read the fixes")
            };
            FILES.files().map(read).sorted_by(|a, b| a.name.cmp(&b.name)).collect()
        });
        &ALL
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|fix| fix.name == name)
    }

    /// The fix that ends the known bug of this id.
    pub fn ending(id: &str) -> Option<&'static Self> {
        Self::all().iter().find(|fix| fix.ends.iter().any(|own| own == id))
    }

    /// All that the case of this id needs to pass. None, if no fix ends it.
    pub fn for_bug(id: &str) -> Vec<&'static Self> {
        let helping = Self::all().iter().filter(|fix| fix.helps.iter().any(|own| own == id));
        Self::ending(id).map_or(vec![], |own| [own].into_iter().chain(helping).collect())
    }

    /// Itself and the fixes that it needs.
    pub(super) fn with_needs(&self) -> Vec<&Self> {
        let needed = self.needs.iter().map(|name| Self::named(name).expect("the tests look up what a fix needs"));
        needed.flat_map(Self::with_needs).chain([self]).collect()
    }
}
