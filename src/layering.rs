//! Holds the source to the order of modules that `docs/architecture.md` gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::Regex;

/// Each may import only those before it.
const LAYERS: &str = "error interrupt ir target frontend route case generate runner oracle triage store check report \
                      campaign libfuzzer cli";

fn layer(name: &str) -> Option<usize> {
    LAYERS.split(' ').position(|layer| layer == name)
}

fn module(file: &Path) -> String {
    file.with_extension("").iter().nth(1).unwrap().to_string_lossy().into()
}

/// The text of each file of a layer, without its tests and comments.
fn sources() -> BTreeMap<PathBuf, String> {
    let others = ["lib", "main", "layering", "frozen", "stand_in"];
    let is_source = |file: &PathBuf| {
        let name = file.to_string_lossy();
        name.ends_with(".rs") && !name.ends_with("tests.rs") && !others.contains(&&*module(file))
    };
    let files = walkdir::WalkDir::new("src").into_iter().map(|entry| entry.unwrap().into_path()).filter(is_source);
    let code = |file: &Path| {
        let text = std::fs::read_to_string(file).unwrap();
        text.split("mod tests {").next().unwrap().lines().filter(|line| !line.trim().starts_with("//")).join("\n")
    };
    files.map(|file| (file.clone(), code(&file))).collect()
}

fn words<'a>(pattern: &Regex, text: &'a str) -> BTreeSet<&'a str> {
    let paths = pattern.captures_iter(text).map(|found| found.get(1).unwrap().as_str());
    paths.flat_map(|path| path.split(|c: char| !c.is_alphanumeric() && c != '_')).collect()
}

#[test]
fn no_module_imports_one_above_it() {
    let import = Regex::new(r"\bcrate::(\w+|\{[^;]*\})").unwrap();
    let sources = sources();
    assert!(sources.len() > 200);
    for (file, text) in sources {
        let own = layer(&module(&file)).unwrap_or_else(|| panic!("{} is in no layer", file.display()));
        let above = words(&import, &text).into_iter().filter(|name| layer(name) > Some(own)).collect_vec();
        assert!(above.is_empty(), "{} imports {above:?}", file.display());
    }
}

#[test]
fn the_files_of_a_folder_import_each_other_in_no_circle() {
    let definition = Regex::new(r"(?m)^pub(?:\(\w+\))? (?:struct|enum|trait|fn|const|static|type) (\w+)").unwrap();
    let mut sources = sources();
    sources.retain(|file, _| !file.ends_with("mod.rs"));
    let names: BTreeMap<_, _> = sources.iter().map(|(file, text)| (file, words(&definition, text))).collect();
    let siblings = |(file, text): (&PathBuf, &String)| {
        let pattern = format!(r"\b(?:super|crate::{})::((?:\w+::)?\{{[^;]*\}}|\w+)", module(file));
        let named = Regex::new(r"super::\w+::(?:\{[^;]*\}|\w+)").unwrap();
        // What a path takes from a named file is that file's, whichever other has the same name.
        let text = named.replace_all(text, |path: &regex::Captures| path[0].split("::").take(2).join("::") + ";");
        let imported = words(&Regex::new(&pattern).unwrap(), &text);
        let is_imported = |other: &&&PathBuf| {
            let is_named = imported.contains(&*other.file_stem().unwrap().to_string_lossy());
            **other != file && other.parent() == file.parent() && (is_named || !names[**other].is_disjoint(&imported))
        };
        (file.clone(), names.keys().filter(is_imported).map(|other| other.to_path_buf()).collect_vec())
    };
    let mut imports: BTreeMap<_, _> = sources.iter().map(siblings).collect();
    assert!(imports[Path::new("src/generate/grow.rs")].contains(&"src/generate/builder.rs".into()));
    // What is left once all files without imports, and all that none imports, are taken away has a circle.
    let is_outside = |imports: &BTreeMap<PathBuf, Vec<PathBuf>>, file: &PathBuf| {
        imports[file].iter().all(|other| !imports.contains_key(other)) || !imports.values().flatten().contains(file)
    };
    while let Some(file) = imports.keys().find(|file| is_outside(&imports, file)).cloned() {
        imports.remove(&file);
    }
    let left = |(file, others): (&PathBuf, &Vec<PathBuf>)| {
        let others = others.iter().filter(|other| imports.contains_key(*other));
        format!("{} imports {}", file.display(), others.map(|other| other.file_stem().unwrap().display()).join(", "))
    };
    assert!(imports.is_empty(), "{}", imports.iter().map(left).join("\n"));
}
