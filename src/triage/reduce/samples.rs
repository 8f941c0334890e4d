//! Drops the samples that a bug does not need to have run.

use crate::case::Case;
use crate::error::Result;

/// The case without ever shorter runs of its samples, as long as `holds` is true of it.
pub fn fewest_samples(case: &Case, mut holds: impl FnMut(&Case) -> Result<bool>) -> Result<Case> {
    let (mut best, mut length) = (case.clone(), case.samples.len());
    while length > 1 {
        length = length.div_ceil(2);
        for start in (0..best.samples.len()).step_by(length).rev() {
            let mut candidate = best.clone();
            candidate.samples.drain(start..(start + length).min(best.samples.len()));
            if !candidate.samples.is_empty() && holds(&candidate)? {
                best = candidate;
            }
        }
    }
    Ok(best)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::route::Route;

    #[test]
    fn only_the_needed_samples_stay_and_in_order() {
        let case = Case::from_bytes(Route::OnnxRelax, &[]);
        let needed = [case.samples[24].clone(), case.samples[96].clone()];
        let kept = fewest_samples(&case, |case| Ok(needed.iter().all(|sample| case.samples.contains(sample))));
        assert_eq!(kept.unwrap().samples, needed);
    }
}
