//! Targets, as TVM's users write them and as cases record them.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Cpu;
use crate::ir::require;

/// What `aarch64` is short for.
const AARCH64: &str = "llvm -mtriple=aarch64-linux-gnu -mattr=+neon";
/// What `android` is short for. dlight knows a phone by its host.
const ANDROID: &str = r#"{"kind": "opencl", "host": {"kind": "llvm", "mtriple": "aarch64-linux-android"}}"#;
const GPU_KINDS: [&str; 6] = ["cuda", "opencl", "metal", "vulkan", "rocm", "webgpu"];
/// The attributes that are lists, and those that are text even where it is all digits.
const LISTS: [&str; 4] = ["keys", "libs", "mattr", "cl-opt"];
const TEXTS: [&str; 4] = ["mcpu", "model", "device", "arch"];

/// What `tvm.target.Target` takes: an object with a `kind`, or the name of a tag.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Target(Value);

/// A target that is more than a name for this machine's processor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub target: Target,
    /// Whether its code runs on an RPC server. A case never says on which.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rpc: bool,
    /// Whether it is a GPU whose kernels run in an emulator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
}

/// What `--target` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Processor {
    Local(Cpu),
    Other(Target),
}

impl TryFrom<Value> for Target {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let is_tag = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
        let is_target = value.as_str().map_or(value["kind"].is_string() || value["tag"].is_string(), is_tag);
        require!(is_target, "a target is an object with a \"kind\", or the name of one of TVM's tags");
        Ok(Self(value))
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null => "None".into(),
        Value::Bool(is_true) => crate::ir::python::boolean(*is_true).into(),
        Value::Array(items) => format!("[{}]", items.iter().map(literal).format(", ")),
        Value::Object(fields) => {
            let field = |(key, value): (&String, &Value)| format!("{}: {}", literal(&json!(key)), literal(value));
            format!("{{{}}}", fields.iter().map(field).format(", "))
        }
        // JSON's strings and numbers are Python's too.
        Value::Number(_) | Value::String(_) => value.to_string().replace('\'', r"\x27"),
    }
}

impl Target {
    /// LLVM's target for a processor by name. Which one `host` is, only this machine can say.
    pub fn of(cpu: &Cpu) -> Self {
        Self(match cpu.name() {
            "generic" | "host" => json!({"kind": "llvm"}),
            name => json!({"kind": "llvm", "mcpu": name}),
        })
    }

    pub fn is_llvm(&self) -> bool {
        self.0["kind"] == "llvm"
    }

    pub fn is_webgpu(&self) -> bool {
        self.0["kind"] == "webgpu"
    }

    pub fn is_cuda(&self) -> bool {
        self.0["kind"] == "cuda"
            || self.0.as_str().or(self.0["tag"].as_str()).is_some_and(|tag| tag.starts_with("nvidia/"))
    }

    /// Whether it is a GPU, as far as that shows without TVM's table of tags.
    pub fn is_gpu(&self) -> bool {
        self.is_cuda() || GPU_KINDS.iter().any(|kind| self.0["kind"] == *kind)
    }

    /// As `--target` takes it, or else without its attributes.
    pub fn short_name(&self) -> String {
        let name = self.0.as_str().or(self.0["kind"].as_str()).or(self.0["tag"].as_str()).unwrap_or_default();
        if read(ANDROID).as_ref() == Ok(&self.0) { "android".into() } else { name.escape_debug().to_string() }
    }

    /// Whether it hands LLVM options of its own, some of which write files.
    pub fn has_llvm_options(&self) -> bool {
        self.0.to_string().contains("cl-opt")
    }

    /// As Python. With `is_fast`, LLVM's optimizations are off unless the target says otherwise.
    pub fn literal(&self, is_fast: bool) -> String {
        let mut target = self.0.clone();
        if let Some(fields) = target.as_object_mut().filter(|_| is_fast && self.is_llvm()) {
            fields.entry("opt-level").or_insert(0.into());
        }
        literal(&target)
    }
}

/// In TVM's older form, which is shorter to read than JSON.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bare = |value: &Value| value.to_string().replace(['"', '[', ']'], "");
        let Some(fields) = self.0.as_object() else { return f.write_str(&bare(&self.0)) };
        let word = |(key, value): (&String, _)| match key.as_str() {
            "kind" => bare(value),
            _ => format!("-{}={}", key.escape_debug(), bare(value)),
        };
        write!(f, "{}", fields.iter().sorted_by_key(|(key, _)| *key != "kind").map(word).format(" "))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.emulation() {
            Some(emulation) => f.write_str(&emulation),
            None => write!(f, "{}{}", self.target, if self.rpc { ", over RPC" } else { "" }),
        }
    }
}

/// One `-name=value` of a target's older form, which today's TVM no longer reads.
fn attribute(word: &str) -> Result<(String, Value), String> {
    require!(word.starts_with('-'), "{word:?} is no attribute; write them as in \"llvm -mcpu=skylake\"");
    let word = word.trim_start_matches('-');
    let (name, text) = word.split_once('=').unwrap_or((word, "true"));
    let text = text.trim_matches(['\'', '"']);
    let value = if LISTS.contains(&name) {
        text.split(',').collect()
    } else {
        let is_plain = |value: &Value| (value.is_i64() || value.is_boolean()) && !TEXTS.contains(&name);
        serde_json::from_str(&text.to_lowercase()).ok().filter(is_plain).unwrap_or(text.into())
    };
    Ok((name.into(), value))
}

fn read(text: &str) -> Result<Value, String> {
    let (first, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if text.starts_with('{') {
        serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
    } else if first == "aarch64" {
        read(&format!("{AARCH64} {rest}"))
    } else if text == "android" {
        read(ANDROID)
    } else if first.contains('/') {
        require!(rest.is_empty(), "a tag takes no attributes; write the target as JSON");
        Ok(first.into())
    } else {
        require!(!first.is_empty(), "a target is such as llvm, host, aarch64 or \"llvm -mcpu=skylake\"");
        let kind = Ok(("kind".into(), if first == "generic" { "llvm" } else { first }.into()));
        let fields: Map<_, _> = [kind].into_iter().chain(rest.split_whitespace().map(attribute)).try_collect()?;
        Ok(fields.into())
    }
}

impl FromStr for Processor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim() == "host" {
            return Ok(Self::Local(Cpu::host()));
        }
        let target = Target::try_from(read(text.trim())?)?;
        let size = target.0.as_object().map_or(0, Map::len);
        Ok(match (target.is_llvm(), size, target.0["mcpu"].as_str()) {
            (true, 1, _) => Self::Local(Cpu::generic()),
            (true, 2, Some("native")) => Self::Local(Cpu::host()),
            (true, 2, Some(name)) => Self::Local(name.to_string().try_into()?),
            _ => Self::Other(target),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn other(text: &str) -> Target {
        let Ok(Processor::Other(target)) = text.parse() else { panic!("{text} is local or refused") };
        target
    }

    #[test]
    fn both_forms_of_a_target_mean_the_same() {
        let written = r#"{"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon", "+dotprod"],
                          "num-cores": 4, "model": "3588", "fast-math": true}"#;
        assert_eq!(other(written), other(" aarch64  -mattr=+neon,+dotprod --num-cores=4 -model=3588 -fast-math"));
        assert_eq!(other(written), other(&other(written).to_string()));
        assert_eq!(r#"{"kind": "llvm", "mcpu": "znver3"}"#.parse(), "llvm -mcpu=znver3".parse::<Processor>());
        assert_eq!("llvm -mcpu=native".parse(), Ok(Processor::Local(Cpu::host())));
        assert_eq!(other("nvidia/nvidia-a100").literal(true), "\"nvidia/nvidia-a100\"");
        for bad in ["", "llvm mcpu=x", "{\"mcpu\": \"x\"}", "{", "a/b -c", "llvm -mcpu=a\"b"] {
            assert!(bad.parse::<Processor>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_target_reaches_python_as_data() {
        let target = other(r#"{"kind": "llvm", "model": "\"); evil(\"\n", "fast-math": true}"#);
        let expected = r#"{"kind": "llvm", "model": "\"); evil(\"\n", "fast-math": True, "opt-level": 0}"#;
        assert_eq!(target.literal(true), expected);
        assert_eq!(other("cuda").literal(true), r#"{"kind": "cuda"}"#);
    }
}
