//! Format 2 kept other forms of a finding in `twins/`, as cases with no record. They open as duplicates.

use std::path::Path;

use crate::case::{Case, Expected, Verdict};

const COMMENT: &str = "Another form of ";

/// The case with the record that its file's name and its comment stand for, if it is a twin.
pub fn migrated(case: Case, path: &Path) -> Case {
    let record = || {
        path.parent().filter(|folder| folder.ends_with("twins") && case.expected.is_none())?;
        let (id, original) = (path.file_stem()?.to_str()?, case.comment.as_ref()?.strip_prefix(COMMENT)?);
        // The id ends in the operator, the kind of error and a digest.
        let words = id.rsplit_once('-')?.0;
        let kinds = ["tie", "one-step", "value", "dtype", "shape", "output-count", "realization", "drift"];
        let symptom = kinds.into_iter().find(|kind| words.ends_with(kind))?;
        Some(Expected {
            id: Some(id.into()),
            identity: Some(2),
            title: case.comment.clone(),
            symptom: Some(symptom.into()),
            duplicate_of: Some(original.into()),
            ..Expected::new(if symptom == "drift" { Verdict::Rounding } else { Verdict::WrongResult })
        })
    };
    match record() {
        Some(expected) => case.recording(expected),
        None => case,
    }
}
