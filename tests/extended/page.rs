//! The report page, in headless Chromium.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::common::*;

const HELPERS: &str = r##"
    const all = (selector) => [...document.querySelectorAll(selector)];
    const texts = (selector) => all(selector).map((part) => part.textContent.trim());
    const shown = () => all(".cause > :not([hidden])").map((finding) => finding.dataset.ops.split(" ").pop());
    const type = (id, value) => {
        Object.assign(document.getElementById(id), { value }).dispatchEvent(new Event("input", { bubbles: true }));
        return shown();
    };
    const moved = (move) => new Promise((done) => { addEventListener("hashchange", done, { once: true }); move(); });"##;

/// What the body of an async function returns on the page of `out`.
fn on_page(out: &Path, script: &str) -> Value {
    at_width(600, out, script)
}

fn at_width(width: u32, out: &Path, script: &str) -> Value {
    let page = quantfuzz("report", &[&out]).json["path"].clone();
    let (html, folder) = (fs::read_to_string(page.as_str().unwrap()).unwrap(), scratch());
    let probe = format!(
        r#"<script>
            const answer = (result) => console.log(`ANSWER ${{btoa(unescape(encodeURIComponent(JSON.stringify(result))))}} `);
            setTimeout(answer, 60000, "the script did not end");
        </script>
        <script>onload = () => setTimeout(() => (async () => {{{HELPERS}{script}}})().catch(String).then(answer))</script>"#
    );
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
        &format!("--window-size={width},900"),
    ]);
    // SAFETY: `geteuid` has no preconditions.
    chromium.args((unsafe { libc::geteuid() } == 0).then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.path().display())).arg(write(
        &folder,
        "page.html",
        html + &probe,
    ));
    // The answer comes through the console, since `--dump-dom` hangs on a page that goes back.
    let mut browser =
        chromium.arg("--enable-logging=stderr").stderr(Stdio::piped()).spawn().expect("chromium is installed");
    let mut log = BufReader::new(browser.stderr.take().unwrap()).lines().map(Result::unwrap);
    let answer = log.find_map(|line| Some(line.split_once("ANSWER ")?.1.split_once(' ')?.0.to_string()));
    browser.kill().and_then(|()| browser.wait()).unwrap();
    serde_json::from_slice(&BASE64_STANDARD.decode(answer.expect("chromium ran")).unwrap()).unwrap()
}

#[test]
fn the_page_filters_sorts_marks_nodes_and_keeps_text_as_text() {
    let out = copy_of_v1();
    let case = out.path().join("findings").join(RELU6).join("case.json");
    let markup = "relu6 </script><img src=x> '\\\"";
    fs::write(&case, fs::read_to_string(&case).unwrap().replace("relu6 gives", markup)).unwrap();
    let script = r##"
        all("[data-key=title]")[0].click();
        const marked = (how) => texts(`.graph .${how} text:first-of-type`).map((text) => text.split(" ")[0]);
        return {
            routes: all("#findings .row > :nth-child(3)").filter((route) => route.checkVisibility()).length,
            rows: [shown(), type("words", "LEGAL is"), type("verdict", "wrong-result"), type("words", "IMG relu6")],
            marked: [marked("guilty"), marked("needed")],
            images: all("img").length,
        };"##;
    let expected = json!({
        "routes": 3,
        "rows": [["max_pool2d", "relu6", "clip"], ["relu6"], ["relu6"], ["relu6"]],
        "marked": [["max_pool2d", "relu6"], ["clip"]],
        "images": 0,
    });
    assert_eq!(on_page(out.path(), script), expected);
}

#[test]
fn a_link_lifts_the_filter_and_back_restores_it() {
    let script = format!(
        r##"
        const state = () => [words.value, shown(), all(".cause > [open]").map((finding) => finding.id)];
        type("words", "relu6");
        await moved(() => (location.hash = "{POOL}"));
        const linked = state();
        await moved(() => history.back());
        return [linked[0], linked[1].length, linked[2], state().slice(0, 2)];"##
    );
    assert_eq!(on_page(copy_of_v1().path(), &script), json!(["", 3, [POOL], ["relu6", ["relu6"]]]));
}

#[test]
fn what_is_copied_or_downloaded_is_the_file() {
    let out = copy_of_v1();
    let folder = out.path().join("findings").join(POOL);
    fs::write(folder.join("report.md"), "\n# <b>é</b> & 100% </pre>\n\n").unwrap();
    let script = format!(
        r##"
        const [copied, saved] = [[], []];
        navigator.clipboard.writeText = async (text) => copied.push(text);
        HTMLAnchorElement.prototype.click = function () {{
            saved.push([this.download, decodeURIComponent(this.href.slice(this.href.indexOf(",") + 1))]);
        }};
        all("#{POOL} .file button").forEach((button) => button.click());
        return [copied, saved];"##
    );
    let files =
        ["report.md", "repro.py", "case.json"].map(|name| (name, fs::read_to_string(folder.join(name)).unwrap()));
    assert_eq!(on_page(out.path(), &script), json!([files.each_ref().map(|file| &file.1), files]));
}

#[test]
fn merged_shards_count_each_finding_once_and_all_their_graphs() {
    let (shard, out) = (copy_of_v1(), copy_of_v1());
    let file = shard.path().join("campaign.json");
    let mut history: Value = serde_json::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
    let runs = history["runs"].as_array_mut().unwrap();
    let tallies = runs.iter().flat_map(|run| run["routes"].as_object().unwrap().values());
    let counts = tallies.flat_map(|tally| tally["verdicts"].as_object().unwrap().values());
    let graphs: u64 = counts.filter_map(Value::as_u64).sum();
    for run in runs {
        (run["shard"], run["seed"], run["started"]) = (json!(2), json!(77), json!("2036-01-02T03:04:05Z"));
    }
    fs::write(file, history.to_string()).unwrap();
    assert_eq!(quantfuzz("merge --out", &[&shard.path(), &out.path(), &V1]).status, 0);
    let script = r##"
        const ticks = (chart, axis) => [...chart.querySelectorAll(axis)].map((tick) => tick.textContent).join(" ");
        const [first, second] = all(".model .chart").map((chart) => ticks(chart, ".x"));
        return [texts("header p"), texts("#search b")[0], ticks(all("#search .chart")[1], ".y"), first === second,
            new Set(all("#search .chart:first-child .key").map((key) => getComputedStyle(key).color)).size === all("#search li").length];"##;
    let page = on_page(shard.path(), script);
    assert_eq!(page[0][0], "3 causes of 3 findings 1 crash 2 wrong-result");
    assert!(page[0][2].as_str().unwrap().starts_with("1 model 1 "), "{page}");
    let about = page[0][3].as_str().unwrap();
    assert!(
        about.contains("TVM 0.19.0 and 0.27") && about.contains("the latest: 2036-01-02T03:04:05Z, seed 77, shard 2"),
        "{about}"
    );
    assert_eq!(
        page.as_array().unwrap()[1..],
        [json!((2 * graphs).to_string()), json!("0 1 2 3"), json!(true), json!(true)]
    );
}

#[test]
fn findings_of_one_cause_stand_together_under_their_suspect() {
    let out = copy_of_v1();
    let edit = |id: &str, file: &str, change: &dyn Fn(&mut Value)| {
        let path = out.path().join("findings").join(id).join(file);
        let mut stored: Value = serde_json::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        change(&mut stored);
        fs::write(path, stored.to_string()).unwrap();
    };
    let suspect =
        json!({"file": "a.py", "line": 7, "function": "f", "source": "x <b> 1", "reason": "raised", "share": 1});
    for id in [POOL, RELU6] {
        edit(id, "case.json", &|case| case["expected"]["cause"] = json!("a.py:f: value"));
        edit(id, "evidence.json", &|evidence| evidence["suspects"] = json!([suspect]));
    }
    let script = r##"
        const leads = all(".lead").filter((lead) => lead.checkVisibility()).map((lead) => lead.innerText);
        return [texts("header p")[0], all(".cause").map((cause) => cause.children.length), leads, type("words", "a.py")];"##;
    let headline = "2 causes of 3 findings 1 crash 2 wrong-result";
    let expected = json!([headline, [2, 1], ["tvm/a.py:7 in f\nx <b> 1"], ["max_pool2d", "relu6"]]);
    assert_eq!(on_page(out.path(), script), expected);
}

#[test]
fn one_choice_shows_the_causes_in_todays_tvm_and_a_search_means_what_it_says() {
    let out = copy_of("corpus");
    assert_eq!(quantfuzz("mark --wont-fix tflite-relax-avg_pool2d-one-step-7cf1862b", &[&out.path()]).status, 0);
    let script = r##"
        const rows = () => all(".cause > :not([hidden])");
        const heads = () => all(".cause:not([hidden])").map((cause) => cause.querySelector(":scope > :not([hidden])"));
        all("#current a")[0].click();
        const current = heads().length == texts("#current b")[0] && rows().every((row) => row.dataset.route.endsWith("relax"));
        type("route", "");
        type("words", "mul");
        const operator = rows().length > 0 && rows().every((row) => row.dataset.ops.split(" ").includes("mul"));
        type("words", '"is one step low"');
        const phrase = rows().length > 0 && rows().every((row) => row.textContent.includes("is one step low"));
        type("words", "");
        all("[data-key=nodes]")[0].click();
        type("verdict", "crash");
        const isSorted = heads().every((row, at, rows) => at == 0 || +rows[at - 1].dataset.nodes <= +row.dataset.nodes);
        type("verdict", "");
        const where = rows().find((row) => row.dataset.ops === "where");
        const numbers = [...where.querySelectorAll(".number")].map((number) => number.textContent).sort();
        return [current, operator, phrase, isSorted, numbers, type("state", "wont-fix")];"##;
    assert_eq!(on_page(out.path(), script), json!([true, true, true, true, ["1", "2", "3"], ["avg_pool2d"]]));
}

#[test]
fn a_guilty_layer_is_in_sight_with_its_numbers_and_an_operator_leads_to_all_its_findings() {
    let out = copy_of_v1();
    let file = fs::read_dir(out.path().join("models")).unwrap().next().unwrap().unwrap().path();
    let mut model: Value = serde_json::from_str(&fs::read_to_string(&file).unwrap()).unwrap();
    let gap = json!({"steps": 1, "share": 0.5});
    let layer =
        |at| json!({"name": "block/conv;".repeat(40), "op": "Conv", "is_guilty": at == 30, "own": gap, "total": gap});
    model["layers"] = (0..40).map(layer).collect();
    fs::write(file, model.to_string()).unwrap();
    let script = r##"
        const [frame, cell] = [".model .scroll", ".model .bad td:nth-child(6)"].map((part) => all(part)[0].getBoundingClientRect());
        const link = all("#operators a")[0];
        link.click();
        const isInSight = cell.width > 0 && cell.right <= frame.right && cell.top >= frame.top && cell.top < frame.bottom;
        return [isInSight, shown().length == parseInt(link.textContent)];"##;
    assert_eq!(at_width(1280, out.path(), script), json!([true, true]));
}
