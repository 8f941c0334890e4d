//! `check` runs a file that meets a bug with a fix once more, on a mended copy of the TVM under test.

use std::cell::RefCell;

use anyhow::{Result, bail};
use serde::Serialize;

use super::Output;
use crate::case::Verdict;
use crate::error::Error;
use crate::oracle::Harness;
use crate::route::Route;
use crate::triage::Outcome;
use crate::triage::fixes::{Fix, Mended};

/// The TVM with all fixes that apply to it, which serves all files.
#[derive(Default)]
pub struct MendedTvm(RefCell<Option<Box<Mended>>>);

#[derive(Serialize)]
struct TriedFix<'a> {
    name: &'a str,
    /// The file's verdict on the mended TVM.
    verdict: Option<Verdict>,
    /// What is wrong there, or why it has no verdict.
    detail: Option<String>,
}

impl MendedTvm {
    fn outcome(
        &self,
        tested: &mut Harness,
        route: Route,
        fix: &Fix,
        judge: impl FnOnce(&mut Harness) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let mut slot = self.0.borrow_mut();
        let mended = slot.take().map_or_else(|| Mended::new(tested, route, Fix::all()).map(Box::new), Ok)?;
        let mended = slot.insert(mended);
        match mended.stale.iter().find(|stale| stale.name == fix.name) {
            Some(stale) => bail!("it does not apply to this TVM: {}", stale.reason),
            None => judge(&mut mended.harness),
        }
    }

    /// Adds what the fixes make of a file, if its known bug has one. `judge` checks it on another TVM.
    /// Where that fails, the verdict on the TVM under test still stands.
    pub fn adding(
        &self,
        output: Output,
        tested: &mut Harness,
        outcome: &Outcome,
        judge: impl FnOnce(&mut Harness) -> Result<Outcome>,
    ) -> Result<Output> {
        let Some(fix) = outcome.known.as_ref().and_then(|known| Fix::ending(&known.id)) else { return Ok(output) };
        let (verdict, detail) = match self.outcome(tested, outcome.route, fix, judge) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Interrupted)) => return Err(error),
            Err(error) => (None, Some(format!("{error:#}"))),
            Ok(Outcome { verdict, title, detail, .. }) => {
                (Some(verdict), (!verdict.is_correct()).then(|| title.unwrap_or(detail)))
            }
        };
        let result = match verdict {
            Some(verdict) => {
                format!("was tried on this file. With all fixes (`quantfuzz patch --out DIR`) its verdict is {verdict}")
            }
            None => "could not be tried".into(),
        };
        let ending = detail.as_ref().map_or(".".into(), |detail| format!(": {detail}"));
        let text = format!("{}\n\nThe fix {} {result}{ending}", output.text, fix.name);
        Output { text, ..output }.with("fix", &TriedFix { name: &fix.name, verdict, detail })
    }
}
