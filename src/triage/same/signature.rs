//! How a bug shows, apart from the graph that shows it.

use std::fmt;

use crate::case::Expected;
use crate::oracle::{Bug, Crash, Kind, Side, Symptom};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Signature {
    Wrong(Kind, Option<Side>),
    Crash {
        /// Its class, its stage and what it says. One that ends in an ellipsis is known only so far.
        error: String,
        /// Its innermost frames. A record has none, since another TVM may have other names for them.
        frames: Option<String>,
    },
}

/// Whether two errors are one, as far as the first is known.
fn is_same_error(own: &str, other: &str) -> bool {
    let is_said = !other.ends_with(": ");
    own == other
        || own.strip_suffix('…').is_some_and(|own| is_said && (other.starts_with(own) || own.starts_with(other)))
}

impl Signature {
    pub fn of(bug: &Bug) -> Self {
        match &bug.symptom {
            Symptom::Wrong(violation) => Self::Wrong(violation.kind, violation.side()),
            Symptom::Crash(crash) => Self::of_crash(crash),
        }
    }

    pub fn of_crash(crash: &Crash) -> Self {
        Self::Crash { error: crash.error(), frames: crash.frames() }
    }

    pub fn recorded(expected: &Expected) -> Option<Self> {
        expected.signature.as_deref().map(Self::parse)
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Self {
        let (kind, side) = text.split_once(' ').unwrap_or((text, ""));
        match serde_json::from_value(kind.into()) {
            Ok(kind) => Self::Wrong(kind, serde_json::from_value(side.into()).ok()),
            Err(_) => Self::Crash { error: text.into(), frames: None },
        }
    }

    /// Without the frames, for which another TVM may have other names.
    pub fn placeless(self) -> Self {
        if let Self::Crash { error, .. } = self { Self::Crash { error, frames: None } } else { self }
    }

    /// Whether `other` is this one, as far as this one is known.
    pub fn matches(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Wrong(kind, side), Self::Wrong(same, theirs)) => kind == same && (side.is_none() || side == theirs),
            (Self::Crash { error, frames }, Self::Crash { error: said, frames: theirs }) => {
                is_same_error(error, said) && (frames.is_none() || frames == theirs)
            }
            _ => false,
        }
    }

    /// Whether a bug that shows as `self` may show as `other` on milder inputs.
    pub fn includes(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Wrong(own, _), Self::Wrong(milder, _)) if own != milder && own.includes(*milder))
            || self.matches(other)
    }

    /// As `matches`, for a model and a copy of its nodes. An error may quote their tensors, which have other names.
    pub fn is_like_with_other_names(&self, other: &Self) -> bool {
        /// The class, "in", the stage, and four of its own.
        const OPENING_WORDS: usize = 7;
        let (Self::Crash { error, frames }, Self::Crash { error: said, frames: theirs }) = (self, other) else {
            return self == other;
        };
        frames == theirs && error.split(' ').take(OPENING_WORDS).eq(said.split(' ').take(OPENING_WORDS))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wrong(kind, Some(side)) => write!(f, "{kind} {side}"),
            Self::Wrong(kind, None) => kind.fmt(f),
            Self::Crash { error, .. } => f.write_str(error),
        }
    }
}
