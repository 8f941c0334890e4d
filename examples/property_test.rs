//! A property test of your own TVM over generated graphs. On a bug it prints a shrunk counterexample.
//!
//! ```sh
//! cargo run --example property_test -- path/to/tvm/python
//! ```

use std::cell::RefCell;

use proptest::prelude::*;
use quantfuzz::{Harness, Route, Toolchains, cases};

fn main() -> Result<(), quantfuzz::Error> {
    let checkout = std::env::args_os().nth(1).map(Into::into);
    let tvm = RefCell::new(Harness::new(Toolchains::new(None, checkout)?));
    let config = ProptestConfig { cases: 20, max_shrink_iters: 60, failure_persistence: None, ..Default::default() };
    proptest!(config, |(case in cases(Route::OnnxRelax))| {
        let judgement = tvm.borrow_mut().check(&case)?;
        prop_assert!(!judgement.verdict().is_bug(), "{}", judgement.summary());
    });
    Ok(())
}
