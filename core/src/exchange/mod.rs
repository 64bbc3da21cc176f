//! One producer's output, which consumers read while it is being written.

mod book;
mod builder;
mod handle;
mod hub;
mod list;
mod reader;
mod stock;
mod strategy;
mod writer;

pub use builder::ExchangeBuilder;
pub use handle::{Exchange, SpillJob};
pub use reader::ExchangeReader;
pub use strategy::ExchangeStrategy;
pub use writer::ExchangeWriter;
