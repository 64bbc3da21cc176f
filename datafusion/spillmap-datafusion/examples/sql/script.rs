//! Runs a file of SQL over a folder of tables. The cluster's client shares it.

use std::{
    fs,
    io::{self, BufWriter},
    path::Path,
    sync::Arc,
};

use datafusion::{
    arrow::{array::RecordBatch, csv::Writer},
    common::TableReference,
    error::Result,
    physical_plan::{ExecutionPlan, execute_stream},
    prelude::{CsvReadOptions, ParquetReadOptions, SessionContext},
    sql::parser::DFParser,
};
use futures::TryStreamExt;

/// The metric in which spillmap's nodes, and no others, count the bytes that they write to disk.
pub const SPILLED_BYTES_METRIC: &str = "spillmap_bytes";

/// Adds the path to an error's message.
fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

/// Makes each Parquet or CSV file in `folder` a table, named by its stem.
pub async fn register_tables(session: &SessionContext, folder: &Path) -> Result<()> {
    // A cluster's executors have their own working folders, so they need whole paths.
    for entry in folder.canonicalize().and_then(fs::read_dir).map_err(naming(folder))? {
        let path = entry?.path();
        let (Some(stem), Some(extension)) = (path.file_stem(), path.extension()) else { continue };
        let (table, path) = (TableReference::bare(stem.to_string_lossy()), path.to_string_lossy());
        if extension == "parquet" {
            session.register_parquet(table, path, ParquetReadOptions::new()).await?;
        } else if extension == "csv" {
            session.register_csv(table, path, CsvReadOptions::new()).await?;
        }
    }
    Ok(())
}

/// Runs each statement in `file`, and prints the answers as CSV. Returns their plans.
pub async fn run(session: &SessionContext, file: &Path) -> Result<Vec<Arc<dyn ExecutionPlan>>> {
    let mut plans = Vec::new();
    for statement in DFParser::parse_sql(&fs::read_to_string(file).map_err(naming(file))?)? {
        let logical = session.state().statement_to_plan(statement).await?;
        let plan = session.execute_logical_plan(logical).await?.create_physical_plan().await?;
        print_rows(session, &plan).await?;
        plans.push(plan);
    }
    Ok(plans)
}

async fn print_rows(session: &SessionContext, plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
    let mut batches = execute_stream(Arc::clone(plan), session.task_ctx())?;
    // Most failures come before the first batch, and then no header is printed.
    let first = batches.try_next().await?;
    if !plan.schema().fields().is_empty() {
        let mut csv = Writer::new(BufWriter::new(io::stdout()));
        csv.write(&first.unwrap_or_else(|| RecordBatch::new_empty(plan.schema())))?;
        while let Some(batch) = batches.try_next().await? {
            csv.write(&batch)?;
        }
    }
    Ok(())
}
