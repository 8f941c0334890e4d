//! Who is to blame for a run that gave no outputs.

use super::Crash;
use crate::case::Verdict;
use crate::route::Route;
use crate::runner::{Failure, Stage};
use crate::target::{Options, device};

#[derive(Clone, Debug)]
pub enum Stop {
    /// TVM crashed or hung.
    Bug(Crash),
    /// TVM says that it does not support it.
    Refusal(Crash),
    /// Another verdict that is no bug, and its reason.
    Unjudged(Verdict, String),
}

impl Stop {
    pub fn of(failure: Failure, route: Route, options: &Options) -> Self {
        let crash = Crash::new(failure);
        let in_tvm = crash.failure.stage.is_tvm();
        if crash.failure.kind == device::DEVICE_ERROR {
            Self::Unjudged(Verdict::Undecided, crash.failure.message)
        } else if crash.is_external() || (crash.is_timeout() && !in_tvm) {
            Self::Unjudged(Verdict::Undecided, format!("the worker could not go on: {}", crash.title()))
        } else if !in_tvm {
            Self::Unjudged(Verdict::ReferenceFault, format!("{} fails: {}", route.reference(), crash.title()))
        } else if options.is_emulated() && crash.failure.died && crash.failure.stage == Stage::Run {
            // The emulator shares the process, and takes nearly all of its time.
            Self::Unjudged(Verdict::Undecided, format!("the emulator could not go on: {}", crash.title()))
        } else if crash.is_illegal_instruction() && device::may_lack_instructions(options) {
            Self::Unjudged(Verdict::Undecided, device::LACKS_INSTRUCTION.into())
        } else if crash.is_refusal() {
            Self::Refusal(crash)
        } else {
            Self::Bug(crash)
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Bug(crash) => crash.verdict(),
            Self::Refusal(_) => Verdict::Unsupported,
            Self::Unjudged(verdict, _) => *verdict,
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Bug(crash) => crash.title(),
            Self::Refusal(crash) => crash.gist.clone(),
            Self::Unjudged(_, reason) => reason.clone(),
        }
    }
}
