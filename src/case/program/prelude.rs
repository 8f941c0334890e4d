//! Gives a program the imports and helpers that it names, and no others, so that a repro is short.

use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../../python/prelude/", $name, ".py")))),*] };
}

/// Each file's name and text. A file uses only those before it.
const FILES: &[(&str, &str)] = files![
    "arrays",
    "onnx_models",
    "packed_linear",
    "torch_models",
    "torch_toolkits",
    "tflite_models",
    "tflite_imports",
    "tvm_runs",
    "relax_passes",
    "open_models",
    "autoquant",
    "build_scripts",
    "devices",
    "kernel_faults",
    "oclgrind",
    "webgpu",
    "emulation",
    "torch_files",
    "verdict"
];

/// An import or a definition.
struct Piece {
    name: String,
    text: String,
    uses: HashSet<String>,
}

/// The names that `source` mentions outside comments, docstrings, attributes and a build script.
fn names(source: &str) -> HashSet<String> {
    let q = source.split("'''").step_by(2).flat_map(str::lines).filter(|line| !line.trim_start().starts_with("\"\"\""));
    let q = q.map(|line| line.split('#').next().unwrap_or(line));
    let paths = q.flat_map(|line| line.split(|c: char| !(c.is_alphanumeric() || "_.".contains(c))));
    let heads = paths.filter_map(|path| path.split('.').next());
    heads.filter(|name| name.starts_with(char::is_alphabetic)).map(String::from).collect()
}

fn imports(line: &str) -> Vec<Piece> {
    let line = line.split("  #").next().unwrap_or(line);
    let (source, list) = line.split_once("import ").expect("an import");
    let piece = |item: &str| {
        let name = item.rsplit(' ').next().unwrap_or(item).into();
        Piece { name, text: format!("{source}import {item}"), uses: HashSet::new() }
    };
    list.split(", ").map(piece).collect()
}

fn definition(text: &str) -> Piece {
    let name = text.trim_start_matches("def ").trim_start_matches("class ").split(['(', ' ', ':']).next();
    Piece { name: name.unwrap_or_default().into(), text: text.trim_end().into(), uses: names(text) }
}

/// The imports and the definitions of all the files.
static PIECES: LazyLock<[Vec<Piece>; 2]> = LazyLock::new(|| {
    let (mut all_imports, mut definitions) = (vec![], vec![]);
    for (_, file) in FILES {
        let (head, rest) = file.split_once("\n\n\n").expect("imports, then definitions");
        for line in head.lines().skip(1).filter(|line| !line.is_empty()) {
            if !line.contains("import ") {
                definitions.push(definition(line));
            } else if !FILES.iter().any(|(name, _)| line.starts_with(&format!("from {name} "))) {
                all_imports.extend(imports(line));
            }
        }
        definitions.extend(rest.split("\n\n\n").map(definition));
    }
    [all_imports, definitions]
});

/// The imports that `source` needs, and the helpers that it needs.
pub fn with_prelude(source: &str) -> (String, String) {
    let [imports, definitions] = &*PIECES;
    let mut needed = names(source);
    // A definition uses only those before it.
    for piece in definitions.iter().rev() {
        if needed.contains(&piece.name) {
            needed.extend(piece.uses.iter().cloned());
        }
    }
    let texts =
        |pieces: &'static [Piece]| pieces.iter().filter(|piece| needed.contains(&piece.name)).map(|piece| &piece.text);
    let imports = texts(imports).unique().sorted_by_key(|line| (line.starts_with("from"), *line)).join("\n");
    (imports, texts(definitions).join("\n\n\n"))
}
