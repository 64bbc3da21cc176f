//! `generate-column SHAPE.keys|SHAPE.build ROWS`: writes a column of little-endian `u64` keys, or a
//! join's build side for them, to standard output.

use std::error::Error;
use std::io::{self, BufWriter, Write};

use spillmap_benches::{SHAPES, build_column, key_column};

fn main() -> Result<(), Box<dyn Error>> {
    let usage = || {
        format!("usage: generate-column SHAPE.keys|SHAPE.build ROWS, with a shape of {SHAPES:?}")
    };
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, rows] = arguments.as_slice() else {
        return Err(usage().into());
    };
    let ((name, side), rows) = (name.split_once('.').ok_or_else(usage)?, rows.parse::<u64>()?);
    let mut output = BufWriter::with_capacity(1 << 20, io::stdout().lock());
    let write = |key: u64| output.write_all(&key.to_le_bytes());
    match side {
        "keys" => key_column(name, rows).ok_or_else(usage)?.try_for_each(write)?,
        "build" => build_column(name, rows).ok_or_else(usage)?.try_for_each(write)?,
        _ => return Err(usage().into()),
    }
    Ok(output.flush()?)
}
