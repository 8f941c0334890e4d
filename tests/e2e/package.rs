//! What `cargo package` ships.

use std::collections::BTreeSet;
use std::process::Command;

#[test]
fn the_package_has_every_file_that_a_build_reads_and_no_other() {
    let listed =
        Command::new(env!("CARGO")).args(["package", "--list", "--allow-dirty", "--offline"]).output().unwrap();
    assert!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    let listed = String::from_utf8(listed.stdout).unwrap();
    let files = ["build.rs", "src", "python", "corpus", "fixes", "examples"]
        .into_iter()
        .flat_map(walkdir::WalkDir::new)
        .map(Result::unwrap);
    let sources = files.filter(|entry| entry.file_type().is_file()).map(|entry| entry.path().display().to_string());
    let others =
        ["CHANGELOG.md", "Cargo.lock", "Cargo.toml", "Cargo.toml.orig", "LICENSE", "README.md"].map(String::from);
    let wanted: BTreeSet<_> = sources.filter(|path| !path.contains("__pycache__")).chain(others).collect();
    let shipped = listed.lines().filter(|path| *path != ".cargo_vcs_info.json").map(String::from).collect();
    assert_eq!(wanted.symmetric_difference(&shipped).collect::<Vec<_>>(), [""; 0]);
}
