//! Runs a Ballista cluster's hash joins, aggregates and sorts on spillmap, so that they spill.
//!
//! Only the executors change. The scheduler plans as it always does, and each executor swaps
//! [`spillmap_datafusion`]'s nodes into the stages that it is given. Run the `spillmap-executor`
//! command in place of `ballista-executor`, or call [`configure_executor`] in your own. A client
//! calls [`configure_client`], so that the scheduler plans hash joins of any size.

mod clients;
mod engine;

use std::{sync::Arc, time::Duration};

use ballista_core::extension::SessionConfigExt;
use ballista_executor::{
    execution_engine::DefaultExecutionEngine, executor_process::ExecutorProcessConfig,
};
use datafusion::prelude::SessionConfig;

use crate::{clients::IdleClients, engine::SpillmapEngine};

/// Makes an executor use spillmap's nodes.
///
/// If `config` already names an execution engine, that engine gets the rewritten stages. Set
/// `client_ttl` before this call.
///
/// ```no_run
/// use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
///
/// # async fn run() -> ballista_core::error::Result<()> {
/// let config = ExecutorProcessConfig { memory_pool_size: Some(1 << 30), ..Default::default() };
/// start_executor_process(spillmap_ballista::configure_executor(config).into()).await
/// # }
/// ```
#[must_use]
pub fn configure_executor(mut config: ExecutorProcessConfig) -> ExecutorProcessConfig {
    let inner = config.override_execution_engine.take().unwrap_or_else(|| {
        Arc::new(match Duration::from_secs(config.client_ttl) {
            Duration::ZERO => DefaultExecutionEngine::new(),
            ttl => DefaultExecutionEngine::with_client_pool(Arc::new(IdleClients::new(ttl))),
        })
    });
    config.override_execution_engine = Some(Arc::new(SpillmapEngine { inner }));
    config
}

/// Makes the scheduler plan this client's joins as hash joins.
///
/// Left alone, Ballista plans large joins as sort-merge joins, because its own hash join cannot spill.
///
/// ```no_run
/// use ballista::prelude::SessionContextExt;
/// use datafusion::{execution::SessionStateBuilder, prelude::*};
///
/// # async fn run() -> datafusion::error::Result<()> {
/// let config = spillmap_ballista::configure_client(SessionConfig::new());
/// let state = SessionStateBuilder::new_with_default_features().with_config(config).build();
/// let context = SessionContext::remote_with_state("df://localhost:50050", state).await?;
/// # Ok(())
/// # }
/// ```
#[must_use]
pub fn configure_client(config: SessionConfig) -> SessionConfig {
    // `upgrade_for_ballista` applies Ballista's defaults only once. Calling it first keeps a later
    // call from overwriting these two settings.
    config
        .upgrade_for_ballista()
        .set_bool("datafusion.optimizer.prefer_hash_join", true)
        .with_ballista_hash_join_max_build_partition_bytes(0)
}
