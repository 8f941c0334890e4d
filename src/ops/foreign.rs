//! A node of a user's file for which there is no operator of ours.

use super::attributes::settings;
use super::{Evaluation, Operator, Site};
use crate::tensor::{Interval, Intervals};

settings!(Foreign {});

impl Operator for Foreign {
    fn fits(_: &Site) -> bool {
        false
    }

    fn evaluate(&self, eval: &Evaluation, _: &[&Intervals]) -> Vec<Intervals> {
        eval.results.iter().map(|ty| Intervals::from_elem(&ty.shape[..], Interval::ANY)).collect()
    }
}
