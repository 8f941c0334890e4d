//! A finding as an issue for TVM's tracker, under the headings of its bug template.

use itertools::Itertools;

use crate::finding::Finding;
use crate::judge::{Kind, Symptom};

/// An indented code block, which no text can close.
fn code(text: &str) -> String {
    text.lines().map(|line| format!("    {line}").trim_end().to_string()).join("\n")
}

fn escape(text: &str) -> String {
    let escaped = |c: char| if "\\`*[]<>&|~$@#".contains(c) { format!("\\{c}") } else { c.to_string() };
    text.chars().map(escaped).collect()
}

fn behaviour(finding: &Finding) -> (String, String) {
    let (case, framework) = (&finding.bug.case, finding.bug.case.route.reference());
    match &finding.bug.symptom {
        Symptom::Crash(crash) => {
            let (failure, error) = (&crash.failure, finding.evidence().error.unwrap_or_default());
            let actual =
                format!("The {} stage ends with {}:\n\n{}", failure.stage, escape(&failure.kind), code(&error));
            (
                format!("TVM compiles and runs this graph, as {framework} does, or says that it does not support it:"),
                actual,
            )
        }
        Symptom::Wrong(violation) => {
            let expected = match violation.kind {
                Kind::Calibration => {
                    "`relay.quantize` takes its scales for this graph from the calibration data, or refuses the data:"
                        .into()
                }
                _ if case.route.compiler().quantizes() => {
                    "The integer model stays within rounding of TVM's own simulation of this graph:".into()
                }
                _ => format!(
                    "TVM computes this graph as {framework} does, up to legal rounding. Quantized values are given as codes:"
                ),
            };
            (expected, code(&violation.detail(case)))
        }
    }
}

fn narrowing(finding: &Finding) -> String {
    let extent = match finding.standing.is_minimal {
        true => {
            "- The case is minimal: no single node, option, attribute or size can go. Options not shown are at their defaults, with the generic `llvm` target."
        }
        false => "- The case is not minimized. `quantfuzz minimize case.json --out DIR` does that.",
    };
    let (standing, earlier) = (finding.standing, finding.bug.earlier.len());
    let remarks = [
        standing.is_general.then(|| "- The graph is only an example: others with nothing in common fail alike.".into()),
        standing.is_flaky.then(|| "- It does not show in every run, so `repro.py` tries many times.".into()),
        (standing.is_minimal && earlier > 0).then(|| {
            format!("- The same compiled function must first run {earlier} other input(s), as in `repro.py`.")
        }),
    ];
    [extent.to_string()]
        .into_iter()
        .chain(remarks.into_iter().flatten())
        .chain(finding.variations.iter().map(|variation| format!("- {variation}")))
        .join("\n")
}

pub fn report(finding: &Finding) -> String {
    let (expected, actual) = behaviour(finding);
    let versions = &finding.versions;
    let others = [("PyTorch", &versions.torch), ("ONNX Runtime", &versions.onnxruntime)];
    let others =
        others.iter().filter_map(|(name, version)| Some(format!(", {name} {}", escape(version.as_ref()?)))).join("");
    format!(
        "# \\[Bug\\] {title}\n\n\
         ### Expected behavior\n\n{expected}\n\n{graph}\n\n\
         ### Actual behavior\n\n{actual}\n\n\
         ### Environment\n\nTVM {tvm}{others}, on {os} {arch}. Found by quantfuzz {version} as `{id}`.\n\n\
         ### Steps to reproduce\n\n\
         Run `python repro.py`. It needs only the packages above, and prints a line that starts with `BUG:`.\n\n\
         ### Triage\n\n{narrowing}\n",
        title = escape(&finding.title),
        graph = code(&finding.bug.case.to_string()),
        tvm = escape(&versions.tvm),
        os = std::env::consts::OS,
        arch = std::env::consts::ARCH,
        version = env!("CARGO_PKG_VERSION"),
        id = finding.id,
        narrowing = narrowing(finding),
    )
}
