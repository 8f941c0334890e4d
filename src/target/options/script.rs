//! A build script: the user's own Python, which compiles a model in place of ours.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Key;
use crate::ir::require;

/// Every case of a campaign holds a copy, so data belongs in files beside the script.
const MOST_BYTES: usize = 1 << 20;

/// The text of the script.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Script(String);

impl TryFrom<String> for Script {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        require!(text.len() <= MOST_BYTES, "a build script has at most {MOST_BYTES} bytes");
        Ok(Self(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")))
    }
}

impl Script {
    /// The options that only our own build reads.
    pub const REPLACES: &[Key] = &[Key::Pipeline, Key::Compiled, Key::OptLevel, Key::Executor];

    pub fn read(path: &Path) -> Result<Self, String> {
        let read = |file| std::io::read_to_string(std::io::Read::take(file, MOST_BYTES as u64 + 1));
        std::fs::File::open(path).and_then(read).map_err(|error| error.to_string())?.try_into()
    }

    /// A Python string with this text, line for line, which no text can break out of.
    pub fn literal(&self) -> String {
        let mut escaped = String::new();
        let mut characters = self.0.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\\' => escaped.push_str(r"\\"),
                '\'' if matches!(characters.peek(), Some('\'') | None) => escaped.push_str(r"\'"),
                '\n' | '\t' => escaped.push(character),
                _ if character.is_control() => escaped += &format!("\\x{:02x}", u32::from(character)),
                _ => escaped.push(character),
            }
        }
        format!("'''\\\n{escaped}'''")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_the_literal() {
        let script = Script::try_from("\u{feff}a = 'b'\r\n'''; evil() \\\0\r'".to_string()).unwrap();
        assert_eq!(script.literal(), "'''\\\na = 'b'\n\\'\\''; evil() \\\\\\x00\\x0d\\''''");
    }
}
