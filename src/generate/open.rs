//! Leaves sizes and parameters open until run time.

use crate::case::Case;
use crate::ops::Dice;

pub fn draw(_dice: &mut Dice, _case: &mut Case) {}
