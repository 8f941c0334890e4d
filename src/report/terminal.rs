//! Text for a terminal or a log.

use std::fmt::Display;

use comfy_table::{Table, presets};
use itertools::Itertools;

use crate::case::{Expected, Life, Moment, State};
use crate::store::{Group, Record, Summary};
use crate::triage::{Finding, KnownAs, Location, Outcome, Replayed, Status, Suspect};

const SHOWN_SUSPECTS: usize = 3;
const WIDTH: usize = 110;

/// Text from a model or from TVM, without the control characters that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).collect()
}

pub fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).join("\n")
}

pub fn table(header: impl IntoIterator<Item = impl ToString>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().map(|name| name.to_string())).add_rows(rows);
    table.trim_fmt()
}

/// The text, or its start if it is longer than a line.
pub fn clipped(text: &str) -> String {
    if text.chars().count() > WIDTH { format!("{text:.0$}…", WIDTH - 1) } else { text.into() }
}

/// The top suspect, or else the first pass that is wrong.
fn place(summary: &Summary) -> Option<String> {
    let pass = summary.pass.as_ref().map(|pass| format!("the pass {pass}"));
    summary.suspects.first().map(Suspect::to_string).or(pass)
}

/// The first wrong pass, and the top suspects with their lines of source.
pub fn location(location: &Location) -> String {
    let suspect = |(rank, suspect): (usize, &Suspect)| {
        let quoted = suspect.quoted().map(|source| format!("\n     {source}")).unwrap_or_default();
        format!("{rank}. {suspect}: {}{quoted}", suspect.reason)
    };
    location.assurance().into_iter().chain((1..).zip(&location.suspects).take(SHOWN_SUSPECTS).map(suspect)).join("\n")
}

/// A cause by its title and its place.
pub fn cause(group: &Group) -> String {
    let Summary { outcome, build_fault, minimized, .. } = group.first();
    let label = if *build_fault { "no bug of TVM's".into() } else { outcome.verdict.to_string() };
    let title = clipped(&format!("{label}: {}", outcome.title.as_deref().unwrap_or_default()));
    let place = place(group.first()).map(|place| format!("suspect: {place}"));
    let place = place.or((!minimized).then(|| "not minimized".into()));
    [title].into_iter().chain(place.as_deref().map(indent)).join("\n")
}

/// How many causes there are, with the faults of the toolchain's build apart.
pub fn count(causes: &[Group]) -> String {
    match causes.iter().filter(|group| group.first().build_fault).count() {
        0 => format!("{} cause(s)", causes.len()),
        faults => format!("{} cause(s) and {faults} fault(s) of the toolchain's build", causes.len() - faults),
    }
}

pub fn finding(finding: &Finding, summary: &Summary) -> String {
    let suspect = place(summary).map(|place| format!("suspect: {place}\n")).unwrap_or_default();
    let (Outcome { detail, .. }, subject) = (&summary.outcome, subject(&summary.outcome));
    let body = format!("{}\n{detail}\n{subject}\n{suspect}{}", finding.bug.case, summary.dir.display());
    let body = [body].into_iter().chain(summary.outcome.known.as_ref().map(known)).join("\n");
    format!("{}: {}\n{}", summary.outcome.verdict, finding.title, indent(&body))
}

/// A finding's state, with the link or the finding that it points at.
pub fn state(Expected { life, duplicate_of, .. }: &Expected) -> String {
    match (life.state, duplicate_of, &life.link) {
        (State::Duplicate, Some(original), _) => format!("a duplicate of {original}"),
        (state, _, Some(link)) => format!("{state} ({link})"),
        (state, ..) => state.to_string(),
    }
}

/// Its state, and all that has happened to it.
fn life(expected: &Expected) -> String {
    let Life { first_seen, last_seen, history, .. } = &expected.life;
    let line = |what: &dyn Display, Moment { time, revision }: &Moment| {
        format!("  {time}  {what}{}", revision.as_ref().map(|own| format!(", on the TVM of {own}")).unwrap_or_default())
    };
    let [first, last] = [("first seen", first_seen), ("last seen", last_seen)]
        .map(|(what, moment)| Some(line(&what, moment.as_ref()?)));
    let events = first.into_iter().chain(history.iter().map(|event| line(&event.state, &event.moment))).chain(last);
    [format!("State: {}", state(expected))].into_iter().chain(events.sorted()).join("\n")
}

fn known(KnownAs { id, comment, link, has_fix, .. }: &KnownAs) -> String {
    let fix = has_fix.then(|| format!("A fix exists: quantfuzz patch --out DIR {id}"));
    [format!("This is the known bug {id}.")].iter().chain(comment).chain(link).chain(&fix).join("\n  ")
}

/// All that is stored of a finding.
pub fn record(record: &Record) -> String {
    let Record { path, case, expected, evidence } = record;
    let rows = evidence.elements.iter().map(|element| {
        let mark = if element.is_legal { "" } else { "  <" };
        let expected = element.expected.clone().unwrap_or("-".into());
        vec![format!("{:?}", element.index), expected, element.legal.clone(), format!("{}{mark}", element.actual)]
    });
    let values = (rows.len() > 0).then(|| table(["element", case.route.reference(), "legal", "TVM"], rows));
    let tvm = expected.tvm.as_ref().map(|tvm| format!(" on TVM {tvm}")).unwrap_or_default();
    let state = if record.is_minimal() { "" } else { ", not minimized" };
    let parts = [
        format!("{}: {}", expected.bug_verdict(), record.title()),
        case.comment.clone().filter(|comment| comment != record.title()).unwrap_or_default(),
        indent(&case.to_string()),
        evidence.error.as_deref().map_or(evidence.detail.clone(), indent),
        values.unwrap_or_default(),
        location(&evidence.location),
        evidence.variations.iter().join("\n"),
        life(expected),
        format!("{}{tvm}{state}\n{}", record.id(), record.folder().unwrap_or(path).display()),
    ];
    parts.iter().filter(|part| !part.is_empty()).join("\n\n")
}

pub fn outcome(outcome: &Outcome) -> String {
    let said = match &outcome.title {
        Some(title) if title.contains(&outcome.detail) => format!("{}: {title}", outcome.verdict),
        Some(title) => format!("{}: {title}\n  {}", outcome.verdict, outcome.detail),
        None => format!("{}: {}", outcome.verdict, outcome.detail),
    };
    [said].into_iter().chain(outcome.known.as_ref().map(|bug| indent(&known(bug)))).join("\n")
}

/// The route and the TVM that a verdict is about.
pub fn subject(outcome: &Outcome) -> String {
    format!("on {}, with TVM {}", outcome.route, outcome.tvm.as_deref().unwrap_or_default())
}

/// What a case recorded, and what it gives now.
pub fn change(result: &Replayed) -> String {
    let named = |verdict, id: &Option<String>| {
        format!("{verdict}{}", id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default())
    };
    let before = result.expected.as_ref().map_or("no bug".into(), |expected| {
        named(expected.verdict, &expected.id.clone().filter(|_| !expected.is_fixed()))
    });
    format!(
        "expected {before}, but TVM {} gives {}",
        result.outcome.tvm.as_deref().unwrap_or_default(),
        named(result.outcome.verdict, &result.outcome.id)
    )
}

pub fn replayed(result: &Replayed) -> String {
    let line = format!(
        "{:9} {:15} {}",
        result.status.to_string(),
        result.outcome.verdict.to_string(),
        result.outcome.path.display()
    );
    match result.status {
        Status::Expected => line,
        Status::Skipped => format!("{line}\n  {}", result.outcome.detail),
        Status::Regressed | Status::Fixed => format!("{line}\n  {}\n  {}", change(result), result.outcome.detail),
    }
}
