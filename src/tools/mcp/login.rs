//! OAuth for a remote server: logging in through the person's browser, and the tokens that this gives.
//!
//! Invariant: tokens lie in the state folder, which no tool can reach, and serve only the address that they were got for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationRequest, AuthorizationSession, CredentialRefreshGuard,
    CredentialStore, StoredCredentials,
};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use crate::common::call::ToolError;
use crate::common::state::{List, hex_digest, open_private};
use crate::common::text::clip;

const CALLBACK: &str = "/callback";
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(600);
/// A browser also opens connections on which it sends nothing.
const REQUEST_TIME: Duration = Duration::from_secs(2);

/// The stored login for one address.
#[derive(Clone)]
pub struct Login {
    url: Url,
    file: PathBuf,
}

/// For a server that does not let a client register itself.
#[derive(Default)]
pub struct Registration {
    pub client_id: Option<String>,
    pub callback_port: Option<u16>,
}

impl Login {
    pub fn new(state: &Path, url: &Url) -> Self {
        let name = &hex_digest(url.as_str().as_bytes())[..32];
        Self { url: url.clone(), file: state.join("mcp-logins").join(name).with_extension("json") }
    }

    fn list(&self) -> List<StoredCredentials> {
        List::at(self.file.clone())
    }

    pub fn exists(&self) -> bool {
        self.file.exists()
    }

    pub fn forget(&self) -> std::io::Result<()> {
        if self.exists() { std::fs::remove_file(&self.file) } else { Ok(()) }
    }

    async fn manager(&self) -> Result<AuthorizationManager, AuthError> {
        crate::model::install_tls();
        let mut manager = AuthorizationManager::new(self.url.clone()).await?;
        manager.set_credential_store(self.clone());
        Ok(manager)
    }

    /// What gives the stored token, and renews it when it has run out.
    pub(super) async fn restored(&self) -> Result<AuthorizationManager, ToolError> {
        let mut manager = self.manager().await.map_err(|error| self.explain(&error))?;
        manager.initialize_from_store().await.map_err(|error| self.explain(&error))?;
        Ok(manager)
    }

    /// `open` is given the page at which the person logs in.
    pub async fn log_in(&self, registration: Registration, open: impl FnOnce(&Url)) -> Result<(), ToolError> {
        let failed = |error: std::io::Error| ToolError::Failed(format!("cannot wait for the browser: {error}"));
        let listener =
            TcpListener::bind(("127.0.0.1", registration.callback_port.unwrap_or(0))).await.map_err(failed)?;
        // A client that was registered beforehand was registered with the name.
        let host = if registration.callback_port.is_some() { "localhost" } else { "127.0.0.1" };
        let origin = format!("http://{host}:{}", listener.local_addr().map_err(failed)?.port());
        let session = self.begin(&origin, registration.client_id).await.map_err(|error| self.explain(&error))?;
        // The server chose this address, and the person's browser would open a file or start a program for some.
        let page =
            Url::parse(session.get_authorization_url()).ok().filter(|it| ["http", "https"].contains(&it.scheme()));
        open(&page.ok_or_else(|| ToolError::Failed("its page for logging in is no web page".to_owned()))?);

        let late = |_| ToolError::Failed("nobody logged in within ten minutes".to_owned());
        let (mut browser, target) =
            tokio::time::timeout(PATIENCE, callback(&listener)).await.map_err(late)?.map_err(failed)?;
        let outcome = session.handle_callback_url(&format!("{origin}{target}")).await;
        let text =
            if outcome.is_ok() { "You are logged in, and can close this page." } else { "The login has failed." };
        let response =
            format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\r\n{text}", text.len());
        if let Err(error) = browser.write_all(response.as_bytes()).await {
            tracing::debug!(%error, "the browser has gone before its last page");
        }
        outcome.map(drop).map_err(|error| self.explain(&error))
    }

    async fn begin(&self, origin: &str, client_id: Option<String>) -> Result<AuthorizationSession, AuthError> {
        let mut manager = self.manager().await?;
        manager.set_metadata(manager.resolve_metadata().await?.metadata);
        let mut request = AuthorizationRequest::new(format!("{origin}{CALLBACK}")).with_client_name("Progent");
        if let Some(client_id) = client_id {
            request = request.with_preregistered_client(client_id);
        }
        AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)
    }

    /// The address may hold a secret anywhere but in its origin.
    fn explain(&self, error: &AuthError) -> ToolError {
        let mut text = error.to_string();
        for part in [self.url.query(), Some(self.url.path()).filter(|path| path.len() > 8)].into_iter().flatten() {
            text = text.replace(part, "…");
        }
        ToolError::Failed(format!("the login failed: {}", clip(&text, 400)))
    }
}

/// The browser's connection, and the path and query that it was sent back to.
async fn callback(listener: &TcpListener) -> std::io::Result<(TcpStream, String)> {
    loop {
        let (mut browser, _) = listener.accept().await?;
        let mut lines = BufReader::new((&mut browser).take(MAX_REQUEST_BYTES)).lines();
        let read_head = async {
            let first = lines.next_line().await.ok()??;
            while !lines.next_line().await.ok()??.is_empty() {}
            Some(first.split(' ').nth(1)?.to_owned())
        };
        let target = tokio::time::timeout(REQUEST_TIME, read_head).await.ok().flatten();
        if let Some(target) = target.filter(|target| target.split('?').next() == Some(CALLBACK)) {
            return Ok((browser, target));
        }
    }
}

fn store_error(error: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}

#[async_trait::async_trait]
impl CredentialStore for Login {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        Ok(self.list().read().map_err(store_error)?.pop())
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.list().update(|stored| *stored = vec![credentials]).map_err(store_error)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.forget().map_err(store_error)
    }

    /// A refresh token may work only once, and several drafts may want to use it.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let file = open_private(&self.file.with_extension("refresh")).map_err(store_error)?;
        let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await.map_err(store_error)?;
        Ok(Some(CredentialRefreshGuard::new(locked.map_err(store_error)?)))
    }
}
