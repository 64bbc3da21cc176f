//! Inputs that are packed, or that are not text.

use crate::{
    harness::{Sandbox, gzip, zstd},
    model,
};

type Pack = fn(&[u8]) -> Vec<u8>;
/// Each format's name, its extension, and how to pack it.
const PACKINGS: [(&str, &str, Pack); 2] =
    [("gzip", "gz", gzip), ("zstd", "zst", |bytes| zstd(bytes, 20))];

#[test]
fn an_archive_is_unpacked_under_any_name_and_on_a_pipe() {
    let text = model::text(12, 50_000);
    let expected = model::counted(&model::groups(&text));
    let (start, end) = text.split_at(text.len() / 3);
    for (_, _, pack) in PACKINGS {
        let members = [pack(start), pack(b""), vec![0; 3], pack(end), vec![0; 40_000]].concat();
        let sandbox = Sandbox::with(&[("a.txt", &pack(&text)), ("members.gz", &members)]);
        for script in [
            "spillmap count a.txt",
            "spillmap count --raw a.txt",
            "spillmap count <a.txt",
            "spillmap count members.gz",
            "dd if=members.gz bs=251 2>&- | spillmap count",
        ] {
            sandbox.shell(script).prints_in_any_order(&expected).is_quiet();
        }
    }
}

#[test]
fn a_zstd_frame_that_holds_no_data_is_skipped() {
    let skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc";
    let bytes = [&skippable[..], &zstd(b"a\n", 10), skippable].concat();
    Sandbox::with(&[("packed", &bytes)]).run("count packed").prints(b"1\ta\n");
}

#[test]
fn a_damaged_archive_gives_no_answer() {
    for (format, extension, pack) in PACKINGS {
        let whole = pack(&model::text(8, 20_000));
        let flipped = |at: usize| {
            let mut bytes = whole.clone();
            bytes[at] ^= 1;
            bytes
        };
        for bytes in [
            &b""[..],
            &whole[..5],
            &whole[..whole.len() / 2],
            &whole[..whole.len() - 1],
            &flipped(whole.len() / 2),
            &flipped(whole.len() - 1),
            &[&whole[..], b"and then some garbage"].concat(),
            &[&whole[..], b"\0\0x"].concat(),
            b"just plain text\n",
        ] {
            let name = format!("input.{extension}");
            let sandbox = Sandbox::with(&[(&name, bytes)]);
            for flags in ["", "--raw"] {
                let run = sandbox.run(&format!("count {flags} {name}"));
                assert!(run.exits(1).says(&[&name, "damaged", format]).stdout.is_empty());
            }
        }
    }
}

#[test]
fn a_zstd_window_fits_the_limit_or_the_error_names_one_that_serves() {
    let text = model::table(13, 200_000);
    let sandbox = Sandbox::with(&[("text", &text), ("packed", &zstd(&text, 23))]);
    let twice = model::counted(&model::groups(&text.repeat(2)));
    let joined = model::joined("inner", &text, &text);
    // After `text`, the window must be taken from operators that have filled the limit.
    for (job, expected) in [
        ("count packed text", &twice),
        ("count text - <packed", &twice),
        ("join packed text", &joined),
    ] {
        let run =
            |memory: &str| sandbox.run(&format!("{job} --threads 3 --stats --memory {memory}"));
        let refused = run("8M");
        refused.exits(1).says(&["zstd window", "--memory 8M"]);
        assert!(
            run(refused.named_limit()).prints_in_any_order(expected).stat("peak memory") > 8 << 20
        );
    }
}

#[test]
fn a_small_zstd_file_needs_only_its_own_size() {
    let packed = ::zstd::bulk::compress(b"a\n", 3).unwrap();
    Sandbox::with(&[("packed", &packed)]).run("count --memory 2M packed").prints(b"1\ta\n");
}

#[test]
fn other_formats_are_refused_with_a_way_to_pipe_them() {
    // The starts of real files.
    let xz = b"\xfd7zXZ\0\0\x04\xe6\xd6\xb4F\x02\0\x21\x01\x16\0\0\0";
    let bzip2 = b"BZh91AY\x26SYc\x3e\xd6\xe2\0\0\0\xc1\0\0";
    let zip = |entry: &str| [&b"PK\x03\x04\x14"[..], &[0; 25], entry.as_bytes()].concat();
    let sandbox = Sandbox::with(&[
        ("1", xz),
        ("2", bzip2),
        ("3", &zip("a.txt")),
        ("4", &zip("xl/workbook.xml")),
        ("5", &zip("docProps/app.xml")),
        ("6.gz", xz),
        ("7", &gzip(&gzip(b"a\n"))),
    ]);
    sandbox.shell("tar -cf 8 1 && gzip <8 >9").succeeds();
    for (file, format, command) in [
        ("1", "xz", "xz -dc"),
        ("2", "bzip2", "bzip2 -dc"),
        ("3", "zip", "unzip -p"),
        ("4", "xlsx", "xlsx2csv"),
        ("5", "xlsx", "xlsx2csv"),
        ("6.gz", "xz", "xz -dc"),
        ("7", "gzip", "gzip -dc"),
        ("8", "tar", "tar -xO"),
        ("9", "tar", "tar -xO"),
    ] {
        sandbox.run(&format!("count {file}")).refuses(&[&format!("{file}: "), format, command]);
        sandbox.run(&format!("count --raw {file}")).succeeds().is_quiet();
    }
    sandbox.run(r"join --separator '\0' 8 8").refuses(&["tar"]);
}

#[test]
fn text_that_starts_like_a_format_is_text() {
    let mustard = [&[b'x'; 256][..], b"mustard"].concat();
    for line in
        [&b"BZh"[..], b"MZ", b"BM", b"ID3", b"GIF89a", b"%PDF", b"MZ caf\xe9 noir", &mustard]
    {
        let text = [line, b"\n"].concat();
        Sandbox::with(&[("text", &text)]).run("distinct text").prints(&text).is_quiet();
    }
    let sandbox = Sandbox::with(&[("nul", b"MZ\x001\n")]);
    sandbox.run(r"join --separator '\0' nul nul").prints(b"MZ\x001\x001\n");
}
