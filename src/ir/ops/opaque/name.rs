//! The names in an opaque node. A case may come from a stranger, so each is checked before a program has it.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::ir::require;

const LONGEST: usize = 80;
const DOMAINS: [&str; 3] = ["ai.onnx", "ai.onnx.ml", "com.microsoft"];
const NAMESPACES: [&str; 2] = ["aten", "quantized"];
/// Parts of the names of operators that reach outside their tensors: to files, the terminal or a library.
const EFFECTS: [&str; 5] = ["file", "save", "load", "print", "EPContext"];
/// The only operators with names like Python's own attributes.
const BITWISE: [&str; 5] = ["and", "or", "xor", "lshift", "rshift"];

/// An operator's name. It lives as long as those of our own operators do, so it can stand where they do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Name(&'static str);

impl Name {
    pub fn new(text: &str) -> Result<Self, String> {
        static KNOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        text.splitn(2, "::").try_for_each(|part| identifier(part).map(drop))?;
        require!(!EFFECTS.iter().any(|effect| text.contains(effect)), "{text} does more than compute");
        let mut known = KNOWN.lock().expect("no holder panics");
        let name = known.get(text).copied().unwrap_or_else(|| text.to_string().leak());
        known.insert(name);
        Ok(Self(name))
    }

    pub fn get(self) -> &'static str {
        self.0
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

pub fn identifier(text: &str) -> Result<&str, String> {
    let is_word = text.len() <= LONGEST && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    require!(is_word && text.starts_with(|first: char| !first.is_ascii_digit()), "{text:?} is not a name");
    Ok(text)
}

/// The operator, and the keyword that names its domain if it needs one.
pub fn in_onnx(name: Name, domain: &str) -> Result<(&'static str, String), String> {
    require!(domain.is_empty() || DOMAINS.contains(&domain), "ONNX Runtime has no domain {domain:?}");
    Ok((identifier(name.0)?, if domain.is_empty() { String::new() } else { format!(", domain={domain:?}") }))
}

/// The expression of the operator.
pub fn in_torch(name: Name, overload: &str) -> Result<String, String> {
    let known = name.0.split_once("::").filter(|(namespace, _)| NAMESPACES.contains(namespace));
    let (namespace, op) = known.ok_or_else(|| format!("{} is no operator of {}", name.0, NAMESPACES.join(" or ")))?;
    let is_bitwise = BITWISE.contains(&op.trim_matches('_').trim_start_matches('i'));
    require!(is_bitwise || !op.starts_with("__"), "{op} is not an operator");
    require!(!overload.starts_with('_'), "{overload:?} is not an overload");
    Ok(format!("torch.ops.{namespace}.{op}.{}", if overload.is_empty() { "default" } else { identifier(overload)? }))
}
