//! A request to the other side, which is told if we lose interest.

use rmcp::model::{CancelledNotification, CancelledNotificationParam, CustomRequest, ProgressToken, RequestId};
use rmcp::service::{Peer, PeerRequestOptions, RequestHandle, ServiceError, ServiceRole};
use serde_json::{Value, json};

pub struct Request<R: ServiceRole> {
    handle: RequestHandle<R>,
    /// Until it is answered.
    open: Option<RequestId>,
}

impl<R: ServiceRole<Req: From<CustomRequest>>> Request<R> {
    pub async fn send(peer: &Peer<R>, method: &str, params: Value) -> Result<Self, ServiceError> {
        let request = CustomRequest::new(method, Some(params)).into();
        let handle = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        Ok(Self { open: Some(handle.id.clone()), handle })
    }

    pub fn token(&self) -> &ProgressToken {
        &self.handle.progress_token
    }

    /// Can be cancelled and called again.
    pub async fn result(&mut self) -> Result<Value, ServiceError> {
        let result = (&mut self.handle.rx).await;
        self.open = None;
        Ok(json!(result.map_err(|_| ServiceError::TransportClosed)??))
    }
}

impl<R: ServiceRole> Drop for Request<R> {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.open.take(), tokio::runtime::Handle::try_current()) {
            let peer = self.handle.peer.clone();
            let cancelled = CancelledNotificationParam::new(Some(id), None);
            runtime.spawn(async move { peer.send_notification(CancelledNotification::new(cancelled).into()).await });
        }
    }
}
