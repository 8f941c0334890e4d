//! How likely a line of TVM is to be wrong, before anything is known of a bug.

/// By a part of its file's path. The first match counts.
const PRIORS: [(&str, f64); 12] = [
    // These only hand a pass to C++.
    ("/transform.py", 0.0),
    // Helpers that many operators share are well tried.
    ("/common.py", 0.2),
    // Importers and passes in Python make the most choices.
    ("/frontend/", 1.0),
    ("/legalize_ops/", 0.6),
    ("/transform/", 1.0),
    ("/quantize/", 1.0),
    ("/qnn/op/legalizations.py", 0.3),
    ("/qnn/op/canonicalizations.py", 0.3),
    ("topi/utils.py", 0.01),
    // Kernels serve every float model too.
    ("topi/", 0.1),
    ("/backend/", 0.0),
    // Constructors of calls, and the choice of a schedule.
    ("/op/", 0.02),
];

pub fn prior(file: &str) -> f64 {
    let is_wrapper = |part: &str| part == "/transform.py" && file.starts_with("topi/");
    PRIORS.iter().find(|(part, _)| file.contains(part) && !is_wrapper(part)).map_or(0.0, |(_, prior)| *prior)
}
