//! Numbers: how they may be written, and exact arithmetic.

use crate::harness::{Run, run_on};

/// The statistic of one column with these cells.
fn of(flags: &str, separator: char, cells: &[&str]) -> Run {
    let rows: String = cells.iter().map(|cell| format!("x{separator}\"{cell}\"\n")).collect();
    run_on(format!("k{separator}n\n{rows}"), &format!("count --csv -k k {flags} n"))
}

#[track_caller]
fn assert_gives(flags: &str, separator: char, cells: &[&str], result: &str) {
    let name = flags.rsplit('-').next().unwrap();
    let expected = format!("count,n_{name},k\n{},{result},x\n", cells.len());
    of(flags, separator, cells).prints(expected.as_bytes()).is_quiet();
}

#[test]
fn a_number_that_reads_only_one_way_is_read_in_any_file() {
    for (cell, number) in [
        ("007", "7"),
        (" +1.50 ", "1.5"),
        ("-0.0", "0"),
        ("−3", "-3"),
        (".5", "0.5"),
        ("5.", "5"),
        ("1,5", "1.5"),
        ("0,125", "0.125"),
        ("1234,567", "1234.567"),
        ("1,234.50", "1234.5"),
        ("1.234,50", "1234.5"),
        ("1,234,567", "1234567"),
        ("1'234.5", "1234.5"),
        ("1\u{202f}234,5", "1234.5"),
        ("1.234E+05", "123400"),
        ("-2e-3", "-0.002"),
        ("1e45", &format!("1{}", "0".repeat(45))),
    ] {
        for separator in [',', ';', '\t'] {
            assert_gives("--sum", separator, &[cell], number);
        }
    }
}

#[test]
fn anything_else_is_an_error_with_its_place_and_value() {
    let bad =
        ["n/a", "-", "NaN", "1.2.3", "12,34,5", "1 234", "$5", "5%", "0x10", "1e", "--1", "."];
    for cell in bad {
        let place = format!("file: line 3, column 2 (\"n\"): \"{cell}\" is not a number");
        of("--sum", ',', &["1", cell]).exits(1).says(&[&place]);
    }
    for cell in [&"9".repeat(39), "1e401", "1e-9223372036854775808"] {
        of("--max", ',', &[cell]).exits(1).says(&["line 2", "38 digits"]);
    }
}

#[test]
fn three_digits_after_one_mark_need_something_to_settle_it() {
    assert_gives("--sum", ',', &["1.234"], "1.234");
    assert_gives("--sum", ';', &["1,234"], "1.234");
    assert_gives("--sum", ';', &["1.234", "0.5"], "1.734");
    assert_gives("--sum", '\t', &["1,234", "0,5"], "1.734");
    assert_gives("--sum", ',', &["1,234", "1,000.5"], "2234.5");
    assert_gives("--sum", ';', &["1.234", "1.000,5"], "2234.5");
    assert_gives("--decimal point --sum", ';', &["1,234", "1.234"], "1235.234");
    assert_gives("--decimal comma --sum", ',', &["1,234", "1.234"], "\"1235,234\"");
    for (separator, cells) in [
        (',', ["1,234", "7"]),
        (',', ["1,234", "1.5"]),
        (';', ["1.234", "7"]),
        (';', ["1,234", "1.5"]),
        ('\t', ["1.234", "1,5"]),
    ] {
        of("--sum", separator, &cells).exits(1).says(&["line 2, column 2", cells[0], "--decimal"]);
    }
}

#[test]
fn arithmetic_is_exact() {
    assert_gives("--sum", ',', &["0.1", "0.2", "", " "], "0.3");
    assert_gives("--sum", ',', &["9007199254740993", "1e-15"], "9007199254740993.000000000000001");
    assert_gives("--sum", ',', &["-1.25", "1.25"], "0");
    assert_gives("--min", ',', &["1e-300", "5", "-1e60", "-7"], &format!("-1{}", "0".repeat(60)));
    assert_gives("--max", ',', &["-1e300", "1e-40", "0"], &format!("0.{}1", "0".repeat(39)));
    of("--sum", ',', &[&"9".repeat(38), "1"]).exits(1).says(&["sum", "38 digits"]);
}

#[test]
fn a_mean_skips_empty_cells_and_is_rounded_only_if_it_does_not_end() {
    assert_gives("--mean", ',', &["1", "", "2"], "1.5");
    assert_gives("--mean", ',', &["-2", "0", "0"], "-0.6666666666666667");
    assert_gives("--mean", ',', &["1e20", "1", "0"], "33333333333333333333.666667");
    assert_gives("--mean", ',', &[""], "");
}
