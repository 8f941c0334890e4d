use super::*;
use crate::identity::Pattern;
use crate::identity::tests::{PADDED, wrong_pool};
use crate::judge::Kind;

#[test]
fn an_evasion_lacks_one_thing_that_the_known_bug_needs() {
    let known = wrong_pool(Kind::Value, PADDED, 9);
    let evasions = evasions(&Pattern::of(&known), &known.case);
    assert!(evasions.contains(&wrong_pool(Kind::Value, PADDED, 0).case) && !evasions.contains(&known.case));
    assert!(evasions.contains(&wrong_pool(Kind::Value, r#""kernel": [1, 2]"#, 9).case));
}

#[test]
fn an_error_message_cannot_break_out_of_a_repro() {
    let mut finding = Finding::new(wrong_pool(Kind::Value, "", 0), true, 0.0, Versions::default());
    finding.title = "bad\nimport evil\r\"\"\"".into();
    assert!(repro(&finding).unwrap().lines().filter(|line| line.contains("evil")).all(|line| line.starts_with('#')));
}
