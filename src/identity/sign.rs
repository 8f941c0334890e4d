//! How a bug shows, apart from the graph that shows it.

use std::fmt;

use crate::digest;
use crate::judge::{Bug, Kind, Symptom};

const SILENT: &str = "silent-";
const ANONYMOUS: &str = "anonymous-";

/// A crash holds its verdict and the fingerprint of its error. Cases store a sign as text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sign {
    Wrong(Kind),
    /// The error names a place and a cause, which identify the bug whatever the graph.
    Crash(String),
    /// The error names no cause, so the graph's features must tell.
    Silent(String),
    /// The error names no place, so the graph's operators and features must tell.
    Anonymous(String),
}

impl Sign {
    pub fn of(bug: &Bug) -> Self {
        let crash = match &bug.symptom {
            Symptom::Wrong(violation) => return Self::Wrong(violation.kind),
            Symptom::Crash(crash) => crash,
        };
        let fingerprint = format!("{}-{}", bug.verdict(), digest(&crash.signature()));
        if crash.is_anonymous() {
            Self::Anonymous(fingerprint)
        } else if crash.is_silent() {
            Self::Silent(fingerprint)
        } else {
            Self::Crash(fingerprint)
        }
    }

    pub fn parse(text: &str) -> Self {
        if let Ok(kind) = serde_json::from_value(text.into()) {
            Self::Wrong(kind)
        } else if let Some(fingerprint) = text.strip_prefix(ANONYMOUS) {
            Self::Anonymous(fingerprint.into())
        } else if let Some(fingerprint) = text.strip_prefix(SILENT) {
            Self::Silent(fingerprint.into())
        } else {
            Self::Crash(text.into())
        }
    }

    /// Whether the sign alone identifies the bug, whatever the graph.
    pub fn is_telling(&self) -> bool {
        matches!(self, Self::Crash(_) | Self::Wrong(Kind::Calibration))
    }

    /// Whether a bug that shows as `self` may show as `other` on milder inputs.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Wrong(own), Self::Wrong(other)) => own.includes(*other),
            _ => self == other,
        }
    }
}

impl fmt::Display for Sign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wrong(kind) => kind.fmt(f),
            Self::Crash(fingerprint) => f.write_str(fingerprint),
            Self::Silent(fingerprint) => write!(f, "{SILENT}{fingerprint}"),
            Self::Anonymous(fingerprint) => write!(f, "{ANONYMOUS}{fingerprint}"),
        }
    }
}
