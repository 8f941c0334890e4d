//! A set-up in an empty cache, against mirrors and proxies of the test's own.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use crate::common::*;

/// The address of a server that has nothing, and the first line of each request to it.
fn empty_server() -> (String, Receiver<String>) {
    let (listener, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let _ = sender.send(lines.collect::<Vec<_>>().into_iter().next().unwrap_or_default());
            let _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    (address, requests)
}

#[test]
fn pypi_is_asked_as_the_pip_of_the_users_venv_would_ask_it() {
    let (cache, venv, (mirror, requests)) = (scratch(), scratch(), empty_server());
    assert!(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(venv.path()).status().unwrap().success());
    write(&venv, "pip.conf", format!("[global]\nindex-url = {mirror}/ours\nextra-index-url = {mirror}/more\n"));
    let mut setup = command("setup relax", &[]);
    setup.env_clear().env("QUANTFUZZ_CACHE", cache.path()).env("PATH", venv.path().join("bin"));
    assert_refused(setup.output().unwrap().into(), "was not set up");
    assert!(requests.try_iter().any(|line| line.starts_with("GET /ours/py-rattler/")));
}

#[test]
fn conda_forge_is_asked_at_the_mirror_and_through_the_proxy_of_a_condarc_and_downloads_are_kept() {
    let (cache, home, (mirror, direct), (proxy, proxied)) = (scratch(), scratch(), empty_server(), empty_server());
    let condarc = format!("custom_channels:\n  conda-forge: {mirror}/ours\nproxy_servers: {{http: '{proxy}'}}\n");
    let mut setup = command("setup relax", &[]);
    setup.env("QUANTFUZZ_CACHE", cache.path()).env("CONDARC", write(&home, "condarc", condarc));
    let ran = Ran::from(setup.env_remove("no_proxy").env_remove("NO_PROXY").output().unwrap());
    assert!(ran.stderr.contains("[2/4]"), "{}", ran.stderr);
    assert_refused(ran, "for the next try");
    assert!(proxied.try_iter().any(|line| line.contains(&format!(" {mirror}/ours/conda-forge/"))));
    assert_eq!(direct.try_iter().count(), 0);
    let folders = fs::read_dir(cache.path()).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    assert_eq!(folders.map(|path| path.extension().map(|end| end == "partial")).collect::<Vec<_>>(), [Some(true)]);
}

#[test]
fn a_system_or_a_python_that_does_not_fit_is_refused_before_anything_is_written() {
    let (cache, tools) = (scratch(), scratch());
    let faults = [
        ("system = lambda: 'Darwin'", "this is macOS"),
        ("machine = lambda: 'aarch64'", "this machine is aarch64"),
        ("libc_ver = lambda: ('glibc', '2.17')", "need glibc 2.28, and this system has 2.17"),
        ("python_version = lambda: '3.8.10'", "needs Python 3.10 or later, and python3 is 3.8.10"),
    ];
    let shim = write(&tools, "python3", format!("#!/bin/sh\nexec '{}' -B \"$@\"\n", python("relax").display()));
    fs::set_permissions(shim, fs::Permissions::from_mode(0o755)).unwrap();
    for (fault, cause) in faults {
        write(&tools, "sitecustomize.py", format!("import platform\nplatform.{fault}"));
        let mut setup = command("setup relax", &[]);
        setup.env("QUANTFUZZ_CACHE", cache.path()).env("PATH", tools.path()).env("PYTHONPATH", tools.path());
        assert_refused(setup.output().unwrap().into(), cause);
        assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
    }
}
