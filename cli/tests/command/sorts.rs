//! `sort`, and `distinct` in the order of its input, on whole lines and small tables.

use std::collections::HashSet;

use crate::{
    harness::{Sandbox, run_on},
    model,
};

#[test]
fn whole_lines_agree_with_the_model_when_they_spill() {
    let text = model::text(8, 300_000);
    let sandbox = Sandbox::with(&[("text", &text)]);
    let print = |lines: &[&[u8]]| [lines.join(&b'\n'), vec![b'\n']].concat();
    let (mut lines, mut seen): (Vec<_>, _) = (model::lines(&text).collect(), HashSet::new());
    let firsts: Vec<_> = lines.iter().copied().filter(|&line| seen.insert(line)).collect();
    lines.sort();
    let ascending = print(&lines);
    lines.reverse();
    for (job, expected) in
        [("sort", ascending), ("sort -r", print(&lines)), ("distinct --keep-order", print(&firsts))]
    {
        for (flags, threads) in [("--memory 2M", 1), ("--memory 6M --max-line 2K --threads 2", 2)] {
            let run = sandbox.run(&format!("{job} {flags} --stats text"));
            assert_eq!(run.prints(&expected).stat("threads"), threads);
            assert!(run.stat("spilled") > 0);
        }
    }
    let run = sandbox.shell("cat text | spillmap distinct --stream --memory 2M --stats");
    assert!(run.prints(&print(&firsts)).stat("spilled") > 0);
}

#[test]
fn a_shorter_cell_comes_first_whatever_follows_it() {
    let text = "a b,1\na,2\n\"a,\",0\na,1\n";
    run_on(text, "sort -t , -k 1,2").prints(b"a,1\na,2\na b,1\n\"a,\",0\n");
    run_on(text, "sort -t , -k 1 -r").prints(b"\"a,\",0\na b,1\na,2\na,1\n");
}

#[test]
fn numbers_order_by_value_and_equal_ones_stay_in_order() {
    let ascending =
        ["-1e50", "-10", "-9.5", "-9", "-1e-50", "0", "1e-200", "0.5", "9", "10", "1e3"];
    let lines = |numbers: &[&str]| numbers.join("\n") + "\n";
    let mut shuffled = ascending;
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    run_on(lines(&shuffled), "sort -n").prints(lines(&ascending).as_bytes());
    run_on("1.0\n\n2\n01\n1\n", "sort -n").prints(b"1.0\n01\n1\n2\n\n");
    run_on("1.0\n\n2\n01\n1\n", "sort -rn").prints(b"2\n1.0\n01\n1\n\n");
}

#[test]
fn with_no_key_the_number_is_the_first_word() {
    run_on("     10 a b\n      9 c\n100\td\n", "sort -n")
        .prints(b"      9 c\n     10 a b\n100\td\n");
    run_on("1\nten\n", "sort -n").exits(1).says(&["file: line 2, column 1: \"ten\""]);
}
