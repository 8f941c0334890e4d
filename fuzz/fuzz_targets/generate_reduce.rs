#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quantfuzz::libfuzzer::generate_evaluate_reduce(bytes));
