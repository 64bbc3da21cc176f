//! Runs a SQL query over a folder of Parquet and CSV files, in limited memory.
//!
//! ```sh
//! cargo run --release --example sql -- --memory 64M FOLDER QUERY_FILE
//! ```

mod script;

use std::{num::NonZero, path::PathBuf, process::ExitCode, sync::Arc, thread, time::Instant};

use clap::Parser;
use datafusion::{
    error::Result,
    execution::{SessionStateBuilder, memory_pool::FairSpillPool, runtime_env::RuntimeEnvBuilder},
    physical_plan::ExecutionPlan,
    prelude::{SessionConfig, SessionContext},
};
use spillmap_datafusion::SessionStateBuilderExt;

/// The allocator that DataFusion recommends.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs a query, and prints its answer as CSV.
#[derive(Parser)]
struct Arguments {
    /// The size of the memory pool, such as 64M or 2G [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<usize>,
    /// The number of threads and partitions [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Uses DataFusion's own nodes
    #[arg(long)]
    stock: bool,
    /// Each Parquet or CSV file here is a table, named by its stem
    folder: PathBuf,
    /// A file of SQL
    query_file: PathBuf,
}

fn parse_size(text: &str) -> Result<usize> {
    SessionContext::parse_capacity_limit("--memory", text)
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("sql: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let threads = arguments.threads.map_or_else(thread::available_parallelism, Ok)?.get();
    let mut environment =
        RuntimeEnvBuilder::new().with_temp_file_path(spillmap_std::spill_folder());
    if let Some(bytes) = arguments.memory {
        environment = environment.with_memory_pool(Arc::new(FairSpillPool::new(bytes)));
    }
    let mut state = SessionStateBuilder::new_with_default_features()
        .with_config(SessionConfig::from_env()?.with_target_partitions(threads))
        .with_runtime_env(environment.build_arc()?);
    if !arguments.stock {
        state = state.with_spillmap();
    }
    let context = SessionContext::from(state.build());

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    // On a worker, since the main thread would be one more than was asked for.
    let query = runtime.spawn(async move {
        script::register_tables(&context, &arguments.folder).await?;
        let start = Instant::now();
        let plans = script::run(&context, &arguments.query_file).await?;
        let spilled: usize = plans.iter().map(spilled_bytes).sum();
        eprintln!("seconds={:.3} spilled={spilled}", start.elapsed().as_secs_f64());
        Ok(())
    });
    runtime.block_on(query).expect("the query has panicked")
}

/// The bytes that spillmap's nodes in `plan` have written to disk.
fn spilled_bytes(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan.metrics().and_then(|metrics| metrics.sum_by_name(script::SPILLED_BYTES_METRIC));
    let below: usize = plan.children().into_iter().map(spilled_bytes).sum();
    own.map_or(0, |bytes| bytes.as_usize()) + below
}
