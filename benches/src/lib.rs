//! What the benchmarks and the comparison's programs share: the hashbrown peers, the map's race
//! against them, seeded keys, a line reader and medians.

mod figures;
mod keys;
mod lines;
pub mod map_race;
mod peers;
mod shapes;

pub use figures::{median, quartiles, race, verdict};
pub use keys::{hex_key, mix};
pub use lines::for_each_line;
pub use peers::{ArenaKeys, BoxedKeys, Counter};
pub use shapes::{SHAPES, build_column, key_column};
