//! `distinct --stream`, on input that pauses.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
    sync::mpsc,
    thread,
    time::Duration,
};

use crate::harness::{Sandbox, gzip, utf16, zstd};

/// Only a command that waits for more input takes this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// Writes each input in turn, and reads its lines of output before it writes the next.
#[track_caller]
fn assert_answers_at_once(flags: &str, turns: &[(&[u8], &str)]) {
    let sandbox = Sandbox::with(&[]);
    let mut command = sandbox.command(&format!("exec spillmap distinct --stream {flags}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || BufReader::new(output).lines().try_for_each(|l| sender.send(l.unwrap())));
    for (bytes, expected) in turns {
        input.write_all(bytes).unwrap();
        for line in expected.lines() {
            assert_eq!(lines.recv_timeout(PATIENCE).as_deref(), Ok(line), "{flags}");
        }
    }
    drop(input);
    assert!(child.wait().unwrap().success());
    assert_eq!(lines.iter().next(), None);
}

#[test]
fn each_new_line_is_printed_before_the_next_arrives() {
    let turns: [(&[u8], _); 4] =
        [(b"a\n", "a\n"), (b"a\nb\nc", "b\n"), (b"d\nb\n", "cd\n"), (b"\n", "\n")];
    assert_answers_at_once("", &turns);
    assert_answers_at_once("--raw", &turns);
    assert_answers_at_once("", &[(b"\n", "\n"), (b"\nBZh\n", "BZh\n")]);
}

#[test]
fn no_format_is_waited_for() {
    let wide = |text| utf16(text, u16::to_le_bytes);
    for (first, second) in [
        (b"a\r\n".to_vec(), b"a\r\nb\r\n".to_vec()),
        (b"a\r".into(), b"a\rb\r".into()),
        ("\u{feff}a\n".into(), b"a\nb\n".into()),
        (wide("\u{feff}a\n"), wide("a\nb\n")),
        (gzip(b"a\n"), gzip(b"a\nb\n")),
        (zstd::encode_all(&b"a\n"[..], 1).unwrap(), zstd(b"a\nb\n", 18)),
    ] {
        assert_answers_at_once("", &[(&first, "a\n"), (&second, "b\n")]);
    }
}

#[test]
fn an_archive_that_pauses_gives_all_that_it_has_flushed() {
    let text: String = (0..10_000).map(|number| format!("line {number}\n")).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
    for encoder in [&mut gzip as &mut dyn Write, &mut zstd] {
        encoder.write_all(text.as_bytes()).and_then(|()| encoder.flush()).unwrap();
    }
    let flushed = [gzip.get_ref().len(), zstd.get_ref().len()];
    for (whole, flushed) in [gzip.finish(), zstd.finish()].into_iter().zip(flushed) {
        let whole = whole.unwrap();
        let turns = [(&whole[..flushed], &*text), (&whole[flushed..], "")];
        assert_answers_at_once("--memory 4M", &turns);
    }
}

#[test]
fn a_header_and_whole_rows_are_not_held_back_by_an_open_quote() {
    let turns: [(&[u8], _); 4] = [
        (b"Title\n", ""),
        (b"n;Key\n", "n;Key\n"),
        (b"1;a\n2;\"a\"\n3;b\n4;\"two\n", "1;a\n3;b\n"),
        (b"lines\"\n5;b\n", "4;\"two\nlines\"\n"),
    ];
    assert_answers_at_once("-k key", &turns);
}

#[test]
fn it_ends_when_nobody_reads() {
    let script = "seq 1 999999999999 | spillmap distinct --stream --memory 2M | head -n 2";
    Sandbox::with(&[]).shell(script).prints(b"1\n2\n");
}
