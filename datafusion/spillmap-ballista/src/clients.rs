//! Reuses an executor's connections to the others.
//!
//! An executor with its own engine does not get Ballista's connection pool, whose type is private.
//! Without one, every shuffle fetch would open a connection, and a large query would run out of ports.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use ballista_core::{
    client::BallistaClient,
    client_pool::{BallistaClientPool, PooledClient},
    error::Result,
    extension::BallistaConfigGrpcEndpoint,
    utils::GrpcClientConfig,
};

/// What a connection was opened with: a host, a port and the settings.
type Peer = (String, u16, GrpcClientConfig);

struct Idle {
    peer: Peer,
    client: BallistaClient,
    since: Instant,
}

/// The connections that no fetch is using, with the most recently used last.
#[derive(Clone)]
pub(crate) struct IdleClients {
    idle: Arc<Mutex<Vec<Idle>>>,
    ttl: Duration,
}

impl IdleClients {
    pub(crate) fn new(ttl: Duration) -> Self {
        Self { idle: Arc::default(), ttl }
    }

    /// Locks the list, and closes the connections that have been idle for too long.
    fn fresh(&self) -> MutexGuard<'_, Vec<Idle>> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        idle.retain(|entry| entry.since.elapsed() < self.ttl);
        idle
    }

    fn take(&self, peer: &Peer) -> Option<BallistaClient> {
        let mut idle = self.fresh();
        let position = idle.iter().rposition(|entry| entry.peer == *peer)?;
        Some(idle.remove(position).client)
    }
}

#[async_trait::async_trait]
impl BallistaClientPool for IdleClients {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        let peer = (host.to_owned(), port, config.clone());
        let client = match self.take(&peer) {
            Some(client) => client,
            None => {
                BallistaClient::try_new(
                    host,
                    port,
                    config.max_message_size,
                    config.use_tls,
                    endpoint,
                    config.io_retries_times,
                    config.io_retry_wait_time_ms,
                    config.initial_connection_window_size,
                    config.initial_stream_window_size,
                )
                .await?
            }
        };
        let pool = self.clone();
        let give_back =
            move |client| pool.fresh().push(Idle { peer, client, since: Instant::now() });
        Ok(PooledClient::new(client, Box::new(give_back)))
    }

    async fn evict_idle(&self) {
        drop(self.fresh());
    }
}

impl fmt::Debug for IdleClients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdleClients").field("ttl", &self.ttl).finish_non_exhaustive()
    }
}
