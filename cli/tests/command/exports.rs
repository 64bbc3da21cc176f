//! Tables as people save them, read by the names of their columns.

use crate::harness::{Sandbox, gzip, run_on, utf16, zstd};

const ROWS: [[&str; 3]; 5] = [
    ["id", "city", "price"],
    ["1", "Oslo, NO", "1.5"],
    ["2", "Århus", "20"],
    ["3", "two\nlines; \"quoted\"", ""],
    ["4", "Oslo, NO", "0.125"],
];

/// The table as a spreadsheet saves it, after `change` to each cell.
fn saved(separator: &str, ending: &str, change: impl Fn(usize, &str) -> String) -> String {
    let line = |(row, cells): (usize, &[&str; 3])| {
        let cells = cells.map(|cell| change(row, cell)).map(|cell| {
            let is_quoted = cell.contains(separator) || cell.contains(['"', '\n']);
            if is_quoted { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
        });
        cells.join(separator) + ending
    };
    ROWS.iter().enumerate().map(line).collect()
}

fn with_separator(separator: &str) -> String {
    saved(separator, "\n", |_, cell| cell.into())
}

#[test]
fn every_form_gives_the_answer_of_the_clean_file() {
    let clean = with_separator(",");
    let windows = format!("\u{feff}{}", saved("\t", "\r\n", |_, cell| cell.into()));
    let forms = [
        with_separator(";").into_bytes(),
        with_separator("|").into(),
        utf16(&windows, u16::to_le_bytes),
        gzip(windows.as_bytes()),
        zstd(clean.as_bytes(), 18),
        clean.replace('\n', "\r").into(),
        clean.trim_end().into(),
        saved(",", "\n,,\n\n \n", |_, cell| cell.into()).into(),
        format!("sep=;\n\"Prices, 2024;;\n\nCity\n;;\n{}", with_separator(";")).into(),
    ];
    let sandbox = Sandbox::with(&[("clean", clean.as_bytes())]);
    for job in [
        "count -k city --sum price --sort line",
        "distinct -k city --keep-order",
        "sort -n -k price",
        "join -k id clean",
        "join -k id - clean <",
    ] {
        let job = job.replacen(' ', " --csv --threads 1 ", 1);
        let expected = sandbox.run(&format!("{job} clean"));
        for form in &forms {
            std::fs::write(sandbox.path("saved"), form).unwrap();
            sandbox.run(&format!("{job} saved")).prints(&expected.succeeds().stdout).is_quiet();
        }
    }
}

#[test]
fn the_spelling_of_names_and_numbers_does_not_change_a_count() {
    let german = saved(";", "\r\n", |row, cell| match row {
        0 => format!(" {}\u{a0}", cell.to_uppercase()),
        _ => cell.replace('.', ","),
    });
    let run = run_on(german, "count --csv -k city --sum price --sort sum --top 2");
    run.prints("count,price_sum,city\n1,20,Århus\n2,1.625,\"Oslo, NO\"\n".as_bytes());
}

#[test]
fn the_output_has_the_separator_of_the_first_file() {
    let sandbox = Sandbox::with(&[
        ("tabs", b"id\tsize\n1\t5\" pipe\n"),
        ("semicolons", b"size;id\n\"a\tb\";1\n"),
    ]);
    sandbox.run("sort -k id tabs semicolons").prints(b"id\tsize\n1\t5\" pipe\n1\t\"a\tb\"\n");
    sandbox.run("sort -k id semicolons tabs").prints(b"size;id\na\tb;1\n\"5\"\" pipe\";1\n");
    sandbox.run("join -k id tabs semicolons").prints(b"id\tsize\tsize\n1\t5\" pipe\t\"a\tb\"\n");
}

#[test]
fn files_may_have_other_columns_where_none_is_lost() {
    let sandbox = Sandbox::with(&[("narrow", b"k,n\na,1\n"), ("wide", b"N,note,K\n2,x,a\n")]);
    sandbox.run("count -k k --sum n narrow wide").prints(b"count,n_sum,k\n2,3,a\n");
    sandbox.run("sort -k n wide narrow").prints(b"N,note,K\n1,,a\n2,x,a\n");
    sandbox.run("sort -k n narrow wide").exits(1).says(&["wide: ", "\"note\"", "narrow"]);
    sandbox.run("count -H --csv -k 3 wide narrow").prints(b"count,K\n2,a\n");
}

#[test]
fn an_unknown_name_lists_the_names() {
    let text = format!("Prices\n{}", with_separator(";"));
    for key in ["town", "id,town"] {
        let run = run_on(&text, &format!("count -k {key}"));
        run.exits(1).says(&["file: ", "named \"town\"", "\"id\", \"city\", \"price\""]);
    }
    run_on(b"Stra\xdfe,n\n", "count -k straße").exits(1).says(&["not UTF-8", "--encoding"]);
    run_on("\"k,n\n", "count -t , -k k").exits(1).says(&["header does not end"]);
}

#[test]
fn an_ambiguous_name_or_separator_is_an_error() {
    let text = "id,ID,n,n\n1,2,3,4\n";
    run_on(text, "count -k ID").prints(b"count,ID\n1,2\n");
    run_on(text, "count -k Id").exits(1).says(&["ambiguous", "column 1", "column 2"]);
    run_on(text, "count -k n").exits(1).says(&["ambiguous", "column 3", "column 4"]);
    run_on("k,a;k\n", "count -k k").exits(1).says(&["\";\" and \",\"", "--separator"]);
}

#[test]
fn an_older_encoding_is_kept_and_is_not_mixed_with_utf8() {
    let sandbox =
        Sandbox::with(&[("old", b"k,n\n\xc5rhus,1\n"), ("new", "k,n\nÅrhus,1\n".as_bytes())]);
    sandbox.run("count -k k old old").prints(b"count,k\n2,\xc5rhus\n");
    for job in ["count", "join"] {
        sandbox.run(&format!("{job} -k k old new")).exits(1).says(&["new is UTF-8 and old is not"]);
    }
}

#[test]
fn a_named_encoding_is_read_unless_a_mark_says_otherwise() {
    let (text, expected) = ("straße,n\n€,1\n", "count,straße\n1,€\n".as_bytes());
    run_on(b"Stra\xdfe;n\n\x80;1\n", "count --csv -k straße --encoding cp1252").prints(expected);
    run_on(utf16(text, u16::to_be_bytes), "count -k straße --encoding utf-16be").prints(expected);
    run_on(format!("\u{feff}{text}"), "count -k straße --encoding cp1252").prints(expected);
}

#[test]
fn quotes_in_a_file_with_tabs_are_data_once_the_separator_is_given() {
    let text = "title\tn\n\"Best\" of\t1\n";
    run_on(text, "sort -k title").exits(1).says(&["line 2", "give --separator"]);
    run_on(text, r"sort -k title -t '\t'").prints(text.as_bytes());
}

#[test]
fn a_header_may_be_as_long_as_any_line() {
    let names: String = (0..20_000).map(|column| format!("column {column},")).collect();
    let text = format!("{names}k\n{}a\n", ",".repeat(20_000));
    run_on(&text, "count -k k").prints(b"count,k\n1,a\n");
    run_on(&text, "count -k k --memory 2M").exits(1).says(&["header", "--max-line"]);
}

#[test]
fn no_byte_separates_the_cells_of_a_file_with_one_column() {
    // In windows-1251, 0xff is a letter that ends many names.
    let names = b"name\r\nAn\xff\r\nAn\r\n\xff\"a,b\r\n\"\xff,\"\r\n\xff\r\n";
    run_on(names, "distinct -k name --keep-order")
        .prints(b"name\nAn\xff\nAn\n\"\xff\"\"a,b\"\n\"\xff,\"\n\xff\n");
    run_on(b"name\n\"a\"\xff\n", "count -k name").refuses(&["line 2", "end of a cell"]);
    run_on(b"a\xffb\n\"1\"\xff2\n", r#"count --csv -t "$(printf '\377')" -k b"#)
        .prints(b"count\xffb\n1\xff2\n");
}
