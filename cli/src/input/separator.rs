//! Refuses a file whose fields have another separator, since each row would pass for one key.

use std::io;

use super::{
    decode::refusal,
    head::{Head, HeadParser},
};
use crate::{
    fields::{Format, Separators},
    report::quoted,
};

/// How many of a file's first rows must agree that it has another separator.
const SAMPLE_ROWS: usize = 100;

pub struct Usual {
    pub byte: u8,
    name: &'static str,
    flag: &'static str,
}

/// The usual separators. A comma comes last, as numbers have it too.
pub const USUAL: [Usual; 4] = [
    Usual { byte: b'\t', name: "a tab", flag: r"'\t'" },
    Usual { byte: b';', name: "a semicolon", flag: "';'" },
    Usual { byte: b'|', name: "a bar", flag: "'|'" },
    Usual { byte: b',', name: "a comma", flag: "','" },
];

#[derive(Default)]
pub struct SeparatorCheck {
    /// Keys such as names have spaces too, so those count only if a second file has them.
    has_seen_spaces: bool,
}

impl SeparatorCheck {
    pub fn check(&mut self, format: &Format, head: Head) -> io::Result<()> {
        let (separator, is_csv) = (&format.dialect.separator, format.is_csv());
        let first = HeadParser::new(separator, is_csv, false).rows(head).next();
        if first.is_none_or(|cells| cells.len() > 1) {
            return Ok(());
        }
        // Read as CSV, a quoted comma separates nothing, and a quoted line break starts no row.
        let is_in_each = |byte, as_csv| {
            let mut parser = HeadParser::new(&[byte], as_csv, false);
            let mut rows = parser.rows(head).take(SAMPLE_ROWS).peekable();
            rows.peek().is_some() && rows.all(|cells| cells.len() > 1)
        };
        let is_in_each_line = |byte| !is_csv && is_in_each(byte, false);
        let usual = USUAL.iter().find(|usual| is_in_each(usual.byte, true));
        let (name, flag) = match usual.or(USUAL.iter().find(|usual| is_in_each_line(usual.byte))) {
            Some(usual) => (usual.name, usual.flag),
            None if format.separators == Separators::Given || !is_in_each_line(b' ') => {
                return Ok(());
            }
            None if self.has_seen_spaces => ("a space, as do the other file's", "' '"),
            None => {
                self.has_seen_spaces = true;
                return Ok(());
            }
        };
        Err(refusal(format!(
            "its first row lacks the separator {}, and each of its first rows has {name}: use \
             --separator {flag}",
            quoted(separator),
        )))
    }
}
