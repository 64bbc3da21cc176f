//! `join`, of every kind.

use crate::{harness::Sandbox, model};

const KINDS: [&str; 6] = ["inner", "left", "right", "full", "semi", "anti"];

#[test]
fn each_kind_prints_its_fields() {
    let (left, right) = (b"a\t1\tx\nb\t2\nc\nd\t\ne\n", b"a\tA\na\tB\tC\nc\tD\nd\nz\tZ\n");
    let sandbox = Sandbox::with(&[("left", left), ("right", right)]);
    let inner = "a\t1\tx\tA\na\t1\tx\tB\tC\nc\t\tD\nd\t\t\n";
    let outer = format!("{inner}b\t2\t\t\ne\t\t\t\n");
    sandbox.run("join left right").prints_in_any_order(inner.as_bytes()).is_quiet();
    sandbox.run("join --kind left left right").prints_in_any_order(outer.as_bytes());
    for (kind, others) in [("right", inner), ("full", &outer)] {
        let run = sandbox.run(&format!("join --kind {kind} left right"));
        run.prints_in_any_order(format!("{others}z\t\t\tZ\n").as_bytes());
    }
    sandbox.run("join --kind semi left right").prints_in_any_order(b"a\t1\tx\nc\nd\t\n");
    sandbox.run("join --kind anti left right").prints_in_any_order(b"b\t2\ne\n");
    sandbox.run("join - right <left").prints_in_any_order(inner.as_bytes());
    sandbox.run("join left - <right").prints_in_any_order(inner.as_bytes());
}

#[test]
fn every_kind_agrees_with_the_model_at_every_limit_and_thread_count() {
    let (left, right) = (model::table(1, 150_000), model::table(2, 200_000));
    let sandbox = Sandbox::with(&[("left", &left), ("right", &right)]);
    for kind in KINDS {
        let expected = model::joined(kind, &left, &right);
        for (memory, threads) in [("2M", 1), ("16M", 2), ("256M", 3)] {
            let flags = format!("--kind {kind} --memory {memory} --threads {threads} --stats");
            let run =
                sandbox.shell(&format!("ulimit -n 16; exec spillmap join {flags} left right"));
            run.prints_in_any_order(&expected);
            assert_eq!(run.stat("rows"), 350_000);
            assert_eq!(run.stat("results"), model::lines(&expected).count() as u64);
            assert_eq!(run.stat("threads"), threads);
        }
    }
}

#[test]
fn an_absent_side_is_as_wide_as_its_widest_row_wherever_that_is() {
    let rows = |start: u32| (start..start + 200_000).map(|key| format!("{key}\t1\n"));
    let left: String = rows(0).chain(["last\t1\t2\t3\n".into()]).collect();
    let right: String = rows(100_000).chain(["final\t1\t2\n".into()]).collect();
    let expected = model::joined("full", left.as_bytes(), right.as_bytes());
    let sandbox = Sandbox::with(&[("left", left.as_bytes()), ("right", right.as_bytes())]);
    for flags in ["--memory 2M", "--threads 3"] {
        sandbox.run(&format!("join --kind full {flags} left right")).prints_in_any_order(&expected);
    }
}

#[test]
fn one_key_may_be_larger_than_the_limit() {
    let right: String = (0..400_000).map(|number| format!("key\t{number:020}\n")).collect();
    let left = b"key\tone\nother\ttwo\nkey\tthree\n";
    let sandbox = Sandbox::with(&[("left", left), ("right", right.as_bytes())]);
    let run = sandbox.run("join --kind full --memory 2M left right");
    run.prints_in_any_order(&model::joined("full", left, right.as_bytes()));
}

#[test]
fn both_sides_may_have_the_longest_line() {
    let line = |fill: &str| format!("key\t{}\n", fill.repeat((64 << 10) - 4)).into_bytes();
    let left = [line("l"), model::table(3, 1_000)].concat();
    let right = [line("r"), model::table(4, 100_000)].concat();
    let sandbox = Sandbox::with(&[("left", &left), ("right", &right)]);
    let expected = model::joined("inner", &left, &right);
    sandbox.run("join --memory 2M left right").prints_in_any_order(&expected);
}

#[test]
fn the_separator_is_any_one_character() {
    for (typed, separator) in
        [(",", ","), ("' '", " "), ("§", "§"), (r"'\0'", "\0"), (r"'\t'", "\t")]
    {
        let (left, right) = (format!("k©{separator}1\n"), format!("k©{separator}2\n"));
        let sandbox = Sandbox::with(&[("left", left.as_bytes()), ("right", right.as_bytes())]);
        let expected = format!("k©{separator}1{separator}2\n");
        let run = sandbox.run(&format!("join --separator {typed} left right"));
        run.prints(expected.as_bytes()).is_quiet();
    }
}

#[test]
fn a_file_with_another_separator_is_refused_by_every_kind() {
    for (used, name, given) in [
        (",", "a comma", "\t"),
        (";", "a semicolon", ","),
        ("|", "a bar", " "),
        ("\t", "a tab", ";"),
    ] {
        let wrong = format!("\"a\"{used}1\n\nb{used}\"two\nlines\"\n");
        let right = format!("a{given}2\n");
        let sandbox = Sandbox::with(&[("wrong", wrong.as_bytes()), ("right", right.as_bytes())]);
        for kind in KINDS {
            let job = format!("join --kind {kind} --separator '{given}'");
            for files in ["wrong right", "right wrong"] {
                sandbox.run(&format!("{job} {files}")).refuses(&["wrong: ", name, "--separator"]);
                sandbox.run(&format!("{job} --raw {files}")).succeeds().is_quiet();
            }
        }
    }
    let sandbox = Sandbox::with(&[("prices", b"\"Oslo, NO\";1\n")]);
    sandbox.run("join --separator , prices prices").refuses(&["a semicolon"]);
}

#[test]
fn spaces_are_refused_only_in_both_files_and_with_no_separator_given() {
    let sandbox = Sandbox::with(&[("names", b"a b\nc d\n"), ("table", b"a b\t1\n")]);
    sandbox.run("join names names").refuses(&["a space", "--separator ' '"]);
    sandbox.run(r"join --kind anti --separator '\t' names names").prints(b"").is_quiet();
    sandbox.run("join --kind semi table names").prints(b"a b\t1\n").is_quiet();
    sandbox.run("join --kind anti names table").prints(b"c d\n").is_quiet();
}

#[test]
fn a_list_of_keys_needs_no_separator() {
    let sandbox = Sandbox::with(&[
        ("keys", b"Oslo, NO\nNew York\nRome\n"),
        ("table", b"Oslo, NO\t1\nParis\t2\n"),
        ("quoted", b"\"Oslo, NO\"\n"),
    ]);
    sandbox.run("join --kind semi table keys").prints(b"Oslo, NO\t1\n").is_quiet();
    sandbox.run("join keys table").prints(b"Oslo, NO\t\t1\n").is_quiet();
    sandbox.run("join --kind anti keys keys").prints(b"").is_quiet();
    sandbox.run("join --kind semi --separator , quoted quoted").prints(b"\"Oslo, NO\"\n");
}

#[test]
fn each_side_is_decoded_on_its_own() {
    let right = crate::harness::gzip(b"\xff\xfea\0\t\x002\0\r\0\n\0");
    let sandbox = Sandbox::with(&[("left", b"\xef\xbb\xbfa\t1\r\n"), ("right.gz", &right)]);
    sandbox.run("join left right.gz").prints(b"a\t1\t2\n").is_quiet();
}
