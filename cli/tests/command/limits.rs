//! The memory limit, and the flags that decide where and how bytes are kept.

use crate::{harness::Sandbox, model};

#[cfg(target_os = "linux")]
const BACKENDS: &[&str] = &["heap", "mmap", "hugepage"];
#[cfg(not(target_os = "linux"))]
const BACKENDS: &[&str] = &["heap"];

/// A sandbox with a file of several times 2M, and each job on it with its answer.
fn jobs() -> (Sandbox, [(&'static str, Vec<u8>); 7]) {
    let text = model::table(10, 150_000);
    let groups = model::groups(&text);
    let jobs = [
        ("count text", model::counted(&groups)),
        ("count --sort count text", model::counted(&groups)),
        ("count --top 500 text", model::counted(&model::by_count(groups.clone())[..500])),
        ("distinct --sort line text", model::distinct(&groups)),
        ("distinct --stream text", model::distinct(&groups)),
        ("sort text", text.clone()),
        ("join --kind full text text", model::joined("full", &text, &text)),
    ];
    (Sandbox::with(&[("text", &text)]), jobs)
}

#[test]
fn two_megabytes_do_for_every_job_with_every_codec_and_backend() {
    let (sandbox, jobs) = jobs();
    for (job, expected) in jobs {
        for backend in BACKENDS {
            let encrypt = if *backend == "mmap" { "" } else { "--encrypt" };
            let flags = format!("--memory 2M --compress lz4 {encrypt} --backend {backend} --stats");
            let run = sandbox.shell(&format!("ulimit -n 16; exec spillmap {job} {flags}"));
            assert!(run.prints_in_any_order(&expected).stat("peak memory") <= 2 << 20);
            assert!(run.stat("spilled") > 0);
        }
    }
}

#[test]
fn the_minimum_that_is_named_works() {
    let (sandbox, jobs) = jobs();
    for (job, expected) in jobs {
        for flags in ["", "--max-line 300K --compress lz4 --encrypt", "--max-line 5M --threads 4"] {
            let run = |memory: &str| sandbox.run(&format!("{job} {flags} --memory {memory}"));
            let refused = run("16");
            refused.exits(2).says(&["--memory 16B", "minimum"]);
            let minimum = refused.named_limit();
            run(minimum).prints_in_any_order(&expected);

            let bytes = parse_size::Config::new().with_binary().parse_size(minimum).unwrap();
            run(&(bytes * 9 / 10).to_string()).exits(2).says(&[minimum]);
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_default_limit_fits_a_ulimit() {
    let sandbox = Sandbox::with(&[]);
    for limit in ["-v 24000", "-v 60000", "-d 30000", "-v 300000"] {
        let job = format!("ulimit {limit}; exec spillmap count --top 1 --threads 8");
        sandbox.shell(&format!("seq 3000000 | ({job})")).prints(b"1\t1\n");
    }
}

/// The cgroup is a stand-in: files in a mount that only this test sees.
#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs user namespaces; .ci/command-at-scale runs it"]
fn the_default_limit_fits_a_cgroup() {
    let script = br#"
        mount -t tmpfs tmpfs /proc && mkdir -p /proc/$$ group/job && ln -s $$ /proc/self
        cp meminfo stat /proc && cp own-stat /proc/$$/stat && echo 0::/job >/proc/$$/cgroup
        echo "1 1 0:1 / $PWD/group rw - cgroup2 cgroup2 rw" >/proc/$$/mountinfo
        for folder in group group/job; do
            echo max >$folder/memory.max; echo 0 >$folder/memory.current
            echo anon 0 >$folder/memory.stat
        done
        echo 33554432 >group/memory.max
        exec spillmap count --stats --top 1 numbers"#;
    let run = Sandbox::with(&[("script", script)]).shell(
        "cat /proc/meminfo >meminfo; cat /proc/stat >stat; cat /proc/self/stat >own-stat
         seq 2000000 >numbers; unshare -Urm sh script",
    );
    assert!(run.prints(b"1\t1\n").stat("peak memory") <= 16 << 20);
    assert!(run.stat("spilled") > 0);
}

#[test]
fn sizes_are_read_as_people_type_them() {
    let sandbox = Sandbox::with(&[("long", &vec![b'x'; 1 << 20])]);
    for size in ["16M", "16m", "16MB", "16MiB", "'16 mb'", "16384k", "16777216", "0.015625G"] {
        // The default for --max-line shows how the size was read.
        sandbox.run(&format!("count --memory {size} long")).says(&["longer than 512K"]);
    }
}

#[test]
fn a_small_file_takes_one_thread_and_never_spills() {
    let run = Sandbox::with(&[("text", b"a\nb\na\n")]).run("count --threads 8 --stats text");
    let figures = ["rows", "groups", "threads", "spilled"].map(|label| run.stat(label));
    assert_eq!(figures, [3, 2, 1, 0]);
}

#[test]
fn lz4_shrinks_repetitive_spills() {
    let line = |number| format!("https://example.org/catalogue/items/{number}/reviews?page=1\n");
    let text: String = (0..200_000).map(line).collect();
    let sandbox = Sandbox::with(&[("text", text.as_bytes())]);
    let spilled = |codec| {
        let run = sandbox.run(&format!("count --memory 2M --stats --compress {codec} text"));
        run.succeeds().stat("spilled")
    };
    assert!(spilled("lz4") * 10 < spilled("none") * 7);
}

/// Tests that look at the command through `/proc` while it waits on a pipe.
#[cfg(target_os = "linux")]
mod observed {
    use std::{
        fs,
        io::{Read, Write},
        process::Stdio,
    };

    use super::*;
    use crate::harness::zstd;

    #[test]
    fn encryption_keeps_the_input_out_of_the_spill_file() {
        let text: String = (0..300_000).map(|number| format!("secret-{number}\n")).collect();
        let sandbox = Sandbox::with(&[]);
        for (flags, shows) in [("", true), ("--encrypt", false)] {
            let script = format!("exec spillmap count --memory 2M --compress none {flags}");
            let mut command = sandbox.command(&script);
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
            child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();

            let folder = sandbox.path("spill").canonicalize().unwrap();
            let open = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap();
            let is_spill = |link: &_| fs::read_link(link).is_ok_and(|to| to.starts_with(&folder));
            let link = open.map(|entry| entry.unwrap().path()).find(is_spill).unwrap();
            let spilled = fs::read(link).unwrap();
            assert!(spilled.len() > 1 << 20);
            assert_eq!(memchr::memmem::find(&spilled, b"secret-").is_some(), shows);
            assert!(child.wait().unwrap().success());
        }
    }

    /// Runs a job whose output is larger than a pipe, and checks its peak against `limit`.
    #[track_caller]
    fn assert_resident_bound(sandbox: &Sandbox, job: &str, limit: &str) {
        let limit_kib = parse_size::Config::new().with_binary().parse_size(limit).unwrap() >> 10;
        // The bound is for release builds. The code of a debug build is over a megabyte larger.
        let bound_kib = limit_kib + 4096 + if cfg!(debug_assertions) { 1536 } else { 0 };
        let mut command = sandbox.command(&format!("exec spillmap {job} --memory {limit}"));
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let status = format!("/proc/{}/status", child.id());
        let (mut output, mut peak_kib) = (child.stdout.take().unwrap(), 0);
        while output.read(&mut [0; 64 << 10]).unwrap() > 0 {
            peak_kib = peak_kib.max(resident_kib(&fs::read_to_string(&status).unwrap()));
        }
        assert!(child.wait().unwrap().success());
        assert!((4 << 10..=bound_kib).contains(&peak_kib), "{job} in {limit}: {peak_kib} KiB");
    }

    #[test]
    fn resident_memory_stays_within_the_limit_and_four_megabytes() {
        let text = model::table(11, 700_000);
        let sandbox = Sandbox::with(&[("text", &text), ("packed", &zstd(&text, 22))]);
        for job in [
            "count text packed",
            "count --top 30000 text",
            "join packed text",
            "sort -k 1 text",
            "distinct --keep-order packed",
            "distinct --stream text",
        ] {
            for backend in BACKENDS {
                let job = format!("{job} --threads 8 --backend {backend}");
                assert_resident_bound(&sandbox, &job, "16M");
            }
        }
    }

    #[test]
    fn very_many_files_are_inside_the_limit_that_is_named() {
        let text = model::table(14, 400_000);
        let sandbox = Sandbox::with(&[("text", &text), ("one-of-many.log", b"a\n")]);
        let job = "count text $(yes one-of-many.log | head -n 20000)";
        let refused = sandbox.run(&format!("{job} --memory 2M"));
        refused.exits(2).says(&["--memory 2M", "minimum"]);
        assert_resident_bound(&sandbox, job, refused.named_limit());
    }

    /// The peak of the resident set, and explicit huge pages, which that leaves out.
    fn resident_kib(status: &str) -> u64 {
        let counts = |line: &&str| line.starts_with("VmHWM:") || line.starts_with("HugetlbPages:");
        let kib = |line: &str| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap();
        status.lines().filter(counts).map(kib).sum()
    }

    #[test]
    fn a_limit_with_no_room_for_a_huge_page_takes_none() {
        let run = Sandbox::with(&[]).run("count --stats --backend hugepage --memory 2M");
        assert!(run.succeeds().stderr.contains("pages: heap"), "{}", run.stderr);
    }

    #[test]
    fn stats_name_the_kind_of_page() {
        let mapped = [("mmap", "mapped file"), ("mmap:.", "mapped file in .")];
        for (backend, kind) in [("heap", "heap"), ("hugepage", " pages")].into_iter().chain(mapped)
        {
            let run = Sandbox::with(&[]).run(&format!("count --stats --backend {backend}"));
            let pages = run.stderr.lines().find(|line| line.starts_with("pages: "));
            assert!(pages.is_some_and(|line| line.contains(kind)), "{}", run.stderr);
        }
    }
}
