#![no_main]

quantfuzz_fuzz::tvm_target!(TORCH_RELAY);
