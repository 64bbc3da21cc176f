//! Prints two Markdown tables: the typed operators beside the fastest byte calls, and the typed sorter
//! beside other external sorts. The argument `structs`, or the names of shapes, choose rows.

mod columns;
mod structs;

use std::{env, error::Error};

use spillmap_benches::SHAPES;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const LIMIT_BYTES: usize = 16 << 20;
const ROUNDS: usize = 3;

fn main() -> Result<()> {
    let is_chosen = |name: &&str| env::args().len() == 1 || env::args().any(|word| word == *name);
    println!(
        "| Job | Columns of bytes, ms | Typed, ms | Times as fast |\n| --- | --- | --- | --- |"
    );
    SHAPES.into_iter().filter(is_chosen).try_for_each(columns::compare)?;
    if is_chosen(&"structs") {
        println!(
            "\n| Peer | Its ms | Typed sorter, ms | Times as fast |\n| --- | --- | --- | --- |"
        );
        structs::compare()?;
    }
    Ok(())
}
