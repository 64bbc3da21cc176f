//! Joins, aggregates and sorts for [DataFusion](datafusion) that spill, and so finish in little
//! memory.
//!
//! ```
//! use datafusion::{
//!     execution::{SessionStateBuilder, runtime_env::RuntimeEnvBuilder},
//!     prelude::{SessionConfig, SessionContext},
//! };
//! use spillmap_datafusion::SessionStateBuilderExt;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let state = SessionStateBuilder::new_with_default_features()
//!     .with_config(SessionConfig::new().with_target_partitions(2))
//!     .with_runtime_env(RuntimeEnvBuilder::new().with_memory_limit(4 << 20, 1.0).build_arc()?)
//!     .with_spillmap()
//!     .build();
//!
//! // The stock hash join runs out of memory here.
//! let query = "SELECT a.value FROM range(300000) a JOIN range(300000) b USING (value)";
//! assert_eq!(SessionContext::from(state).sql(query).await?.count().await?, 300_000);
//! # Ok(())
//! # }
//! ```
//!
//! # Layout
//!
//! | Module | Job |
//! | --- | --- |
//! | `rule` | Finds the stock nodes to replace |
//! | `join`, `aggregate`, `sort` | How each replacement runs |
//! | `blocking` | The loop that the aggregate and the sort share |
//! | `node` | The plan node that they share, which wraps the stock one |
//! | `rows` | Arrow columns as rows of bytes, and back |
//! | `resources` | The session's memory pool and disk manager, as spillmap's pool and store |

#![warn(missing_debug_implementations, unreachable_pub)]

mod aggregate;
mod blocking;
mod join;
mod node;
mod resources;
mod rows;
mod rule;
mod sort;

pub use rule::{SessionStateBuilderExt, SpillmapRule};
