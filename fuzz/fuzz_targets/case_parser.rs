#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| quantfuzz::libfuzzer::parse(&String::from_utf8_lossy(bytes)));
