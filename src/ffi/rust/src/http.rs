//! Single HTTP requests, without redirects or retries.

use std::env;
use std::io::Read;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use ureq::http::{Request, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Proxy};

use crate::guard::{Result, guard};
use ffi::{HttpEvent, HttpHeader};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    struct HttpHeader {
        name: String,
        value: String,
    }

    /// A response's status and headers, or a chunk of its body, or its end. All fields are empty if
    /// nothing has arrived.
    #[derive(Default)]
    struct HttpEvent {
        status: u16,
        headers: Vec<HttpHeader>,
        chunk: Vec<u8>,
        is_end: bool,
    }

    extern "Rust" {
        type HttpAgent;
        type HttpTransfer;

        fn create_http_agent() -> Result<Box<HttpAgent>>;
        fn start_transfer(
            self: &HttpAgent,
            method: &str,
            url: &str,
            headers: &[HttpHeader],
            timeout_seconds: u32,
        ) -> Result<Box<HttpTransfer>>;
        fn poll_event(self: &HttpTransfer, timeout_milliseconds: u32) -> Result<HttpEvent>;
    }
}

const CHUNK_SIZE: usize = 1 << 17;
const MAX_QUEUED_CHUNKS: usize = 16;

pub struct HttpAgent(Agent);

/// The request runs on a separate thread, so that the caller can cancel a stalled one. That thread
/// exits at its first event after this value is dropped.
pub struct HttpTransfer(Receiver<Result<HttpEvent>>);

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds much faster than aws-lc"
)]
fn create_http_agent() -> Result<Box<HttpAgent>> {
    guard(|| {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .accept_encoding("identity")
            .user_agent(concat!("forevec/", env!("CARGO_PKG_VERSION")));
        Ok(Box::new(HttpAgent(config.build().new_agent())))
    })
}

/// Selects the proxy as curl and Python do. ureq alone would use any proxy variable for any scheme.
fn find_proxy(uri: &Uri) -> Result<Option<Proxy>> {
    if Proxy::try_from_env().is_some_and(|proxy| proxy.is_no_proxy(uri)) {
        return Ok(None);
    }
    let address = [uri.scheme_str().unwrap_or_default(), "all"]
        .map(|scheme| format!("{scheme}_proxy"))
        .into_iter()
        .flat_map(|name| [env::var(&name), env::var(name.to_uppercase())])
        .flatten()
        .find(|address| !address.is_empty());
    Ok(address.as_deref().map(Proxy::new).transpose()?)
}

fn run_request(
    agent: &Agent,
    request: Request<()>,
    events: &SyncSender<Result<HttpEvent>>,
) -> Result<()> {
    let send_event = |event| events.send(Ok(event)).map_err(|_| "cancelled");
    let (head, body) = agent.run(request)?.into_parts();
    let headers = head.headers.iter().map(|(name, value)| HttpHeader {
        name: name.to_string(),
        value: String::from_utf8_lossy(value.as_bytes()).into_owned(),
    });
    send_event(HttpEvent {
        status: head.status.as_u16(),
        headers: headers.collect(),
        ..HttpEvent::default()
    })?;

    let mut reader = body.into_reader();
    let mut buffer = vec![0; CHUNK_SIZE];
    loop {
        let size = reader.read(&mut buffer)?;
        send_event(HttpEvent {
            chunk: buffer[..size].to_vec(),
            is_end: size == 0,
            ..HttpEvent::default()
        })?;
        if size == 0 {
            return Ok(());
        }
    }
}

impl HttpAgent {
    fn start_transfer(
        &self,
        method: &str,
        url: &str,
        headers: &[HttpHeader],
        timeout_seconds: u32,
    ) -> Result<Box<HttpTransfer>> {
        guard(|| {
            let mut builder = Request::builder().method(method).uri(url);
            for header in headers {
                builder = builder.header(&header.name, &header.value);
            }
            let request = builder.body(())?;
            let proxy = find_proxy(request.uri())?;
            let timeout = Some(Duration::from_secs(timeout_seconds.into()));
            let request = self
                .0
                .configure_request(request)
                .proxy(proxy)
                .timeout_resolve(timeout)
                .timeout_connect(timeout)
                .timeout_per_read(timeout)
                .timeout_per_write(timeout)
                .build();

            let agent = self.0.clone();
            let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_CHUNKS);
            thread::Builder::new().spawn(move || {
                guard(|| run_request(&agent, request, &sender))
                    .or_else(|error| sender.send(Err(error)))
            })?;
            Ok(Box::new(HttpTransfer(receiver)))
        })
    }
}

impl HttpTransfer {
    fn poll_event(&self, timeout_milliseconds: u32) -> Result<HttpEvent> {
        let timeout = Duration::from_millis(timeout_milliseconds.into());
        guard(|| match self.0.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => Ok(HttpEvent::default()),
            event => event?,
        })
    }
}
