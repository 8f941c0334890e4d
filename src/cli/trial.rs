//! `check` runs a file that meets a bug with a fix once more, on a mended copy of the TVM under test.

use std::cell::RefCell;

use anyhow::Result;
use serde::Serialize;
use tempfile::TempDir;

use super::flags::Flags;
use super::{Output, ToolchainArguments};
use crate::case::Verdict;
use crate::error::Error;
use crate::oracle::Harness;
use crate::triage::Outcome;
use crate::triage::fixes::{Fix, Mending, Patch, Stale};

/// A TVM with all fixes that apply to it.
struct Mended {
    harness: Harness,
    stale: Vec<Stale>,
    /// It must outlive the harness's workers.
    _folder: TempDir,
}

/// One mended TVM serves all files.
#[derive(Default)]
pub struct Trials(RefCell<Option<Mended>>);

#[derive(Serialize)]
struct Trial<'a> {
    name: &'a str,
    /// The file's verdict on the mended TVM.
    verdict: Option<Verdict>,
    /// What is wrong there, or why it has no verdict.
    detail: Option<String>,
}

fn mend(flags: &Flags, harness: &mut Harness, outcome: &Outcome) -> Result<Mended> {
    let (tvm, own) = (harness.versions(outcome.route)?.installation, &flags.toolchain);
    let patch = Patch::new(&tvm.package, Fix::all());
    let folder = Mending { tvm: &tvm, tvm_path: own.tvm_path.as_deref(), patch: &patch }.scratch()?;
    let toolchain = ToolchainArguments { python: own.python.clone(), tvm_path: Some(folder.path().into()), ..*own };
    Ok(Mended { harness: toolchain.harness(&flags.compilation.deployment)?, stale: patch.stale, _folder: folder })
}

impl Trials {
    fn outcome(
        &self,
        flags: &Flags,
        harness: &mut Harness,
        (outcome, fix): (&Outcome, &Fix),
        judge: impl FnOnce(&mut Harness) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let mut slot = self.0.borrow_mut();
        let mended = match slot.take() {
            Some(mended) => slot.insert(mended),
            None => slot.insert(mend(flags, harness, outcome)?),
        };
        match mended.stale.iter().find(|stale| stale.name == fix.name) {
            Some(stale) => anyhow::bail!("it does not apply to this TVM: {}", stale.reason),
            None => judge(&mut mended.harness),
        }
    }

    /// Adds what the fixes make of a file, if its known bug has one. `judge` checks it on another TVM.
    /// A trial that cannot be made leaves the verdict standing.
    pub fn adding(
        &self,
        output: Output,
        (flags, harness): (&Flags, &mut Harness),
        outcome: &Outcome,
        judge: impl FnOnce(&mut Harness) -> Result<Outcome>,
    ) -> Result<Output> {
        let Some(fix) = outcome.known.as_ref().and_then(|known| Fix::ending(&known.id)) else { return Ok(output) };
        let (said, verdict, detail) = match self.outcome(flags, harness, (outcome, fix), judge) {
            Err(error) if matches!(error.downcast_ref(), Some(Error::Interrupted)) => return Err(error),
            Err(error) => (format!("was not tried, since {error:#}"), None, Some(format!("{error:#}"))),
            Ok(Outcome { verdict, title, detail, .. }) => {
                let rest = (!verdict.is_correct()).then(|| title.unwrap_or(detail));
                let said = match &rest {
                    None => {
                        format!("was tried: on the TVM that `quantfuzz patch --out DIR` writes, this file is {verdict}")
                    }
                    Some(rest) => format!("was tried with all others, and this file is then {verdict}: {rest}"),
                };
                (said, Some(verdict), rest)
            }
        };
        let text = format!("{}\n\nThe fix {} {said}.", output.text, fix.name);
        Output { text, ..output }.with("fix", &Trial { name: &fix.name, verdict, detail })
    }
}
