//! Files as people save them.

use crate::{
    harness::{Sandbox, gzip, utf16},
    model,
};

const CLEAN: &str = "né\n\n😀 x\nné\n";
const COUNTS: &[u8] = "1\t\n2\tné\n1\t😀 x\n".as_bytes();

#[test]
fn endings_marks_and_archives_change_nothing() {
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let (start, end) = CLEAN.as_bytes().split_at(2);
    let files: [(&str, &[u8]); 8] = [
        ("clean", CLEAN.as_bytes()),
        ("unended", CLEAN.trim_end().as_bytes()),
        ("windows", windows.as_bytes()),
        ("little", &utf16(&windows, u16::to_le_bytes)),
        ("big", &utf16(&windows, u16::to_be_bytes)),
        ("packed.gz", &gzip(windows.as_bytes())),
        ("PACKED.GZ", &gzip(CLEAN.as_bytes())),
        ("members.gz", &[gzip(start), gzip(b""), gzip(end)].concat()),
    ];
    let sandbox = Sandbox::with(&files);
    for (name, _) in files {
        sandbox.run(&format!("count --sort line {name}")).prints(COUNTS).is_quiet();
    }
    let together = format!("count --sort line {}", files.map(|(name, _)| name).join(" "));
    sandbox.run(&together).prints("8\t\n16\tné\n8\t😀 x\n".as_bytes());
    sandbox.shell("cat little | spillmap count --sort line").prints(COUNTS);
}

#[test]
fn a_mark_alone_is_an_empty_file() {
    let sandbox = Sandbox::with(&[("eight", b"\xef\xbb\xbf"), ("sixteen", b"\xff\xfe")]);
    sandbox.run("count eight sixteen").prints(b"").is_quiet();
}

#[test]
fn other_bytes_are_data() {
    let sandbox = Sandbox::with(&[("odd", b"\xef\xbb\xbf\xe9t\xe9\na\rb\n a \nb\r\r\nc\r")]);
    let expected = b" a \na\rb\nb\r\nc\r\n\xe9t\xe9\n";
    sandbox.run("distinct --sort line odd").prints(expected).is_quiet();
}

#[test]
fn raw_leaves_endings_and_marks_alone() {
    let text = b"\xff\xfea\r\na\na\r\n";
    let sandbox = Sandbox::with(&[("text", text), ("text.gz", &gzip(text))]);
    for name in ["text", "text.gz"] {
        let run = sandbox.run(&format!("distinct --raw --sort line {name}"));
        run.prints(b"a\na\r\n\xff\xfea\r\n").is_quiet();
    }
}

#[test]
fn crlf_is_an_ending_wherever_a_read_stops() {
    let text = model::text(5, 200_000);
    let crlf: Vec<u8> = model::lines(&text).flat_map(|line| [line, b"\r\n"].concat()).collect();
    let expected = model::counted(&model::groups(&text));
    let sandbox = Sandbox::with(&[("crlf", &crlf)]);
    sandbox.run("count --memory 2M crlf").prints_in_any_order(&expected);
    sandbox.shell("dd if=crlf bs=251 2>&- | spillmap count").prints_in_any_order(&expected);
}

#[test]
fn lines_may_end_in_cr_alone() {
    let mac = CLEAN.replace('\n', "\r");
    let wide = utf16(&format!("\u{feff}{mac}"), u16::to_le_bytes);
    let sandbox = Sandbox::with(&[("mac", mac.as_bytes()), ("wide", &wide)]);
    sandbox.run("count --sort line mac").prints(COUNTS).is_quiet();
    sandbox.run("count --sort line wide").prints(COUNTS);
    sandbox.run("distinct --raw mac").prints(format!("{mac}\n").as_bytes());
}

#[test]
fn cr_ends_lines_only_where_the_first_64k_have_no_lf() {
    let (many, long) = ("a\r".repeat(32 << 10), "x".repeat(70_000));
    for (text, expected) in [
        (format!("{many}b\r\nb\nb"), "32768\ta\n3\tb\n".into()),
        (format!("{}\nb\rb\n", &many[1..]), format!("1\t{}\n1\tb\rb\n", &many[1..many.len() - 1])),
        (format!("{long}\rb\rb\r"), format!("2\tb\n1\t{long}\n")),
        (format!("{long}\nb\rb\n"), format!("1\tb\rb\n1\t{long}\n")),
        (format!("{long}\r\nb\rb\r\n"), format!("1\tb\rb\n1\t{long}\n")),
    ] {
        let sandbox = Sandbox::with(&[("text", text.as_bytes())]);
        sandbox.run("count --sort line text").prints(expected.as_bytes());
        let piped = "dd if=text bs=251 2>&- | spillmap count --sort line";
        sandbox.shell(piped).prints(expected.as_bytes());
    }
}

#[test]
fn marked_files_may_be_concatenated() {
    let marked = format!("\u{feff}{CLEAN}");
    let sandbox = Sandbox::with(&[
        ("plain", CLEAN.as_bytes()),
        ("empty", "\u{feff}".as_bytes()),
        ("eight", marked.as_bytes()),
        ("little", &utf16(&marked, u16::to_le_bytes)),
        ("big", &utf16(&marked, u16::to_be_bytes)),
    ]);
    let cat = |files| sandbox.shell(&format!("cat {files} | spillmap count --sort line"));
    for files in ["eight eight", "plain eight", "eight empty eight", "little little", "big big"] {
        cat(files).prints("2\t\n4\tné\n2\t😀 x\n".as_bytes()).is_quiet();
    }
    for files in ["eight little", "little big", "big little", "little eight", "big eight"] {
        // The first KiB has the NULs of UTF-16 after UTF-8, which is a refusal too.
        cat(files).refuses(&["standard input"]);
    }
    cat("big little").refuses(&["line 5", "another encoding"]);
}

#[test]
fn a_mark_is_dropped_only_at_the_start_of_a_line_wherever_a_read_stops() {
    let text = "\u{feff}abc\n\u{feff}\u{feff}abc\r\n".repeat(30_000) + "\u{feff}\n\u{feff}";
    let sandbox = Sandbox::with(&[("marks", text.as_bytes()), ("inner", "a\u{feff}b".as_bytes())]);
    let run = sandbox.shell("dd if=marks bs=251 2>&- | spillmap count --sort line --max-line 5");
    run.prints(b"1\t\n60000\tabc\n");
    let only_marks = Sandbox::with(&[("marks", ("\u{feff}".repeat(100_000) + "a").as_bytes())]);
    only_marks.run("count --max-line 1 marks").prints(b"1\ta\n");
    sandbox.run("distinct inner").prints("a\u{feff}b\n".as_bytes());
}

#[test]
fn wide_text_that_cannot_be_told_for_sure_is_refused() {
    for text in ["one\ntwo\n", "один\nдва\n", "第一行\n第二行\n"] {
        let utf32 = |text: &str, bytes_of: fn(u32) -> [u8; 4]| {
            text.chars().map(u32::from).flat_map(bytes_of).collect()
        };
        let marked = format!("\u{feff}{text}");
        for bytes in [
            utf16(text, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
            utf32(text, u32::to_le_bytes),
            utf32(&marked, u32::to_le_bytes),
            utf32(&marked, u32::to_be_bytes),
        ] {
            let sandbox = Sandbox::with(&[("wide", &bytes)]);
            sandbox.run("count wide").refuses(&["wide", "UTF-16", "UTF-32"]);
            let expected = model::counted(&model::groups(&bytes));
            sandbox.run("count --raw --sort line wide").prints(&expected).is_quiet();
        }
    }
}

#[test]
fn a_nul_after_the_first_kib_is_data() {
    let text = |len| [&vec![b'x'; len][..], b"\0\n"].concat();
    let sandbox = Sandbox::with(&[("early", &text(1023)), ("late", &text(1024))]);
    sandbox.run("distinct early").refuses(&["NUL"]);
    sandbox.run("distinct late").prints(&text(1024)).is_quiet();
}

#[test]
fn standard_input_and_named_pipes_go_among_files() {
    let sandbox = Sandbox::with(&[("file", b"a\nb")]);
    let script = "mkfifo pipe; echo c >pipe & echo a | spillmap count --sort line file - pipe file";
    sandbox.shell(script).prints(b"3\ta\n2\tb\n1\tc\n");
}

#[test]
fn files_are_open_one_at_a_time() {
    let script = format!("ulimit -n 16; exec spillmap count {}", "file ".repeat(300));
    Sandbox::with(&[("file", b"a\n")]).shell(&script).prints(b"300\ta\n");
}

#[test]
fn max_line_does_not_count_the_ending() {
    // Shorter than a read, and longer.
    for max in [1, 10, 200_000] {
        for ending in ["\n", "\r\n", ""] {
            let text = |len| format!("a\r\n{}{ending}", "x".repeat(len)).into_bytes();
            let sandbox = Sandbox::with(&[("fits", &text(max)), ("over", &text(max + 1))]);
            let run = |name| sandbox.run(&format!("distinct --sort line --max-line {max} {name}"));
            run("fits").prints(format!("a\n{}\n", "x".repeat(max)).as_bytes());
            run("over").exits(1).says(&["over: line 2 ", "--max-line"]);
        }
    }
}

#[test]
fn max_line_follows_the_limit_up_to_4m() {
    let sandbox = Sandbox::with(&[("long", &vec![b'x'; (4 << 20) + 1])]);
    for (memory, max_line) in [("2M", "64K"), ("16M", "512K"), ("1G", "4M")] {
        let run = sandbox.run(&format!("count --memory {memory} long"));
        run.exits(1).says(&[&format!("longer than {max_line}:")]);
    }
}

#[test]
fn the_first_long_line_is_named_whatever_the_threads() {
    let (text, long) = (model::text(6, 200_000), [&[b'x'; 2001][..], b"\n"].concat());
    let faulty = [&text[..], &long, &text[..100], &long, &text, &long].concat();
    let sandbox = Sandbox::with(&[("sound", &text), ("faulty", &faulty)]);
    for job in ["count sound faulty", "join --kind semi faulty sound"] {
        for threads in [1, 6] {
            let run = sandbox.run(&format!("{job} --max-line 2000 --threads {threads}"));
            run.exits(1).says(&["faulty: line 200002 ", "--max-line"]);
        }
    }
}

#[test]
fn an_endless_line_is_refused_at_once() {
    Sandbox::with(&[]).run("count --raw </dev/zero").exits(1).says(&["standard input: line 1 "]);
}
