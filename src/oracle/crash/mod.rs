//! What an error from TVM means, and the signature by which the same crash is known again.

mod machine;
mod refusal;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use crate::case::Verdict;
use crate::runner::Failure;
use crate::target::device::gpu::MEMORY_FAULTS;

const LONGEST_GIST: usize = 160;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// The exception classes that wrappers put before a message, and the time and place of a log line.
static CLASSES: LazyLock<Regex> = LazyLock::new(|| regex(r"^(\[[\d:]+\] \S+ )?((tvm[\w.]*\.)?\w*[eE]rror: )*"));

/// A line of TVM's log. It starts with the time of day in C++, and with its level in Python. AutoTVM's
/// one warning has neither until something sets up Python's logging.
static LOGGED: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(\[\d\d:\d\d:\d\d\] |(INFO|WARNING):[\w.]+:|One or more operators have not)"));

/// A line of a C++ backtrace, outermost first, up to the function's template or arguments.
static NATIVE_FRAME: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s+\d+: (?:[\w:]+ )?(tvm::[\w:]+)"));
const NATIVE_DEPTH: usize = 3;

/// How an error prints an operator: with all its fields, of which only the name matters.
static OPERATOR: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"ir\.Op\(.*?name="([\w.]+)".*?(support_level=\d+[^()]*\)|$)"#));

static GPU_PIPELINE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^relax/backend/(cuda|rocm|adreno|gpu_generic)/pipeline"));

/// Where an error's first statement ends, and its particulars begin.
static PARTICULARS: LazyLock<Regex> = LazyLock::new(|| regex(r"[.,] +(However|but)\b|\.  | is false:"));

/// What differs between two occurrences of one crash, and what stands in for it.
static VARIABLE: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rules = [
        // Addresses.
        (r"0x[0-9a-f]+", "N"),
        // Element types.
        (r"\b(u?int|b?float)\d+(_e\dm\d\w*)?\b|\bq(u?)int\d+\b", "T"),
        // Operators and tensors of the model.
        (r"\b(aten|quantized|prim)::\w+", "OP"),
        (r"\b[lg]?v\d+\w*", "V"),
        // Numbers.
        (r"-?\b\d+(\.\d+)?(e-?\d+)?f?\b", "N"),
        // Wrappers around the sizes in a shape.
        (r"T\.T\(N\)|\(T\)N", "N"),
        // Shapes of any rank.
        (r"[\[(]N?(, ?N)*,?[\])]", "[N]"),
    ];
    rules.map(|(pattern, stand_in)| (regex(pattern), stand_in)).into()
});

/// Failures of the `relay` toolchain's build, which links an LLVM far newer than its TVM: a mark in
/// the error, and what LLVM rejects. The second mark is its assertion on a call's argument types.
const BUILD_FAULTS: [(&str, &str); 2] = [
    ("#dbg_declare", "#dbg_declare"),
    ("/project/llvm-project/llvm/lib/IR/Instructions.cpp:757", "llvm.x86.avx512.vpdpbusd"),
];

/// Frames that every call into C++ or into a pass goes through, and the two executors' ways in.
const PLUMBING: [&str; 9] = [
    "_ffi/",
    "ir/transform.py",
    "ir/container.py",
    "runtime/object",
    "error.py",
    "base.py",
    "relax/block_builder.py",
    "relay/build_module.py",
    "relay/backend/vm.py",
];

#[derive(Clone, Debug)]
pub struct Crash {
    pub failure: Failure,
    /// The line of the error that says the most.
    pub gist: String,
}

/// What Relay's type checker said. It prints that, or adds it to an error about source maps.
fn diagnosis(failure: &Failure) -> Option<String> {
    let text = match &*failure.kind {
        "DiagnosticError" => failure.log.split_once("error: ").map_or(&*failure.log, |(_, rest)| rest),
        _ => failure.message.split_once("source maps are not populated")?.1.split_once("Error: ")?.1,
    };
    let lines = text
        .lines()
        .filter(|line| !LOGGED.is_match(line) || line.contains("Check failed"))
        .take_while(|line| !["note:", "error:", " -->", "In particular"].iter().any(|end| line.starts_with(end)));
    Some(lines.flat_map(str::split_whitespace).join(" "))
}

fn gist(failure: &Failure) -> String {
    let diagnosis = diagnosis(failure);
    let text = diagnosis.as_ref().unwrap_or(if failure.died { &failure.log } else { &failure.message });
    let is_trace =
        |line: &str| line.starts_with([' ', '\t']) || line.starts_with("Traceback") || line.starts_with("Stack trace");
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let check = lines.clone().find_map(|line| Some(&line[line.find("Check failed")?..]));
    let line =
        check.or_else(|| if failure.died { machine::complaint(text) } else { lines.find(|line| !is_trace(line)) });
    CLASSES.replace(line.unwrap_or_default().trim(), "").into()
}

pub fn without_variables(text: &str) -> String {
    VARIABLE.iter().fold(text.into(), |text, (pattern, stand_in)| pattern.replace_all(&text, *stand_in).into())
}

impl Crash {
    pub fn new(failure: Failure) -> Self {
        Self { gist: gist(&failure), failure }
    }

    pub fn is_timeout(&self) -> bool {
        self.failure.kind == Failure::TIMEOUT
    }

    /// A kernel that misuses memory is a wrong result, whatever values it gives.
    pub fn verdict(&self) -> Verdict {
        match &*self.failure.kind {
            Failure::TIMEOUT => Verdict::Timeout,
            kind if MEMORY_FAULTS.contains(&kind) => Verdict::WrongResult,
            _ => Verdict::Crash,
        }
    }

    /// Whether the machine is at fault: its memory, its disk, its linker, or a signal from outside.
    pub fn is_external(&self) -> bool {
        machine::is_at_fault(self)
    }

    /// This is TVM's fault, unless the code was compiled for another processor than this one.
    pub fn is_illegal_instruction(&self) -> bool {
        self.failure.kind == "SIGILL"
    }

    /// Whether TVM says on purpose that it does not support something.
    pub fn is_refusal(&self) -> bool {
        refusal::is_refusal(self)
    }

    /// What the toolchain's LLVM rejects, if that is the error and TVM's source is not at fault.
    pub fn build_fault(&self) -> Option<&'static str> {
        let Failure { message, log, .. } = &self.failure;
        let (_, rejected) = BUILD_FAULTS.into_iter().find(|(mark, _)| message.contains(mark) || log.contains(mark))?;
        Some(rejected)
    }

    /// Whether the error names no place of its own, so that different bugs give the same one.
    pub fn is_anonymous(&self) -> bool {
        let is_type_error = diagnosis(&self.failure).is_some() && !self.gist.contains("Check failed");
        self.build_fault().is_none() && (is_type_error || self.gist.is_empty() && self.failure.died)
    }

    /// Whether the error has a place but no message, so that two causes may end in one `raise`.
    pub fn is_silent(&self) -> bool {
        self.gist.is_empty() && !self.failure.died
    }

    fn normalized(&self) -> String {
        without_variables(&self.gist).chars().take(LONGEST_GIST).collect()
    }

    fn readable(&self) -> Cow<'_, str> {
        OPERATOR.replace_all(&self.gist, "$1")
    }

    /// The operator of Relax's whose check of its operands raised the error, if that names it.
    pub fn operator(&self) -> Option<&str> {
        let (name, _) = self.gist.strip_prefix("relax.")?.split_once(": ")?;
        (!name.contains(' ')).then_some(name)
    }

    /// What the error says, without the tensors that it goes on to quote.
    pub fn statement(&self) -> String {
        let first = without_variables(PARTICULARS.split(&self.readable()).next().unwrap_or_default());
        format!("{}|{}|{}|{first}", self.failure.stage, self.failure.kind, self.native_frames())
    }

    /// The error's class, its stage and what it says, without what varies or names a place in TVM.
    pub fn error(&self) -> String {
        let (Failure { stage, kind, .. }, text) = (&self.failure, self.readable());
        // Where there is no place, the particulars are all that tells two errors apart.
        let said = if self.is_anonymous() { &text } else { PARTICULARS.split(&text).next().unwrap_or_default() };
        let said = without_variables(&said.split_whitespace().join(" "));
        self.build_fault().map_or_else(|| format!("{kind} in {stage}: {said:.LONGEST_GIST$}"), String::from)
    }

    /// The innermost functions of TVM's Python and C++, if they say where the error is.
    pub fn frames(&self) -> Option<String> {
        let has_place = self.build_fault().is_none() && !self.is_anonymous();
        has_place.then(|| format!("{} {}", self.place().unwrap_or_default(), self.native_frames()))
    }

    /// The innermost Python function of TVM's that is not plumbing.
    fn place(&self) -> Option<&str> {
        let is_own = |frame: &&String| !PLUMBING.iter().any(|file| frame.starts_with(file));
        let place = self.failure.frames.iter().rev().find(is_own).map(String::as_str)?;
        // A pass that fails is one bug, whichever target's pipeline runs it.
        Some(if GPU_PIPELINE.is_match(place) { "relax/pipeline.py:<module>" } else { place })
    }

    /// The innermost C++ functions, where the error lists them. Many callers share one check.
    fn native_frames(&self) -> String {
        let names = self.failure.message.lines().filter_map(|line| NATIVE_FRAME.captures(line)?.get(1));
        names.map(|name| name.as_str()).tail(NATIVE_DEPTH).join(",")
    }

    /// What an id is made of. It is the same wherever TVM is installed.
    pub fn fingerprint(&self) -> String {
        match self.build_fault() {
            Some(mark) => format!("build|{mark}"),
            // The frames of a type error show only who happened to ask for the types.
            None if self.is_anonymous() => {
                format!("{}|{}|{}", self.failure.stage, self.failure.kind, self.normalized())
            }
            None => [
                &self.failure.stage.to_string(),
                &self.failure.kind,
                self.place().unwrap_or_default(),
                &self.native_frames(),
                &self.normalized(),
            ]
            .iter()
            .join("|"),
        }
    }

    pub fn title(&self) -> String {
        let Failure { stage, kind, .. } = &self.failure;
        let text = self.readable().split_whitespace().join(" ");
        let gist = match text.char_indices().nth(LONGEST_GIST) {
            Some((end, _)) => format!("{}…", text[..text[..end].rfind(' ').unwrap_or(end)].trim_end()),
            None => text,
        };
        match self.build_fault() {
            Some(mark) => format!("this build's LLVM is too new for its TVM, and rejects {mark}"),
            None if self.is_timeout() => format!("{stage} runs past the time limit"),
            None if self.verdict() == Verdict::WrongResult => gist,
            None if gist.is_empty() => {
                format!("{kind} in {stage}{}", self.place().map(|place| format!(", at {place}")).unwrap_or_default())
            }
            None => format!("{kind} in {stage}: {gist}"),
        }
    }
}
