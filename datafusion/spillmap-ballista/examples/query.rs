//! Runs SQL on a Ballista cluster, over a folder that every machine sees at the same path.
//!
//! The answer goes to standard output as CSV. Standard error gets the seconds that it took, and the
//! bytes that spillmap's nodes wrote to disk.

#[path = "../../spillmap-datafusion/examples/sql/script.rs"]
mod script;

use std::{error::Error, path::PathBuf, process::ExitCode, time::Instant};

use ballista::prelude::SessionContextExt;
use ballista_core::{
    execution_plans::DistributedQueryExec,
    serde::protobuf::{
        GetJobMetricsParams, operator_metric::Metric, scheduler_grpc_client::SchedulerGrpcClient,
    },
};
use clap::Parser;
use datafusion::{
    execution::SessionStateBuilder,
    physical_plan::ExecutionPlan,
    prelude::{SessionConfig, SessionContext},
};
use datafusion_proto::protobuf::LogicalPlanNode;
use script::SPILLED_BYTES_METRIC;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Runs SQL on a Ballista cluster
#[derive(Parser)]
struct Flags {
    /// The scheduler's host and port
    #[arg(long, default_value = "localhost:50050")]
    scheduler: String,
    /// Keep Ballista's own settings, which avoid large hash joins
    #[arg(long)]
    stock: bool,
    /// Each Parquet or CSV file in it is a table, named by its stem
    folder: PathBuf,
    query_file: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = run(&Flags::parse()).await.inspect_err(|error| eprintln!("query: {error}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn run(flags: &Flags) -> Result<()> {
    let mut config = SessionConfig::new().with_target_partitions(4);
    if !flags.stock {
        config = spillmap_ballista::configure_client(config);
    }
    let state = SessionStateBuilder::new_with_default_features().with_config(config).build();
    let url = format!("http://{}", flags.scheduler);
    let session = SessionContext::remote_with_state(&url, state).await?;
    script::register_tables(&session, &flags.folder).await?;

    let start = Instant::now();
    let plans = script::run(&session, &flags.query_file).await?;
    let (seconds, mut spilled) = (start.elapsed().as_secs_f64(), 0);
    for plan in plans {
        spilled += spilled_bytes(&url, &*plan).await?;
    }
    eprintln!("seconds={seconds:.3} spilled={spilled}");
    Ok(())
}

/// Asks the scheduler for the metrics of the job that `plan` has run, if it ran one.
async fn spilled_bytes(url: &str, plan: &dyn ExecutionPlan) -> Result<u64> {
    let query = plan.downcast_ref::<DistributedQueryExec<LogicalPlanNode>>();
    let Some(job) = query.and_then(DistributedQueryExec::job_id) else { return Ok(0) };
    let mut scheduler = SchedulerGrpcClient::connect(url.to_owned()).await?;
    let job = scheduler.get_job_metrics(GetJobMetricsParams { job_id: job.to_string() }).await?;
    let nodes = job.into_inner().stages.into_iter().flat_map(|stage| stage.operators);
    let spilled = nodes.flat_map(|node| node.metrics).map(|metric| match metric.metric {
        Some(Metric::Count(count)) if count.name == SPILLED_BYTES_METRIC => count.value,
        _ => 0,
    });
    Ok(spilled.sum())
}
