//! The known bugs that ship inside the binary: the cases of `corpus/`.

use std::path::Path;

use include_dir::{Dir, DirEntry, include_dir};

use super::migrate::migrated;
use super::{Record, has_extension};
use crate::case::Case;

static CORPUS: Dir = include_dir!("$CARGO_MANIFEST_DIR/corpus");

fn records(entry: &DirEntry) -> Vec<Record> {
    let path = Path::new("corpus").join(entry.path());
    let text = entry.as_file().filter(|_| has_extension(&path, "json")).and_then(|file| file.contents_utf8());
    let case = text.map(|text| migrated(Case::from_json(text).expect("the tests read the corpus"), &path));
    let own = case.and_then(|case| Record::lone(case, path));
    own.into_iter().chain(entry.children().iter().flat_map(records)).collect()
}

/// Each has the path that it has in a checkout.
pub fn shipped() -> Vec<Record> {
    CORPUS.entries().iter().flat_map(records).collect()
}

#[test]
fn every_finding_of_the_corpus_is_shipped() {
    let cases = |records: Vec<Record>| records.into_iter().map(|record| (record.path, record.case.to_json()));
    let stored = Record::all(Path::new("corpus"), &mut Default::default()).unwrap();
    assert!(stored.len() > 250);
    assert!(cases(shipped()).collect::<std::collections::BTreeSet<_>>() == cases(stored).collect());
}
