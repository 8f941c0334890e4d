//! What the released version made of the stored cases, which no change may alter by accident.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::case::{Case, features, program};
use crate::digest;
use crate::store::case_files;

fn version_1_cases() -> Vec<(PathBuf, Case)> {
    let files = ["corpus", "tests/formats/v1"].into_iter().flat_map(|folder| case_files(Path::new(folder)).unwrap());
    files
        .map(|path| (Case::from_json(&std::fs::read_to_string(&path).unwrap()).unwrap(), path))
        .filter(|(case, _)| {
            case.version == 1 || case.expected.iter().any(|own| own.id.is_some() && own.identity.is_none())
        })
        .map(|(a, b)| (b, a))
        .collect()
}

fn line(case: &Case) -> String {
    let types = case.types().unwrap();
    let features = features(case, &types, &case.graph.nodes).into_iter();
    let names = features.map(|feature| feature.to_string()).sorted().dedup().join(" ");
    format!("{} {names}", digest(program::functions(case, &types).unwrap()))
}

#[test]
fn stored_cases_keep_their_programs_and_features() {
    let lines = version_1_cases().into_iter().map(|(path, case)| format!("{} {}", path.display(), line(&case)));
    insta::assert_snapshot!(lines.map(|line| line.trim_end().to_string()).join("\n"));
}

#[test]
fn only_version_1_canonicalizes_without_legalizing() {
    let stored = include_str!("../corpus/live/torch-relay/conv-transpose-canonicalize.json");
    let legalizes = |case: &Case| program::functions(case, &case.types().unwrap()).unwrap().contains("Legalize()");
    let old = Case::from_json(stored).unwrap();
    assert!(!legalizes(&old) && !old.to_json().contains("skip_legalize"));
    assert!(!legalizes(&Case::from_json(&old.with_sample(0).to_json()).unwrap()));
    assert!(legalizes(&Case::from_json(&stored.replace(r#""version": 1"#, r#""version": 2"#)).unwrap()));
}
