//! The case format on disk.

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{Case, Expected, Sample, VERSION};
use crate::error::CaseError;
use crate::ir::Graph;
use crate::route::Route;
use crate::target::Options;

const LINE_WIDTH: usize = 110;

/// JSON with one line for each value that is short or a list of numbers.
pub fn pretty(value: &impl Serialize) -> String {
    // Going through text keeps the shortest form of each `f32`.
    let text = serde_json::to_string(value).expect("keys are strings");
    layout(&serde_json::from_str(&text).expect("just written"), 0) + "\n"
}

fn members(value: &Value, write: impl Fn(&Value) -> String) -> Option<(char, Vec<String>, char)> {
    match value {
        Value::Array(items) => Some(('[', items.iter().map(write).collect(), ']')),
        Value::Object(fields) => {
            let field = |(key, value): (&String, _)| format!("{}: {}", Value::from(key.as_str()), write(value));
            Some(('{', fields.iter().map(field).collect(), '}'))
        }
        _ => None,
    }
}

fn inline(value: &Value) -> String {
    members(value, inline)
        .map_or_else(|| value.to_string(), |(open, items, close)| format!("{open}{}{close}", items.join(", ")))
}

fn layout(value: &Value, depth: usize) -> String {
    let line = inline(value);
    let is_numbers = value.as_array().is_some_and(|items| items.iter().all(Value::is_number));
    if is_numbers || (depth > 0 && line.len() <= LINE_WIDTH) {
        return line;
    }
    let Some((open, items, close)) = members(value, |item| layout(item, depth + 1)) else { return line };
    let indent = "  ".repeat(depth);
    format!("{open}\n{}\n{indent}{close}", items.iter().map(|item| format!("{indent}  {item}")).join(",\n"))
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, CaseError> {
    let mut json = serde_json::Deserializer::from_str(text);
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        let place = error.path().to_string();
        CaseError::new(if matches!(&*place, "." | "?") { "case".into() } else { place }, error.inner().to_string())
    })?;
    json.end().map_err(|error| CaseError::new("case", error.to_string()))?;
    Ok(parsed)
}

fn check_version(version: u32) -> Result<(), CaseError> {
    if (1..=VERSION).contains(&version) {
        return Ok(());
    }
    let reason =
        format!("this quantfuzz reads formats 1 to {VERSION}, not {version}; a newer case needs a newer quantfuzz");
    Err(CaseError::new("version", reason))
}

/// A case as it is written, which may be invalid.
#[derive(Deserialize)]
#[serde(transparent)]
struct Unchecked(#[serde(with = "Fields")] Case);

impl Unchecked {
    /// With the options that its version leaves unsaid.
    fn completed(self) -> Case {
        let Self(mut case) = self;
        case.options.skip_legalize |= case.version == 1 && case.options.canonicalize;
        case
    }
}

#[derive(Deserialize, Serialize)]
#[serde(remote = "Case", deny_unknown_fields)]
struct Fields {
    version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    route: Route,
    #[serde(default, serialize_with = "only_chosen")]
    options: Options,
    graph: Graph,
    samples: Vec<Sample>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expected: Option<Expected>,
}

fn only_chosen<S: Serializer>(options: &Options, serializer: S) -> Result<S::Ok, S::Error> {
    options.chosen().serialize(serializer)
}

impl Serialize for Case {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.version > 1 {
            return Fields::serialize(self, serializer);
        }
        let options = Options { skip_legalize: false, ..self.options.clone() };
        Fields::serialize(&Self { options, ..self.clone() }, serializer)
    }
}

impl<'de> Deserialize<'de> for Case {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let case = Unchecked::deserialize(deserializer)?.completed();
        check_version(case.version).and_then(|()| case.types()).map_err(serde::de::Error::custom)?;
        Ok(case)
    }
}

impl Case {
    /// Reads and validates a case.
    pub fn from_json(text: &str) -> Result<Self, CaseError> {
        #[derive(Deserialize)]
        #[serde(expecting = "a quantfuzz case")]
        struct Header {
            version: u32,
        }
        // Editors on Windows begin a file with a byte order mark.
        let text = text.trim_start_matches('\u{feff}');
        let Header { version } = parse(text)?;
        check_version(version)?;
        let case = parse::<Unchecked>(text)?.completed();
        case.types()?;
        Ok(case)
    }

    pub fn to_json(&self) -> String {
        pretty(self)
    }
}
