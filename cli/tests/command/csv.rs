//! `join` with a comma or a semicolon, which mean CSV.

use std::collections::HashMap;

use fastrand::Rng;

use crate::{
    harness::{Run, Sandbox, run_on},
    model::spell,
};

fn join(flags: &str, left: &str, right: &str) -> Run {
    let sandbox = Sandbox::with(&[("left", left.as_bytes()), ("right", right.as_bytes())]);
    sandbox.run(&format!("join --separator , {flags} left right"))
}

#[test]
fn quotes_hold_separators_quotes_and_line_breaks() {
    let left = "\"Oslo, NO\",1\n\"Oslo, SE\",2\n\"a\"\"b\",\"x\r\n\ny\"\r\n";
    let right = "\"Oslo, NO\",\"p,q\"\n\"a\"\"b\",r\n";
    let expected = "\"Oslo, NO\",1,\"p,q\"\n\"a\"\"b\",\"x\r\n\ny\",r\n";
    join("", left, right).prints_in_any_order(expected.as_bytes()).is_quiet();
    let [left, right, expected] = [left, right, expected].map(|text| text.replace(',', ";"));
    join("--separator ';'", &left, &right).prints_in_any_order(expected.as_bytes());
}

#[test]
fn a_cell_is_the_same_however_it_is_spelled() {
    join("", "\"1\",\"a\"\n", "1,b").prints(b"1,a,b\n");
    join("", "5\" pipe,a\rb\n", "\"5\"\" pipe\",c\n").prints(b"\"5\"\" pipe\",\"a\rb\",c\n");
    join("", "\"\"\n", ",b\n").prints(b",,b\n");
    join("--kind semi", "\"\"\n", ",b\n").prints(b"\"\"\n");
}

#[test]
fn blank_lines_are_not_rows() {
    join("--kind left", "\n1,a\n\r\n\n", "1,b\n\n").prints(b"1,a,b\n");
}

#[test]
fn a_number_that_has_the_separator_in_it_is_quoted() {
    run_on("a12\n", "count --csv -k 1 --sum 2 -t 1").prints(b"\"1\"121a\n");
    run_on("a-\"-2\"\n", "count --csv -k 1 --sum 2 --separator=-").prints(b"1-\"-2\"-a\n");
}

#[test]
fn the_longest_numbers_are_printed_whole() {
    let (nines, zeros) = ("9".repeat(38), "0".repeat(400));
    run_on(format!("a,-{nines}e400\n"), "count --csv -k 1 --sum 2")
        .prints(format!("1,-{nines}{zeros},a\n").as_bytes());
    run_on("a,-1e-400\na,0\na,0\n", "count --csv -k 1 --mean 2")
        .prints(format!("3,-0.{zeros}{},a\n", "3".repeat(16)).as_bytes());
}

#[test]
fn raw_and_other_separators_leave_quotes_alone() {
    join("--raw", "\"1\",a\n\"2,b\n", "1,x\n\"2,y\n").prints(b"\"2,b,y\n");
    join("--separator '|'", "\"1\"|a\n\"2|b\n", "1|x\n\"2|y\n").prints(b"\"2|b|y\n");
}

#[test]
fn a_quote_that_does_not_close_is_an_error_with_its_line() {
    let start = "0,\"two\nlines\"\n\n";
    let endless = format!("1,\"a\n{}", "2,b\n".repeat(100_000));
    for rest in ["1,\"a", "1,\"a\n2,b\n", "\"1,a\n\"2\",b\n", "\"1\"x,a\n", &endless] {
        let bad = format!("{start}{rest}");
        join("--memory 2M", "0,x\n", &bad).refuses(&["right: ", "quote", "line 4 "]);
        join("--memory 2M", &bad, start).exits(1).says(&["left: ", "quote", "line 4 "]);
    }
}

#[test]
fn max_line_holds_for_a_whole_row() {
    let row = "1,\"a\nb\",\"c\nd\"\n";
    join("--max-line 13", row, "1,x\n").prints(b"1,\"a\nb\",\"c\nd\",x\n");
    join("--max-line 12", row, "1,x\n").exits(1).says(&["left: line 1 ", "--max-line"]);
}

#[test]
fn an_unmatched_row_is_padded_to_the_full_width() {
    join("--kind left", "1,a\n2,b\n", "1,x,y\n").prints_in_any_order(b"1,a,x,y\n2,b,,\n");
    join("--kind left", "2,b\n", "1,\"x,y\"\n").prints(b"2,b,\n");
    join("--kind left", "2,b\n", "").prints(b"2,b,\n");
}

/// Rows of a key and a value, and a file of them that is quoted and ended at random.
fn table(seed: u64, rows: u64) -> (Vec<[String; 2]>, String) {
    let cell = |seed| {
        let mut rng = Rng::with_seed(seed);
        let odd = (0..rng.usize(..4)).map(|_| [',', '"', '\r', '\n', ' ', 'é'][rng.usize(..6)]);
        format!("{seed}{}", odd.collect::<String>())
    };
    let mut rng = Rng::with_seed(seed);
    let rows: Vec<_> = (0..rows).map(|_| [cell(rng.u64(..rows)), cell(rng.u64(..))]).collect();
    let line = |row: &[String; 2]| {
        let [key, value] = row.each_ref().map(|cell| spell(cell, rng.bool()));
        format!("{key},{value}{}", if rng.bool() { "\n" } else { "\r\n" })
    };
    let text = rows.iter().map(line).collect();
    (rows, text)
}

#[test]
fn seeded_tables_agree_with_the_model_when_they_spill() {
    let ((left, left_text), (right, right_text)) = (table(1, 100_000), table(2, 100_000));
    let mut values = HashMap::<_, Vec<_>>::new();
    right.iter().for_each(|[key, value]| values.entry(key).or_default().push(value.as_str()));
    let mut expected = String::new();
    for [key, value] in &left {
        for other in values.get(key).map_or(&[""][..], Vec::as_slice) {
            expected += &([key, value, *other].map(|cell| spell(cell, false)).join(",") + "\n");
        }
    }
    for flags in ["--memory 2M --compress lz4 --encrypt", "--memory 16M --threads 2"] {
        let run = join(&format!("--kind left --stats {flags}"), &left_text, &right_text);
        assert_eq!(run.prints_in_any_order(expected.as_bytes()).stat("rows"), 200_000);
    }
}
