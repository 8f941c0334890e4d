//! The files of a folder that cannot be read. They are named and left as they are, and block nothing.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Unreadable {
    pub path: String,
    pub reason: String,
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "skipped {}: {}", self.path, self.reason)
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Skipped(pub Vec<Unreadable>);

impl Skipped {
    pub fn has(&self, path: &Path) -> bool {
        self.0.iter().any(|file| file.path == path.to_string_lossy())
    }

    /// What was read from `path`, or nothing, with a note of why.
    pub fn or_note<T>(&mut self, path: &Path, read: Result<T>) -> Option<T> {
        let error = match read {
            Ok(contents) => return Some(contents),
            Err(error) => error.to_string(),
        };
        if !self.has(path) {
            let path = path.display().to_string();
            let reason = error.strip_prefix(&format!("{path}: ")).unwrap_or(&error).into();
            self.0.push(Unreadable { path, reason });
        }
        None
    }
}
