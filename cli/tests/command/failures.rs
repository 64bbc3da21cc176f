//! Each failure is one plain line and a status, and leaves no file.

use std::{io::Write, process::Stdio};

use crate::{harness::Sandbox, model};

const JOBS: [&str; 5] =
    ["count", "count --sort count", "distinct --sort line", "sort", "join text"];

fn with_large_text() -> Sandbox {
    Sandbox::with(&[("text", &model::table(7, 600_000))])
}

#[test]
fn a_bad_file_is_named_before_anything_is_read() {
    let sandbox = Sandbox::with(&[]);
    // Standard input would fail in another way.
    sandbox.run("count - absent </dev/zero").exits(1).says(&["absent", "No such file"]);
    sandbox.run("join absent - </dev/zero").exits(1).says(&["absent", "No such file"]);
    sandbox.run("distinct - spill </dev/zero").exits(1).says(&["spill", "is a directory"]);
    sandbox.run("count 'two\nlines'").exits(1).says(&[r"two\nlines"]);
}

#[test]
fn bad_usage_is_status_2() {
    let sandbox = Sandbox::with(&[("a", b"")]);
    for (arguments, cause) in [
        ("", "Usage"),
        ("count --memory lots", "--memory"),
        ("count --memory 1,5G", "--memory"),
        ("count --threads 0", "--threads"),
        ("count --max-line 2G", "--max-line"),
        ("count --top 3 --sort line", "--sort line"),
        ("distinct --sort count", "--sort"),
        ("count - a -", "standard input is named twice"),
        ("join - -", "standard input is named twice"),
        ("count -k 0", "from 1"),
        ("count -k 1,,2", "from 1"),
        ("count --sum 2", "--key"),
        ("count -k 1 --max 2 --sort sum", "needs --sum"),
        ("count --csv --raw", "--raw"),
        ("count --encoding klingon", "windows-1252"),
        ("count --encoding latin1 --raw", "--raw"),
        ("count --csv -t §", "one byte"),
        ("distinct --keep-order --sort line", "--keep-order"),
        ("distinct --stream --sort line", "--stream"),
        ("join -1 1,2 a a", "as many"),
        ("join a", "RIGHT"),
        ("join --separator ab a a", "one character"),
        ("join --separator '' a a", "one character"),
        ("join --separator '\n' a a", "newline"),
    ] {
        let run = sandbox.run(arguments);
        assert!(run.exits(2).stderr.contains(cause), "{arguments}: {}", run.stderr);
    }
}

#[test]
fn the_spill_folder_is_the_flag_or_else_tmpdir() {
    let sandbox = with_large_text();
    let run = |flags| sandbox.shell(&format!("TMPDIR=absent spillmap count --memory 2M {flags}"));
    run("text").exits(1).says(&["absent", "--spill-dir", "No such file"]);
    run("text --spill-dir spill").succeeds();
    sandbox.run("count --spill-dir missing").exits(1).says(&["missing", "No such file"]);
}

#[test]
fn the_default_spill_folder_is_needed_only_to_spill() {
    let run = Sandbox::with(&[]).shell("echo a | TMPDIR=/nonexistent spillmap count");
    run.prints(b"1\ta\n").is_quiet();
}

#[test]
fn an_input_cannot_be_the_output() {
    let sandbox = Sandbox::with(&[("f", b"a\t1\n"), ("g", b"a\t2\n")]);
    sandbox.shell("ln f link").succeeds();
    for job in ["join f g >>f", "join g f >>f", "count g link >>f", "count <f >>f"] {
        sandbox.run(job).exits(2).says(&["is also the output"]);
        sandbox.shell("cat f").prints(b"a\t1\n");
    }
    sandbox.run("distinct f >f").exits(2).says(&["f is also the output"]);
    sandbox.run("count /dev/null >/dev/null").succeeds();
}

#[test]
#[cfg(target_os = "linux")]
fn encryption_is_refused_where_memory_is_a_file() {
    let run = Sandbox::with(&[]).run("count --encrypt --backend mmap");
    run.exits(2).says(&["--encrypt", "--backend mmap"]);
}

#[test]
fn the_spill_quota_is_named() {
    let sandbox = with_large_text();
    for job in JOBS {
        for flags in ["--memory 2M", "--memory 8M --max-line 1K --threads 2"] {
            let run = sandbox.run(&format!("{job} text {flags} --max-spill 1M"));
            run.exits(1).says(&["1M", "--max-spill"]);
        }
    }
    sandbox.shell("echo a | spillmap count --max-spill 0").prints(b"1\ta\n");
}

#[test]
fn a_file_size_limit_is_an_error_and_not_a_signal() {
    let sandbox = with_large_text();
    let run = |flags| sandbox.shell(&format!("ulimit -f 500; exec spillmap count text {flags}"));
    run("--memory 2M").exits(1).says(&["cannot spill", "File too large"]);
    run(">output").exits(1).says(&["standard output", "File too large"]);
    #[cfg(target_os = "linux")]
    run("--backend mmap").exits(1).says(&["mapped file", "File too large"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_output_is_an_error() {
    let sandbox = with_large_text();
    for job in JOBS {
        let run = sandbox.run(&format!("{job} text --threads 3 >/dev/full"));
        run.exits(1).says(&["standard output", "No space left"]);
    }
    sandbox.shell("echo a | spillmap count >/dev/full").exits(1).says(&["No space left"]);
    sandbox.run("count absent 2>/dev/full").exits(1);
}

/// xsv#86, on a disk too small for the job.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs user namespaces; .ci/command-at-scale runs it"]
fn a_full_disk_is_an_error_and_leaves_no_file() {
    let sandbox = with_large_text();
    for job in JOBS {
        for flags in ["--memory 2M", "--memory 2M --backend mmap", "--backend mmap"] {
            let run = sandbox.shell(&format!(
                "unshare -Urm sh -c 'mount -t tmpfs -o size=4m tmpfs spill &&
                     spillmap {job} text {flags} >/dev/null; status=$?; ls -A spill; exit $status'"
            ));
            assert!(run.exits(1).says(&["spill", "No space left"]).stdout.is_empty());
        }
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = with_large_text();
    for job in JOBS {
        let script = format!("(spillmap {job} text --threads 3; echo $? >status) | head -n 1");
        assert_eq!(model::lines(&sandbox.shell(&script).is_quiet().stdout).count(), 1);
        sandbox.shell("cat status").prints(b"0\n");
    }
}

#[test]
fn a_kill_leaves_no_file() {
    let sandbox = Sandbox::with(&[]);
    let mut command = sandbox.command("exec spillmap count --memory 2M");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    // The pipe holds little, so by the end of this write the command has spilled.
    child.stdin.as_mut().unwrap().write_all(&model::table(9, 300_000)).unwrap();
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None);
    sandbox.assert_no_spill_file();
}
