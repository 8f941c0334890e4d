//! Brings the records of formats 1 and 2 up to today's as they are loaded. Their files stay as they are.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::case::{Case, Expected, Life, State, Verdict};
use crate::oracle::without_variables;
use crate::triage::Signature;

/// The error in the title of a crash.
static TITLED_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\w+|exit status \d+) in (convert|compile|run)(?:: (.+))?").expect("a valid pattern")
});
/// A title's error is cut short or goes on with the bug's features, so only this much of it counts.
const TITLED_CHARACTERS: usize = 60;

/// Format 2 kept other forms of a finding in `twins/`, with their id as their name and the finding's in their comment.
fn twin(case: &Case, path: &Path) -> Option<Expected> {
    path.parent().filter(|folder| folder.ends_with("twins"))?;
    let (id, original) = (path.file_stem()?.to_str()?, case.comment.as_ref()?.strip_prefix("Another form of ")?);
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
        life: Life { state: State::Duplicate, ..Life::default() },
        ..Expected::new(if symptom == "drift" { Verdict::Rounding } else { Verdict::WrongResult })
    })
}

fn signature(symptom: &str, title: &str) -> Option<String> {
    if let Signature::Wrong(..) = Signature::parse(symptom) {
        let side = [" low", " high"].into_iter().find(|side| title.contains(&format!("is one step{side}")));
        return Some(format!("{symptom}{}", side.unwrap_or_default()));
    }
    let parts = TITLED_ERROR.captures(title)?;
    let said = parts.get(3).map(|said| format!("{:.TITLED_CHARACTERS$}…", without_variables(said.as_str())));
    Some(format!("{} in {}: {}", &parts[1], &parts[2], said.unwrap_or_default()))
}

/// The case with a record that says in its fields what an older one said in its id and its title.
pub fn migrated(case: Case, path: &Path) -> Case {
    let old = case.expected.clone().or_else(|| twin(&case, path)).filter(|expected| expected.signature.is_none());
    let Some(old @ Expected { id: Some(id), symptom: Some(symptom), .. }) = &old else { return case };
    let title = old.title.as_deref().unwrap_or_default();
    let is_named = |op: &&str| id.contains(&format!("-{}-{symptom}-", op.replace("::", "_")));
    let blamed_op = case.graph.nodes.iter().map(|node| node.op.name()).find(is_named).map(String::from);
    let (signature, build_fault) = (signature(symptom, title), title.starts_with("this build's LLVM"));
    case.recording(Expected { signature, blamed_op, build_fault, ..old.clone() })
}
