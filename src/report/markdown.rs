//! A finding as an issue for TVM's tracker, under the headings of its bug template.

use itertools::Itertools;

use super::listing::Listing;
use crate::error::Result;
use crate::oracle::{Kind, Symptom};
use crate::runner::Stage;
use crate::target::{Device, Tvm};
use crate::triage::{Finding, Kernel, Suspect};

const SHOWN_SUSPECTS: usize = 3;
/// A longer script is left to `repro.py`.
const LONGEST_SCRIPT: usize = 8000;

/// An indented code block, which no text can close.
pub fn code(text: &str) -> String {
    text.lines().map(|line| format!("    {line}").trim_end().to_string()).join("\n")
}

/// A block of Python, in a longer fence than any that it holds.
fn python(source: &str) -> String {
    let longest = source.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}python\n{source}\n{fence}")
}

pub fn escape(text: &str) -> String {
    let escaped = |c: char| if "\\`*[]<>&|~$@#".contains(c) { format!("\\{c}") } else { c.to_string() };
    text.chars().map(escaped).collect()
}

/// The finding's title with the words that a maintainer would search for: the part of TVM, the
/// framework's name for the operator, and the function in which a crash is raised.
fn title(Finding { bug, standing, location, title, .. }: &Finding, listing: &Listing) -> String {
    let (route, graph) = (bug.case.route, &bug.case.graph);
    let compiler = match route.tvm() {
        Tvm::Relax => "Relax",
        Tvm::Relay => "Relay",
    };
    let framework = route.reference().replace(" Runtime", "").replace("LiteRT", "TFLite");
    // The framework's own model is not what `relay.quantize` is held against.
    let framework = if route.compiler().quantizes() { "Quantize".into() } else { framework };
    let lone = || graph.operators().exactly_one().ok().or(graph.nodes.iter().exactly_one().ok());
    let blamed = bug.violation().and_then(|violation| violation.blamed(graph)).map(|at| &graph.nodes[at]);
    let node = blamed.or_else(lone).filter(|_| !standing.is_general);
    let names = node.and_then(|node| Some((node.op.name(), listing.operator_of(&node.outputs[0].to_string())?)));
    let mut title = match names {
        Some((ours, theirs)) if title.starts_with(ours) => title.replacen(ours, theirs, 1),
        Some((_, theirs)) => format!("{theirs}: {title}"),
        None => title.clone(),
    };
    if let Some(pass) = location.pass.as_ref().filter(|pass| !title.contains(*pass)) {
        title += &format!(", in {pass}");
    }
    // With no space between them, two tags would be read as a link.
    format!("[Bug] [{compiler}] [{framework}] {}", escape(&title))
}

fn behaviour(finding: &Finding) -> (String, String) {
    let (case, framework) = (&finding.bug.case, finding.bug.case.route.reference());
    match &finding.bug.symptom {
        Symptom::Crash(crash) => {
            let (failure, error) = (&crash.failure, finding.evidence().error.unwrap_or_default());
            let actual =
                format!("The {} stage ends with {}:\n\n{}", failure.stage, escape(&failure.kind), code(&error));
            let otherwise = if crash.is_refusal() { "" } else { ", or says that it does not support it" };
            let expected = format!("TVM compiles and runs the model below, as {framework} does{otherwise}.");
            (expected, actual)
        }
        Symptom::Wrong(violation) => {
            let expected = match violation.kind {
                Kind::Calibration => {
                    "`relay.quantize` takes its scales for the model below from the calibration data, or refuses the data."
                        .into()
                }
                _ if case.route.compiler().quantizes() => {
                    "The integer model stays within rounding of TVM's own simulation of the model below.".into()
                }
                _ => format!("TVM computes the model below as {framework} does, up to legal rounding."),
            };
            let is_quantized_byte = case.types().is_ok_and(|types| types[violation.value].is_quantized());
            let has_quantized = is_quantized_byte && !violation.kind.is_structural();
            let note = if has_quantized { "\n\nThese are the integer values of the quantized tensor." } else { "" };
            (expected, code(&violation.detail(case)) + note)
        }
    }
}

/// The section on where in TVM the bug lies, if anything is known of that.
fn cause(finding: &Finding) -> String {
    let suspect = |suspect: &Suspect| {
        let quoted = suspect.quoted().map(|source| format!("\n\n{}", code(source))).unwrap_or_default();
        format!("{}: {}.{quoted}", escape(&suspect.to_string()), suspect.reason)
    };
    let build = "This comes from how the toolchain was built. It is no bug in TVM's source, so do not file it there.";
    let assurance = finding.bug.is_build_fault().then(|| build.into()).or(finding.location.assurance());
    let suspects = finding.location.suspects.iter().take(SHOWN_SUSPECTS).map(suspect);
    let imported = finding
        .location
        .imported
        .as_deref()
        .map(|script| format!("The imported function, with the line that emitted each call:\n\n{}", code(script)));
    let text = assurance.as_deref().map(escape).into_iter().chain(suspects).chain(imported).join("\n\n");
    if text.is_empty() { text } else { format!("### Cause\n\n{text}\n\n") }
}

/// Which schedule ran and as what, the faulty lines, and how to run it on hardware. Empty unless an emulator ran.
fn kernel(finding: &Finding) -> String {
    let has_run = finding.bug.stage().is_none_or(|stage| stage == Stage::Run);
    let Some(emulation) = finding.bug.case.options.device.as_ref().and_then(Device::emulation).filter(|_| has_run)
    else {
        return String::new();
    };
    let lines = |kernel: &Kernel| {
        let rule = if kernel.rule.is_empty() { String::new() } else { format!(", from dlight's {} rule", kernel.rule) };
        let part = if kernel.line > 0 { "The marked line is at fault" } else { "This is how it ends" };
        format!(
            "{}. {part}:\n\n{}\n\n",
            escape(&format!("The kernel is {}{rule}", kernel.name)),
            code(&kernel.excerpt())
        )
    };
    let memory = "An invalid access or a race may leave the values right, so run it under a checker: \
        `compute-sanitizer` for CUDA, `MTL_SHADER_VALIDATION=1` for Metal, or `oclgrind --data-races` for OpenCL.";
    format!(
        "### Kernel\n\nNo GPU was used: this ran {}. {}The script below is for a real GPU, and `repro.py` needs \
         none. {memory}\n\n",
        escape(&emulation),
        finding.kernel.as_ref().map(lines).unwrap_or_default(),
    )
}

fn steps(finding: &Finding, Listing { preamble, script }: &Listing) -> String {
    let whole = "`repro.py` checks the result too, and prints a line that starts with `BUG:`.";
    if script.len() > LONGEST_SCRIPT {
        return format!("{}\n\nRun the attached {whole}", code(&finding.bug.case.to_string()));
    }
    let [preamble, script] = [preamble, script].map(|text| python(text));
    format!("<details><summary>Imports and helpers</summary>\n\n{preamble}\n\n</details>\n\n{script}\n\n{whole}")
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
        finding.base.map(|verdict| format!("- A change brought it: the TVM before that gives `{verdict}`.")),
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

pub fn report(finding: &Finding) -> Result<String> {
    let listing = &Listing::of(&finding.bug)?;
    let (expected, actual) = behaviour(finding);
    let versions = &finding.versions;
    let others = [("PyTorch", &versions.torch), ("ONNX Runtime", &versions.onnxruntime)];
    let others =
        others.iter().filter_map(|(name, version)| Some(format!(", {name} {}", escape(version.as_ref()?)))).join("");
    Ok(format!(
        "# {title}\n\n\
         ### Expected behavior\n\n{expected}\n\n\
         ### Actual behavior\n\n{actual}\n\n{cause}{kernel}\
         ### Environment\n\nTVM {tvm}{others}, on {os} {arch}. Found by quantfuzz {version} as `{id}`.\n\n\
         ### Steps to reproduce\n\n{steps}\n\n\
         ### Triage\n\n{narrowing}\n",
        title = title(finding, listing),
        cause = cause(finding),
        kernel = kernel(finding),
        steps = steps(finding, listing),
        tvm = escape(&versions.tvm)
            + &versions.installation.revision().map(|own| format!(" ({own})")).unwrap_or_default(),
        os = std::env::consts::OS,
        arch = std::env::consts::ARCH,
        version = env!("CARGO_PKG_VERSION"),
        id = finding.id,
        narrowing = narrowing(finding),
    ))
}

#[test]
fn no_script_can_close_its_fence() {
    assert_eq!(python("a = 1"), "```python\na = 1\n```");
    assert_eq!(python("# ```"), "````python\n# ```\n````");
}
