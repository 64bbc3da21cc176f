//! A scratch folder to run the command in, and checks on how it ended.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
};

use flate2::{Compression, write::GzEncoder};
use tempfile::TempDir;

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn with(files: &[(&str, &[u8])]) -> Self {
        let sandbox = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir(sandbox.path("spill")).unwrap();
        for (name, bytes) in files {
            fs::write(sandbox.path(name), bytes).unwrap();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell that runs `script` here, finds the command as `spillmap`, and spills to `spill`.
    pub fn command(&self, script: &str) -> Command {
        let program = PathBuf::from(env!("CARGO_BIN_EXE_spillmap"));
        let path = format!("{}:{}", program.parent().unwrap().display(), env!("PATH"));
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PATH", path).env("TMPDIR", "spill");
        command
    }

    pub fn shell(&self, script: &str) -> Run {
        let Output { status, stdout, stderr } = self.command(script).output().unwrap();
        self.assert_no_spill_file();
        let stderr = String::from_utf8(stderr).unwrap();
        Run { script: script.into(), status: status.code(), stdout, stderr }
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.shell(&format!("exec spillmap {arguments}"))
    }

    pub fn assert_no_spill_file(&self) {
        assert_eq!(fs::read_dir(self.path("spill")).unwrap().count(), 0, "a file was left");
    }
}

/// Runs the command on one file, which is named `file`.
pub fn run_on(text: impl AsRef<[u8]>, arguments: &str) -> Run {
    Sandbox::with(&[("file", text.as_ref())]).run(&format!("{arguments} file"))
}

pub struct Run {
    script: String,
    status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        assert_eq!(self.status, Some(0), "`{}`: {}", self.script, self.stderr);
        self
    }

    /// It succeeded, and printed exactly `expected`.
    #[track_caller]
    pub fn prints(&self, expected: &[u8]) -> &Self {
        self.succeeds().assert_same(lines(&self.stdout), lines(expected))
    }

    #[track_caller]
    pub fn prints_in_any_order(&self, expected: &[u8]) -> &Self {
        let (mut actual, mut expected) = (lines(&self.stdout), lines(expected));
        actual.sort_unstable();
        expected.sort_unstable();
        self.succeeds().assert_same(actual, expected)
    }

    #[track_caller]
    fn assert_same(&self, actual: Vec<&[u8]>, expected: Vec<&[u8]>) -> &Self {
        let brief = |line: &[u8]| line[..line.len().min(200)].escape_ascii().to_string();
        if let Some((ours, model)) = actual.iter().zip(&expected).find(|(a, b)| a != b) {
            panic!("`{}` printed \"{}\" for \"{}\"", self.script, brief(ours), brief(model));
        }
        assert_eq!(actual.len(), expected.len(), "the number of lines of `{}`", self.script);
        self
    }

    #[track_caller]
    pub fn is_quiet(&self) -> &Self {
        assert_eq!(self.stderr, "", "`{}`", self.script);
        self
    }

    /// Standard error is one line, which has all of `words`.
    #[track_caller]
    pub fn says(&self, words: &[&str]) -> &Self {
        let is_plain = self.stderr.starts_with("spillmap: ") && self.stderr.lines().count() == 1;
        let has_words = words.iter().all(|word| self.stderr.contains(word));
        assert!(is_plain && has_words, "`{}` said {:?}, not {words:?}", self.script, self.stderr);
        self
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "`{}`: {}", self.script, self.stderr);
        self
    }

    /// It failed on a file's content, printed nothing, and named `--raw` beside all of `words`.
    #[track_caller]
    pub fn refuses(&self, words: &[&str]) -> &Self {
        self.exits(1).says(words).says(&["--raw"]).assert_same(lines(&self.stdout), Vec::new())
    }

    /// The limit that an error ends with.
    pub fn named_limit(&self) -> &str {
        self.stderr.split_whitespace().last().unwrap()
    }

    /// The number that follows `label` and a colon on standard error, as in `--stats`.
    #[track_caller]
    pub fn stat(&self, label: &str) -> u64 {
        let value =
            self.stderr.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(':'));
        let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
        number.unwrap_or_else(|| panic!("`{}` gave no {label}: {}", self.script, self.stderr))
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|&byte| byte == b'\n').collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

/// One frame with a checksum and a window of `1 << window_log` bytes, as a pipe to `zstd` gives.
pub fn zstd(bytes: &[u8], window_log: u32) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.flush().unwrap();
    encoder.finish().unwrap()
}
