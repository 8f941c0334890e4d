//! The patterns that make a pass fire, which random graphs seldom hold.

use super::builder::Builder;
use crate::options::Options;

impl Builder<'_> {
    pub fn add_operators(&mut self, count: usize, _options: &Options) {
        (0..count).for_each(|_| self.add_operator());
    }
}
