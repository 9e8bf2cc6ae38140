//! The runtime that a command runs on.

use anyhow::Result;

pub(super) fn block_on(work: impl Future<Output = Result<u8>>) -> Result<u8> {
    // Idle threads are kept, because no new one can be started while a command uses up the process limit.
    let keep = std::time::Duration::from_secs(u32::MAX.into());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_keep_alive(keep).enable_all().build()?;
    let status = runtime.block_on(work);
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    status
}
