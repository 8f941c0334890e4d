//! One change to one file. It holds none of the file's text: a digest recognizes its place.

use std::ops::Range;

use itertools::Itertools;

use crate::digest;

/// How many lines on either side of a change its digest covers.
const CONTEXT: usize = 3;

#[derive(Clone, Debug)]
pub struct Edit {
    /// Within the package `tvm`.
    pub file: String,
    /// The lines that it replaces or changes, from 0. An insertion of whole lines has none.
    lines: Range<usize>,
    /// The characters that it replaces, if it changes a part of one line.
    columns: Option<Range<usize>>,
    digest: String,
    text: Vec<String>,
}

/// Reads `7` or `7-9`, which count from 1 and include their end, as what is replaced or as the gap after it.
fn range(text: &str, is_after: bool) -> Option<Range<usize>> {
    let (first, last) = text.split_once('-').filter(|_| !is_after).unwrap_or((text, text));
    let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
    if is_after { Some(last..last) } else { (1..=last).contains(&first).then(|| first - 1..last) }
}

impl Edit {
    /// Reads the `PLACE DIGEST` of a line that begins with `after` or `replace`.
    pub fn parse(file: &str, is_after: bool, heading: &str) -> Option<Self> {
        let (place, digest) = heading.split_once(' ')?;
        let (lines, columns) = match place.split_once(':') {
            Some((line, columns)) => {
                (range(line, false).filter(|lines| lines.len() == 1)?, Some(range(columns, is_after)?))
            }
            None => (range(place, is_after)?, None),
        };
        Some(Self { file: file.into(), lines, columns, digest: digest.into(), text: vec![] })
    }

    pub fn add(&mut self, line: &str) {
        self.text.push(line.into());
    }

    pub fn text(&self) -> String {
        match self.columns {
            Some(_) => self.text.join("\n"),
            None => self.text.iter().map(|line| format!("{line}\n")).collect(),
        }
    }

    /// The digest that it would have if it began at this line.
    fn digest_at(&self, lines: &[&str], start: usize) -> String {
        let end = lines.len().min(start + self.lines.len() + CONTEXT);
        digest(lines[start.saturating_sub(CONTEXT).min(end)..end].concat())
    }

    /// The bytes that it replaces: at its own lines, or else at the only place that has its digest.
    pub fn find(&self, source: &str) -> Result<Range<usize>, String> {
        let lines = source.split_inclusive('\n').collect_vec();
        let fits =
            |&start: &usize| start + self.lines.len() <= lines.len() && self.digest_at(&lines, start) == self.digest;
        let start = Some(self.lines.start).filter(fits).or_else(|| (0..=lines.len()).filter(fits).exactly_one().ok());
        let place = format!("{}:{}", self.file, self.lines.end.min(self.lines.start + 1));
        let start = start.ok_or_else(|| {
            let found = self.digest_at(&lines, self.lines.start);
            format!("the lines at {place} have changed (their digest is {found}, not {})", self.digest)
        })?;
        let offset = |line: usize| lines[..line].iter().map(|line| line.len()).sum::<usize>();
        let Some(columns) = &self.columns else { return Ok(offset(start)..offset(start + self.lines.len())) };
        let byte = |column: usize| {
            let within = lines[start].char_indices().nth(column).ok_or(format!("{place} has no column {column}"))?;
            Ok::<_, String>(offset(start) + within.0)
        };
        Ok(byte(columns.start)?..byte(columns.end)?)
    }
}
