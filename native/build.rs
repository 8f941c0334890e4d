//! Makes the binary find the toolchain's libraries without any environment.

fn main() {
    println!("cargo:rerun-if-env-changed=QUANTFUZZ_PREFIX");
    let prefix = std::env::var("QUANTFUZZ_PREFIX").expect("build this crate with native/run.sh");
    let packages = format!("{prefix}/lib/python3.12/site-packages");
    for folder in [format!("{prefix}/lib"), format!("{packages}/torch/lib"), format!("{packages}/tvm_ffi/lib")] {
        println!("cargo:rustc-link-arg=-Wl,-rpath,{folder}");
    }
    println!("cargo:rustc-env=TVM_RUNTIME={packages}/tvm/lib/libtvm_runtime.so");
}
