//! What has become of a finding since it was first seen.

use std::time::SystemTime;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Verdict;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    #[default]
    Open,
    Filed,
    WontFix,
    Duplicate,
    Fixed,
}

/// A time, and the TVM that was then under test.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment {
    /// In UTC, as RFC 3339 writes it, so that the order of the texts is that of the times.
    pub time: String,
    /// The commit of that TVM, or a digest of its files.
    pub revision: Option<String>,
}

/// A change of state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub state: State,
    #[serde(flatten)]
    pub moment: Moment,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Life {
    pub state: State,
    /// Where it is filed.
    pub link: Option<String>,
    /// The verdict that a fixed bug gave.
    pub was: Option<Verdict>,
    pub first_seen: Option<Moment>,
    pub last_seen: Option<Moment>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Event>,
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

pub fn now() -> String {
    timestamp(SystemTime::now())
}

impl Moment {
    pub fn now(revision: Option<String>) -> Self {
        Self { time: now(), revision }
    }
}

impl Life {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// When it was found, or when its state last changed.
    pub fn last_news(&self) -> Option<&str> {
        self.history.last().map(|event| &event.moment).or(self.first_seen.as_ref()).map(|moment| &*moment.time)
    }

    pub(super) fn last_change(&self) -> (Option<&str>, bool) {
        (self.history.last().map(|event| &*event.moment.time), self.state != State::Open)
    }

    /// Adds the sightings and the history of another record of the same bug.
    pub(super) fn join(&mut self, other: &Self) {
        self.first_seen = [&self.first_seen, &other.first_seen].into_iter().flatten().min().cloned();
        self.last_seen = self.last_seen.clone().max(other.last_seen.clone());
        let more = other.history.iter().filter(|event| !self.history.contains(event)).cloned().collect_vec();
        self.history.extend(more);
        self.history.sort_by(|a, b| a.moment.time.cmp(&b.moment.time));
        self.link = self.link.take().or(other.link.clone());
    }
}
