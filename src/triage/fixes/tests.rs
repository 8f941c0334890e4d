use std::fs;

use itertools::Itertools;
use tempfile::TempDir;

use super::*;
use crate::digest;
use crate::runner::Installation;

const SOURCE: &str = "a = 1\nb = é + 2\nc = 3\n";

fn package(source: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("m.py"), source).unwrap();
    folder
}

/// A fix of `SOURCE`, all of which is the context of any edit.
fn fix(name: &str, edits: &str) -> Fix {
    Fix::parse(name, &format!("Mend it.\n\nfile m.py\n{}", edits.replace('#', &digest(SOURCE)))).unwrap()
}

fn mended(source: &str, fixes: &[Fix]) -> Option<String> {
    Patch::new(package(source).path(), fixes).files.remove("m.py").map(|(_, new)| new)
}

#[test]
fn edits_insert_replace_and_delete_lines_and_characters() {
    for (edits, expected) in [
        ("after 1 #\n+x = 0\n+", "a = 1\nx = 0\n\nb = é + 2\nc = 3\n"),
        ("after 3 #\n+x = 0", "a = 1\nb = é + 2\nc = 3\nx = 0\n"),
        ("replace 2-3 #\n+x = 0", "a = 1\nx = 0\n"),
        ("replace 2 #", "a = 1\nc = 3\n"),
        ("replace 2:7-7 #\n+-\nafter 2:9 #\n+ * a", "a = 1\nb = é - 2 * a\nc = 3\n"),
    ] {
        assert_eq!(mended(SOURCE, &[fix("one", edits)]).unwrap(), expected, "{edits}");
    }
    let both = [fix("two", "replace 1 #\n+a = 2"), fix("one", "after 1 #\n+x = 0")];
    assert_eq!(mended(SOURCE, &both).unwrap(), "a = 2\nx = 0\nb = é + 2\nc = 3\n");
}

#[test]
fn a_fix_follows_its_lines_when_they_move_unless_they_stand_twice() {
    let block = "1\n2\n3\nwrong\n5\n6\n7\n";
    let fix = [Fix::parse("one", &format!("Mend it.\nfile m.py\nreplace 4 {}\n+right", digest(block))).unwrap()];
    assert_eq!(mended(&format!("0\n{block}"), &fix).unwrap(), "0\n1\n2\n3\nright\n5\n6\n7\n");
    assert_eq!(mended(&format!("0\n{block}{block}"), &fix), None);
}

#[test]
fn a_fix_of_which_one_edit_has_no_place_changes_nothing_and_says_why() {
    let fixes = [fix("half", "replace 1 #\nreplace 3 00000000"), fix("far", "replace 9 #\nafter 2:40 #")];
    let patch = Patch::new(package(SOURCE).path(), &fixes);
    assert!(patch.applied.is_empty() && patch.diff().is_empty());
    assert!(patch.stale[0].reason.contains(&format!("m.py:3 have changed (their digest is {}", digest(SOURCE))));
    assert_eq!(patch.stale[1].name, "far");
}

#[test]
fn an_unreadable_fix_names_its_line() {
    for line in ["+text", "after 1 abc", "mend 1", "file m.py\nreplace 3-2 abc", "file m.py\nafter 1-2:3 abc"] {
        let error = Fix::parse("one", &format!("Mend it.\n{line}")).unwrap_err();
        assert!(error.starts_with(&format!("line {} of the fix one", 1 + line.lines().count())), "{error}");
    }
}

#[test]
fn a_saved_copy_replaces_only_an_untouched_one() {
    let (original, fixes) = (package(SOURCE), [fix("one", "replace 2 #")]);
    fs::write(original.path().join("other.py"), "kept").unwrap();
    let tvm = Installation { package: original.path().into(), ..Default::default() };
    let mending = Mending { tvm: &tvm, tvm_path: None, patch: &Patch::new(&tvm.package, &fixes) };
    let [untouched, edited, foreign] = [(); 3].map(|()| TempDir::new().unwrap());
    [&untouched, &untouched, &edited].iter().for_each(|out| mending.save(out.path()).unwrap());
    assert_eq!(fs::read_to_string(untouched.path().join("tvm/m.py")).unwrap(), "a = 1\nc = 3\n");
    fs::write(edited.path().join("tvm/other.py"), "my own").unwrap();
    fs::create_dir(foreign.path().join("tvm")).unwrap();
    for out in [&edited, &foreign] {
        assert!(mending.save(out.path()).unwrap_err().to_string().contains("name another --out"));
    }
    assert_eq!(fs::read_to_string(original.path().join("other.py")).unwrap(), "kept");
}

#[test]
fn each_fix_ends_one_whole_cause_of_the_corpus() {
    let cases = crate::store::shipped().into_iter().map(|record| (record.id().to_string(), record.case.comment));
    let causes: std::collections::BTreeMap<_, _> = cases.collect();
    assert!(Fix::all().iter().filter(|fix| !fix.ends.is_empty()).count() >= 40);
    assert!(Fix::all().iter().flat_map(|fix| &fix.ends).all_unique());
    for fix in Fix::all() {
        assert!(fix.with_needs().iter().all(|part| !part.edits.is_empty()), "{}", fix.name);
        assert!(fix.helps.iter().all(|id| Fix::ending(id).is_some()), "{}", fix.name);
        let Some(cause) = fix.ends.first().map(|id| &causes[id]) else {
            assert!(Fix::all().iter().any(|other| other.needs.contains(&fix.name)), "nothing needs {}", fix.name);
            continue;
        };
        let alike = causes.iter().filter(|(id, own)| *own == cause && id.contains("-relax-")).map(|(id, _)| id);
        assert_eq!(alike.collect_vec(), fix.ends.iter().sorted().collect_vec(), "{}", fix.name);
    }
}
